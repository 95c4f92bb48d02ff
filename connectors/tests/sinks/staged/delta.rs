//! The Delta log: statistics, checkpoints, other writers, and tables that others made.

use std::time::Duration;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, StructArray, TimestampMicrosecondArray};
use serde_json::json;
use tranche_common::JobId;

use super::*;
use crate::fixture::{assert_refused, texts};

impl Subject {
    /// As another writer.
    async fn commit(&self, version: u64, actions: &[Value]) {
        let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
        self.store.put(&format!("_delta_log/{version:020}.json").into(), lines.into()).await.unwrap();
    }
}

fn column(name: &str, kind: &str) -> Value {
    json!({"name": name, "type": kind, "nullable": true, "metadata": {}})
}

/// A table that fits [`rows`], and has one column more, after `change`.
fn table(change: impl FnOnce(&mut Value)) -> [Value; 2] {
    let mut parts = json!({
        "protocol": {"minReaderVersion": 1, "minWriterVersion": 2},
        "columns": [column("note", "string"), column("part", "long"), column("id", "long")],
        "partitionColumns": [],
        "configuration": {},
    });
    change(&mut parts);
    let metadata = json!({
        "id": "5fba94ed-9794-4965-ba6e-6ee3c0d22af9",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": parts["columns"]}).to_string(),
        "partitionColumns": parts["partitionColumns"],
        "configuration": parts["configuration"],
    });
    [json!({"protocol": parts["protocol"]}), json!({"metaData": metadata})]
}

#[tokio::test]
async fn statistics_bound_every_value() {
    let long = "z".repeat(100);
    let exact = Decimal128Array::from(vec![-1, 10_i128.pow(30) + 1]).with_precision_and_scale(38, 2).unwrap();
    let input = batch([
        ("id", integers([Some(i64::MAX), None])),
        ("text", texts(["a\"", &long])),
        ("at", Arc::new(TimestampMicrosecondArray::from(vec![1500, 2500])) as ArrayRef),
        ("exact", Arc::new(exact)),
        ("number", Arc::new(Float64Array::from(vec![0.5, 1.5]))),
        ("odd", Arc::new(Float64Array::from(vec![1.0, f64::NAN]))),
        ("inner", Arc::new(StructArray::try_from(vec![("n", integers([3, 2]))]).unwrap())),
    ]);
    let subject = Subject::new("delta", &[]);
    subject.publish(&input).await;
    let add = subject.actions("add").await.remove(0);
    let text = add["stats"].as_str().unwrap();
    let stats: Value = serde_json::from_str(text).unwrap();
    let (least, greatest) = (&stats["minValues"], &stats["maxValues"]);
    let expected = json!({
        "id": i64::MAX, "text": "a\"", "at": "1970-01-01T00:00:00.001Z", "exact": -0.01, "number": 0.5, "inner": {"n": 2},
    });
    assert_eq!(*least, expected);
    assert_eq!((&greatest["at"], &greatest["inner"]["n"]), (&json!("1970-01-01T00:00:00.003Z"), &json!(3)));
    assert!(greatest["text"].as_str().unwrap() >= long.as_str() && greatest.get("odd").is_none(), "{text}");
    assert!(text.contains(r#""exact":10000000000000000000000000000.01"#), "{text}");
    assert_eq!((&stats["numRecords"], &stats["nullCount"]["id"]), (&json!(2), &json!(1)));
}

#[tokio::test]
async fn writers_share_a_table() {
    let subject = Subject::new("delta", &[]);
    let write_as = async |job: u64| {
        let job_id = JobId(uuid::Uuid::from_u128(job.into()));
        let sink = subject.job.build(rows(0..0).schema()).unwrap();
        sink.staged().prepare(job_id).await.unwrap();
        let mut writer = sink.open(job_id, WRITER).await.unwrap();
        for batch in 1..=4 {
            writer.begin(attempt(batch, 1)).await.unwrap();
            writer.write(&rows_of(job * 4 + batch), Origin::Mixed).await.unwrap();
            let files = writer.commit(&marker(batch)).await.unwrap();
            sink.staged().publish(job_id, BatchId(batch), &files).await.unwrap();
        }
    };
    futures::future::join_all((0..3).map(write_as)).await;
    subject.assert_holds(0..120, "from three jobs").await;
    assert_eq!((subject.actions("metaData").await.len(), subject.actions("txn").await.len()), (1, 12));
}

#[tokio::test]
async fn a_commit_notices_what_others_committed_meanwhile() {
    let subject = Subject::new("delta", &[]);
    subject.commit(0, &table(|_| {})).await;
    let sink = subject.sink().await;
    subject.commit(1, &table(|table| table["configuration"]["delta.appendOnly"] = json!("true"))).await;
    run_batch(&*sink, 1, &rows_of(1)).await;

    let files = stage(&*sink, attempt(2, 1), &rows_of(2)).await;
    subject.commit(3, &table(|table| table["columns"][2]["type"] = json!("string"))).await;
    assert_refused(sink.staged().publish(JOB, BatchId(2), &files).await, "`id` holds string");
    subject.commit(4, &table(|_| {})).await;
    subject.sink().await.staged().publish(JOB, BatchId(2), &files).await.unwrap();

    let sink = subject.sink().await;
    let files = stage(&*sink, attempt(3, 1), &rows_of(3)).await;
    subject.commit(6, &[json!({"txn": {"appId": JOB, "version": 4}})]).await;
    assert_refused(sink.staged().publish(JOB, BatchId(3), &files).await, "holds batch 4 of this job");
    subject.assert_holds(0..20, "after the refusals").await;
}

#[tokio::test]
async fn a_table_that_does_not_fit_is_refused_at_the_start() {
    let with_feature = |name| json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [name]});
    let invariant = json!({"delta.invariants": r#"{"expression":{"expression":"id > 3"}}"#});
    let cases = [
        ("/partitionColumns", json!(["part"]), r#"partitioned by ["part"]"#),
        ("/columns/2/name", json!("ID"), "no column `id`"),
        ("/columns/2/type", json!("integer"), "`id` holds integer, and the query gives long"),
        ("/columns/2/nullable", json!(false), "`id` is NOT NULL"),
        ("/columns/0/nullable", json!(false), "`note` is NOT NULL"),
        ("/columns/2/metadata", invariant, "delta.invariants on the column `id`"),
        ("/configuration", json!({"delta.constraints.positive": "id > 0"}), "delta.constraints.positive"),
        ("/protocol", with_feature("fromTheFuture"), "the feature fromTheFuture"),
    ];
    for (pointer, value, words) in cases {
        let subject = Subject::new("delta", &[]);
        subject.commit(0, &table(|table| *table.pointer_mut(pointer).unwrap() = value)).await;
        assert_refused(subject.job.build(rows(0..0).schema()).unwrap().staged().verify().await, words);
        assert_eq!(subject.all_files().await.len(), 1);
    }
    let subject = Subject::new("delta", &[]);
    subject.commit(0, &table(|table| table["protocol"] = with_feature("appendOnly"))).await;
    subject.publish(&rows_of(1)).await;
    subject.assert_holds(0..10, "with a harmless feature").await;
}

#[tokio::test]
async fn the_log_is_checkpointed_and_may_then_be_cleaned_up() {
    let subject = Subject::new("delta", &["part"]);
    let (idle, sink) = (subject.sink().await, subject.sink().await);
    for batch in 1..=10 {
        run_batch(&*sink, batch, &rows_of(batch)).await;
    }
    let checkpointed = async {
        while subject.files_ending("_last_checkpoint").await.is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), checkpointed).await.unwrap();
    let checkpoint = subject.parquet(&format!("_delta_log/{:020}.checkpoint.parquet", 10)).await;
    let count = |action: &str| checkpoint.iter().map(|rows| rows.num_rows() - rows[action].null_count()).sum::<usize>();
    assert_eq!(["add", "txn", "metaData", "protocol"].map(count), [20, 1, 1, 1]);

    for commit in &subject.files_ending(".json").await[..10] {
        subject.store.delete(&commit.as_str().into()).await.unwrap();
    }
    run_batch(&*idle, 11, &rows_of(11)).await;
    assert_eq!(subject.files_ending(".json").await, [10, 11].map(|version| format!("_delta_log/{version:020}.json")));
    assert_eq!(subject.sink().await.staged().published_batch(JOB).await.unwrap(), Some(BatchId(11)));
}

#[tokio::test]
async fn checkpoints_keep_up_with_commits_that_come_back_to_back() {
    let subject = Subject::new("delta", &[]);
    subject.commit(0, &table(|table| table["configuration"]["delta.checkpointInterval"] = json!("2"))).await;
    let sink = subject.sink().await;
    for batch in 1..=100 {
        run_batch(&*sink, batch, &rows_of(batch)).await;
    }
    let version = |file: &String| file["_delta_log/".len()..][..20].parse::<u64>().unwrap();
    let checkpoints = subject.files_ending(".checkpoint.parquet").await;
    let versions: Vec<u64> = [0].into_iter().chain(checkpoints.iter().map(version)).chain([100]).collect();
    assert!(versions.windows(2).all(|pair| pair[1] - pair[0] <= 30), "{versions:?}");
}

#[tokio::test]
async fn a_column_with_no_zone_gets_files_values_and_statistics_with_none() {
    let noon = TimestampMicrosecondArray::from(vec![1_709_294_400_001_500]).with_timezone("UTC");
    let noon = Arc::new(noon) as ArrayRef;
    let inner = Arc::new(StructArray::try_from(vec![("at", noon.clone())]).unwrap());
    let input = batch([("local", noon.clone()), ("zoned", noon.clone()), ("inner", inner), ("part", noon)]);
    let mut inner = column("inner", "");
    inner["type"] = json!({"type": "struct", "fields": [column("at", "timestamp_ntz")]});
    let existing = table(|table| {
        let features = ["timestampNtz"];
        table["protocol"] = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
        let [local, part] = ["local", "part"].map(|name| column(name, "timestamp_ntz"));
        table["columns"] = json!([local, column("zoned", "timestamp"), inner, part]);
        table["partitionColumns"] = json!(["part"]);
    });
    let subject = Subject::new("delta", &["part"]);
    subject.commit(0, &existing).await;
    subject.publish(&input).await;

    let add = subject.actions("add").await.remove(0);
    assert_eq!(add["partitionValues"], json!({"part": "2024-03-01 12:00:00.001500"}));
    let stats: Value = serde_json::from_str(add["stats"].as_str().unwrap()).unwrap();
    let greatest = "2024-03-01T12:00:00.002";
    assert_eq!(
        stats["maxValues"],
        json!({"local": greatest, "zoned": format!("{greatest}Z"), "inner": {"at": greatest}})
    );
    let rows = subject.parquet(&subject.visible_files().await[0]).await.remove(0);
    for (times, zone) in
        [(&rows["local"], None), (&rows["zoned"], Some("UTC")), (rows["inner"].as_struct().column(0), None)]
    {
        let times = times.as_primitive::<arrow::datatypes::TimestampMicrosecondType>();
        assert_eq!((times.value(0), times.timezone()), (1_709_294_400_001_500, zone));
    }
}
