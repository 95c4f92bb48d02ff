//! `tranche run`: the same driver and executors as a cluster's, in one process.

use std::path::PathBuf;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tranche_common::job::JobSpec;
use tranche_common::{Error, ExecutorId, Result};
use tranche_executor::{Executor, ExecutorOptions};

use super::driver::Launch;
use super::executor::cores;
use crate::cli::flags::{CapacityFlags, JobFlags, SecurityFlags};
use crate::planner::Planner;
use crate::process::network::{self, ANY_LOOPBACK_PORT, Network};
use crate::process::{memory, signals};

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

pub struct LocalCluster {
    pub executors: u32,
    pub capacity: CapacityFlags,
    pub flags: JobFlags,
    pub network: Network,
    pub http: Option<TcpListener>,
}

impl LocalCluster {
    pub async fn run(self, spec: JobSpec, planner: Planner, shutdown: CancellationToken) -> Result<()> {
        let listener = self.network.listen("--listen", ANY_LOOPBACK_PORT).await?;
        let advertise = network::advertised(&listener, None)?;
        let executors = self.executors(&advertise, &planner).await?;
        let monitors: Vec<_> = executors.iter().map(Executor::monitor).collect();

        // Executors outlive the signal, so that the driver can finish its batch.
        let dismissal = CancellationToken::new();
        let mut running: JoinSet<Result<()>> =
            executors.into_iter().map(|executor| executor.run(dismissal.clone())).collect();
        let launch =
            Launch { spec, flags: self.flags, network: self.network, listener, advertise, http: self.http, planner };
        let result = tokio::select! {
            biased;
            result = launch.drive(monitors.len(), monitors, shutdown) => result,
            Some(ended) = running.join_next() => {
                ended.map_err(Error::bug).flatten().and(Err(Error::bug("an executor ended before its driver")))
            }
        };
        dismissal.cancel();
        while running.join_next().await.is_some() {}
        result
    }

    async fn executors(&self, driver: &str, planner: &Planner) -> Result<Vec<Executor>> {
        let slots = self.capacity.slots.unwrap_or_else(|| (cores() / self.executors).max(1));
        let memory = memory::budget(self.capacity.memory, slots * self.executors);
        let mut executors = Vec::new();
        for number in 1..=self.executors {
            let listener = self.network.listen("--listen", ANY_LOOPBACK_PORT).await?;
            executors.push(Executor::new(ExecutorOptions {
                drivers: vec![driver.to_owned()],
                id: ExecutorId(format!("e{number}").into()),
                host: network::host_name(),
                rack: None,
                slots,
                advertise: network::advertised(&listener, None)?,
                listener,
                memory: memory.clone(),
                security: self.network.security.clone(),
                extensions: planner.extensions.clone(),
            }));
        }
        Ok(executors)
    }
}
