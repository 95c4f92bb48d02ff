//! What follows from the end of an attempt, by the kind of its error, and which executors are to blame.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tranche_common::{Content, Error, ErrorKind, LaneOutcome, StageId};

use super::lane::{Lane, LiveAttempt};
use super::lanes::{LaneIndex, Lanes};
use super::shuffles::Shuffles;
use crate::core::cluster::{Cluster, Departure, ExecutorIndex};
use crate::core::outbox::Outbox;
use crate::core::progress::AttemptEnd;

const FAILURES_BEFORE_GATHERING: u32 = 3;

/// What the failures of a batch's attempts add up to.
#[derive(Debug)]
pub struct Failures {
    max_attempts: u32,
    /// The batch could be settled and planned again, smaller.
    can_shrink: bool,
    /// The first reason why the batch cannot finish as it is.
    fatal: Option<Error>,
    /// A lane whose failures suggest that it cannot reach its receivers.
    cut_off: Option<LaneIndex>,
    /// The driver could not read Kafka either, so a slow failure is no executor's fault.
    saw_kafka_outage: bool,
}

impl Failures {
    pub fn new(max_attempts: u32, can_shrink: bool) -> Self {
        Self { max_attempts, can_shrink, fatal: None, cut_off: None, saw_kafka_outage: false }
    }

    pub fn take_fatal(&mut self) -> Option<Error> {
        self.fatal.take()
    }

    pub fn take_cut_off(&mut self) -> Option<LaneIndex> {
        self.cut_off.take()
    }

    pub fn on_kafka_outage(&mut self) {
        self.saw_kafka_outage = true;
    }

    /// Returns the executor, if the attempt has failed and that is held against it.
    pub fn on_outcome(
        &mut self,
        outcome: LaneOutcome,
        lanes: &mut Lanes,
        shuffles: &mut Shuffles,
        cluster: &mut Cluster,
        out: &mut Outbox,
    ) -> Option<ExecutorIndex> {
        let index = lanes.find(outcome.id.key())?;
        let attempt = lanes[index].take_live(|live| live.id == outcome.id).next()?;
        if outcome.result.is_ok() && lanes[index].report().is_none() {
            outcome.bad_records.into_iter().for_each(|sample| out.bad_record(sample));
            outcome.warnings.iter().for_each(|warning| out.warn(warning));
        }
        let end = if outcome.result.is_ok() { AttemptEnd::Done } else { AttemptEnd::Failed };
        let output_rows = outcome.result.as_ref().map_or(0, |report| lanes.rows(report, Content::Results));
        if let Some(entry) = lanes.timeline_mut().record(&attempt, end, out) {
            (entry.phases, entry.output_rows) = (outcome.phases, output_rows);
            entry.error = outcome.result.as_ref().err().map(|error| error.message.clone());
        }
        match outcome.result {
            Ok(report) => {
                cluster.leases_mut().keep(attempt.id, attempt.executor, attempt.lease);
                shuffles.note_skipped(&attempt, &outcome.skipped);
                lanes.on_success(index, attempt, report, out);
                None
            }
            // The executor may have been sent the order after it began to leave.
            Err(error) if error.kind.is_transient() && cluster.executor(attempt.executor).is_leaving() => None,
            Err(error) => self.on_failure(index, &attempt, error, lanes, out),
        }
    }

    pub fn on_executor_gone(&mut self, departure: Departure, lanes: &mut Lanes, out: &Outbox) {
        let mut lost = Vec::new();
        // Stages that have lost an attempt, and the stages that feed those.
        let mut affected: Vec<StageId> = Vec::new();
        for stage in lanes.topology().stages().rev() {
            let has_lost_receiver = lanes.topology().consumers(stage).any(|other| affected.contains(&other));
            let lost_before = lost.len();
            for lane in lanes.of_stage_mut(stage) {
                if has_lost_receiver {
                    lane.on_receiver_lost();
                }
                lost.extend(lane.on_executor_gone(departure));
            }
            affected.extend((has_lost_receiver || lost.len() > lost_before).then_some(stage));
        }
        for (attempt, deaths) in lost {
            lanes.timeline_mut().record(&attempt, AttemptEnd::Lost, out);
            if deaths > self.max_attempts {
                let name = lanes.name(attempt.id.key());
                let message = format!("{deaths} executors died while they ran {name} of batch {}", attempt.id.batch);
                self.fatal.get_or_insert(Error::fatal(message).remedy(
                    "see their logs; if they ran out of memory, give them more or lower [rate] max_batch_records",
                ));
            }
        }
    }

    /// Gives a strike to each executor whose lane another had to finish, and clears those that had no trouble.
    pub fn strike_executors(&self, lanes: &Lanes, cluster: &mut Cluster, out: &mut Outbox) {
        let winner = |lane: &Lane| lane.winner()?.executor;
        let troubled: BTreeSet<_> = lanes.iter().flat_map(Lane::failed_on).map(|&(executor, _)| executor).collect();
        let mut stalls = BTreeMap::new();
        for lane in lanes.iter() {
            // Where the winner failed too, the outage may have hit every executor.
            let is_own_fault = !self.saw_kafka_outage && winner(lane).is_some_and(|won| !troubled.contains(&won));
            for &(executor, waited) in lane.failed_on().iter().filter(|&&(failed, _)| winner(lane) != Some(failed)) {
                let stall = stalls.entry(executor).or_insert(Duration::ZERO);
                if is_own_fault {
                    *stall = waited.max(*stall);
                }
            }
        }
        for executor in lanes.iter().filter_map(winner).filter(|executor| !troubled.contains(executor)) {
            cluster.executor_mut(executor).clear_strikes();
        }
        stalls.into_iter().for_each(|(executor, stall)| cluster.executor_mut(executor).strike(stall, out));
    }

    fn on_failure(
        &mut self,
        index: LaneIndex,
        attempt: &LiveAttempt,
        error: Error,
        lanes: &mut Lanes,
        out: &mut Outbox,
    ) -> Option<ExecutorIndex> {
        let error = if error.kind == ErrorKind::TooSlow && !self.can_shrink {
            error.with_kind(ErrorKind::Retry)
        } else {
            error
        };
        let name = lanes.name(attempt.id.key());
        let has_receivers = lanes.topology().consumers(attempt.id.stage).next().is_some();
        let lane = &mut lanes[index];
        let spent = lane.count_failure(matches!(error.kind, ErrorKind::Retry | ErrorKind::Bug));
        let not_before = match error.kind {
            ErrorKind::Fenced if lane.failures() == 1 => out.now(),
            ErrorKind::Fenced | ErrorKind::Outage => out.retry_at(lane.failures()),
            ErrorKind::Retry | ErrorKind::Bug if spent < self.max_attempts => out.retry_at(1 + 2 * spent),
            ErrorKind::Retry | ErrorKind::Bug => {
                let doing = format!("{name} of batch {} failed {spent} times", attempt.id.batch);
                self.fatal.get_or_insert(error.context(doing));
                return None;
            }
            _ => {
                self.fatal.get_or_insert(error);
                return None;
            }
        };
        if error.kind == ErrorKind::Outage && has_receivers && lane.failures().is_multiple_of(FAILURES_BEFORE_GATHERING)
        {
            self.cut_off = Some(index);
        }
        out.fault(format!("{name} failed on executor {}: {}", attempt.executor_id, error.message));
        lane.retry_later(attempt, error, not_before, out)
    }
}
