//! The engine with a program's additions.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use tokio_util::sync::CancellationToken;
use tranche_common::{Error, Result};
use tranche_connectors::sink::custom;
use tranche_runtime::Interpreter;

use super::job::Job;
use super::sink::{Sink, SinkSetup};
use crate::cli::{Cli, Command};
use crate::commands::test;
use crate::flags::{CapacityFlags, JobFlags};
use crate::launch::LocalCluster;
use crate::planner::RuntimePlanner;
use crate::process::network::Network;
use crate::process::{allocator, logging};

/// This runtime carries gRPC, heartbeats and the driver's I/O. Lanes compute on threads of their own.
const CONTROL_THREADS: usize = 2;
/// Planning SQL recurses as deep as the query nests.
const STACK_BYTES: usize = 16 << 20;

/// Tranche, with the functions and sinks that a program adds.
///
/// Every process of a job needs the same additions. An executor that lacks one is turned away, and told which.
#[derive(Clone, Default)]
#[must_use]
pub struct Engine {
    planner: RuntimePlanner,
}

impl Engine {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function to SQL. A retried lane calls the function again, so it should give the same result for the same
    /// arguments.
    pub fn scalar_function(mut self, function: ScalarUDF) -> Self {
        self.planner.extensions.functions.scalar.push(Arc::new(function));
        self
    }

    /// Adds an aggregate to SQL. Its partial states are shuffled, merged and stored in checkpoints.
    pub fn aggregate_function(mut self, function: AggregateUDF) -> Self {
        self.planner.extensions.functions.aggregate.push(Arc::new(function));
        self
    }

    /// Adds a sink, which a job file picks with `type = "custom"` and this `name`.
    ///
    /// `make` is called in each process when the job is planned, and should do no I/O.
    pub fn sink<S: Sink>(mut self, name: &str, make: impl Fn(&SinkSetup) -> Result<S> + Send + Sync + 'static) -> Self {
        let factory = custom::factory(move |setup| Ok(Arc::new(make(setup)?)));
        self.planner.extensions.sinks.insert(name.to_owned(), factory);
        self
    }

    /// Runs the command that this process was started with, as `tranche` would. Call it outside any async runtime.
    pub fn main(self) -> ExitCode {
        self.main_with(std::env::args_os())
    }

    /// Like [`Self::main`], with these words in place of the process's. The first is the program's name.
    pub fn main_with(self, words: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        self.run_command(words.into_iter().map(Into::into).collect()).into()
    }

    /// For the wheel, as are the next two. They may change in any release.
    #[doc(hidden)]
    pub fn with_python(mut self, interpreter: Arc<dyn Interpreter>) -> Self {
        self.planner.extensions.python = Some(interpreter);
        self
    }

    /// The name, the columns and the rows of each output that `tranche test` would print, given these words after it.
    #[doc(hidden)]
    pub fn rehearse(self, words: Vec<OsString>) -> Result<Vec<(String, SchemaRef, Vec<RecordBatch>)>> {
        let cli = Cli::parse_words([vec!["tranche".into(), "test".into()], words].concat()).map_err(Error::bad_job)?;
        let Command::Test(args) = cli.command else { return Err(Error::bug("the words are not those of a test")) };
        logging::start(cli.log_format, false);
        block_on(|| test::outputs(args, self.planner))
    }

    /// Not generic, so that every command is compiled once, in this crate, and not again in the calling program.
    #[doc(hidden)]
    pub fn run_command(self, words: Vec<OsString>) -> u8 {
        let cli = match Cli::parse_words(words) {
            Ok(cli) => cli,
            Err(usage) => {
                let _printed = usage.print();
                return usage.exit_code() as u8;
            }
        };
        allocator::return_memory_sooner();
        logging::start(cli.log_format, cli.command.runs_a_job());
        match block_on(|| cli.command.execute(self.planner)) {
            Ok(()) => 0,
            Err(error) => {
                logging::report(&error, cli.log_format);
                error.kind.exit_status()
            }
        }
    }

    /// Runs `job` in this process, like `tranche run`, until its sources' `end` or until `stop` completes.
    pub async fn run(&self, job: &Job, stop: impl Future<Output = ()>) -> Result<()> {
        let shutdown = CancellationToken::new();
        let mut running = Box::pin(self.run_locally(job, JobFlags::default(), shutdown.clone()));
        tokio::select! {
            result = &mut running => return result,
            () = stop => shutdown.cancel(),
        }
        running.await
    }

    /// Runs `job` in this process, like `tranche run --until-caught-up`.
    pub async fn catch_up(&self, job: &Job) -> Result<()> {
        self.run_locally(job, JobFlags { until_caught_up: true, ..JobFlags::default() }, CancellationToken::new()).await
    }

    async fn run_locally(&self, job: &Job, flags: JobFlags, shutdown: CancellationToken) -> Result<()> {
        allocator::return_memory_sooner();
        let network = Network::new(&Default::default())?;
        let cluster = LocalCluster { executors: 1, capacity: CapacityFlags::default(), flags, network, http: None };
        cluster.run(job.spec.clone(), self.planner.clone(), shutdown).await
    }
}

/// Runs on a thread of its own, because the size of the main thread's stack is not ours to choose.
fn block_on<T: Send, F: Future<Output = Result<T>>>(command: impl FnOnce() -> F + Send) -> Result<T> {
    let cannot_start = |error| Error::fatal(format!("cannot start a thread: {error}"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(CONTROL_THREADS)
        .thread_name("control")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .map_err(cannot_start)?;
    let result = std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("command".to_owned()).stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, || runtime.block_on(command())).map_err(cannot_start)?;
        thread.join().unwrap_or_else(|_| Err(Error::bug("the command panicked")))
    });
    // A client that waits on a paused broker must not hold the exit up.
    runtime.shutdown_timeout(Duration::from_millis(200));
    result
}
