//! Processes and folders that cannot outlive the test process.
//!
//! A static is never dropped, and a killed test runs no destructor. So each has an exit hook: a shell that waits for
//! the end of a pipe, which only the test process holds open, and then cleans up.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

struct ExitHook(Child);

impl ExitHook {
    /// `script` finds `subject` in `$1`.
    fn spawn(script: &str, subject: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg("janitor").arg(subject);
        // In a group of its own, the shell survives the Ctrl-C that ends the tests.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().expect("sh starts"))
    }
}

impl Drop for ExitHook {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: TempDir,
    _exit_hook: ExitHook,
}

impl Scratch {
    pub fn new(purpose: &str) -> Self {
        let folder = TempDir::with_prefix(format!("tranche-{purpose}-")).expect("a temporary folder");
        // The pause lets the servers that write here die first.
        let exit_hook = ExitHook::spawn(r#"sleep 2; rm -rf -- "$1""#, folder.path());
        Self { folder, _exit_hook: exit_hook }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }
}

/// A child process, killed when dropped.
pub struct Process {
    child: Child,
    last_signal: Signal,
    /// Gone once the child is reaped, because its id may then be given to another process.
    exit_hook: Option<ExitHook>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_ending_with(command, Signal::SIGKILL)
    }

    pub(crate) fn spawn_ending_with(command: &mut Command, last_signal: Signal) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let exit_hook = ExitHook::spawn(&format!(r#"kill -{} "$1""#, last_signal as i32), child.id().to_string());
        Self { child, last_signal, exit_hook: Some(exit_hook) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&self, signal: Signal) {
        if self.exit_hook.is_some() {
            let _ = kill(Pid::from_raw(self.id() as i32), signal);
        }
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("a child can be waited for");
        if status.is_some() {
            self.exit_hook = None;
        }
        status
    }

    /// Returns once the process is gone.
    pub fn kill(&mut self) {
        self.signal(self.last_signal);
        let _ = self.child.wait();
        self.exit_hook = None;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Sends all that `command` prints to the end of the file `log`.
pub(crate) fn log_to<'a>(command: &'a mut Command, log: &Path) -> &'a mut Command {
    let open = || File::options().create(true).append(true).open(log).expect("a log file");
    command.stdin(Stdio::null()).stdout(open()).stderr(open())
}

/// Panics with the server's log if it has ended.
pub(crate) fn assert_alive(server: &mut Process, log: &Path) {
    if let Some(status) = server.exit_status() {
        panic!("the server ended with {status}:\n{}", fs::read_to_string(log).unwrap_or_default());
    }
}

/// Runs `command` to its end and returns its standard output. Panics with all that it printed if it fails.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}
