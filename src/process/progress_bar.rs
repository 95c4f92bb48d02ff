//! On a terminal, a bar with the rate and the time left while a job catches up.

use std::sync::OnceLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use tokio_util::task::AbortOnDropHandle;
use tranche_driver::{Health, Monitor, Status};

const REFRESH: Duration = Duration::from_millis(250);

/// Set only where standard error is a terminal that takes text.
static TERMINAL: OnceLock<MultiProgress> = OnceLock::new();

pub fn allow() {
    TERMINAL.get_or_init(MultiProgress::new);
}

/// Runs `write` with the bar out of the way.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match TERMINAL.get() {
        Some(terminal) => terminal.suspend(write),
        None => write(),
    }
}

/// Shows the bar whenever the job is behind, until the handle is dropped.
pub fn follow(monitor: Monitor) -> Option<AbortOnDropHandle<()>> {
    let terminal = TERMINAL.get()?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut showing: Option<(ProgressBar, u64)> = None;
        loop {
            let status = monitor.status();
            if let Some(left) = records_left(&status) {
                let (bar, first) = showing.get_or_insert_with(|| (terminal.add(new_bar()), status.totals.offsets));
                let done = status.totals.offsets.saturating_sub(*first);
                bar.set_length(done + left);
                bar.set_position(done);
            } else {
                showing = None;
            }
            tokio::time::sleep(REFRESH).await;
        }
    })))
}

fn records_left(status: &Status) -> Option<u64> {
    let catching_up = (status.health == Health::CatchingUp).then_some(status.lag_records);
    status.remaining_records.or(catching_up).filter(|&left| left > 0)
}

fn new_bar() -> ProgressBar {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _cannot_fail = write!(out, "{}", indicatif::HumanCount(state.per_sec() as u64));
    };
    let style =
        ProgressStyle::with_template("catching up {wide_bar} {human_pos}/{human_len} records, {rate}/s, {eta} left")
            .expect("the template is valid")
            .with_key("rate", rate);
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
