//! Drawing a fault, injecting it, and measuring what it did.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use tranche_common::{Result, Timestamp};
use tranche_driver::core::AttemptEnd;

use super::cluster::ChaosCluster;
use super::commits::Commit;

/// An executor may have no lane for a while, as when it has just joined.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FaultKind {
    KillExecutor,
    KillDriver,
    PauseExecutor,
    PauseDriver,
}

impl FaultKind {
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
pub(super) struct InjectedFault {
    kind: FaultKind,
    /// Which executor, counted from the first.
    executor: usize,
    /// Spreads the faults over the steps of a batch.
    delay: Duration,
    /// Wait until a lane is running. The other faults may also land between batches, on the journal's write.
    waits_for_lane: bool,
    /// Wakes a paused process after this many time-outs, while it is being replaced. Otherwise it wakes afterwards.
    wakes_after: Option<f64>,
}

pub(super) struct FaultOutcome {
    pub kind: FaultKind,
    pub victim: String,
    pub interrupted_lane: bool,
    /// The longest time without committed output, from the last commit before the fault until a batch that was
    /// planned after it had committed.
    pub gap: Duration,
}

impl InjectedFault {
    pub fn draw(rng: &mut ChaCha8Rng, executors: usize) -> Self {
        let kind = match rng.random_range(0..100) {
            0..62 => FaultKind::KillExecutor,
            62..80 => FaultKind::KillDriver,
            80..92 => FaultKind::PauseExecutor,
            _ => FaultKind::PauseDriver,
        };
        let is_only_executor = executors == 1 && kind == FaultKind::PauseExecutor;
        Self {
            kind,
            executor: rng.random_range(0..executors),
            delay: Duration::from_millis(rng.random_range(0..60)),
            waits_for_lane: rng.random_bool(0.9),
            wakes_after: (rng.random_bool(0.5) || is_only_executor).then(|| rng.random_range(1.1..1.4)),
        }
    }

    /// Returns once output flows again and the cluster is healthy.
    pub async fn inject(self, cluster: &mut ChaosCluster, executor_timeout: Duration) -> Result<FaultOutcome> {
        cluster.watch_for(self.delay).await?;
        let executor = cluster.executor_nodes().start + self.executor;
        let began = Instant::now();
        let mut was_busy = cluster.is_busy(executor).await;
        while self.waits_for_lane && !was_busy && began.elapsed() < BUSY_TIMEOUT {
            cluster.watch_for(Duration::from_millis(1)).await?;
            was_busy = cluster.is_busy(executor).await;
        }

        let node = if self.kind.hits_driver() { cluster.active_driver() } else { executor };
        let victim = cluster.process(node).map(|process| process.name.clone()).unwrap_or_default();
        let signal = |cluster: &ChaosCluster, signal| {
            cluster.process(node).into_iter().for_each(|process| process.signal(signal))
        };
        cluster.forget_commits();
        let injected_at = Timestamp::now();
        if matches!(self.kind, FaultKind::KillExecutor | FaultKind::KillDriver) {
            cluster.kill(node).await?;
            if !self.kind.hits_driver() && cluster.executor_nodes().len() == 1 {
                cluster.start_node(node, &[])?;
            }
        } else {
            signal(cluster, Signal::SIGSTOP);
            if let Some(timeouts) = self.wakes_after {
                cluster.watch_for(executor_timeout.mul_f64(timeouts)).await?;
                signal(cluster, Signal::SIGCONT);
            }
        }

        let is_recovery = |commit: &Commit| commit.planned > injected_at && commit.record.output_rows > 0;
        let recovering = format!("output after \"{}\" hit {victim}", self.kind.name());
        cluster.wait_until(&recovering, |cluster| cluster.commits.iter().any(is_recovery)).await?;
        signal(cluster, Signal::SIGCONT);

        let commits = cluster.commits.split_inclusive(is_recovery).next().unwrap_or_default();
        let interrupted_lane = if self.kind.hits_driver() {
            was_busy && was_inherited(commits, injected_at)
        } else {
            lost_lane(commits, &victim, injected_at)
        };
        let outcome = FaultOutcome { kind: self.kind, victim, interrupted_lane, gap: longest_gap(commits) };
        cluster.restore().await?;
        Ok(outcome)
    }
}

fn longest_gap(commits: &[Commit]) -> Duration {
    let times: Vec<Timestamp> =
        commits.iter().filter(|commit| commit.record.output_rows > 0).map(|commit| commit.seen).collect();
    times.windows(2).map(|pair| pair[1].since(pair[0])).max().unwrap_or_default()
}

/// Whether an attempt that was sent to `executor` before the fault had to be given up.
fn lost_lane(commits: &[Commit], executor: &str, injected_at: Timestamp) -> bool {
    commits.iter().any(|commit| {
        commit.record.lanes.iter().any(|attempt| {
            let sent = commit.planned.plus(Duration::from_micros((attempt.start_ms * 1000.0) as u64));
            attempt.executor.to_string() == executor && attempt.end != AttemptEnd::Done && sent <= injected_at
        })
    })
}

/// Whether a later driver had to finish a batch that was planned before the fault.
fn was_inherited(commits: &[Commit], injected_at: Timestamp) -> bool {
    commits.windows(2).any(|pair| pair[1].record.epoch > pair[0].record.epoch && pair[1].planned <= injected_at)
}
