//! Turns `[rate]`, `max_rates` and `max_drift` into each partition's quota for the next batch.

use std::time::Duration;

use tranche_common::BatchId;
use tranche_common::job::Backpressure;

use super::policy::adaptive::{Adaptive, SmallFiles};
use super::policy::ceiling::Ceiling;
use super::policy::pid::PidController;
use super::policy::quota::{Demand, share};
use super::policy::split::MOST_PIECES;
use crate::core::checkpoint::Checkpoint;
use crate::core::input::{DefaultDrift, InputTracker, PartitionState, Scheduling};
use crate::core::settings::Settings;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Controller {
    Adaptive(Adaptive),
    Pid(PidController),
    Off,
}

#[derive(Debug)]
pub struct Throttle {
    controller: Controller,
    interval: Duration,
    max_batch_records: Option<u64>,
    ceiling: Option<Ceiling>,
    holds_rows: bool,
}

#[derive(Debug)]
pub struct Quotas {
    /// In step with the checkpoint's positions.
    pub offsets: Vec<u64>,
    pub total: u64,
    /// Only the adaptive budget kept the batch from taking more, so the next need not wait for its tick.
    pub is_cut_by_budget_alone: bool,
    /// When a partition whose cap allows nothing now may take a record.
    pub next_accrual: Option<Duration>,
}

/// How a batch went.
#[derive(Clone, Copy, Debug)]
pub struct BatchTiming {
    pub offsets: u64,
    pub rows: u64,
    pub took: Duration,
    /// The part of `took` that went on opening writers and loading state, which the next batch will not repeat.
    pub warm_up: Duration,
    pub had_setback: bool,
    pub small_files: Option<SmallFiles>,
    /// The most [`load`](tranche_common::StateChange::load) of a lane that the batch's size decides.
    pub load: u64,
}

impl Quotas {
    /// The index of each position that has a quota, and that quota.
    pub fn ranges(&self) -> impl Iterator<Item = (usize, u64)> {
        self.offsets.iter().copied().enumerate().filter(|&(_, size)| size > 0)
    }
}

impl Throttle {
    pub fn new(settings: &Settings) -> Self {
        let controller = match &settings.rate.backpressure {
            Backpressure::Adaptive => Controller::Adaptive(Adaptive::new(settings.interval)),
            Backpressure::Pid(gains) => Controller::Pid(PidController::new(gains.clone(), settings.interval)),
            Backpressure::Off => Controller::Off,
        };
        let for_plan_size = settings.schedule.max_task_records.map(|records| records.saturating_mul(MOST_PIECES));
        let max_batch_records = settings.rate.max_batch_records.into_iter().chain(for_plan_size).min();
        Self {
            controller,
            interval: settings.interval,
            max_batch_records,
            ceiling: None,
            holds_rows: settings.outline.holds_rows,
        }
    }

    pub fn budget(&self) -> Option<u64> {
        let own = match &self.controller {
            Controller::Adaptive(adaptive) => Some(adaptive.budget()),
            Controller::Pid(pid) => pid.budget(),
            Controller::Off => None,
        };
        own.into_iter().chain(self.max_batch_records).chain(self.ceiling.map(|ceiling| ceiling.offsets)).min()
    }

    pub fn on_too_slow(&mut self, offsets: u64, age: Duration, now: Duration) {
        self.ceiling = Some(Ceiling::below(offsets, age, now));
    }

    pub fn observe(&mut self, timing: BatchTiming, started_late: Duration, now: Duration) {
        self.ceiling = self.ceiling.and_then(|ceiling| ceiling.after_batch(timing.offsets, timing.took, now));
        match &mut self.controller {
            Controller::Adaptive(adaptive) if !timing.had_setback => {
                let took = timing.took.saturating_sub(timing.warm_up);
                adaptive.observe(timing.offsets, took);
                if let Some(small_files) = timing.small_files {
                    adaptive.allow_for_files(timing.offsets, took, small_files);
                }
                adaptive.fit_memory(timing.offsets, timing.load);
            }
            Controller::Pid(pid) => pid.observe(now, timing.rows, timing.took, started_late),
            _ => {}
        }
    }

    pub fn default_drift(&self, checkpoint: &Checkpoint, readable: u64) -> DefaultDrift {
        let (shape, has_backlog) =
            (&checkpoint.definition.shape, self.budget().is_some_and(|budget| readable > budget));
        match (self.holds_rows, has_backlog) {
            (true, true) => DefaultDrift::Backlog,
            (true, false) => DefaultDrift::Live,
            (false, true) if shape.waits_for_watermark && !shape.on_batch_time => DefaultDrift::BacklogOfWindows,
            (false, _) => DefaultDrift::Unlimited,
        }
    }

    pub fn quotas(&self, checkpoint: &Checkpoint, input: &InputTracker, now: Duration) -> Quotas {
        let total_lag: u64 = input.partitions(checkpoint).map(PartitionState::readable).sum();
        let (drift, default_drift) = (input.drift_limit(checkpoint), self.default_drift(checkpoint, total_lag));
        let (mut next_accrual, mut has_caps) = (None, false);
        let demand = |partition: PartitionState| {
            let (position, scheduling, lag) = (partition.position(), partition.scheduling(), partition.readable());
            has_caps |= lag > 0 && scheduling.cap.is_some();
            let allowed = match (&self.controller, scheduling.cap) {
                _ if lag == 0 || drift.awaited_by(partition, default_drift).is_some() => 0,
                (Controller::Pid(pid), cap) => pid.quota(lag, total_lag, cap),
                (_, None) => lag,
                (_, Some(cap)) => {
                    let allowance = self.allowance(cap, now.saturating_sub(scheduling.accruing_since));
                    if allowance == 0 {
                        let due = scheduling.accruing_since + time_for(1, cap);
                        next_accrual = Some(next_accrual.map_or(due, |earliest: Duration| earliest.min(due)));
                    }
                    allowance
                }
            };
            let room = checkpoint.next_boundary(position).map_or(lag, |boundary| position.next.distance_to(boundary));
            Demand { lag, limit: lag.min(allowed).min(room), last_served: scheduling.last_served.0 }
        };
        let demands: Vec<Demand> = input.partitions(checkpoint).map(demand).collect();

        let hard_limit = self.max_batch_records.unwrap_or(u64::MAX);
        let budget = match &self.controller {
            Controller::Adaptive(adaptive) => adaptive.budget().min(hard_limit),
            Controller::Pid(_) | Controller::Off => hard_limit,
        };
        let budget = self.ceiling.map_or(budget, |ceiling| ceiling.offsets.min(budget));
        let offsets = share(budget, &demands);
        let total = offsets.iter().sum();
        let is_cut_by_budget_alone = total == budget && total < total_lag && budget < hard_limit && !has_caps;
        Quotas { offsets, total, is_cut_by_budget_alone, next_accrual }
    }

    /// An interval's worth. Where that is less than a record, what has accrued instead.
    fn allowance(&self, cap: u64, elapsed: Duration) -> u64 {
        match records_in(self.interval, cap) {
            0 if self.interval.is_zero() => records_in(elapsed.min(SECOND), cap),
            0 => records_in(elapsed, cap).min(1),
            records => records,
        }
    }
}

/// Notes that a partition's quota went into `batch`. What it left unused is forfeit, but for a part of a record.
pub fn spend(scheduling: &mut Scheduling, batch: BatchId, now: Duration) {
    scheduling.last_served = batch;
    if let Some(cap) = scheduling.cap {
        let elapsed = now.saturating_sub(scheduling.accruing_since).min(SECOND);
        scheduling.accruing_since = now - elapsed.saturating_sub(time_for(records_in(elapsed, cap), cap));
    }
}

fn records_in(span: Duration, rate: u64) -> u64 {
    u64::try_from(span.as_nanos().saturating_mul(u128::from(rate)) / SECOND.as_nanos()).unwrap_or(u64::MAX)
}

/// How long `records` take at `rate`. They are at most a second's worth.
fn time_for(records: u64, rate: u64) -> Duration {
    Duration::from_nanos((u128::from(records) * SECOND.as_nanos()).div_ceil(u128::from(rate)) as u64)
}
