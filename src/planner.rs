//! Gives the driver what it needs from the SQL engine and the sinks, neither of which it links.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tranche_common::Result;
use tranche_common::job::JobSpec;
use tranche_driver::{PreparedJob, TableSource};
use tranche_executor::{Extensions, Pipeline};

#[derive(Clone, Default)]
pub struct Planner {
    pub extensions: Extensions,
}

struct Tables(Pipeline);

#[async_trait]
impl tranche_driver::Planner for Planner {
    async fn prepare(&self, spec: JobSpec, shards: Option<u32>) -> Result<PreparedJob> {
        let pipeline = Pipeline::build(spec, shards, &self.extensions).await?;
        Ok(PreparedJob {
            spec: pipeline.spec().clone(),
            job: pipeline.job().clone(),
            shape: pipeline.query().shape().clone(),
            sink: pipeline.sink().committer(),
            dead_letter: pipeline.dead_letter().map(|sink| sink.committer()),
            tables: Arc::new(Tables(pipeline)),
        })
    }
}

#[async_trait]
impl TableSource for Tables {
    async fn snapshot(&self, name: &str) -> Result<Bytes> {
        self.0.snapshot_table(name).await
    }
}
