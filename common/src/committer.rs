//! The driver's side of a sink. Transactional and staged sinks each use their half, and leave the other's defaults.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{BatchId, Epoch, JobId, Marker, Result, WriterId};

/// How a sink's output becomes visible, which decides what a retry may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkKind {
    /// Rows and a marker commit together, lane by lane.
    Transactional,
    /// Lanes write hidden files, and the driver publishes the winners.
    Staged,
    /// Rows are visible as they are written, so a retry may repeat them.
    AtLeastOnce,
    /// Nothing is kept.
    Discard,
}

impl SinkKind {
    /// Whether two attempts may run at once, because the loser's output can be thrown away unseen.
    pub fn allows_speculation(self) -> bool {
        matches!(self, Self::Staged | Self::Discard)
    }
}

/// A file that a lane wrote out of readers' sight. Paths are within the sink's `path`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    pub staged_path: String,
    pub final_path: String,
    pub rows: u64,
    pub bytes: u64,
    /// Whatever else the sink needs to publish the file, such as partition values and column statistics.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub details: serde_json::Value,
}

/// Every method may be called again after a failure or a crash, with the same effect as calling it once.
#[async_trait]
pub trait Committer: Send + Sync {
    fn kind(&self) -> SinkKind;

    /// Checks that the sink is reachable and fits the query, and writes nothing.
    async fn verify(&self) -> Result<()> {
        Ok(())
    }

    /// Creates what is missing, so that the writers below `writers` can be opened. The driver calls it at its start,
    /// and again before it first uses a higher writer.
    async fn prepare(&self, _job_id: JobId, _writers: u32) -> Result<()> {
        Ok(())
    }

    /// Shuts out every attempt that holds one of `writers`, then reads their markers, whatever job id they carry.
    async fn fence(&self, _job_id: JobId, _writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        Ok(BTreeMap::new())
    }

    /// Shuts out the writer's attempts, commits what [`Marker::voiding`] gives unless that is there, and returns it.
    async fn void(&self, _writer: WriterId, void: &Marker) -> Result<Marker> {
        Ok(void.clone())
    }

    /// A job that wrote to this sink under the same name, if it left a trace. Writes nothing.
    async fn earlier_job(&self) -> Result<Option<JobId>> {
        Ok(None)
    }

    /// Makes the files of a committed batch visible. Returns those that have vanished: if there are any, the batch is
    /// not yet published.
    async fn publish(&self, _job_id: JobId, _batch: BatchId, _files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }

    /// What [`Self::publish`] would return. Writes nothing.
    async fn vanished(&self, _job_id: JobId, _batch: BatchId, _files: &[StagedFile]) -> Result<Vec<StagedFile>> {
        Ok(Vec::new())
    }

    /// The last batch of this job that a staged sink shows, if it can tell.
    async fn published_batch(&self, _job_id: JobId) -> Result<Option<BatchId>> {
        Ok(None)
    }

    /// Deletes staged files of epochs up to `epoch` and batches up to `published`: they can only be losers.
    async fn sweep(&self, _job_id: JobId, _epoch: Epoch, _published: BatchId) -> Result<()> {
        Ok(())
    }
}
