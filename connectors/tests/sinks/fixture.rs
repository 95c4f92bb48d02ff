//! Sinks made from job files, and the steps of a lane.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::SchemaRef;
use tranche_common::job::JobSpec;
use tranche_common::{
    Attempt, BatchId, Committer, Epoch, JobId, LaneAttempt, LaneId, LaneReport, Marker, OutputId, OutputReport,
    PlanDigest, Result, StageId, StagedCommitter, TransactionalCommitter, WriterId,
};
use tranche_connectors::parse_job;
use tranche_connectors::sink::{self, LaneWriter, Origin, RejectedRow, SinkConnector, SinkContext};
use tranche_testkit::unique_name;

pub const JOB: JobId = JobId(uuid::Uuid::from_u128(1));
pub const WRITER: WriterId = WriterId(0);
pub const ATTEMPT: LaneAttempt =
    LaneAttempt { epoch: Epoch(1), batch: BatchId(1), stage: StageId(0), lane: LaneId(0), attempt: Attempt(1) };

/// A job file, less its source.
#[derive(Clone)]
pub struct JobFile {
    pub name: String,
    /// Keys and tables that come before `[sink]`.
    pub top: String,
    pub sink: String,
    pub output: OutputId,
}

impl JobFile {
    pub fn new(sink: String) -> Self {
        Self { name: unique_name("job"), top: String::new(), sink, output: OutputId::Sink }
    }

    pub fn build(&self, schema: SchemaRef) -> Result<Arc<dyn SinkConnector>> {
        let Self { name, top, sink, output } = self;
        let text = format!(
            "name = '{name}'\ncheckpoint = 'unused'\nsql = 'SELECT * FROM t'\n{top}\n\
             [kafka]\n'bootstrap.servers' = '127.0.0.1:1'\n[source.t]\ntopics = ['unused']\n[sink]\n{sink}"
        );
        let job = parse_job(&JobSpec::from_text(text, Path::new("/")))?;
        let (config, custom_sinks) = (&job.outputs[&OutputId::Sink], &BTreeMap::new());
        sink::build(SinkContext { job: &job, config, output: *output, schema, custom_sinks })
    }

    /// What a driver does at its start, for three writers.
    pub async fn start(&self, schema: SchemaRef) -> Result<Arc<dyn SinkConnector>> {
        let sink = self.build(schema)?;
        sink.committer().verify().await?;
        match sink.committer() {
            Committer::Transactional(committer) => committer.prepare(JOB, 3).await?,
            Committer::Staged(committer) => committer.prepare(JOB).await?,
            Committer::AtLeastOnce(_) | Committer::Discard => {}
        }
        Ok(sink)
    }

    /// Commits the rows that the sink takes, as a lane that skips bad records does, and returns the others.
    pub async fn write(&self, rows: &RecordBatch) -> Vec<RejectedRow> {
        let mut writer = self.start(rows.schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
        writer.begin(ATTEMPT).await.unwrap();
        let rejected = writer.write(rows, Origin::Mixed).await.unwrap();
        if !rejected.is_empty() {
            let keep = (0..rows.num_rows()).map(|row| Some(rejected.iter().all(|one| one.row != row))).collect();
            let rest = arrow::compute::filter_record_batch(rows, &keep).unwrap();
            assert_eq!(writer.write(&rest, Origin::Mixed).await.unwrap(), []);
        }
        writer.commit(&marker(1)).await.unwrap();
        rejected
    }
}

/// The committer of a sink whose kind a test knows.
pub trait KnownKind {
    fn transactional(&self) -> Arc<dyn TransactionalCommitter>;
    fn staged(&self) -> Arc<dyn StagedCommitter>;
}

impl<S: SinkConnector + ?Sized> KnownKind for S {
    fn transactional(&self) -> Arc<dyn TransactionalCommitter> {
        let Committer::Transactional(committer) = self.committer() else { panic!("the sink is not transactional") };
        committer
    }

    fn staged(&self) -> Arc<dyn StagedCommitter> {
        let Committer::Staged(committer) = self.committer() else { panic!("the sink is not staged") };
        committer
    }
}

pub fn marker(batch: u64) -> Marker {
    let report = LaneReport::default().with_output(OutputId::Sink, OutputReport::of_rows(batch * 10));
    Marker { job_id: JOB, batch: BatchId(batch), digest: PlanDigest(u64::MAX - batch), report: Some(report) }
}

pub async fn commit(writer: &mut dyn LaneWriter, rows: &RecordBatch, marker: &Marker) -> Result<()> {
    writer.begin(ATTEMPT).await?;
    assert_eq!(writer.write(rows, Origin::Mixed).await?, []);
    writer.commit(marker).await.map(drop)
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

pub fn integers(values: impl IntoIterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn texts<'a>(values: impl IntoIterator<Item = impl Into<Option<&'a str>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<StringViewArray>())
}

/// Each rejected row is the expected one, and its reason has the expected words.
#[track_caller]
pub fn assert_rejected(rejected: &[RejectedRow], expected: &[(usize, &str)]) {
    let fits =
        |(found, (row, words)): (&RejectedRow, &(usize, &str))| found.row == *row && found.reason.contains(words);
    assert!(rejected.len() == expected.len() && rejected.iter().zip(expected).all(fits), "{rejected:#?}");
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.map(drop).expect_err(words);
    assert!(!error.kind.is_transient() && error.remedy.is_some() && error.to_string().contains(words), "{error:?}");
}
