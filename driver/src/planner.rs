//! What the driver needs from the SQL engine and the sinks, neither of which it links.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tranche_common::job::{Job, JobSpec};
use tranche_common::{Committer, QueryShape, Result};

use crate::core::SinkRole;

#[async_trait]
pub trait Planner: Send + Sync {
    /// Parses and plans `spec`, and writes nothing. `shards` is the journal's number, which overrides the job file's.
    async fn prepare(&self, spec: JobSpec, shards: Option<u32>) -> Result<PreparedJob>;
}

#[async_trait]
pub trait TableSource: Send + Sync {
    /// The joined table `name` as it is now, in the form in which executors load it.
    async fn snapshot(&self, name: &str) -> Result<Bytes>;
}

#[derive(Clone)]
pub struct PreparedJob {
    /// With every schema that planning pinned.
    pub spec: JobSpec,
    pub job: Job,
    pub shape: QueryShape,
    pub sink: Arc<dyn Committer>,
    pub dead_letter: Option<Arc<dyn Committer>>,
    pub tables: Arc<dyn TableSource>,
}

impl PreparedJob {
    pub(crate) fn sinks(&self) -> Vec<(SinkRole, &dyn Committer)> {
        let dead_letter = self.dead_letter.as_deref().map(|sink| (SinkRole::DeadLetter, sink));
        [(SinkRole::Output, self.sink.as_ref())].into_iter().chain(dead_letter).collect()
    }
}
