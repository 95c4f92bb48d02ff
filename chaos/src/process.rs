//! One process of the cluster. Signals go only to a child that has not been reaped, so never to a reused id.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tranche_common::{Error, Result};

pub(super) struct ChildProcess {
    pub name: String,
    /// Where the process serves HTTP.
    pub http: String,
    child: Child,
    log: PathBuf,
}

impl ChildProcess {
    /// Runs this same program in `folder`, with no `TRANCHE_*` variables but `variables`.
    pub fn start(
        name: String,
        http: &str,
        arguments: &[&str],
        variables: &[(&str, String)],
        folder: &Path,
    ) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let spawn = || {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(arguments).args(["--http", http]).current_dir(folder);
            for (variable, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TRANCHE_"))
            {
                command.env_remove(variable);
            }
            command.envs(variables.iter().cloned());
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
            // In a group of its own, the child is spared the Ctrl-C that asks chaos to finish.
            command.process_group(0).kill_on_drop(true);
            die_with_parent(&mut command);
            command.spawn()
        };
        let child = spawn().map_err(|error| Error::fatal(format!("cannot start {name}: {error}")))?;
        Ok(Self { name, http: http.to_owned(), child, log })
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(id) = self.child.id() {
            let _ = kill(Pid::from_raw(id as i32), signal);
        }
    }

    /// Returns once the process is gone, and its ports are free.
    pub async fn kill(&mut self) {
        let _ = self.child.kill().await;
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// The error for a process that ended when it should not have.
    pub fn unexpected_exit(&self, status: ExitStatus) -> Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        let log_tail = lines[lines.len().saturating_sub(8)..].join("\n");
        Error::fatal(format!("{} ended by itself ({status}):\n{log_tail}", self.name))
    }
}

#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    // SAFETY: `prctl` is a bare system call, which may be made between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
