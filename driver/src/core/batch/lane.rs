//! One lane of the batch: its attempts, its failures and its report.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Destination, Error, ErrorKind, ExecutorId, LaneAttempt, LaneKey, LaneReport, Lease};

use crate::core::cluster::{Departure, DepartureCause, ExecutorIndex};
use crate::core::outbox::Outbox;

const FAILURES_REMEMBERED: usize = 64;

/// An attempt that was sent, and has neither ended nor been cancelled.
#[derive(Debug)]
pub struct LiveAttempt {
    pub id: LaneAttempt,
    pub executor: ExecutorIndex,
    pub executor_id: ExecutorId,
    pub lease: Lease,
    /// The order's place among all orders of the batch, from 1.
    pub serial: u64,
    pub sent_at: Duration,
    pub has_started: bool,
    pub destinations: Arc<[Destination]>,
}

/// The attempt that gave a lane its report.
#[derive(Debug)]
pub struct Winner {
    pub executor_id: ExecutorId,
    /// Absent once the executor has gone.
    pub executor: Option<ExecutorIndex>,
    pub took: Duration,
}

#[derive(Debug)]
pub struct Lane {
    key: LaneKey,
    report: Option<LaneReport>,
    winner: Option<Winner>,
    attempts: u32,
    /// Two only while a straggler is being raced.
    live: Vec<LiveAttempt>,
    fed_through: u64,
    not_before: Duration,
    last_error: Option<Error>,
    /// Failures of every kind.
    failures: u32,
    /// Failures that count against `max_attempts`.
    spent: u32,
    /// Executors that died while they ran the lane.
    deaths: u32,
    failed_on: Vec<(ExecutorIndex, Duration)>,
}

impl Lane {
    pub fn new(key: LaneKey, report: Option<LaneReport>) -> Self {
        Self {
            key,
            report,
            winner: None,
            attempts: 0,
            live: Vec::new(),
            fed_through: 0,
            not_before: Duration::ZERO,
            last_error: None,
            failures: 0,
            spent: 0,
            deaths: 0,
            failed_on: Vec::new(),
        }
    }

    pub fn key(&self) -> LaneKey {
        self.key
    }

    pub fn report(&self) -> Option<&LaneReport> {
        self.report.as_ref()
    }

    /// Only for `Lanes`, which counts the reports. So is [`Self::on_success`].
    pub fn set_report(&mut self, report: Option<LaneReport>) {
        self.report = report;
    }

    pub fn winner(&self) -> Option<&Winner> {
        self.winner.as_ref()
    }

    /// How often this driver has sent the lane out.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Oldest first.
    pub fn live(&self) -> &[LiveAttempt] {
        &self.live
    }

    /// Receivers' attempts up to this serial hold this lane's rows.
    pub fn fed_through(&self) -> u64 {
        self.fed_through
    }

    pub fn not_before(&self) -> Duration {
        self.not_before
    }

    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// With repeats, and with how long each attempt waited for an outage to end.
    pub fn failed_on(&self) -> &[(ExecutorIndex, Duration)] {
        &self.failed_on
    }

    pub fn is_unsent(&self) -> bool {
        self.report.is_none() && self.live.is_empty()
    }

    pub fn on_sent(&mut self, attempt: LiveAttempt) {
        self.attempts += 1;
        self.live.push(attempt);
    }

    pub fn on_started(&mut self, id: LaneAttempt) {
        self.live.iter_mut().filter(|live| live.id == id).for_each(|live| live.has_started = true);
    }

    pub fn take_live(&mut self, is_taken: impl Fn(&LiveAttempt) -> bool) -> impl Iterator<Item = LiveAttempt> {
        self.live.extract_if(.., move |live| is_taken(live))
    }

    /// Takes the newest attempt, if it was sent before the order with this serial.
    pub fn take_stale(&mut self, serial: u64) -> Option<LiveAttempt> {
        self.live.pop_if(|live| live.serial < serial)
    }

    /// Returns the attempt that has lost the race, if there was one.
    pub fn on_success(&mut self, attempt: LiveAttempt, report: LaneReport, out: &Outbox) -> Option<LiveAttempt> {
        (self.fed_through, self.last_error) = (attempt.serial, None);
        if self.report.is_none() {
            let (executor, took) = (Some(attempt.executor), out.since(attempt.sent_at));
            self.report = Some(report);
            self.winner = Some(Winner { executor_id: attempt.executor_id, executor, took });
        }
        let loser = self.live.pop()?;
        if loser.serial < attempt.serial {
            self.failed_on.push((loser.executor, Duration::ZERO));
        }
        Some(loser)
    }

    /// Counts a failure, and returns how many of all failures count against `max_attempts`.
    pub fn count_failure(&mut self, is_spent: bool) -> u32 {
        self.failures += 1;
        self.spent += u32::from(is_spent);
        self.spent
    }

    /// Returns the executor that the failure is held against. Being fenced is no executor's fault.
    pub fn retry_later(
        &mut self,
        attempt: &LiveAttempt,
        error: Error,
        not_before: Duration,
        out: &Outbox,
    ) -> Option<ExecutorIndex> {
        let kind = error.kind;
        (self.not_before, self.last_error) = (not_before, Some(error));
        if kind == ErrorKind::Fenced {
            return None;
        }
        if self.failed_on.len() >= FAILURES_REMEMBERED {
            self.failed_on.remove(0);
        }
        let waited = if kind == ErrorKind::Outage { out.since(attempt.sent_at) } else { Duration::ZERO };
        self.failed_on.push((attempt.executor, waited));
        Some(attempt.executor)
    }

    /// Failing to reach a receiver that was dying is no executor's fault, and no reason to wait.
    pub fn on_receiver_lost(&mut self) {
        self.failed_on.clear();
        self.not_before = Duration::ZERO;
    }

    /// Returns the attempts that are lost, each with the number of executors that have died under this lane.
    pub fn on_executor_gone(&mut self, Departure { executor, cause }: Departure) -> Vec<(LiveAttempt, u32)> {
        self.failed_on.retain(|&(failed, _)| failed != executor);
        if let Some(winner) = &mut self.winner {
            winner.executor.take_if(|winner| *winner == executor);
        }
        let lost = self.live.extract_if(.., |live| live.executor == executor).map(|live| {
            self.deaths += u32::from(cause == DepartureCause::Closed && live.has_started);
            (live, self.deaths)
        });
        lost.collect()
    }
}
