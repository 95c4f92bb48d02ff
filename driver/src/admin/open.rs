//! What the commands share in opening a checkpoint.

use tranche_common::Error;
use tranche_common::job::Job;

use crate::shell::outages::Outages;
use crate::shell::startup::STARTUP_TIMEOUT;

/// Unlike a running job, a command gives up on a server that is away.
pub(super) fn command_outages() -> Outages {
    Outages::default().with_timeout(STARTUP_TIMEOUT)
}

pub(super) fn not_started(job: &Job) -> Error {
    Error::fatal(format!("job {} has not started: there is no checkpoint at {}", job.name, job.checkpoint))
        .remedy("run it first; `start` in the job file says where it begins")
}
