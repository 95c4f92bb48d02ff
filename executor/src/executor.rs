//! An executor's life: one session after another, until it is told to stop.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tranche_common::{Backoff, Error, ExecutorId, MemoryBudget, Result};
use tranche_proto::Hello;
use tranche_proto::transport::{self, Security};
use tranche_runtime::Extensions;

use crate::monitor::Monitor;
use crate::resources::ExecutorResources;
use crate::session::{Dialer, Session};
use crate::shuffle::{self, Inboxes, Peers};

/// How long cancelled lanes get to abort their transactions before the executor exits.
const ABORT_TIME: Duration = Duration::from_secs(3);
/// Keeps a driver that hangs up at once from being dialled in a tight loop.
const REDIAL: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(20));
/// Shuffled rows take several times their size once they are keyed, logged and output.
const ROWS_IN_THE_BUDGET: u64 = 8;
const LEAST_LANE_INPUT_BYTES: u64 = 4 << 20;
/// DataFusion plans recursively.
const LANE_STACK_BYTES: usize = 8 << 20;

pub struct ExecutorOptions {
    /// `host:port` of each driver that may be the active one.
    pub drivers: Vec<String>,
    pub id: ExecutorId,
    /// The name that is matched with brokers' hosts.
    pub host: String,
    pub rack: Option<String>,
    /// How many lanes compute at once. At least 1.
    pub slots: u32,
    /// Where shuffles arrive.
    pub listener: TcpListener,
    /// The `host:port` at which other executors reach `listener`.
    pub advertise: String,
    /// Memory for state, tables and shuffled rows. Executors of one process may share a budget. Leave about 32 MB a
    /// slot outside it for fetches and sinks.
    pub memory: MemoryBudget,
    /// An existing folder for what does not fit `memory`. Nothing in it outlives the process.
    pub state_dir: Arc<Path>,
    pub security: Security,
    pub extensions: Extensions,
}

pub struct Executor {
    options: ExecutorOptions,
    monitor: Monitor,
}

impl Executor {
    pub fn new(options: ExecutorOptions) -> Self {
        Self { monitor: Monitor::new(&options.id, options.slots, options.memory.clone()), options }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Works for one driver after another until `shutdown`, then finishes its lanes and returns within 9 seconds.
    /// Once it has started, it fails only if it is turned away.
    pub fn run(self, shutdown: CancellationToken) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.serve(shutdown))
    }

    async fn serve(self, shutdown: CancellationToken) -> Result<()> {
        let ExecutorOptions {
            drivers,
            id,
            host,
            rack,
            slots,
            listener,
            advertise,
            memory,
            state_dir,
            security,
            extensions,
        } = self.options;
        if slots == 0 || drivers.is_empty() {
            return Err(Error::bad_job("an executor needs a slot and the address of a driver"));
        }
        drivers.iter().try_for_each(|address| transport::check_address(address)).map_err(Error::bad_job)?;
        let hello = Hello {
            id: id.to_string(),
            incarnation: uuid::Uuid::new_v4().as_u64_pair().1,
            host,
            rack: rack.clone(),
            slots,
            shuffle_address: advertise.clone(),
            memory_limit: memory.limit(),
        };
        let dialer = Dialer::new(drivers, security.clone(), hello, memory.clone());

        let compute = ComputeRuntime::start(slots)?;
        let inboxes = Arc::new(Inboxes::new(memory.clone(), state_dir.clone()));
        let resources = Arc::new(ExecutorResources {
            slots: Semaphore::new(slots as usize),
            compaction_turn: Semaphore::new(1),
            file_merge_turns: Semaphore::new(slots.div_ceil(2) as usize),
            lane_input_bytes: (memory.limit() / ROWS_IN_THE_BUDGET / u64::from(slots)).max(LEAST_LANE_INPUT_BYTES),
            memory,
            rack,
            state_dir,
            peers: Arc::new(Peers::new(
                advertise,
                inboxes.clone(),
                security.clone(),
                Handle::current(),
                self.monitor.clone(),
            )),
            inboxes: inboxes.clone(),
            extensions,
            monitor: self.monitor,
            compute: compute.handle.clone(),
            tasks: TaskTracker::new(),
        });
        let stop_serving = CancellationToken::new();
        let _stop_on_return = stop_serving.clone().drop_guard();
        let server = tokio::spawn(shuffle::serve(listener, security, inboxes, stop_serving));

        let ended = tokio::select! {
            ended = run_sessions(dialer, &resources, &shutdown) => ended,
            served = server => served.unwrap_or_else(|panic| Err(Error::bug(panic))),
        };
        resources.tasks.close();
        if tokio::time::timeout(ABORT_TIME, resources.tasks.wait()).await.is_err() {
            tracing::warn!(tasks = resources.tasks.len(), "exiting before all work has stopped; a retry shuts it out");
        }
        ended
    }
}

async fn run_sessions(
    mut dialer: Dialer,
    resources: &Arc<ExecutorResources>,
    shutdown: &CancellationToken,
) -> Result<()> {
    let mut context = None;
    while let Some(found) = shutdown.run_until_cancelled(dialer.find_driver()).await {
        let (link, assignment) = found?;
        Session::new(link, resources, &mut context).run(assignment, shutdown).await?;
        shutdown.run_until_cancelled(tokio::time::sleep(REDIAL.wait(1))).await;
    }
    Ok(())
}

/// A runtime that can be dropped inside another one, and does not wait for its tasks.
struct ComputeRuntime {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl ComputeRuntime {
    fn start(slots: u32) -> Result<Self> {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(slots as usize).thread_name("lane").thread_stack_size(LANE_STACK_BYTES).enable_all();
        let runtime =
            builder.build().map_err(|error| Error::fatal(error).context("cannot start the lanes' threads"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for ComputeRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
