//! What a driver may ask of a sink, by how the sink's output becomes visible.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{BatchId, JobId, Marker, Result, StagedFile, Sweep, WriterId};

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

/// The driver's side of a sink. Every call may be made again after a failure or a crash, with the same effect as making
/// it once.
#[derive(Clone)]
pub enum Committer {
    Transactional(Arc<dyn TransactionalCommitter>),
    Staged(Arc<dyn StagedCommitter>),
    AtLeastOnce(Arc<dyn Verify>),
    Discard,
}

#[async_trait]
pub trait Verify: Send + Sync {
    /// Checks that the sink is reachable and fits the query, and writes nothing.
    async fn verify(&self) -> Result<()>;
}

#[async_trait]
pub trait TransactionalCommitter: Verify {
    /// A job that wrote to this sink under the same name, if it left a trace. Writes nothing.
    async fn earlier_job(&self) -> Result<Option<JobId>>;

    /// Whether the job's markers have outlived the table that held its rows. Writes nothing.
    async fn has_lost_rows(&self, _job_id: JobId) -> Result<bool> {
        Ok(false)
    }

    /// Creates what is missing, so that the writers below `writers` can be opened. The driver calls it at its start,
    /// and again before it first uses a higher writer.
    async fn prepare(&self, job_id: JobId, writers: u32) -> Result<()>;

    /// Shuts out every attempt that holds one of `writers`, then reads their markers, whatever job id they carry.
    async fn fence(&self, job_id: JobId, writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>>;

    /// Shuts out the writer's attempts, commits what [`Marker::voiding`] gives unless that is there, and returns it.
    async fn void(&self, writer: WriterId, void: &Marker) -> Result<Marker>;
}

#[async_trait]
pub trait StagedCommitter: Verify {
    /// A job that wrote to this sink under the same name, if it left a trace. Writes nothing.
    async fn earlier_job(&self) -> Result<Option<JobId>>;

    /// Creates what is missing, so that lanes can stage files.
    async fn prepare(&self, job_id: JobId) -> Result<()>;

    /// Makes visible all that is left of the committed batches up to `batch`. Returns the files that have vanished: if
    /// there are any, the batch is not yet published.
    async fn publish(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>>;

    /// What [`Self::publish`] would return. Writes nothing.
    async fn vanished(&self, job_id: JobId, batch: BatchId, files: &[StagedFile]) -> Result<Vec<StagedFile>>;

    /// The last batch of this job that the sink shows, if it can tell.
    async fn published_batch(&self, job_id: JobId) -> Result<Option<BatchId>>;

    async fn sweep(&self, job_id: JobId, sweep: &Sweep) -> Result<()>;

    /// Deletes staged files whose rows a merged file has.
    async fn delete(&self, staged_paths: &[String]) -> Result<()>;
}

impl Committer {
    pub fn kind(&self) -> SinkKind {
        match self {
            Self::Transactional(_) => SinkKind::Transactional,
            Self::Staged(_) => SinkKind::Staged,
            Self::AtLeastOnce(_) => SinkKind::AtLeastOnce,
            Self::Discard => SinkKind::Discard,
        }
    }

    pub async fn verify(&self) -> Result<()> {
        match self {
            Self::Transactional(sink) => sink.verify().await,
            Self::Staged(sink) => sink.verify().await,
            Self::AtLeastOnce(sink) => sink.verify().await,
            Self::Discard => Ok(()),
        }
    }

    pub async fn earlier_job(&self) -> Result<Option<JobId>> {
        match self {
            Self::Transactional(sink) => sink.earlier_job().await,
            Self::Staged(sink) => sink.earlier_job().await,
            Self::AtLeastOnce(_) | Self::Discard => Ok(None),
        }
    }
}
