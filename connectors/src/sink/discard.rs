//! The sink that keeps nothing. The lane's report still counts its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tranche_common::{Committer, JobId, LaneAttempt, Marker, Result, SinkKind, StagedFile, WriterId};

use super::{LaneWriter, Origin, RejectedRow, Sink};

pub(super) struct Discard;

#[async_trait]
impl Sink for Discard {
    fn committer(&self) -> Arc<dyn Committer> {
        Arc::new(Self)
    }

    async fn open(&self, _job_id: JobId, _writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(Self))
    }
}

impl Committer for Discard {
    fn kind(&self) -> SinkKind {
        SinkKind::Discard
    }
}

#[async_trait]
impl LaneWriter for Discard {
    async fn begin(&mut self, _attempt: LaneAttempt) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, _rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        Ok(Vec::new())
    }

    async fn commit(&mut self, _marker: &Marker) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }
}
