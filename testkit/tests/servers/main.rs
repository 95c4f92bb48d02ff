//! The other crates' tests exercise the servers. These check what they rely on and could not notice.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use nix::sys::signal::{kill, raise};
use nix::unistd::Pid;
use tranche_testkit::{Process, Scratch, Signal, free_port, wait_for};

const ROLE: &str = "TRANCHE_TEST_DOOMED";

#[test]
fn processes_and_folders_go_when_the_test_process_is_killed() {
    if std::env::var_os(ROLE).is_some() {
        let folder = Scratch::new("doomed");
        let server = Process::spawn(Command::new("sleep").arg("600").stdout(Stdio::null()).stderr(Stdio::null()));
        eprintln!("{} {}", server.id(), folder.path().display());
        raise(Signal::SIGKILL).unwrap();
    }
    let doomed = Command::new(std::env::current_exe().unwrap()).arg("--nocapture").env(ROLE, "1").output().unwrap();
    assert_eq!(doomed.status.signal(), Some(Signal::SIGKILL as i32));
    let left_behind = String::from_utf8(doomed.stderr).unwrap();
    let (server, folder) = left_behind.trim().split_once(' ').unwrap();

    // An orphan stays a zombie where the first process of a container reaps nothing.
    let is_zombie = || std::fs::read_to_string(format!("/proc/{server}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    wait_for("the server to die", || kill(Pid::from_raw(server.parse().unwrap()), None).is_err() || is_zombie());
    wait_for("the folder to go", || !Path::new(folder).exists());
}

#[test]
fn a_free_port_can_be_bound_while_other_threads_start_processes() {
    let binder = thread::spawn(|| {
        (0..10_000).map(|_| free_port()).filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_err()).count()
    });
    let mut started = 0;
    while !binder.is_finished() || started == 0 {
        assert!(Command::new("true").status().unwrap().success());
        started += 1;
    }
    assert_eq!(binder.join().unwrap(), 0, "ports were taken while {started} processes started");
}
