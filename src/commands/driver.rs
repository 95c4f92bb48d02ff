//! `tranche driver`.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tranche_common::Result;
use tranche_common::job::JobSpec;
use tranche_driver::{Driver, DriverOptions};

use crate::cli::flags::{JobFlags, SecurityFlags};
use crate::http;
use crate::planner::Planner;
use crate::process::network::{self, Network};
use crate::process::{progress_bar, signals};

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
    let launch = Launch { spec, flags: args.flags, network, listener, advertise, http: Some(http), planner };
    launch.drive(args.min_executors.max(1), Vec::new(), shutdown).await
}

/// A driver that is ready to start, its ports bound.
pub struct Launch {
    pub spec: JobSpec,
    pub flags: JobFlags,
    pub network: Network,
    pub listener: TcpListener,
    pub advertise: String,
    pub http: Option<TcpListener>,
    pub planner: Planner,
}

impl Launch {
    /// `executors` are those of this process, whose metrics are served with the driver's.
    pub async fn drive(
        self,
        min_executors: usize,
        executors: Vec<tranche_executor::Monitor>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let options = DriverOptions {
            spec: self.spec,
            listener: self.listener,
            advertise: self.advertise,
            security: self.network.security.clone(),
            min_executors,
            until: self.flags.until(),
            take_over: self.flags.take_over,
            new: self.flags.fit.new,
            reset_state: self.flags.fit.reset_state,
            progress: self.flags.progress,
        };
        let driver = Driver::new(options, Arc::new(self.planner));
        let watched = http::Watched { driver: Some(driver.monitor()), executors };
        let _server = self.http.map(|listener| http::serve(listener, &self.network.security, watched)).transpose()?;
        let _bar = progress_bar::follow(driver.monitor());
        driver.run(shutdown).await
    }
}
