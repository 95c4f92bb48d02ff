//! A driver's life: win the election, run the event loop, and exit.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::info;
use tranche_common::job::JobSpec;
use tranche_common::{Assignment, Result};
use tranche_proto::transport::Security;

use crate::core::{Checkpoint, Goal, Settings, Setup};
use crate::shell::election::{Candidate, Takeover};
use crate::shell::event_loop::{EventLoop, Executors, SHUTDOWN_STEP_TIMEOUT};
use crate::shell::executors::{EncodedAssignment, ExecutorRegistry, RpcServer};
use crate::shell::hosts::HostResolver;
use crate::shell::journal::EpochOwner;
use crate::shell::progress::{Monitor, ProgressFile};
use crate::shell::services::Services;
use crate::shell::shared_core::SharedCore;
use crate::shell::startup::Startup;
use crate::{Planner, PreparedJob};

pub struct DriverOptions {
    pub spec: JobSpec,
    /// Where executors and waiting drivers connect.
    pub listener: TcpListener,
    /// Where waiting drivers reach `listener`.
    pub advertise: String,
    pub security: Security,
    /// The first batch waits for this many.
    pub min_executors: usize,
    pub until: RunUntil,
    /// Replace a live driver, instead of waiting until it is gone.
    pub take_over: bool,
    /// Allow a first start although the group or the sink carries another job's progress.
    pub new: bool,
    /// Accept a query whose state does not fit the checkpoint, and start with none.
    pub reset_state: bool,
    /// Accept such a query, and keep the state that fits.
    pub keep_state: bool,
    pub progress: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RunUntil {
    #[default]
    Stopped,
    /// All that exists at the start is committed.
    CaughtUp,
    /// The same, and then every window is closed, for good.
    Drained,
}

pub struct Driver {
    options: DriverOptions,
    planner: Arc<dyn Planner>,
    monitor: Monitor,
}

impl Driver {
    pub fn new(options: DriverOptions, planner: Arc<dyn Planner>) -> Self {
        Self { options, planner, monitor: Monitor::default() }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// After `shutdown` the driver finishes the running batch and returns, within a bound whatever is down.
    pub fn run(self, shutdown: CancellationToken) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let Self { options, planner, monitor } = self;
            let DriverOptions {
                spec,
                listener,
                advertise,
                security,
                min_executors,
                until,
                take_over,
                new,
                reset_state,
                keep_state,
                progress,
            } = options;
            let startup = Startup::new(spec, planner.as_ref(), monitor.outages().clone())?;
            monitor
                .update(|status| (status.name, status.summary) = (startup.job().name.clone(), "Starting.".to_owned()));
            let progress = progress.as_deref().map(ProgressFile::open).transpose()?;
            let hosts = HostResolver::default();
            let server = RpcServer::start(listener, &security, hosts.clone());

            let candidate = Candidate {
                startup: &startup,
                server: &server,
                monitor: &monitor,
                advertise,
                security,
                take_over,
                new,
                accepts_edit: reset_state || keep_state,
            };
            let Some(takeover) = shutdown.run_until_cancelled(candidate.win()).await else { return Ok(()) };
            let Takeover { writer, stored, prepared, earlier, has_created_job } = takeover?;

            let EpochOwner { job_id, epoch, .. } = *writer.leadership().owner();
            info!(job = startup.job().name, %epoch, batch = %stored.checkpoint.batch, "this driver is active");
            let core = SharedCore::new(Setup {
                settings: Settings::new(&prepared.job, &prepared.outline),
                epoch,
                checkpoint: Checkpoint::clone(&stored.checkpoint),
                definition: prepared.definition(),
                assigns_earlier_sql: earlier.is_some(),
                goal: match until {
                    RunUntil::Stopped => Goal::Stopped,
                    RunUntil::CaughtUp => Goal::CaughtUp,
                    RunUntil::Drained => Goal::Drained,
                },
                min_executors,
                has_created_job,
                reset_state,
                keep_state,
            })?;
            let assignment = |PreparedJob { spec, shape, .. }: &PreparedJob| {
                let (spec, fingerprint, shards) = (spec.clone(), shape.fingerprint, stored.checkpoint.shards);
                EncodedAssignment::new(&Assignment { job_id, epoch, spec, fingerprint, shards })
            };
            let executor_timeout = startup.job().schedule.executor_timeout;
            let executors = Executors {
                events: server.open(executor_timeout),
                registry: ExecutorRegistry::new(assignment(earlier.as_ref().unwrap_or(&prepared)), executor_timeout),
                current_assignment: assignment(&prepared),
            };
            let progress = progress.map(|file| file.start(writer.leadership().clone(), stored.last_progress.clone()));
            let services = Services::new(&startup, prepared, writer, &stored, hosts);
            let result =
                EventLoop::new(core, &services, Some(executors), progress, monitor.clone()).run(&shutdown).await;
            monitor.note_stop();
            tokio::join!(server.close(), tokio::time::timeout(SHUTDOWN_STEP_TIMEOUT, services.into_writer().close()))
                .1
                .ok();
            result
        })
    }
}
