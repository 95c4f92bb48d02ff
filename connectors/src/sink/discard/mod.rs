//! The sink that keeps nothing. The lane's report still counts its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tranche_common::job::{Field, SinkSettings};
use tranche_common::{Committer, JobId, LaneAttempt, Marker, Result, StagedFile, WriterId};

use super::contract::{LaneWriter, Origin, RejectedRow, SinkConnector};
use super::sink_type::SinkType;

pub(super) const TYPE: SinkType = SinkType {
    name: "discard",
    keys: &["type", "key"],
    keys_belong: None,
    // A `key` decides the form of a changelog, whatever becomes of it.
    parse: |section, _| {
        let key = section.optional("key", |key| key.set(Field::text))?.unwrap_or_default();
        Ok(SinkSettings { key, ..TYPE.settings(()) })
    },
    build: |_| Ok(Arc::new(Discard)),
};

struct Discard;

#[async_trait]
impl SinkConnector for Discard {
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
