//! Processes of the `tranche` binary.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use serde_json::Value;
use tranche_testkit::{Process, Scratch, Signal, http, wait_for, wait_for_some};

use super::json_lines;

/// The binary, behind the words of a `launcher` that ends by executing it. It inherits no variable that steers it.
/// `TRANCHE_TEST_BINARY` gives the absolute path of another build to test, such as a release.
pub fn tranche(launcher: &[String]) -> Command {
    let binary = std::env::var("TRANCHE_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_tranche").to_owned());
    let mut words = launcher.iter().chain([&binary]);
    let mut command = Command::new(words.next().unwrap());
    // No result may depend on the host's zone, so every test runs in an odd one.
    command.args(words).env("TZ", "<+0545>-5:45");
    for (name, _) in std::env::vars_os() {
        if ["TRANCHE_", "AWS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// `cargo test` builds the examples beside the binary, unless it is given one test to build.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_tranche")).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    path
}

/// Killed when it is dropped. If the test is failing then, the end of its log is shown.
pub struct Running {
    process: Process,
    /// Empty unless it serves HTTP.
    pub http: String,
    token: Option<String>,
    words: String,
    folder: Scratch,
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    /// The process runs in an empty folder, so that a path taken from the wrong place shows.
    pub fn spawn(command: &mut Command) -> Self {
        let folder = Scratch::new("process");
        let file = |name| File::create(folder.join(name)).unwrap();
        command.current_dir(folder.path()).env("TMPDIR", folder.path());
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy().into_owned()).collect();
        let http = words.iter().skip_while(|word| *word != "--http").nth(1).cloned().unwrap_or_default();
        let token = command.get_envs().find(|(name, _)| *name == "TRANCHE_TOKEN").and_then(|(_, value)| value);
        let token = token.map(|token| token.to_string_lossy().into_owned());
        Self { process: Process::spawn(command), http, token, words: words.join(" "), folder }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    pub fn log(&self) -> String {
        self.read("stderr")
    }

    pub fn output(&self) -> String {
        self.read("stdout")
    }

    /// The rows that a console sink has printed so far.
    pub fn rows(&self) -> Vec<Value> {
        json_lines(&self.read("stdout"))
    }

    /// The body of a 200 reply.
    pub fn get(&self, path: &str) -> Option<String> {
        let authorization = self.token.as_ref().map(|token| format!("Bearer {token}"));
        let headers: Vec<_> = authorization.iter().map(|value| ("Authorization", value.as_str())).collect();
        http("GET", &self.http, path, &headers, "").ok().filter(|reply| reply.status == 200).map(|reply| reply.body)
    }

    /// Like `wait_for`, but fails at once if this process ends.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        wait_for(what, || {
            let status = self.process.exit_status();
            let is_met = condition(self);
            assert!(is_met || status.is_none(), "waiting for {what}, but the process ended with {status:?}");
            is_met
        });
    }

    /// The first `/api/v1/status` that meets the condition.
    #[track_caller]
    pub fn wait_for_status(&mut self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        self.wait_for(what, |process| {
            let Some(text) = process.get("/api/v1/status") else { return false };
            status = serde_json::from_str(&text).unwrap();
            condition(&status)
        });
        status
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.wait_for("readiness", |process| process.get("/readyz").is_some());
        self
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = wait_for_some("the process to end", || self.process.exit_status());
        assert!(status.code().is_some(), "the process ended by {status}");
        let (status, stderr) = (status.code(), self.log());
        assert!(!stderr.contains("panicked at"), "the process panicked");
        Finished { status, stdout: self.read("stdout"), stderr }
    }

    /// SIGTERM, and a clean exit.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.finish().succeeds()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.words, tail(&self.log()));
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "the exit status, after:\n{}\n{}",
            tail(&self.stdout),
            tail(&self.stderr)
        );
        self
    }

    /// Expects a refusal that may count as either a bad job or a failure.
    #[track_caller]
    pub fn gets_refused(self) -> Self {
        assert!(matches!(self.status, Some(1 | 2)), "exit status {:?}, after:\n{}", self.status, tail(&self.stderr));
        self
    }

    /// Standard error holds each of these.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "expected {phrase:?} in:\n{}", tail(&self.stderr));
        }
        self
    }

    pub fn rows(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

fn tail(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}
