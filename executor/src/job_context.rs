//! All that an executor keeps warm for one job. It outlives a driver, so a takeover costs no planning and no restore.

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tranche_common::{Assignment, Error, JobId, Result};

use crate::Pipeline;
use crate::executor::Facilities;
use crate::lane::{Pool, Scanner};
use crate::state::StateCache;
use crate::tables::TableCache;

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub struct Workshop {
    pub job_id: JobId,
    pub pipeline: Pipeline,
    pub facilities: Arc<Facilities>,
    pub checkpoint: Arc<dyn ObjectStore>,
    pub states: StateCache,
    pub tables: TableCache,
    pub scanners: Pool<Scanner>,
    pub shard_runners: Pool<tranche_query::ShardRunner>,
}

impl Workshop {
    /// Keeps `earlier` if it is for the same job. An error is a reason to refuse the job; an outage is waited out.
    pub async fn prepare(
        facilities: Arc<Facilities>,
        assignment: Assignment,
        earlier: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        if let Some(earlier) = earlier.filter(|earlier| earlier.fits(&assignment)) {
            return Ok(earlier);
        }
        let pipeline = loop {
            match Pipeline::build(assignment.spec.clone(), Some(assignment.shards), &facilities.extensions).await {
                Err(error) if error.kind.is_transient() => tracing::warn!(%error, "waiting to prepare the job"),
                built => break built?,
            }
            tokio::time::sleep(OUTAGE_PAUSE).await;
        };
        if pipeline.query().shape().fingerprint != assignment.fingerprint {
            return Err(Error::bad_job("this executor plans the query differently from the driver")
                .remedy("give every process the same program, schema files and variables"));
        }
        Ok(Arc::new(Self {
            job_id: assignment.job_id,
            checkpoint: pipeline.job().checkpoint.open()?,
            pipeline,
            states: StateCache::new(facilities.monitor.clone()),
            facilities,
            tables: TableCache::default(),
            scanners: Pool::default(),
            shard_runners: Pool::default(),
        }))
    }

    fn fits(&self, assignment: &Assignment) -> bool {
        let pipeline = &self.pipeline;
        (self.job_id, pipeline.spec(), pipeline.job().shards)
            == (assignment.job_id, &assignment.spec, assignment.shards)
            && pipeline.query().shape().fingerprint == assignment.fingerprint
            && pipeline.has_current_secrets()
    }
}
