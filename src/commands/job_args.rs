//! The arguments and the first steps that `run` and `driver` share.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;
use tranche_common::Result;
use tranche_common::job::JobSpec;

use crate::flags::{JobFlags, SecurityFlags};
use crate::process::network::Network;
use crate::process::signals;

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    pub security: SecurityFlags,
}

pub struct LoadedJob {
    pub shutdown: CancellationToken,
    pub spec: JobSpec,
    pub network: Network,
    pub flags: JobFlags,
}

impl JobArgs {
    /// Catches signals, then reads the job file and the security settings. Binds no port.
    pub fn load(self) -> Result<LoadedJob> {
        let shutdown = signals::shutdown()?;
        let spec = JobSpec::load(&self.job)?;
        Ok(LoadedJob { shutdown, spec, network: Network::new(&self.security)?, flags: self.flags })
    }
}
