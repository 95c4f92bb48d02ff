//! `publish_every`, `file_size` and `add_columns`, on folders and Delta tables.

use std::fs::File;
use std::path::PathBuf;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tranche_testkit::Catalog;

use crate::lab::*;

fn lake(job: Job, sink: Value) -> Job {
    job.with_sink(sink).with(json!({"sink": {"path": "lake"}}))
}

/// In the order of their names.
fn files_of(job: &Job, extension: &str) -> Vec<PathBuf> {
    let files = files_in(&job.folder.join("lake")).into_keys();
    let is_data = |path: &PathBuf| !path.to_string_lossy().contains("_delta_log");
    files.filter(|path| path.extension().is_some_and(|own| own == extension) && is_data(path)).collect()
}

fn ids_of(file: &PathBuf) -> Vec<i64> {
    let batches = ParquetRecordBatchReader::try_new(File::open(file).unwrap(), 8192).unwrap();
    batches.flat_map(|rows| rows.unwrap()["id"].as_primitive::<Int64Type>().values().to_vec()).collect()
}

/// What `script` prints of the Delta `table`, by delta-rs.
fn in_delta(job: &Job, script: &str) -> String {
    let opening = format!("import deltalake, pyarrow\ntable = deltalake.DeltaTable({:?})\n", job.folder.join("lake"));
    Catalog::shared().python(&(opening + script)).trim().to_owned()
}

#[test]
fn many_batches_and_kills_make_one_file_a_partition_and_a_small_journal() {
    let job = Job::reading(&topic_of(4, 2400))
        .with_cap(12)
        .with(json!({"sql": "SELECT id, id % 2 AS p, [id] AS ids FROM t"}));
    let job = lake(job, json!({"type": "delta", "publish_every": "1h", "partition_by": ["p"]}));
    (0..3).for_each(|_| job.kill_after(40));
    assert!(files_of(&job, "parquet").is_empty());
    let largest_entry = files_in(&job.checkpoint().join("journal")).values().map(Vec::len).max().unwrap();
    assert!(largest_entry < 64 << 10, "{largest_entry} bytes");

    job.run(&["--take-over"]).succeeds();
    let script = "files = pyarrow.table(table.get_add_actions(flatten=True)).sort_by('min.id')
print(files['min.id'].to_pylist(), files['max.id'].to_pylist(), files['num_records'].to_pylist())";
    assert_eq!(in_delta(&job, script), "[0, 1] [2398, 2399] [1200, 1200]");
    assert_eq!(sorted(files_of(&job, "parquet").iter().flat_map(ids_of)), sorted(0..2400));
    assert_eq!(files_of(&job, "staged"), [] as [PathBuf; 0]);
}

#[test]
fn an_idle_job_publishes_on_time_and_sigterm_publishes_the_rest() {
    let mut job = lake(
        Job::reading(&topic_of(1, 30)).with_cap(5),
        json!({"type": "files", "format": "csv", "publish_every": "1s"}),
    );
    let lines = |job: &Job| -> Vec<String> {
        let texts = files_of(job, "csv").into_iter().map(|file| std::fs::read_to_string(file).unwrap());
        texts.flat_map(|text| Vec::from_iter(text.strip_prefix("id\n").unwrap().lines().map(str::to_owned))).collect()
    };
    let numbers = |count: i64| Vec::from_iter((0..count).map(|id| id.to_string()));
    let mut running = job.start(&[]);
    running.wait_for("the period to end", |_| lines(&job) == numbers(30));
    running.stop().succeeds();

    let published = files_of(&job, "csv").len();
    job.change(json!({"sink": {"publish_every": "1h"}}));
    kafka().send(&job.topic, numbered(30..60));
    let mut running = job.start(&[]).ready();
    running.wait_for_status("rows to wait", |status| status["outputs"][0]["unpublished_rows"] == 30);
    running.stop().succeeds();
    assert_eq!((lines(&job), files_of(&job, "csv").len()), (numbers(60), published + 1));
}

#[test]
fn large_row_groups_are_copied_in_order_and_files_keep_to_their_size() {
    let job = Job::reading(&topic_of(1, 9)).with_cap(1).with(json!({
        "sql": "SELECT id * 150000 + n AS id FROM (SELECT id, unnest(range(CASE WHEN id % 2 = 0 THEN 150000 ELSE 10 END)) AS n FROM t)",
    }));
    let job = lake(job, json!({"type": "files", "publish_every": "1h", "file_size": "2MB"}));
    job.run(&[]).succeeds();
    let files = files_of(&job, "parquet");
    let expected = (0..9).flat_map(|id| id * 150_000..id * 150_000 + if id % 2 == 0 { 150_000 } else { 10 });
    assert!(files.iter().flat_map(ids_of).eq(expected));
    assert!(
        (2..5).contains(&files.len()) && files.iter().all(|file| file.metadata().unwrap().len() < 2_100_000),
        "{files:?}"
    );
}

#[test]
fn files_that_wait_outlast_edits_and_are_not_given_up_in_silence() {
    let archive = json!({"sql": "SELECT id FROM t", "type": "delta", "path": "lake", "publish_every": "1h"});
    let mut job = Job::reading(&topic_of(1, 300))
        .with_cap(3)
        .with_outputs(json!({"archive": archive, "other": {"sql": "SELECT id FROM t"}}));
    job.kill_after(3);
    job.change(json!({"output": {"archive": null}}));
    job.run(&["--take-over"]).gets_refused().says(&["output archive is gone", "wait to be published"]);

    let wider = "SELECT id, named_struct('twice', id * 2) AS more FROM t";
    job.change(json!({"output": {"renamed": archive}}));
    job.change(json!({"output": {"renamed": {"sql": wider}}, "rate": {"max_batch_records": 100}}));
    job.run(&["--take-over"]).gets_refused().says(&["`more`", "add_columns"]);
    job.change(json!({"output": {"renamed": {"add_columns": true, "publish_every": null}}}));
    job.run(&["--take-over"]).succeeds();
    let script = "rows = table.to_pyarrow_table().sort_by('id').to_pylist()
print([row['id'] for row in rows] == list(range(300)), rows[0], rows[-1])";
    assert_eq!(in_delta(&job, script), "True {'id': 0, 'more': None} {'id': 299, 'more': {'twice': 598}}");
}
