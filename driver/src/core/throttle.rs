//! Turns `[rate]` and `max_rates` into each partition's quota for the next batch.

use std::time::Duration;

use tranche_common::BatchId;
use tranche_common::job::Backpressure;

use super::inputs::Watch;
use super::layout::MOST_PIECES;
use super::policy::adaptive::{Adaptive, Scatter};
use super::policy::pid::PidController;
use super::policy::quota::{Claim, share};
use super::run::Run;
use super::{AttemptEnd, LaneProgress, Position, Settings};

const SECOND: Duration = Duration::from_secs(1);
/// From this many files in a batch, of less than this size on average, time goes on the files and not on their rows.
const MANY_FILES: usize = 32;
const SMALL_FILE_BYTES: u64 = 64 << 10;

#[derive(Debug)]
enum Controller {
    Adaptive(Adaptive),
    Pid(PidController),
    Off,
}

#[derive(Debug)]
pub(super) struct Throttle {
    controller: Controller,
    interval: Duration,
    max_batch_records: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Quotas {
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
pub(super) struct Sample {
    pub offsets: u64,
    pub rows: u64,
    pub took: Duration,
    /// The part of `took` that went on opening writers and loading state, which the next batch will not repeat.
    pub warm_up: Duration,
    pub started_late: Duration,
    pub had_setback: bool,
    pub scatter: Option<Scatter>,
}

/// Present if the batch wrote many small files.
pub(super) fn scatter_of(run: &Run) -> Option<Scatter> {
    let staged = || run.output_lanes().iter().filter_map(|lane| Some(&lane.report.as_ref()?.staged));
    let (files, bytes) = (staged().flatten().count(), staged().flatten().map(|file| file.bytes).sum::<u64>());
    if files < MANY_FILES || bytes / files as u64 >= SMALL_FILE_BYTES {
        return None;
    }
    // Small files are written in a lane's commit, and published after it.
    let before_commit = |bar: &LaneProgress| bar.phases.fetch + bar.phases.decode + bar.phases.query + bar.phases.write;
    let slowest_of = |stage: usize| {
        let bars = run.timeline.iter().filter(|bar| bar.stage.0 as usize == stage && bar.end == AttemptEnd::Done);
        bars.map(before_commit).max()
    };
    Some(Scatter {
        for_records: Duration::from_micros((0..run.stages.len()).filter_map(slowest_of).sum()),
        most_files_of_a_lane: staged().map(Vec::len).max()? as u64,
    })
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
        Self { controller, interval: settings.interval, max_batch_records }
    }

    pub fn budget(&self) -> Option<u64> {
        let own = match &self.controller {
            Controller::Adaptive(adaptive) => Some(adaptive.budget()),
            Controller::Pid(pid) => pid.budget(),
            Controller::Off => None,
        };
        own.into_iter().chain(self.max_batch_records).min()
    }

    pub fn observe(&mut self, sample: Sample, now: Duration) {
        match &mut self.controller {
            Controller::Adaptive(adaptive) if !sample.had_setback => {
                let took = sample.took.saturating_sub(sample.warm_up);
                adaptive.observe(sample.offsets, took);
                if let Some(scatter) = sample.scatter {
                    adaptive.allow_for_files(sample.offsets, took, scatter);
                }
            }
            Controller::Pid(pid) => pid.observe(now, sample.rows, sample.took, sample.started_late),
            _ => {}
        }
    }

    pub fn quotas(&self, positions: &[Position], watches: &[Watch], now: Duration) -> Quotas {
        let pairs = || positions.iter().zip(watches);
        let total_lag: u64 = pairs().map(|(position, watch)| watch.readable(position)).sum();
        let (mut next_accrual, mut has_caps) = (None, false);
        let claim = |(position, watch): (&Position, &Watch)| {
            let lag = watch.readable(position);
            has_caps |= lag > 0 && watch.cap.is_some();
            let allowed = match (&self.controller, watch.cap) {
                _ if lag == 0 => 0,
                (Controller::Pid(pid), cap) => pid.quota(lag, total_lag, cap),
                (_, None) => lag,
                (_, Some(cap)) => {
                    let allowance = self.allowance(cap, now.saturating_sub(watch.accruing_since));
                    if allowance == 0 {
                        let due = watch.accruing_since + time_for(1, cap);
                        next_accrual = Some(next_accrual.map_or(due, |earliest: Duration| earliest.min(due)));
                    }
                    allowance
                }
            };
            let room = position.next_boundary().map_or(lag, |boundary| position.next.distance_to(boundary));
            Claim { lag, limit: lag.min(allowed).min(room), last_served: watch.last_served.0 }
        };
        let claims: Vec<Claim> = pairs().map(claim).collect();

        let hard_limit = self.max_batch_records.unwrap_or(u64::MAX);
        let budget = match &self.controller {
            Controller::Adaptive(adaptive) => adaptive.budget().min(hard_limit),
            Controller::Pid(_) | Controller::Off => hard_limit,
        };
        let offsets = share(budget, &claims);
        let total = offsets.iter().sum();
        let is_cut_by_budget_alone = total == budget && total < total_lag && budget < hard_limit && !has_caps;
        Quotas { offsets, total, is_cut_by_budget_alone, next_accrual }
    }

    /// Notes that the quotas went into a batch. What a partition left unused is forfeit, but for a part of a record.
    pub fn spend(&self, quotas: &Quotas, watches: &mut [Watch], batch: BatchId, now: Duration) {
        for (watch, _) in watches.iter_mut().zip(&quotas.offsets).filter(|(_, quota)| **quota > 0) {
            watch.last_served = batch;
            if let Some(cap) = watch.cap {
                let elapsed = now.saturating_sub(watch.accruing_since).min(SECOND);
                watch.accruing_since = now - elapsed.saturating_sub(time_for(records_in(elapsed, cap), cap));
            }
        }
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

fn records_in(span: Duration, rate: u64) -> u64 {
    u64::try_from(span.as_nanos().saturating_mul(u128::from(rate)) / SECOND.as_nanos()).unwrap_or(u64::MAX)
}

/// For at most a second's worth of records.
fn time_for(records: u64, rate: u64) -> Duration {
    Duration::from_nanos((u128::from(records) * SECOND.as_nanos()).div_ceil(u128::from(rate)) as u64)
}
