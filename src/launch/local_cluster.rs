//! A driver and its executors in one process, talking over loopback.

use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tranche_common::job::JobSpec;
use tranche_common::{Error, ExecutorId, Result};
use tranche_executor::{Executor, ExecutorOptions};

use super::driver::DriverLaunch;
use crate::flags::{CapacityFlags, JobFlags};
use crate::planner::RuntimePlanner;
use crate::process::memory;
use crate::process::network::{self, ANY_LOOPBACK_PORT, HttpPort, Network};

pub struct LocalCluster {
    pub executors: u32,
    pub capacity: CapacityFlags,
    pub flags: JobFlags,
    pub network: Network,
    pub http: Option<HttpPort>,
}

impl LocalCluster {
    /// Boxed, so that a program which awaits [`crate::Engine::run`] does not compile the cluster again.
    pub fn run(
        self,
        spec: JobSpec,
        planner: RuntimePlanner,
        shutdown: CancellationToken,
    ) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.run_to_end(spec, planner, shutdown))
    }

    async fn run_to_end(self, spec: JobSpec, planner: RuntimePlanner, shutdown: CancellationToken) -> Result<()> {
        let listener = self.network.listen("--listen", ANY_LOOPBACK_PORT).await?;
        let advertise = network::advertised(&listener, None)?;
        let executors = self.executors(&advertise, &planner).await?;
        let monitors: Vec<_> = executors.iter().map(Executor::monitor).collect();

        // Executors outlive the signal, so that the driver can finish its batch.
        let stop_executors = CancellationToken::new();
        let mut running: JoinSet<Result<()>> =
            executors.into_iter().map(|executor| executor.run(stop_executors.clone())).collect();
        let launch = DriverLaunch {
            spec,
            flags: self.flags,
            network: self.network,
            listener,
            advertise,
            http: self.http,
            planner,
        };
        let result = tokio::select! {
            biased;
            result = launch.run(monitors.len(), monitors, shutdown) => result,
            Some(ended) = running.join_next() => {
                ended.map_err(Error::bug).flatten().and(Err(Error::bug("an executor ended before its driver")))
            }
        };
        stop_executors.cancel();
        while running.join_next().await.is_some() {}
        result
    }

    async fn executors(&self, driver: &str, planner: &RuntimePlanner) -> Result<Vec<Executor>> {
        let slots = self.capacity.slots_each(self.executors);
        let memory = memory::budget(self.capacity.memory, slots * self.executors);
        // To load a table takes three copies of it, in the executors' own process.
        tranche_connectors::limits::limit_tables(memory.limit() / 2);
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
                state_dir: self.capacity.state_dir()?,
                security: self.network.security.clone(),
                extensions: planner.extensions.clone(),
            }));
        }
        Ok(executors)
    }
}
