//! `tranche run`: the same driver and executors as a cluster's, in one process.

use std::path::PathBuf;

use tranche_common::Result;
use tranche_common::job::JobSpec;

use crate::flags::{CapacityFlags, JobFlags, SecurityFlags};
use crate::launch::LocalCluster;
use crate::planner::Planner;
use crate::process::network::Network;
use crate::process::signals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche run job.toml
  tranche run job.toml --until-caught-up --memory 1GB --progress progress.jsonl")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// How many executors share this process, and its cores and memory
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    executors: u32,
    #[command(flatten)]
    capacity: CapacityFlags,
    #[command(flatten)]
    flags: JobFlags,
    #[command(flatten)]
    security: SecurityFlags,
}

pub async fn execute(args: Args, planner: Planner) -> Result<()> {
    let shutdown = signals::shutdown()?;
    let spec = JobSpec::load(&args.job)?;
    let network = Network::new(&args.security)?;
    network.check_certificate_names_loopback()?;
    let http = Some(network.listen_for_http(args.flags.http.as_deref()).await?);
    let cluster = LocalCluster { executors: args.executors, capacity: args.capacity, flags: args.flags, network, http };
    cluster.run(spec, planner, shutdown).await
}
