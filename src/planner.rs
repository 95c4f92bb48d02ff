//! Gives the driver what it needs from the SQL engine and the sinks, neither of which it links.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tranche_common::Result;
use tranche_common::job::{Job, JobSpec};
use tranche_driver::{PreparedJob, PreparedOutput, TableSource};
use tranche_runtime::{Extensions, JobRuntime};

#[derive(Clone, Default)]
pub struct RuntimePlanner {
    pub extensions: Extensions,
}

struct TableSnapshots(JobRuntime);

#[async_trait]
impl tranche_driver::Planner for RuntimePlanner {
    fn parse(&self, spec: &JobSpec) -> Result<Job> {
        tranche_connectors::parse_job(spec)
    }

    async fn prepare(&self, spec: JobSpec, shards: Option<u32>) -> Result<PreparedJob> {
        let runtime = JobRuntime::build(spec, shards, &self.extensions).await?;
        let outputs = runtime.sinks().iter().map(|(&output, sink)| {
            (output, PreparedOutput { committer: sink.committer(), destination: sink.destination() })
        });
        Ok(PreparedJob {
            spec: runtime.spec().clone(),
            job: runtime.job().clone(),
            shape: runtime.query().shape().clone(),
            outline: runtime.query().outline().clone(),
            outputs: outputs.collect(),
            tables: Arc::new(TableSnapshots(runtime)),
        })
    }
}

#[async_trait]
impl TableSource for TableSnapshots {
    async fn snapshot(&self, name: &str) -> Result<Bytes> {
        self.0.snapshot_table(name).await
    }
}
