//! A transactional sink in memory, which counts what is done to it and can be made to misbehave.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tranche_common::{
    Committer, Error, JobId, LaneAttempt, Marker, Result, StagedFile, TransactionalCommitter, Verify, WriterId,
};
use tranche_connectors::sink::{LaneWriter, Origin, RejectedRow, SinkConnector};

#[derive(Clone, Default)]
pub struct MemorySink(Arc<Mutex<SinkState>>);

#[derive(Default)]
pub struct SinkState {
    /// Committed, each as its values joined by commas.
    pub rows: Vec<String>,
    pub markers: BTreeMap<WriterId, Marker>,
    pub opens: u32,
    pub open_transactions: u32,
    pub rejected_row: Option<&'static str>,
    pub commit: Commit,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Commit {
    #[default]
    Succeeds,
    Waits,
    IsFenced,
    Panics,
}

struct Writer {
    sink: MemorySink,
    id: WriterId,
    marker: Option<Marker>,
    rows: Vec<String>,
}

impl MemorySink {
    pub fn state(&self) -> MutexGuard<'_, SinkState> {
        self.0.lock()
    }

    /// The rows committed since the last call, sorted.
    pub fn take_rows(&self) -> Vec<String> {
        let mut rows = std::mem::take(&mut self.state().rows);
        rows.sort();
        rows
    }
}

pub fn row_texts(rows: &RecordBatch) -> Vec<String> {
    let values = |row| rows.columns().iter().map(move |column| array_value_to_string(column, row).unwrap());
    (0..rows.num_rows()).map(|row| values(row).collect::<Vec<_>>().join(",")).collect()
}

/// An executor asks only what kind of committer a sink has.
struct NoDriver;

#[async_trait]
impl Verify for NoDriver {
    async fn verify(&self) -> Result<()> {
        unreachable!("only a driver verifies")
    }
}

#[async_trait]
impl TransactionalCommitter for NoDriver {
    async fn earlier_job(&self) -> Result<Option<JobId>> {
        unreachable!("only a driver looks for an earlier job")
    }

    async fn prepare(&self, _: JobId, _: u32) -> Result<()> {
        unreachable!("only a driver prepares")
    }

    async fn fence(&self, _: JobId, _: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        unreachable!("only a driver fences")
    }

    async fn void(&self, _: WriterId, _: &Marker) -> Result<Marker> {
        unreachable!("only a driver voids")
    }
}

#[async_trait]
impl SinkConnector for MemorySink {
    fn committer(&self) -> Committer {
        Committer::Transactional(Arc::new(NoDriver))
    }

    fn destination(&self) -> String {
        "memory".to_owned()
    }

    fn may_skip_commits(&self) -> bool {
        true
    }

    async fn open(&self, _: JobId, id: WriterId) -> Result<Box<dyn LaneWriter>> {
        let mut state = self.state();
        state.opens += 1;
        Ok(Box::new(Writer { sink: self.clone(), id, marker: state.markers.get(&id).cloned(), rows: Vec::new() }))
    }
}

#[async_trait]
impl LaneWriter for Writer {
    fn marker(&self) -> Option<&Marker> {
        self.marker.as_ref()
    }

    async fn begin(&mut self, _: LaneAttempt) -> Result<()> {
        self.sink.state().open_transactions += 1;
        Ok(())
    }

    async fn write(&mut self, rows: &RecordBatch, _: Origin<'_>) -> Result<Vec<RejectedRow>> {
        let (texts, unwanted) = (row_texts(rows), self.sink.state().rejected_row);
        let rejected = (0..texts.len()).filter(|&row| Some(texts[row].as_str()) == unwanted);
        let rejected: Vec<_> = rejected.map(|row| RejectedRow { row, reason: "unwanted".into() }).collect();
        if rejected.is_empty() {
            self.rows.extend(texts);
        }
        Ok(rejected)
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, marker: &Marker) -> Result<Vec<StagedFile>> {
        super::until("leave to commit", || self.sink.state().commit != Commit::Waits).await;
        let mut state = self.sink.state();
        assert!(state.commit != Commit::Panics, "the sink is on fire");
        if state.commit == Commit::IsFenced {
            return Err(Error::fenced("shut out"));
        }
        state.rows.append(&mut self.rows);
        state.markers.insert(self.id, marker.clone());
        state.open_transactions -= 1;
        self.marker = Some(marker.clone());
        Ok(Vec::new())
    }

    async fn abort(&mut self) {
        self.sink.state().open_transactions -= 1;
    }
}
