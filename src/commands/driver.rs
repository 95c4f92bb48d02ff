//! `tranche driver`.

use std::path::PathBuf;

use tranche_common::Result;
use tranche_common::job::JobSpec;

use crate::flags::{JobFlags, SecurityFlags};
use crate::launch::DriverLaunch;
use crate::planner::Planner;
use crate::process::network::{self, Network};
use crate::process::signals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tranche driver job.toml --min-executors 2
  TRANCHE_TOKEN=... tranche driver job.toml --listen 0.0.0.0:7077 --advertise host-a:7077")]
pub struct Args {
    /// The job file
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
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
    flags: JobFlags,
    #[command(flatten)]
    security: SecurityFlags,
}

pub async fn execute(args: Args, planner: Planner) -> Result<()> {
    let shutdown = signals::shutdown()?;
    let spec = JobSpec::load(&args.job)?;
    let network = Network::new(&args.security)?;
    let listener = network.listen("--listen", &args.listen).await?;
    let advertise = network::advertised(&listener, args.advertise.as_deref())?;
    let http = network.listen_for_http(args.flags.http.as_deref()).await?;
    let launch = DriverLaunch { spec, flags: args.flags, network, listener, advertise, http: Some(http), planner };
    launch.run(args.min_executors.max(1), Vec::new(), shutdown).await
}
