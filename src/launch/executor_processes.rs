//! The executors of a job with Python. Each is a process, since one interpreter runs on one core.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid, getppid};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;
use tranche_common::{Backoff, Error, ErrorKind, Result};

use super::DriverLaunch;
use crate::flags::CapacityFlags;
use crate::process::{logging, memory};

const RESTARTS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
/// An executor that has lived this long has not failed to start.
const SETTLED: Duration = Duration::from_secs(30);
/// A function that hangs must not hold the exit up.
const GRACE: Duration = Duration::from_secs(5);
/// Each of these libraries would start a thread for each core in each process.
const THREAD_COUNTS: [&str; 4] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"];

pub struct ExecutorProcesses {
    count: u32,
    /// The program, and all its arguments but the executor's id.
    words: Vec<String>,
}

impl ExecutorProcesses {
    /// `command` starts this program. `flags` are further ones of `tranche executor`.
    pub fn new(command: &[String], count: Option<u32>, capacity: &CapacityFlags, flags: Vec<String>) -> Result<Self> {
        let slots = count.and(capacity.slots).unwrap_or(1);
        let count = count
            .or(capacity.slots)
            .unwrap_or_else(|| capacity.slots_each(1).min(memory::most_processes(capacity.memory)));
        let own = [
            "executor".to_owned(),
            format!("--slots={slots}"),
            format!("--memory={}", memory::share(capacity.memory, count)),
            format!("--state-dir={}", capacity.state_dir()?.display()),
            format!("--log-format={}", logging::format_name()),
        ];
        Ok(Self { count, words: [command, &own, &flags].concat() })
    }

    /// Keeps them running for as long as `driver` runs, and fails if one is turned away. They die with this thread.
    pub async fn serve(self, driver: DriverLaunch, shutdown: CancellationToken) -> Result<()> {
        let (address, stop) = (driver.advertise.clone(), CancellationToken::new());
        let driving = async {
            let result = driver.run(self.count as usize, Vec::new(), shutdown).await;
            stop.cancel();
            Ok(result)
        };
        let executors = (1..=self.count).map(|number| self.keep_running(format!("e{number}"), &address, &stop));
        tokio::try_join!(driving, try_join_all(executors))?.0
    }

    async fn keep_running(&self, id: String, driver: &str, stop: &CancellationToken) -> Result<()> {
        let mut failures = 0;
        while !stop.is_cancelled() {
            let (started, mut process) = (Instant::now(), self.start(&id, driver)?);
            let Some(status) = stop.run_until_cancelled(process.child.wait()).await else {
                let _ = killpg(process.group, Signal::SIGTERM);
                let _ = tokio::time::timeout(GRACE, process.child.wait()).await;
                break;
            };
            drop(process);
            let status = status.map_err(Error::bug)?;
            if status.code() == Some(ErrorKind::BadJob.exit_status().into()) {
                return Err(Error::bad_job(format!("the executor {id} was turned away"))
                    .remedy("its own error, above, says why"));
            }
            tracing::warn!(executor = id, %status, "an executor's process ended, and is started again");
            failures = if started.elapsed() > SETTLED { 1 } else { failures + 1 };
            stop.run_until_cancelled(tokio::time::sleep(RESTARTS.wait(failures))).await;
        }
        Ok(())
    }

    fn start(&self, id: &str, driver: &str) -> Result<Process> {
        let mut command = Command::new(&self.words[0]);
        // In a group of its own it misses Ctrl-C, and so can finish the batch.
        command.args(&self.words[1..]).args(["--id", id, "--driver", driver]).stdin(Stdio::null()).process_group(0);
        for flag in ["TRANCHE_HTTP", "TRANCHE_LISTEN", "TRANCHE_ADVERTISE"] {
            command.env_remove(flag);
        }
        command.envs(THREAD_COUNTS.into_iter().filter(|name| std::env::var_os(name).is_none()).map(|name| (name, "1")));
        command.env("PYTHONFAULTHANDLER", "1");
        let parent = getpid();
        let die_with_parent = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent { Ok(()) } else { Err(std::io::ErrorKind::Interrupted.into()) }
        };
        // SAFETY: between fork and exec it only makes two system calls, and allocates nothing.
        unsafe { command.pre_exec(die_with_parent) };
        let child =
            command.spawn().map_err(|error| Error::fatal(format!("cannot start {}: {error}", self.words[0])))?;
        let group = child.id().ok_or_else(|| Error::bug("a new process has no id"))?;
        Ok(Process { child, group: Pid::from_raw(group.cast_signed()) })
    }
}

struct Process {
    child: Child,
    group: Pid,
}

impl Drop for Process {
    /// With whatever its functions have started.
    fn drop(&mut self) {
        let _ = killpg(self.group, Signal::SIGKILL);
    }
}
