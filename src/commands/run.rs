//! `tranche run`: the same driver and executors as a cluster's, in one process.

use tranche_common::Result;

use super::job_args::{JobArgs, LoadedJob};
use crate::flags::CapacityFlags;
use crate::launch::LocalCluster;
use crate::planner::RuntimePlanner;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche run job.toml
  tranche run job.toml --until-caught-up --memory 1GB --progress progress.jsonl")]
pub struct Args {
    /// How many executors share this process, and its cores and memory
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    executors: u32,
    #[command(flatten)]
    capacity: CapacityFlags,
    #[command(flatten)]
    job: JobArgs,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let LoadedJob { shutdown, spec, network, flags } = args.job.load()?;
    network.check_certificate_names_loopback()?;
    let http = Some(network.listen_for_http(flags.http.as_deref()).await?);
    let cluster = LocalCluster { executors: args.executors, capacity: args.capacity, flags, network, http };
    cluster.run(spec, planner, shutdown).await
}
