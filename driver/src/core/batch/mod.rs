//! The pending batch, from its plan until it is committed or settled.
//!
//! - A lane's first report stands. A lane runs again only until it has one, or to feed a newer attempt of a lane that
//!   it shuffles to.
//! - Only live attempts count: an outcome from any other is ignored, whatever it says.
//! - An order that leaves before the plan is durable says so, and is then either released or cancelled.
//! - Once a batch is being settled it sends no order, and the sinks' markers decide which lanes count.
//! - Ending a batch consumes it, and changes the checkpoint in one step.

mod commit;
mod dispatch;
mod lane;
mod lanes;
mod order_parts;
mod outcome;
mod settle;
mod shuffles;
mod speculation;
mod timeline;

use std::time::Duration;

use tranche_common::{BatchPlan, Error, LaneAttempt, LaneId, LaneOutcome, OutputId, Result};

use self::commit::BatchBooking;
pub use self::commit::EndedBatch;
use self::dispatch::Dispatcher;
use self::lanes::Lanes;
use self::outcome::Failures;
use self::settle::{CarriedPlan, SettleAction};
pub use self::settle::{FinishedBy, Settled};
use self::shuffles::Shuffles;
use self::speculation::Speculation;
use super::checkpoint::{Checkpoint, WorkingCheckpoint};
use super::cluster::{Cluster, Departure};
use super::input::{InputTracker, PollTicket};
use super::job::ActiveJob;
use super::outbox::Outbox;
use super::sinks::{Sinks, StandingMarkers};

/// An executor that is restarted within this time ends its predecessor's transactions itself.
const FENCE_AFTER: Duration = Duration::from_secs(1);
/// How long lanes may keep their transactions open for a plan that is not durable.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// A batch of so few offsets is not slow for its size.
const FEWEST_WORTH_DIVIDING: u64 = 16;

#[derive(Debug)]
pub struct Batch {
    lanes: Lanes,
    dispatcher: Dispatcher,
    failures: Failures,
    shuffles: Shuffles,
    speculation: Speculation,
    settlement: Option<Settlement>,
    /// How long the batch waited for executors and for new writers.
    spent_opening: Duration,
    /// When an executor last went, unless the sinks have been fenced since.
    last_departure: Option<Duration>,
    has_new_poll: bool,
}

#[derive(Debug)]
struct Settlement {
    has_voided: bool,
    /// The poll that says what input is left, where some may be lost.
    poll: Option<PollTicket>,
}

impl Batch {
    /// `is_resumed` if lanes of this plan may have been sent out before.
    pub fn of_pending(checkpoint: &Checkpoint, job: &ActiveJob, is_resumed: bool, now: Duration) -> Option<Self> {
        let pending = checkpoint.pending.as_ref()?;
        let is_large = pending.plan.tasks().nth(FEWEST_WORTH_DIVIDING as usize).is_some()
            || offsets_of(&pending.plan) > FEWEST_WORTH_DIVIDING;
        let can_shrink = is_large && !checkpoint.is_pending_carried();
        Some(Self {
            lanes: Lanes::new(pending, checkpoint.definition.shape.topology.clone(), now),
            dispatcher: Dispatcher::new(job.epoch, is_resumed),
            failures: Failures::new(job.settings.schedule.max_attempts, can_shrink),
            shuffles: Shuffles::new(job.epoch),
            speculation: Speculation::default(),
            settlement: None,
            spent_opening: Duration::ZERO,
            last_departure: None,
            has_new_poll: false,
        })
    }

    pub fn offsets(&self) -> u64 {
        offsets_of(self.lanes.plan())
    }

    pub fn planned_at(&self) -> Duration {
        self.lanes.planned_at()
    }

    pub fn has_begun(&self) -> bool {
        self.dispatcher.has_sent()
    }

    pub fn is_complete(&self) -> bool {
        self.lanes.topology().stages().all(|stage| self.lanes.unreported(stage) == 0)
    }

    pub fn is_settling(&self) -> bool {
        self.settlement.is_some()
    }

    /// Whether some unfinished lane has no executor working on it.
    pub fn has_unsent_lane(&self) -> bool {
        self.lanes.iter().any(|lane| lane.is_unsent())
    }

    /// A lane whose last attempt failed, with its number of attempts.
    pub fn failing_lane(&self) -> Option<(LaneId, u32, &Error)> {
        self.lanes.iter().find_map(|lane| Some((lane.key().lane, lane.attempts(), lane.last_error()?)))
    }

    /// The error of each lane whose last attempt failed.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.lanes.iter().filter_map(|lane| lane.last_error())
    }

    /// Why the batch cannot finish as it is.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failures.take_fatal()
    }

    /// True once for each time that no executor is left to end the transactions that the last ones had open.
    pub fn take_need_to_fence(&mut self, cluster: &Cluster, out: &mut Outbox) -> bool {
        let is_orphaned = self.has_begun() && cluster.is_empty() && !self.is_complete();
        self.last_departure.take_if(|&mut at| is_orphaned && out.is_due(at + FENCE_AFTER)).is_some()
    }

    /// Whether a poll since the last call shows that the batch is better settled than waited for.
    pub fn is_newly_blocked(&mut self, checkpoint: &Checkpoint, input: &InputTracker) -> bool {
        std::mem::take(&mut self.has_new_poll) && settle::is_blocked_by_a_partition(&self.lanes, checkpoint, input)
    }

    /// Whether orders may go out while the plan is first being journaled. A plan that is carried over waits.
    pub fn is_fresh(&self) -> bool {
        !self.has_begun() && !self.dispatcher.is_resumed() && !self.is_settling()
    }

    /// Makes orders early, until [`Self::release`].
    pub fn hold(&mut self, now: Duration) {
        self.dispatcher.hold(now);
    }

    pub fn release(&mut self, out: &mut Outbox) {
        self.dispatcher.release(&self.lanes, out);
    }

    /// Open transactions hold up a sink's readers, so lanes do not wait out an outage of the journal.
    pub fn cancel_if_held_long(&mut self, out: &mut Outbox) {
        if self.dispatcher.held_since().is_some_and(|since| out.is_due(since + LONGEST_HOLD)) {
            self.lanes.cancel_where(|_| true, out);
            self.dispatcher.on_setback();
        }
    }

    /// Sends out the lanes that need an attempt. The journal was last written at `durable_at`.
    pub fn dispatch(
        &mut self,
        durable_at: Duration,
        checkpoint: &Checkpoint,
        input: &InputTracker,
        cluster: &mut Cluster,
        out: &mut Outbox,
    ) {
        if !self.has_begun() {
            self.spent_opening = out.since(durable_at.max(self.lanes.planned_at()));
        }
        // While Kafka is away too, that is the likelier cause, and state stays where it is.
        if let Some(lane) = self.failures.take_cut_off().filter(|_| input.is_all_readable()) {
            self.dispatcher.gather(lane, &mut self.lanes, cluster, out);
        }
        if !self.dispatcher.is_all_placed() {
            self.dispatcher.dispatch(&mut self.lanes, checkpoint, cluster, out);
            // A sender that has failed need not run again if the receivers that lacked its rows have finished.
            self.shuffles.end_finished(&self.lanes, out);
        }
    }

    pub fn speculate(&mut self, checkpoint: &Checkpoint, cluster: &mut Cluster, out: &mut Outbox) {
        self.speculation.race_stragglers(&mut self.lanes, &mut self.dispatcher, checkpoint, cluster, out);
    }

    pub fn on_started(&mut self, attempt: LaneAttempt) {
        if let Some(index) = self.lanes.find(attempt.key()) {
            self.lanes[index].on_started(attempt);
        }
    }

    pub fn on_outcome(&mut self, outcome: LaneOutcome, cluster: &mut Cluster, out: &mut Outbox) {
        let (stage, has_failed) = (outcome.id.stage, outcome.result.is_err());
        if let Some(blamed) = self.failures.on_outcome(outcome, &mut self.lanes, &mut self.shuffles, cluster, out) {
            self.dispatcher.stop_gathering_on(blamed);
        }
        if has_failed {
            self.dispatcher.on_setback();
        } else if self.lanes.topology().stages().any(|own| own == stage && self.lanes.unreported(own) == 0) {
            self.shuffles.end_finished(&self.lanes, out);
        }
    }

    pub fn on_executor_gone(&mut self, departure: Departure, out: &Outbox) {
        self.last_departure = Some(out.now());
        self.dispatcher.on_setback();
        self.dispatcher.stop_gathering_on(departure.executor);
        self.failures.on_executor_gone(departure, &mut self.lanes, out);
    }

    pub fn on_polled(&mut self, input: &InputTracker) {
        self.has_new_poll = true;
        if !input.is_all_readable() {
            self.failures.on_kafka_outage();
        }
    }

    /// Cancels every attempt. The batch stays pending, for the next driver.
    pub fn abandon(mut self, out: &mut Outbox) {
        self.lanes.cancel_where(|_| true, out);
    }

    /// Only once the batch is complete, and the one before it is published.
    pub fn commit(
        mut self,
        job: &ActiveJob,
        checkpoint: &mut WorkingCheckpoint,
        input: &mut InputTracker,
        cluster: &mut Cluster,
        out: &mut Outbox,
    ) -> EndedBatch {
        self.lanes.cancel_where(|_| true, out);
        self.failures.strike_executors(&self.lanes, cluster, out);
        // A resumed batch may have found its lanes done, which says nothing about speed.
        let spent_opening = Some(self.spent_opening).filter(|_| !self.dispatcher.is_resumed());
        BatchBooking::new(job, checkpoint, input, cluster, out).commit(self.lanes, spent_opening)
    }

    /// Notes the intention in the checkpoint. If input may be lost, `poll` will say what is left.
    pub fn begin_settling(
        &mut self,
        why: &str,
        poll: Option<PollTicket>,
        checkpoint: &mut WorkingCheckpoint,
        out: &mut Outbox,
    ) {
        out.fault(format!("batch {} is settled instead of run: {why}", self.lanes.plan().batch));
        self.lanes.cancel_where(|_| true, out);
        if checkpoint.pending.as_ref().is_some_and(|pending| !pending.is_settling) {
            checkpoint.edit().pending.iter_mut().for_each(|pending| pending.is_settling = true);
        }
        self.settlement = Some(Settlement { has_voided: false, poll });
    }

    /// Only once the intention to settle is durable. A second call does nothing.
    pub fn void_writers(&mut self, checkpoint: &Checkpoint, sinks: &mut Sinks) {
        if let Some(settlement) = &mut self.settlement
            && !std::mem::replace(&mut settlement.has_voided, true)
        {
            sinks.void_pending(checkpoint);
        }
    }

    pub fn awaits_poll(&self, input: &InputTracker) -> bool {
        self.settling_poll().is_some_and(|ticket| !input.poller().has(ticket))
    }

    /// Only once the writers are voided, the poll has come, and the batch before is published.
    pub fn settle(
        mut self,
        markers: &StandingMarkers,
        job: &ActiveJob,
        checkpoint: &mut WorkingCheckpoint,
        input: &mut InputTracker,
        cluster: &Cluster,
        out: &mut Outbox,
    ) -> Result<Settled> {
        let is_input_in_doubt = self.settling_poll().is_some();
        // Lazily, because after an error nothing is to be journaled on account of these markers.
        let ahead = settle::read_markers(&mut self.lanes, markers, job, checkpoint.edit_lazily(), out)?;
        let action = SettleAction::choose(&self.lanes, &ahead, job, checkpoint);
        checkpoint.edit().output_mut(OutputId::DeadLetter).add_winners(&ahead.staged_letters, out.wall());
        if action == SettleAction::GiveUp {
            settle::record_as_lost(self.lanes.plan(), checkpoint.edit(), out);
        }
        let carried = (action == SettleAction::CarryOver).then(|| CarriedPlan::new(&self.lanes, ahead));
        let booking = BatchBooking::new(job, checkpoint, input, cluster, out);
        let ended = match action {
            SettleAction::PlanAfresh => booking.settle_in_part(self.lanes),
            SettleAction::BookWhole | SettleAction::GiveUp => booking.settle_whole(self.lanes),
            SettleAction::CarryOver => booking.settle_for_carrying(self.lanes),
        };
        let carried_over = carried.map(|plan| plan.make_pending(is_input_in_doubt, job, checkpoint, input, out));
        Ok(Settled { ended, carried_over })
    }

    fn settling_poll(&self) -> Option<PollTicket> {
        self.settlement.as_ref()?.poll
    }
}

fn offsets_of(plan: &BatchPlan) -> u64 {
    plan.tasks().map(|(_, task)| task.from.distance_to(task.until)).sum()
}
