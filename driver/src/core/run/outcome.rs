//! What follows from the end of an attempt, by the kind of its error.

use std::time::Duration;

use tranche_common::{Error, ErrorKind, LaneAttempt, LaneOutcome, LaneReport};

use super::{Live, Run};
use crate::core::AttemptEnd;
use crate::core::membership::Departure;
use crate::core::outbox::{Outbox, backoff};
use crate::core::roster::{Roster, Seat};

const FAILURES_BEFORE_GATHERING: u32 = 3;
const FAILURES_REMEMBERED: usize = 64;

impl Run {
    pub fn on_started(&mut self, id: LaneAttempt) {
        if let Some((place, attempt)) = self.find_live(id) {
            self.stages[id.stage.0 as usize][place].live[attempt].has_started = true;
        }
    }

    pub fn on_outcome(&mut self, outcome: LaneOutcome, roster: &mut Roster, out: &mut Outbox) {
        let Some((place, attempt)) = self.find_live(outcome.id) else { return };
        let lane = &mut self.stages[outcome.id.stage.0 as usize][place];
        let live = lane.live.remove(attempt);
        if outcome.result.is_ok() && lane.report.is_none() {
            outcome.bad_records.into_iter().for_each(|sample| out.bad_record(sample));
            outcome.warnings.iter().for_each(|warning| out.warn(warning));
        }
        let end = if outcome.result.is_ok() { AttemptEnd::Done } else { AttemptEnd::Failed };
        if let Some(bar) = self.draw(&live, end, out) {
            bar.phases = outcome.phases;
            bar.output_rows = outcome.result.as_ref().map_or(0, |report| report.output_rows);
            bar.error = outcome.result.as_ref().err().map(|error| error.message.clone());
        }
        match outcome.result {
            Ok(report) => self.on_success(place, live, report, roster, out),
            // It may have been sent the order after it began to leave.
            Err(error) if error.kind.is_transient() && roster.member(live.seat).is_leaving => {}
            Err(error) => self.on_failure(place, &live, error, out),
        }
    }

    fn on_success(&mut self, place: usize, live: Live, report: LaneReport, roster: &mut Roster, out: &mut Outbox) {
        roster.keep_lease(live.id.stage, live.id.lane, live.seat, live.lease);
        let lane = &mut self.stages[live.id.stage.0 as usize][place];
        lane.fed_through = live.serial;
        lane.last_error = None;
        if lane.report.is_none() {
            lane.report = Some(report);
            lane.took = Some(out.since(live.sent_at));
            lane.winner = Some((live.executor, Some(live.seat)));
        }
        if let Some(loser) = lane.live.pop() {
            if loser.serial < live.serial {
                lane.failed_on.push((loser.seat, Duration::ZERO));
            }
            self.cancel(loser, out);
        }
    }

    fn on_failure(&mut self, place: usize, live: &Live, error: Error, out: &mut Outbox) {
        let stage = live.id.stage.0 as usize;
        let name = self.name_of(live.id.stage, live.id.lane);
        let has_receivers = stage + 1 < self.stages.len();
        let lane = &mut self.stages[stage][place];
        lane.setbacks += 1;
        let wait = match error.kind {
            ErrorKind::Fenced if lane.setbacks == 1 => Duration::ZERO,
            ErrorKind::Fenced | ErrorKind::Outage => backoff(lane.setbacks),
            ErrorKind::Retry | ErrorKind::Bug => {
                lane.spent += 1;
                if lane.spent >= self.max_attempts {
                    let doing = format!("{name} of batch {} failed {} times", self.plan.batch, lane.spent);
                    self.failure.get_or_insert(error.context(doing));
                    return;
                }
                backoff(1 + 2 * lane.spent)
            }
            _ => {
                self.failure.get_or_insert(error);
                return;
            }
        };
        lane.not_before = out.after(wait);
        if error.kind != ErrorKind::Fenced {
            if lane.failed_on.len() >= FAILURES_REMEMBERED {
                lane.failed_on.remove(0);
            }
            let waited = if error.kind == ErrorKind::Outage { out.since(live.sent_at) } else { Duration::ZERO };
            lane.failed_on.push((live.seat, waited));
            self.gathering.take_if(|seat| *seat == live.seat);
        }
        if error.kind == ErrorKind::Outage && has_receivers && lane.setbacks.is_multiple_of(FAILURES_BEFORE_GATHERING) {
            self.cut_off = Some((stage, place));
        }
        out.fault(format!("{name} failed on executor {}: {}", live.executor, error.message));
        lane.last_error = Some(error);
    }

    pub fn on_executor_gone(&mut self, seat: Seat, departure: Departure, out: &mut Outbox) {
        self.gathering.take_if(|gathering| *gathering == seat);
        self.last_departure = Some(out.now.steady);
        let mut lost = Vec::new();
        for lanes in self.stages.iter_mut().rev() {
            let has_lost_receiver = !lost.is_empty();
            for lane in lanes {
                // Failing to reach a receiver that was dying is nobody's fault, and no reason to wait.
                lane.failed_on.retain(|&(failed, _)| failed != seat && !has_lost_receiver);
                if has_lost_receiver {
                    lane.not_before = Duration::ZERO;
                }
                if let Some((_, winner)) = &mut lane.winner {
                    winner.take_if(|winner| *winner == seat);
                }
                for live in lane.live.extract_if(.., |live| live.seat == seat) {
                    lane.deaths += u32::from(departure == Departure::Closed && live.has_started);
                    lost.push((live, lane.deaths));
                }
            }
        }
        for (live, deaths) in lost {
            self.draw(&live, AttemptEnd::Lost, out);
            if deaths > self.max_attempts {
                let name = self.name_of(live.id.stage, live.id.lane);
                let message = format!("{deaths} executors died while they ran {name} of batch {}", self.plan.batch);
                self.failure.get_or_insert(Error::fatal(message).remedy(
                    "see their logs; if they ran out of memory, give them more or lower [rate] max_batch_records",
                ));
            }
        }
    }
}
