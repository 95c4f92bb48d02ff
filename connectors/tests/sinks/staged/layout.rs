//! Folders, files and the types in them.

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, Decimal128Array, DictionaryArray, DurationSecondArray, Int32Builder, ListBuilder,
    MapBuilder, NullArray, StringViewBuilder, StructArray, Time64NanosecondArray, TimestampSecondArray, UInt64Array,
};
use arrow::datatypes::Int8Type;
use arrow::util::display::array_value_to_string;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rand::{Rng, SeedableRng};
use tranche_common::OutputId;

use super::*;
use crate::fixture::{assert_refused, assert_rejected, texts};

const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";

#[tokio::test]
async fn partition_values_stay_text() {
    let odd =
        ["..", ".", "../../up", "a/b", "/", "50%", "%2F", "a=b", "a b+c", "x\0\n", "é日本", "*?[#]", "null", NULL_NAME];
    let values: Vec<Option<&str>> = odd.into_iter().map(Some).chain([None, Some("")]).collect();
    let input = batch([("id", integers(0..values.len() as i64)), ("k", texts(values.clone()))]);

    let files = Subject::new("parquet", &["k"]);
    files.publish(&input).await;
    files.assert_holds(0..values.len() as i64, "with odd values").await;
    for (file, ids) in files.ids_by_file().await {
        let (folder, name) = file.strip_prefix("k=").unwrap().split_once('/').unwrap();
        assert!(!name.contains('/') && !folder.contains('=') && folder != "null", "{file}");
        assert_eq!((folder != NULL_NAME).then(|| unescape(folder)).as_deref(), values[ids[0] as usize]);
    }

    let table = Subject::new("delta", &["k"]);
    table.publish(&input).await;
    table.assert_holds(0..values.len() as i64, "with odd values").await;
    let ids = table.ids_by_file().await;
    for add in table.actions("add").await {
        for &id in &ids[&unescape(add["path"].as_str().unwrap())] {
            assert_eq!(add["partitionValues"]["k"].as_str(), values[id as usize].filter(|value| !value.is_empty()));
        }
    }
}

#[tokio::test]
async fn a_value_too_long_for_a_folder_is_a_bad_record_except_in_delta() {
    let (longest, long) = ("x".repeat(253), "/".repeat(5000));
    let input = batch([("id", integers(0..2)), ("k", texts([&*longest, &long]))]);
    assert_rejected(&Subject::new("csv", &["k"]).job.write(&input).await, &[(1, "column `k` would name a folder")]);
    let table = Subject::new("delta", &["k"]);
    table.publish(&input).await;
    table.assert_holds(0..2, "with long values").await;
    assert!(table.actions("add").await.iter().any(|add| add["partitionValues"]["k"] == long));
}

/// About 40 MiB, which is more than a lane holds in memory.
#[tokio::test]
async fn a_thousand_mixed_values_get_a_file_each_in_order() {
    let padding = "p".repeat(1000);
    let chunk = |start: i64| {
        let ids = start..start + 2000;
        let padding = texts(ids.clone().map(|_| &*padding));
        batch([("id", integers(ids.clone())), ("k", integers(ids.map(|id| id % 1000))), ("padding", padding)])
    };
    let subject = Subject::new("parquet", &["k"]);
    let sink = subject.job.start(chunk(0).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    writer.begin(ATTEMPT).await.unwrap();
    for start in (0..40_000).step_by(2000) {
        assert_eq!(writer.write(&chunk(start), Origin::Mixed).await.unwrap(), []);
    }
    sink.staged().publish(JOB, BatchId(1), &writer.commit(&marker(1)).await.unwrap()).await.unwrap();

    let files = subject.ids_by_file().await;
    assert_eq!(files.len(), 1000);
    for (file, ids) in files {
        assert!(file.starts_with(&format!("k={}/", ids[0])), "{file}");
        assert!(ids.iter().copied().eq((ids[0]..40_000).step_by(1000)), "{file}");
    }
}

#[tokio::test]
async fn more_partition_values_than_the_limit_are_refused() {
    let input = batch([("id", integers(0..20_001)), ("k", integers(0..20_001))]);
    let subject = Subject::new("parquet", &["k"]);
    let mut writer = subject.job.start(input.schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
    writer.begin(ATTEMPT).await.unwrap();
    assert_refused(writer.write(&input, Origin::Mixed).await, "over 20000 values");
}

#[tokio::test]
async fn a_large_file_goes_up_in_parts_and_an_aborted_one_leaves_nothing() {
    let mut noise = vec![0; 1 << 20];
    rand_chacha::ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut noise);
    let chunk = |start: i64| {
        let noise = Arc::new(BinaryViewArray::from_iter_values(noise.chunks(1 << 16)));
        batch([("id", integers(start..start + 16)), ("noise", noise as ArrayRef)])
    };
    let subject = Subject::new("parquet", &[]);
    let sink = subject.job.start(chunk(0).schema()).await.unwrap();
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    for number in 1..=2 {
        writer.abort().await;
        writer.begin(attempt(1, number)).await.unwrap();
        for start in (0..320).step_by(16) {
            writer.write(&chunk(start), Origin::Mixed).await.unwrap();
        }
    }
    let files = writer.commit(&marker(1)).await.unwrap();
    sink.staged().publish(JOB, BatchId(1), &files).await.unwrap();
    subject.assert_holds(0..320, "in a large file").await;
    assert_eq!(subject.all_files().await.len(), 2, "a receipt and a file");

    let bytes = subject.read(&files[0].final_path).await;
    assert_eq!(bytes.len() as u64, files[0].bytes);
    let reader = SerializedFileReader::new(bytes).unwrap();
    let groups = reader.metadata().row_groups();
    assert_eq!(groups.len(), 2);
    assert_eq!(groups[1].column(0).statistics().unwrap().max_bytes_opt(), Some(&319_i64.to_le_bytes()[..]));
}

#[tokio::test]
async fn the_rarer_types_keep_their_values() {
    let mut list = ListBuilder::new(StringViewBuilder::new());
    list.append_value([Some("a text that is too long for its view"), None]);
    let mut map = MapBuilder::new(None, StringViewBuilder::new(), Int32Builder::new());
    map.keys().append_value("k");
    map.values().append_value(1);
    map.append(true).unwrap();
    let columns: [(&str, ArrayRef, &str); 8] = [
        ("unsigned", Arc::new(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        ("seconds", Arc::new(TimestampSecondArray::from(vec![86_400])), "1970-01-02T00:00:00Z"),
        ("hundreds", Arc::new(Decimal128Array::from(vec![12]).with_precision_and_scale(5, -2).unwrap()), "1200"),
        ("dictionary", Arc::new(DictionaryArray::<Int8Type>::from_iter(["d"])), "d"),
        ("nothing", Arc::new(NullArray::new(1)), ""),
        ("list", Arc::new(list.finish()), "[a text that is too long for its view, ]"),
        ("map", Arc::new(map.finish()), "{k: 1}"),
        ("nested", Arc::new(StructArray::try_from(vec![("s", texts(["t"]))]).unwrap()), "{s: t}"),
    ];
    let input = batch(columns.clone().map(|(name, column, _)| (name, column)));
    for kind in ["parquet", "delta"] {
        let subject = Subject::new(kind, &[]);
        subject.publish(&input).await;
        let found = subject.parquet(&subject.visible_files().await[0]).await.remove(0);
        for (name, _, expected) in &columns {
            assert_eq!(array_value_to_string(&found[*name], 0).unwrap(), *expected, "{kind}: {name}");
        }
        assert!(found["nothing"].is_null(0));
    }
}

#[tokio::test]
async fn a_value_that_its_stored_type_cannot_hold_is_a_bad_record() {
    let times = Arc::new(TimestampSecondArray::from(vec![0, i64::MAX, 1]).with_timezone("UTC"));
    let rejected = Subject::new("parquet", &[]).job.write(&batch([("at", times as ArrayRef)])).await;
    assert_rejected(&rejected, &[(1, "column `at`")]);
}

#[tokio::test]
async fn what_cannot_be_written_is_refused_at_the_start() {
    let refused = |kind, partition_by: &[&str], name, column: ArrayRef, words| {
        let schema: SchemaRef = batch([("id", integers([1])), (name, column)]).schema();
        assert_refused(job_file(kind, "/unused", partition_by).build(schema), words);
    };
    refused("parquet", &[], "d", Arc::new(DurationSecondArray::from(vec![1])), "which Parquet has no type for");
    refused("delta", &[], "t", Arc::new(Time64NanosecondArray::from(vec![1])), "`t` holds TIME");
    refused("delta", &[], "count(*)", integers([1]), "does not allow '('");
    refused("delta", &[], "ID", integers([1]), "`id` and `ID`");
    refused("json", &[], "id", integers([1]), "two columns named");
    refused("json", &[], "_delete", integers([1]), "steers a row");
    refused("csv", &["day"], "k", integers([1]), "names the column `day`");
    refused("csv", &["k", "id"], "k", integers([1]), "every column");
    refused("csv", &["k"], "k", Arc::new(BinaryViewArray::from_iter_values([b""])), "cannot name a folder");

    let table = Subject::new("delta", &[]);
    table.publish(&rows_of(1)).await;
    let schema = rows(0..0).schema();
    assert_refused(
        JobFile { output: OutputId::DeadLetter, ..table.job.clone() }.build(schema.clone()),
        "both write to",
    );
    assert_refused(job_file("parquet", &table.path, &[]).start(schema.clone()).await, "is a Delta table");
    let files = Subject::new("parquet", &[]);
    files.publish(&rows_of(1)).await;
    assert_refused(
        job_file("delta", &files.path, &[]).start(schema.clone()).await,
        "is no Delta table but holds part-",
    );
    let a_file = format!("{}/{}", table.path, table.visible_files().await[0]);
    assert_refused(job_file("parquet", &a_file, &[]).start(schema).await, "Not a directory");
}
