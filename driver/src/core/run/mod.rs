//! One journaled batch on its way through the executors.
//!
//! A lane's first report stands. A lane runs again only until it has one, or to feed a newer attempt of a lane in the
//! next stage. Only live attempts count: an outcome from any other is ignored, whatever it says.

mod dispatch;
mod outcome;
mod speculation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tranche_common::stored::JournaledPlan;
use tranche_common::{Attempt, Epoch, Error, ExecutorId, LaneAttempt, LaneId, LaneReport, Lease, PlanDigest, StageId};

use super::outbox::{Outbox, millis};
use super::roster::{Roster, Seat};
use super::{AttemptEnd, Command, LaneProgress, Pending};

/// A long outage retries without end, so the timeline keeps only this many attempts beyond each lane's first.
const MOST_RETRIES_SHOWN: usize = 200;
/// An executor that is restarted at once ends its predecessor's transactions itself.
const DESERTED_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Run {
    pub plan: JournaledPlan,
    pub digest: PlanDigest,
    /// In step with `plan.stages`.
    pub stages: Vec<Vec<Lane>>,
    /// As in [`Pending::lettered`].
    pub lettered: Vec<(StageId, LaneId)>,
    pub planned_at: Duration,
    pub timeline: Vec<LaneProgress>,
    /// Some attempt did not succeed, so the batch's time says nothing about its size, and it may have left files.
    pub had_setback: bool,
    /// Why the batch cannot finish as it is.
    pub failure: Option<Error>,
    /// The driver could not read Kafka either, so a slow failure is no executor's fault.
    pub saw_kafka_outage: bool,
    epoch: Epoch,
    max_attempts: u32,
    /// Another driver may have sent its lanes out.
    is_resumed: bool,
    /// Counts orders, which puts all attempts of the batch in one sequence.
    orders_sent: u64,
    /// Where every unfinished lane runs, once shuffles between executors keep failing.
    gathering: Option<Seat>,
    /// A lane, by stage and place, whose failures suggest that they do.
    cut_off: Option<(usize, usize)>,
    /// When an executor last went, unless the sinks have been fenced since.
    last_departure: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub id: LaneId,
    pub report: Option<LaneReport>,
    /// Who gave `report`. The seat is forgotten if its executor goes.
    pub winner: Option<(ExecutorId, Option<Seat>)>,
    pub attempts: u32,
    pub last_error: Option<Error>,
    /// Two only while a straggler is being raced.
    live: Vec<Live>,
    /// Attempts of the next stage that were sent before this order hold this lane's rows.
    fed_through: u64,
    not_before: Duration,
    /// Failures of every kind.
    setbacks: u32,
    /// Failures that count against `max_attempts`.
    spent: u32,
    deaths: u32,
    /// With repeats, and with how long each attempt waited for an outage to end.
    failed_on: Vec<(Seat, Duration)>,
    took: Option<Duration>,
}

#[derive(Debug)]
struct Live {
    id: LaneAttempt,
    seat: Seat,
    executor: ExecutorId,
    lease: Lease,
    serial: u64,
    sent_at: Duration,
    has_started: bool,
}

impl Run {
    pub fn new(pending: &Pending, epoch: Epoch, max_attempts: u32, is_resumed: bool, now: Duration) -> Self {
        let lanes_of = |plans: &Vec<tranche_common::LanePlan>| {
            plans.iter().map(|plan| Lane { id: plan.lane, ..Lane::default() }).collect()
        };
        let mut stages: Vec<Vec<Lane>> = pending.plan.stages.iter().map(lanes_of).collect();
        for lane in stages.last_mut().into_iter().flatten() {
            lane.report = pending.finished.iter().find(|(id, _)| *id == lane.id).map(|(_, report)| report.clone());
        }
        Self {
            plan: pending.plan.clone(),
            digest: pending.plan.digest(),
            stages,
            lettered: pending.lettered.clone(),
            planned_at: now,
            timeline: Vec::new(),
            had_setback: false,
            failure: None,
            saw_kafka_outage: false,
            epoch,
            max_attempts,
            is_resumed,
            orders_sent: 0,
            gathering: None,
            cut_off: None,
            last_departure: None,
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.stages.iter().flatten()
    }

    pub fn output_lanes(&self) -> &[Lane] {
        self.stages.last().map_or(&[], Vec::as_slice)
    }

    pub fn is_complete(&self) -> bool {
        self.lanes().all(|lane| lane.report.is_some())
    }

    pub fn has_begun(&self) -> bool {
        self.orders_sent > 0
    }

    /// Whether some unfinished lane has nobody working on it.
    pub fn has_unsent_lane(&self) -> bool {
        self.lanes().any(|lane| lane.report.is_none() && lane.live.is_empty())
    }

    /// True once for each time that no executor is left to end the transactions that the last ones had open.
    pub fn take_desertion(&mut self, roster: &Roster, out: &mut Outbox) -> bool {
        let is_deserted = self.has_begun() && roster.is_empty();
        self.last_departure.take_if(|&mut at| is_deserted && out.is_due(at + DESERTED_AFTER)).is_some()
    }

    pub fn offsets(&self) -> u64 {
        self.plan.tasks().map(|(_, task)| task.from.distance_to(task.until)).sum()
    }

    pub fn cancel_all(&mut self, out: &mut Outbox) {
        self.cancel_where(|_| true, out);
    }

    /// Gives a strike to each executor whose lane another had to finish, and clears those that had no trouble.
    pub fn judge_executors(&self, roster: &mut Roster, out: &mut Outbox) {
        let winner = |lane: &Lane| lane.winner.as_ref().and_then(|(_, seat)| *seat);
        let troubled: BTreeSet<Seat> = self.lanes().flat_map(|lane| &lane.failed_on).map(|&(seat, _)| seat).collect();
        let mut stalls = BTreeMap::new();
        for lane in self.lanes() {
            // Where the winner failed too, the outage may have been everybody's.
            let is_own_fault = !self.saw_kafka_outage && winner(lane).is_some_and(|seat| !troubled.contains(&seat));
            for &(seat, waited) in lane.failed_on.iter().filter(|&&(seat, _)| winner(lane) != Some(seat)) {
                let stall = stalls.entry(seat).or_insert(Duration::ZERO);
                if is_own_fault {
                    *stall = waited.max(*stall);
                }
            }
        }
        self.lanes()
            .filter_map(winner)
            .filter(|seat| !troubled.contains(seat))
            .for_each(|seat| roster.clear_strikes(seat));
        stalls.into_iter().for_each(|(seat, stall)| roster.strike(seat, stall, out));
    }

    fn cancel_where(&mut self, is_unwanted: impl Fn(&Live) -> bool, out: &mut Outbox) {
        let lanes = self.stages.iter_mut().flatten();
        let unwanted: Vec<Live> = lanes.flat_map(|lane| lane.live.extract_if(.., |live| is_unwanted(live))).collect();
        unwanted.into_iter().for_each(|live| self.cancel(live, out));
    }

    fn cancel(&mut self, live: Live, out: &mut Outbox) {
        out.send(Command::Cancel(live.executor.clone(), live.id));
        self.draw(&live, AttemptEnd::Cancelled, out);
    }

    /// Adds an attempt that has ended to the timeline.
    fn draw(&mut self, live: &Live, end: AttemptEnd, out: &Outbox) -> Option<&mut LaneProgress> {
        self.had_setback |= end != AttemptEnd::Done;
        if end != AttemptEnd::Done && live.id.attempt > Attempt(1) && self.timeline.len() >= MOST_RETRIES_SHOWN {
            return None;
        }
        self.timeline.push(LaneProgress {
            stage: live.id.stage,
            lane: live.id.lane,
            attempt: live.id.attempt.0,
            executor: live.executor.clone(),
            start_ms: millis(live.sent_at.saturating_sub(self.planned_at)),
            duration_ms: millis(out.since(live.sent_at)),
            phases: tranche_common::Phases::default(),
            output_rows: 0,
            end,
            error: None,
        });
        self.timeline.last_mut()
    }

    /// The lane's place in its stage, and the attempt's place among its live ones.
    fn find_live(&self, id: LaneAttempt) -> Option<(usize, usize)> {
        let lanes = self.stages.get(id.stage.0 as usize)?;
        let place = lanes.binary_search_by_key(&id.lane, |lane| lane.id).ok()?;
        Some((place, lanes[place].live.iter().position(|live| live.id == id)?))
    }

    fn name_of(&self, stage: StageId, lane: LaneId) -> String {
        if self.stages.len() == 1 { format!("lane {lane}") } else { format!("lane {lane} of stage {stage}") }
    }
}
