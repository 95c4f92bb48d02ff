//! `tranche driver`.

use tranche_common::Result;

use super::job_args::{JobArgs, LoadedJob};
use crate::launch::DriverLaunch;
use crate::planner::RuntimePlanner;
use crate::process::network;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche driver job.toml --min-executors 2
  TRANCHE_TOKEN=... tranche driver job.toml --listen 0.0.0.0:7077 --advertise host-a:7077")]
pub struct Args {
    /// Where executors and waiting drivers reach this driver
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7077")]
    listen: String,
    /// The address that waiting drivers probe [default: --listen, with this host's name for 0.0.0.0]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,
    /// How many executors the first batch waits for
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_executors: usize,
    #[command(flatten)]
    job: JobArgs,
}

pub async fn execute(args: Args, planner: RuntimePlanner) -> Result<()> {
    let LoadedJob { shutdown, spec, network, flags } = args.job.load()?;
    let listener = network.listen("--listen", &args.listen).await?;
    let advertise = network::advertised(&listener, args.advertise.as_deref())?;
    let http = network.listen_for_http(flags.http.as_deref()).await?;
    let launch = DriverLaunch { spec, flags, network, listener, advertise, http: Some(http), planner };
    launch.run(args.min_executors.max(1), Vec::new(), shutdown).await
}
