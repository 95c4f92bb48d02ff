//! The sink that keeps nothing. The lane's report still counts its rows.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tranche_common::{Committer, JobId, LaneAttempt, Marker, Result, StagedFile, WriterId};

use super::{LaneWriter, Origin, RejectedRow, Sink};

pub(super) struct Discard;

#[async_trait]
impl Sink for Discard {
    fn committer(&self) -> Committer {
        Committer::Discard
    }

    fn destination(&self) -> String {
        "discard".to_owned()
    }

    async fn open(&self, _job_id: JobId, _writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl LaneWriter for Discard {
    fn marker(&self) -> Option<&Marker> {
        None
    }

    async fn begin(&mut self, _attempt: LaneAttempt) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, _rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        Ok(Vec::new())
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, _marker: &Marker) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }

    async fn abort(&mut self) {}
}
