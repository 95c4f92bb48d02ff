//! Whether there is a batch to run now, and what is in it: the input and the cluster go in, and a plan comes out.
//!
//! - Planning sends no order and never changes the checkpoint. Of the input it changes only each partition's
//!   [`Scheduling`](super::input::Scheduling), and asks for polls.
//! - A batch is planned on a poll that began after its tick, unless the last batch left known offsets behind.
//! - A partition's tasks start at its position and leave no gap. The lanes after a shuffle own every shard once.
//! - Neither batch time nor the watermark ever falls.

mod clock;
mod layout;
mod locality;
mod pace;
mod policy;
mod throttle;

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::{BatchClock, BatchPlan, Partition};

use self::layout::LaneLayout;
use self::pace::Pace;
pub use self::policy::adaptive::SmallFiles;
pub use self::throttle::BatchTiming;
use self::throttle::{Quotas, Throttle};
use super::checkpoint::Checkpoint;
use super::cluster::Cluster;
use super::input::{InputTracker, PartitionState, PollTicket};
use super::job::ActiveJob;
use super::outbox::Outbox;
use super::settings::{Goal, Setup};

#[derive(Debug)]
pub enum Decision {
    /// To be given to [`BatchPlanner::plan`] if executors and tables are ready, and otherwise dropped.
    Batch(Draft),
    AwaitTick,
    /// A poll is on its way, and may well bring a batch.
    AwaitPoll,
    /// There is nothing worth a batch.
    Idle,
    /// The job has reached its goal or its `end`.
    Finished,
}

/// What a batch is to read, before it is placed.
#[derive(Debug)]
pub struct Draft {
    clock: BatchClock,
    quotas: Quotas,
    /// All offsets that could be read, whatever the quotas.
    readable: u64,
}

#[derive(Debug)]
pub struct BatchPlanner {
    pace: Pace,
    throttle: Throttle,
    layout: LaneLayout,
}

impl BatchPlanner {
    pub fn new(setup: &Setup) -> Self {
        Self {
            pace: Pace::new(&setup.settings),
            throttle: Throttle::new(&setup.settings),
            layout: LaneLayout::new(&setup.checkpoint),
        }
    }

    pub fn decide(
        &mut self,
        job: &ActiveJob,
        checkpoint: &Checkpoint,
        input: &mut InputTracker,
        out: &mut Outbox,
    ) -> Decision {
        let remaining = input.remaining(checkpoint);
        let is_at_end = remaining == Some(0);
        if !is_at_end && !self.pace.is_tick_due(out) {
            return Decision::AwaitTick;
        }
        if !is_at_end && self.pace.needs_poll(input.poller_mut()) {
            return Decision::AwaitPoll;
        }

        let quotas = self.throttle.quotas(checkpoint, input, out.now());
        let readable = input.active(checkpoint).map(PartitionState::readable).sum();
        let drains = job.goal == Goal::Drained && remaining == Some(quotas.total);
        let clock = clock::next(checkpoint, input, drains, out.wall());
        let held_until = self.pace.hold_back(readable, remaining, out.now());
        let has_data = quotas.total > 0 && held_until.is_none();
        let empty_batch_at = self.pace.empty_batch_at().filter(|_| !is_at_end);
        if has_data || clock::is_watermark_due(&clock, checkpoint, empty_batch_at, out) {
            return Decision::Batch(Draft { clock, quotas, readable });
        }
        if is_at_end {
            return Decision::Finished;
        }
        self.pace.rest(held_until, quotas.next_accrual, out);
        Decision::Idle
    }

    /// The cluster has a usable executor. The caller adds the versions of joined tables.
    pub fn plan(
        &mut self,
        Draft { clock, quotas, readable }: Draft,
        job: &ActiveJob,
        checkpoint: &Checkpoint,
        input: &mut InputTracker,
        cluster: &Cluster,
        out: &Outbox,
    ) -> BatchPlan {
        let (batch, now) = (checkpoint.batch.next(), out.now());
        let placed = self.layout.lay_out(&quotas, &job.settings, checkpoint, input, cluster, now);
        for (index, executor) in placed.executors {
            input.scheduling_mut(index).executor = Some(executor);
        }
        for (index, _) in quotas.ranges() {
            throttle::spend(input.scheduling_mut(index), batch, now);
        }
        self.pace.on_planned(quotas.is_cut_by_budget_alone, quotas.total < readable, input.poller_mut(), now);
        BatchPlan { batch, clock, tables: BTreeMap::new(), stages: placed.stages }
    }

    /// `timing` is absent if the batch says nothing about speed.
    pub fn on_batch_ended(&mut self, timing: Option<BatchTiming>, now: Duration) {
        self.pace.on_batch_ended(now);
        if let Some(timing) = timing {
            self.throttle.observe(timing, self.pace.started_late(), now);
            self.layout.observe(timing.took.saturating_sub(timing.warm_up));
        }
    }

    /// A batch of `offsets` has outlasted its sink's transaction.
    pub fn on_too_slow(&mut self, offsets: u64, age: Duration, now: Duration) {
        self.throttle.on_too_slow(offsets, age, now);
    }

    /// The next batch must be planned on this poll, and not on what is known now.
    pub fn await_poll(&mut self, ticket: PollTicket) {
        self.pace.await_poll(ticket);
    }

    /// Whether the last commit should wait for the poll, so as to share its journal write with the next plan.
    pub fn commit_waits_for_poll(&self, out: &mut Outbox) -> bool {
        self.pace.is_within_commit_grace(out)
    }

    /// The most offsets that the next batch may take.
    pub fn budget(&self) -> Option<u64> {
        self.throttle.budget()
    }

    /// The partition for which `max_drift` makes all wait that have records to read, if it does.
    pub fn awaited<'a>(&self, checkpoint: &'a Checkpoint, input: &'a InputTracker) -> Option<&'a Partition> {
        let readable = || input.active(checkpoint).filter(|partition| partition.readable() > 0);
        let default = self.throttle.default_drift(checkpoint, readable().map(PartitionState::readable).sum());
        let limit = input.drift_limit(checkpoint);
        readable().map(|partition| limit.awaited_by(partition, default)).min()?
    }

    pub fn pace(&self) -> &Pace {
        &self.pace
    }
}
