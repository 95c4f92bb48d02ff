//! Waiting on conditions. The bounds are generous, because they only matter to a test that is about to fail.

use std::thread;
use std::time::{Duration, Instant};

/// How long any one step of a test may take.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Blocks until `condition` holds, and panics naming `what` if it never does.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}

/// Blocks until `attempt` gives a value.
#[track_caller]
pub fn wait_for_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "waited {PATIENCE:?} for {what}");
        thread::sleep((waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}
