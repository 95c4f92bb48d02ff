//! All that an executor keeps warm for one job. The context outlives a driver, so a takeover costs no planning
//! and no restore.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Assignment, Backoff, Error, JobId, Result};
use tranche_query::ShardRunner;
use tranche_runtime::JobRuntime;

use crate::pool::RunnerPool;
use crate::resources::ExecutorResources;
use crate::scanner::Scanner;
use crate::state::{StateCache, StateSource};
use crate::table_cache::TableCache;

const OUTAGE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(1));

pub struct JobContext {
    pub job_id: JobId,
    pub runtime: JobRuntime,
    pub resources: Arc<ExecutorResources>,
    pub checkpoint: StateSource,
    pub states: StateCache,
    pub tables: TableCache,
    pub scanners: RunnerPool<Scanner>,
    pub shard_runners: RunnerPool<ShardRunner>,
}

impl JobContext {
    /// Keeps `earlier` if it is for the same job. An error is a reason to refuse the job; an outage is waited out.
    pub async fn prepare(
        resources: Arc<ExecutorResources>,
        assignment: Assignment,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        if let Some(earlier) = earlier.filter(|earlier| earlier.fits(&assignment)) {
            return Ok(earlier);
        }
        let mut failures = 0;
        let runtime = loop {
            match JobRuntime::build(assignment.spec.clone(), Some(assignment.shards), &resources.extensions).await {
                Err(error) if error.kind.is_transient() => tracing::warn!(%error, "waiting to prepare the job"),
                built => break built?,
            }
            failures += 1;
            tokio::time::sleep(OUTAGE_BACKOFF.wait(failures)).await;
        };
        if runtime.query().shape().fingerprint != assignment.fingerprint {
            return Err(Error::bad_job("this executor plans the query differently from the driver")
                .remedy("give every process the same program, schema files and variables"));
        }
        let source = StateSource::new(&runtime.job().checkpoint, &resources.memory)?;
        let source = StateSource { local_folder: Some(resources.state_dir.clone()), ..source };
        Ok(Arc::new(Self {
            job_id: assignment.job_id,
            checkpoint: source.clone(),
            runtime,
            states: StateCache::new(source, resources.monitor.clone()),
            resources,
            tables: TableCache::default(),
            scanners: RunnerPool::default(),
            shard_runners: RunnerPool::default(),
        }))
    }

    fn fits(&self, assignment: &Assignment) -> bool {
        let runtime = &self.runtime;
        (self.job_id, runtime.spec(), runtime.job().shards) == (assignment.job_id, &assignment.spec, assignment.shards)
            && runtime.query().shape().fingerprint == assignment.fingerprint
            && runtime.has_current_secrets()
    }
}
