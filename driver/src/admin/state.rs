//! `tranche state`: which files hold a job's committed state.

use futures::future::BoxFuture;
use tranche_common::job::JobSpec;
use tranche_common::{BatchClock, BatchId, Error, Result, StateFile};

use super::open::{command_outages, not_started};
use crate::shell::startup::Startup;
use crate::stored::Stored;
use crate::{Planner, PreparedJob};

pub struct CommittedState {
    pub prepared: PreparedJob,
    pub batch: BatchId,
    pub clock: BatchClock,
    /// By stage, oldest first.
    pub files: Vec<Vec<StateFile>>,
}

/// Only reads. The job may be running, and then deletes files that it has merged.
pub fn committed_state(spec: JobSpec, planner: &dyn Planner) -> BoxFuture<'_, Result<CommittedState>> {
    Box::pin(async move {
        let startup = Startup::new(spec, planner, command_outages())?;
        let tail = startup.journal().read::<Stored>().await?.ok_or_else(|| not_started(startup.job()))?;
        let checkpoint = &tail.state.checkpoint;
        let prepared = startup.plan_resumed(checkpoint).await?;
        let differences = prepared.shape.state_differences(&checkpoint.definition.shape);
        if checkpoint.edit_to(&prepared.definition()).state().is_some() {
            return Err(Error::bad_job(format!("another query wrote the state: {}", differences.join("; ")))
                .remedy("give the job file as it last ran, or run this one first"));
        }
        let files = checkpoint.state.iter().map(|state| state.manifest.files.clone()).collect();
        Ok(CommittedState { prepared, batch: checkpoint.batch, clock: checkpoint.clock, files })
    })
}
