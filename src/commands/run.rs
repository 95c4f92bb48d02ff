//! `tranche run`: the same driver and executors as a cluster's, in one process unless the job has Python.

use tranche_common::Result;
use tranche_connectors::parse_job;

use super::job_args::{JobArgs, LoadedJob};
use crate::flags::CapacityFlags;
use crate::launch::{DriverLaunch, ExecutorProcesses, LocalCluster};
use crate::planner::RuntimePlanner;
use crate::process::network::{self, ANY_LOOPBACK_PORT};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche run job.toml
  tranche run job.toml --until-caught-up --memory 1GB --progress progress.jsonl")]
pub struct Args {
    /// How many executors share this process, and its cores and memory [default: 1]. With Python each is a process
    /// [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    executors: Option<u32>,
    #[command(flatten)]
    capacity: CapacityFlags,
    #[command(flatten)]
    job: JobArgs,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let security_flags = args.job.security.words();
    let LoadedJob { shutdown, spec, network, flags } = args.job.load()?;
    network.check_certificate_names_loopback()?;
    let http = Some(network.listen_for_http(flags.http.as_deref()).await?);
    if let Some(python) =
        planner.extensions.python.clone().filter(|_| parse_job(&spec).is_ok_and(|job| job.python.is_some()))
    {
        let executors = ExecutorProcesses::new(python.command(), args.executors, &args.capacity, security_flags)?;
        let listener = network.listen("--listen", ANY_LOOPBACK_PORT).await?;
        let advertise = network::advertised(&listener, None)?;
        return executors
            .serve(DriverLaunch { spec, flags, network, listener, advertise, http, planner }, shutdown)
            .await;
    }
    let cluster =
        LocalCluster { executors: args.executors.unwrap_or(1), capacity: args.capacity, flags, network, http };
    cluster.run(spec, planner, shutdown).await
}
