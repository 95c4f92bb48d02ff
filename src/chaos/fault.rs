//! Drawing a fault, inflicting it, and measuring what it did.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tranche_common::{Result, Timestamp};
use tranche_driver::core::AttemptEnd;

use super::commits::Commit;
use super::fleet::Fleet;

/// An executor may have no lane for a while, as when it has just joined.
const AIMING_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    KillExecutor,
    KillDriver,
    PauseExecutor,
    PauseDriver,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::KillExecutor, Self::KillDriver, Self::PauseExecutor, Self::PauseDriver];

    pub fn name(self) -> &'static str {
        match self {
            Self::KillExecutor => "kill executor",
            Self::KillDriver => "kill driver",
            Self::PauseExecutor => "pause executor",
            Self::PauseDriver => "pause driver",
        }
    }

    fn hits_driver(self) -> bool {
        matches!(self, Self::KillDriver | Self::PauseDriver)
    }
}

/// All that the seed decides. The exact moment is up to the operating system.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault {
    kind: Kind,
    /// Which executor, counted from the first.
    executor: usize,
    /// Spreads the faults over the steps of a batch.
    delay: Duration,
    /// Wait until a lane is running. The other faults may also land between batches, on the journal's write.
    is_aimed: bool,
    /// Wakes a paused process after this many time-outs, while it is being replaced. Otherwise it wakes afterwards.
    wakes_after: Option<f64>,
}

pub(super) struct Outcome {
    pub kind: Kind,
    pub victim: String,
    pub interrupted_lane: bool,
    /// The longest time without committed output, from the last commit before the fault until a batch that was
    /// planned after it had committed.
    pub gap: Duration,
}

impl Fault {
    pub fn draw(dice: &mut ChaCha8Rng, executors: usize) -> Self {
        let kind = match dice.random_range(0..100) {
            0..62 => Kind::KillExecutor,
            62..80 => Kind::KillDriver,
            80..92 => Kind::PauseExecutor,
            _ => Kind::PauseDriver,
        };
        let has_no_stand_in = executors == 1 && kind == Kind::PauseExecutor;
        Self {
            kind,
            executor: dice.random_range(0..executors),
            delay: Duration::from_millis(dice.random_range(0..60)),
            is_aimed: dice.random_bool(0.9),
            wakes_after: (dice.random_bool(0.5) || has_no_stand_in).then(|| dice.random_range(1.1..1.4)),
        }
    }

    /// Returns once output flows again and the cluster is whole.
    pub async fn inflict(self, fleet: &mut Fleet, executor_timeout: Duration) -> Result<Outcome> {
        fleet.watch_for(self.delay).await?;
        let executor = fleet.executor_seats().start + self.executor;
        let aiming = Instant::now();
        let mut was_busy = fleet.is_busy(executor).await;
        while self.is_aimed && !was_busy && aiming.elapsed() < AIMING_LIMIT {
            fleet.watch_for(Duration::from_millis(1)).await?;
            was_busy = fleet.is_busy(executor).await;
        }

        let seat = if self.kind.hits_driver() { fleet.active_driver() } else { executor };
        let victim = fleet.member(seat).map(|member| member.name.clone()).unwrap_or_default();
        let signal = |fleet: &Fleet, signal| fleet.member(seat).into_iter().for_each(|member| member.signal(signal));
        fleet.forget_commits();
        let struck = Timestamp::now();
        if matches!(self.kind, Kind::KillExecutor | Kind::KillDriver) {
            fleet.kill(seat).await?;
            if !self.kind.hits_driver() && fleet.executor_seats().len() == 1 {
                fleet.fill(seat, &[])?;
            }
        } else {
            signal(fleet, Signal::SIGSTOP);
            if let Some(timeouts) = self.wakes_after {
                fleet.watch_for(executor_timeout.mul_f64(timeouts)).await?;
                signal(fleet, Signal::SIGCONT);
            }
        }

        let is_recovery = |commit: &Commit| commit.planned > struck && commit.record.output_rows > 0;
        let recovering = format!("output after \"{}\" hit {victim}", self.kind.name());
        fleet.wait_until(&recovering, |fleet| fleet.commits.iter().any(is_recovery)).await?;
        signal(fleet, Signal::SIGCONT);

        let commits = fleet.commits.split_inclusive(is_recovery).next().unwrap_or_default();
        let interrupted_lane = if self.kind.hits_driver() {
            was_busy && was_inherited(commits, struck)
        } else {
            lost_lane(commits, &victim, struck)
        };
        let outcome = Outcome { kind: self.kind, victim, interrupted_lane, gap: longest_gap(commits) };
        fleet.mend().await?;
        Ok(outcome)
    }
}

fn longest_gap(commits: &[Commit]) -> Duration {
    let times: Vec<Timestamp> =
        commits.iter().filter(|commit| commit.record.output_rows > 0).map(|commit| commit.seen).collect();
    times.windows(2).map(|pair| pair[1].since(pair[0])).max().unwrap_or_default()
}

/// Whether an attempt that was sent to `executor` before the fault had to be given up.
fn lost_lane(commits: &[Commit], executor: &str, struck: Timestamp) -> bool {
    commits.iter().any(|commit| {
        commit.record.lanes.iter().any(|attempt| {
            let sent = commit.planned.plus(Duration::from_micros((attempt.start_ms * 1000.0) as u64));
            attempt.executor.to_string() == executor && attempt.end != AttemptEnd::Done && sent <= struck
        })
    })
}

/// Whether a later driver had to finish a batch that was planned before the fault.
fn was_inherited(commits: &[Commit], struck: Timestamp) -> bool {
    commits.windows(2).any(|pair| pair[1].record.epoch > pair[0].record.epoch && pair[1].planned <= struck)
}
