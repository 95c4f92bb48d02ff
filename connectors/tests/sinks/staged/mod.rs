//! The files and Delta sinks, on a folder and on S3. The reader here shares no code with them: it lists the folder, or
//! replays the log, and decodes what it finds.

mod commits;
mod delta;
mod layout;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tranche_common::store::Location;
use tranche_common::{Attempt, BatchId, LaneAttempt, StagedFile};
use tranche_connectors::sink::{Origin, SinkConnector};
use tranche_testkit::{S3, Scratch, unique_name};

use crate::fixture::{ATTEMPT, JOB, JobFile, KnownKind, WRITER, batch, integers, marker};

const S3_LOCATION: &str = "TRANCHE_TEST_S3_LOCATION";

/// A fresh folder, and a job that writes to it.
struct Subject {
    kind: &'static str,
    path: String,
    job: JobFile,
    store: Arc<dyn ObjectStore>,
    _scratch: Scratch,
}

impl Subject {
    /// `kind` is `delta`, or a format of files. The folder is on S3 within [`again_on_s3`].
    fn new(kind: &'static str, partition_by: &[&str]) -> Self {
        let scratch = Scratch::new("staged");
        let root = std::env::var(S3_LOCATION).unwrap_or_else(|_| scratch.path().display().to_string());
        let path = format!("{root}/{}", unique_name("out"));
        let store = Location::parse(&path, scratch.path()).unwrap().open().unwrap();
        Self { kind, job: job_file(kind, &path, partition_by), path, store, _scratch: scratch }
    }

    /// Each call is another process.
    async fn sink(&self) -> Arc<dyn SinkConnector> {
        self.job.start(rows(0..0).schema()).await.unwrap()
    }

    async fn read(&self, path: &str) -> Bytes {
        self.store.get(&Path::parse(path).unwrap()).await.unwrap().bytes().await.unwrap()
    }

    async fn all_files(&self) -> Vec<String> {
        let listing = self.store.list(None).map_ok(|file| file.location.to_string());
        let mut files: Vec<String> = listing.try_collect().await.unwrap();
        files.sort();
        files
    }

    async fn files_ending(&self, ending: &str) -> Vec<String> {
        self.all_files().await.into_iter().filter(|file| file.ends_with(ending)).collect()
    }

    /// Every action of this name in the Delta log.
    async fn actions(&self, name: &str) -> Vec<Value> {
        let mut actions = Vec::new();
        for commit in self.files_ending(".json").await {
            let commit = self.read(&commit).await;
            let lines = serde_json::Deserializer::from_slice(&commit).into_iter::<Value>();
            actions.extend(lines.filter_map(|line| line.unwrap().get(name).cloned()));
        }
        actions
    }

    /// What a log names, or a glob finds at any depth.
    async fn visible_files(&self) -> Vec<String> {
        if self.kind != "delta" {
            return self.files_ending(&format!(".{}", self.kind)).await;
        }
        self.actions("add").await.iter().map(|add| unescape(add["path"].as_str().unwrap())).collect()
    }

    async fn parquet(&self, file: &str) -> Vec<RecordBatch> {
        ParquetRecordBatchReader::try_new(self.read(file).await, 8192).unwrap().map(Result::unwrap).collect()
    }

    /// The first column of each visible file.
    async fn ids_by_file(&self) -> BTreeMap<String, Vec<i64>> {
        let mut found = BTreeMap::<String, Vec<i64>>::new();
        for file in self.visible_files().await {
            let bytes = self.read(&file).await;
            let ids: Vec<i64> = match self.kind {
                "json" => {
                    let lines = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>();
                    lines.map(|line| line.unwrap()["id"].as_i64().unwrap()).collect()
                }
                "csv" => {
                    let lines = csv::Reader::from_reader(&bytes[..]).into_records();
                    lines.map(|line| line.unwrap()[0].parse().unwrap()).collect()
                }
                _ => {
                    let column = |rows: &RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
                    self.parquet(&file).await.iter().flat_map(column).collect()
                }
            };
            assert!(!ids.is_empty(), "{file} is empty");
            found.entry(file).or_default().extend(ids);
        }
        found
    }

    async fn assert_holds(&self, expected: Range<i64>, story: &str) {
        let mut found: Vec<i64> = self.ids_by_file().await.into_values().flatten().collect();
        found.sort_unstable();
        let (kind, count) = (self.kind, found.len());
        assert!(found.into_iter().eq(expected.clone()), "{kind}, {story}: {count} rows, and not {expected:?}");
    }

    /// Starts a job for these rows, and takes them through batch 1.
    async fn publish(&self, rows: &RecordBatch) {
        run_batch(&*self.job.start(rows.schema()).await.unwrap(), 1, rows).await;
    }
}

fn job_file(kind: &str, path: &str, partition_by: &[&str]) -> JobFile {
    let kind = if kind == "delta" { "type = 'delta'".to_owned() } else { format!("type = 'files'\nformat = '{kind}'") };
    JobFile::new(format!("{kind}\npath = '{path}'\npartition_by = {partition_by:?}"))
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

fn rows(ids: Range<i64>) -> RecordBatch {
    batch([("id", integers(ids.clone())), ("part", integers(ids.map(|id| id % 2)))])
}

/// Ten for each batch.
fn rows_of(batch: u64) -> RecordBatch {
    rows((batch as i64 - 1) * 10..batch as i64 * 10)
}

fn attempt(batch: u64, attempt: u32) -> LaneAttempt {
    LaneAttempt { batch: BatchId(batch), attempt: Attempt(attempt), ..ATTEMPT }
}

async fn stage(sink: &dyn SinkConnector, id: LaneAttempt, rows: &RecordBatch) -> Vec<StagedFile> {
    let mut writer = sink.open(JOB, WRITER).await.unwrap();
    writer.begin(id).await.unwrap();
    assert_eq!(writer.write(rows, Origin::Mixed).await.unwrap(), []);
    writer.commit(&marker(id.batch.0)).await.unwrap()
}

async fn run_batch(sink: &dyn SinkConnector, batch: u64, rows: &RecordBatch) {
    let files = stage(sink, attempt(batch, 1), rows).await;
    sink.staged().publish(JOB, BatchId(batch), &files).await.unwrap();
}

/// Runs the tests that these words select in another process, since a store's settings come from the environment.
fn again_on_s3(filters: &[&str]) {
    let (s3, mut tests) = (S3::shared(), Command::new(std::env::current_exe().unwrap()));
    let location = s3.location();
    let output = tests.args(filters).envs(s3.env()).env(S3_LOCATION, &location).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(s3.objects(&location).iter().any(|object| object.ends_with(".parquet")), "nothing reached S3");
}

#[test]
fn the_same_holds_on_s3() {
    again_on_s3(&[
        "staged::commits::",
        "staged::layout::partition_values_stay_text",
        "staged::layout::a_large_file",
        "staged::delta::writers_share_a_table",
        "staged::delta::the_log_is_checkpointed",
    ]);
}
