//! What the driver needs from the SQL engine and the sinks, neither of which it links.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tranche_common::job::{BatchSettings, Job, JobSpec};
use tranche_common::{Committer, OutputId, QueryOutline, QueryShape, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::core::{Definition, SinkIdentity};

#[async_trait]
pub trait Planner: Send + Sync {
    /// Parses `spec`, and checks its sinks' and formats' keys.
    fn parse(&self, spec: &JobSpec) -> Result<Job>;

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
    pub outline: QueryOutline,
    /// Only the outputs that the job gives a sink.
    pub outputs: BTreeMap<OutputId, PreparedOutput>,
    pub tables: Arc<dyn TableSource>,
}

#[derive(Clone)]
pub struct PreparedOutput {
    pub committer: Committer,
    /// Where the sink writes. Journals hold a digest of this text, and take another text for another sink.
    pub destination: String,
}

impl PreparedJob {
    pub(crate) fn committers(&self) -> Vec<(OutputId, &Committer)> {
        self.outputs.iter().map(|(&id, output)| (id, &output.committer)).collect()
    }

    pub(crate) fn definition(&self) -> Definition {
        let identity = |output: &PreparedOutput| SinkIdentity {
            kind: output.committer.kind(),
            digest: xxh3_64(output.destination.as_bytes()),
        };
        Definition {
            sql: self.job.sql.clone(),
            shape: self.shape.clone(),
            pinned_schemas: self.spec.pinned_schemas.clone(),
            settings: BatchSettings::of(&self.spec, &self.job),
            outputs: self.outputs.iter().map(|(&id, output)| (id, identity(output))).collect(),
        }
    }
}
