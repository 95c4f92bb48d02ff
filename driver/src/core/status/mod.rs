//! Builds the [`Status`] from the other parts of the core. It changes nothing, and nothing in the core depends on it.

mod details;
mod headline;
mod types;

use tranche_common::OutputId;

pub use self::types::{
    BadRecordStatus, ExecutorStatus, FaultStatus, Health, OutputStatus, PartitionStatus, StageStatus, Status, Tone,
};
use super::batch::Batch;
use super::checkpoint::Checkpoint;
use super::cluster::Cluster;
use super::event::Now;
use super::input::InputTracker;
use super::job::ActiveJob;
use super::lifecycle::{Lifecycle, Phase};
use super::outbox::Outbox;
use super::plan::BatchPlanner;
use super::progress::Totals;
use super::sinks::Sinks;
use super::store::CheckpointStore;
use super::trend::Trend;
use super::warnings;

pub struct StatusView<'a> {
    pub job: &'a ActiveJob,
    pub lifecycle: &'a Lifecycle,
    pub checkpoint: &'a Checkpoint,
    pub store: &'a CheckpointStore,
    pub sinks: &'a Sinks,
    pub cluster: &'a Cluster,
    pub input: &'a InputTracker,
    pub planner: &'a BatchPlanner,
    pub batch: Option<&'a Batch>,
    pub trend: &'a Trend,
    pub out: &'a Outbox,
}

impl StatusView<'_> {
    pub fn describe(&self, now: Now) -> Status {
        let Self { checkpoint, input, .. } = *self;
        let partitions = details::partitions(checkpoint, input, self.cluster, now.wall);
        let held_by = input.watermark(checkpoint).held_by.filter(|_| checkpoint.definition.shape.waits_for_watermark);
        let headline = self.headline(held_by.filter(|_| !checkpoint.definition.shape.on_batch_time), now.steady);
        let (mut health, mut summary) = self.trouble(&partitions).unwrap_or_else(|| {
            let ((health, holding), (first, rest)) = (self.activity(), headline.words.split_at(1));
            (health, format!("{}{rest}.{}{holding}", first.to_uppercase(), headline.advice))
        });
        let running = self.batch.filter(|_| health != Health::Waiting);
        let stuck_clock = warnings::of_clock(checkpoint.clock.time, now.wall);
        if stuck_clock.is_some() && matches!(health, Health::Running | Health::CatchingUp | Health::Idle) {
            health = Health::Degraded;
        }
        if let Some(warning) = stuck_clock.as_deref().or(self.out.batch_warning()) {
            summary = format!("{summary} But {warning}.");
        }
        Status {
            name: self.job.settings.name.clone(),
            job_id: checkpoint.job_id,
            epoch: self.job.epoch,
            health,
            headline: headline.words,
            tone: headline.tone,
            summary,
            batch: self.store.journal().durable().batch,
            last_tick_seconds: input.last_answer().map(|time| time.0 as f64 / 1e6),
            input_rows_per_second: self.trend.rate(running.map_or(now.steady, Batch::planned_at)),
            lag_records: input.lag(checkpoint),
            lag_seconds: partitions.iter().map(|partition| partition.lag_seconds).fold(0.0, f64::max),
            remaining_records: input.remaining(checkpoint),
            batch_budget: self.planner.budget(),
            watermark: checkpoint.clock.watermark.map(|watermark| watermark.to_string()),
            watermark_held_by: held_by.cloned(),
            state_bytes: checkpoint.state.iter().map(|state| state.memory_bytes).sum(),
            totals: Totals { lost_records: checkpoint.lost_records, ..self.out.totals },
            partitions,
            executors: details::executors(self.cluster, now.steady),
            stages: details::stages(checkpoint, &self.job.settings.outline),
            outputs: self.outputs(),
            graph: self.job.settings.outline.graph.clone(),
            faults: details::faults(self.out),
            bad_records: details::bad_records(self.out),
            losses: checkpoint.losses.clone(),
        }
    }

    /// Names the most pressing thing first.
    fn trouble(&self, partitions: &[PartitionStatus]) -> Option<(Health, String)> {
        if let Some(obstacle) = self.obstacle() {
            return Some((Health::Waiting, format!("Waiting for {obstacle}.")));
        }
        let batch = self.checkpoint.batch.next();
        match self.lifecycle.phase() {
            Phase::Opening => return Some((Health::Starting, "Checking the sink against the journal.".to_owned())),
            Phase::Closing | Phase::Stopped => return Some((Health::Stopping, "Stopping.".to_owned())),
            Phase::Active if self.lifecycle.is_stop_requested() => {
                return Some((Health::Stopping, format!("Finishing batch {batch}, then stopping.")));
            }
            Phase::Active if self.is_settling() => {
                return Some((Health::Running, format!("Settling batch {batch}, which cannot run as planned.")));
            }
            Phase::Active => {}
        }
        let unreachable = self.input.unreachable_sources();
        if let Some((source, why)) = unreachable.first_key_value() {
            let health = match self.input.last_answer() {
                None if self.out.faults().is_empty() => Health::Starting,
                _ if unreachable.len() < self.job.settings.sources.len() => Health::Degraded,
                _ => Health::Waiting,
            };
            return Some((health, format!("Waiting for the brokers of source {source}: {why}.")));
        }
        let sentence = held_up(partitions, "cannot be read", |partition| partition.unavailable.as_ref())
            .or_else(|| held_up(partitions, "is held by an open transaction", |p| p.open_transaction.as_ref()))
            .or_else(|| self.store.tables().staleness())?;
        Some((Health::Degraded, sentence))
    }

    /// What a job that is in no trouble does at this instant, and a sentence if it holds records back.
    fn activity(&self) -> (Health, String) {
        let (lag, pace, is_between) = (self.input.lag(self.checkpoint), self.planner.pace(), self.batch.is_none());
        if let Some(slowest) = self.planner.awaited(self.checkpoint, self.input).filter(|_| is_between) {
            let why = format!("they are more than max_drift ahead of {slowest}, which is not idle yet");
            (Health::Running, format!(" Holding {lag} records back: {why}."))
        } else if is_between && self.store.is_compaction_behind(self.checkpoint) {
            (Health::CatchingUp, format!(" Holding {lag} records back until state files have been merged."))
        } else if is_between && self.sinks.is_merging_behind() {
            (Health::CatchingUp, format!(" Holding {lag} records back until staged files have been merged."))
        } else if pace.has_backlog() || (is_between && self.planner.budget().is_some_and(|budget| lag > budget)) {
            (Health::CatchingUp, String::new())
        } else if is_between && pace.is_holding_back() {
            (Health::Running, format!(" Holding {lag} records back for min_batch_records."))
        } else {
            (if is_between && lag == 0 { Health::Idle } else { Health::Running }, String::new())
        }
    }

    /// What keeps every batch from committing.
    fn obstacle(&self) -> Option<String> {
        if let Some(error) = self.store.journal().outage() {
            return Some(format!("the checkpoint's store: {}", error.message));
        }
        if let Some((name, why)) = self.checkpoint.definition.outputs.keys().find_map(|&output| self.outage(output)) {
            return Some(format!("the {name}: {why}"));
        }
        if let Some((name, error)) = self.store.tables().outage() {
            return Some(format!("table {name}: {}", error.message));
        }
        match self.cluster.shortfall().filter(|_| self.lifecycle.phase() == Phase::Active && !self.is_settling()) {
            Some((_, 1)) => Some("an executor to join".to_owned()),
            Some((joined, needed)) => Some(format!("executors: {joined} of {needed} have joined")),
            None => {
                let (lane, attempts, error) = self.batch?.failing_lane()?;
                Some(format!("lane {lane}, after {attempts} attempts: {}", error.message))
            }
        }
    }

    /// The output's name, and why its sink holds the job.
    fn outage(&self, output: OutputId) -> Option<(OutputId, &str)> {
        let name = self.job.name_of(output);
        let of_a_lane = || self.batch?.errors().find(|error| name.is_blamed_for(error));
        Some((name, name.cause(self.sinks.outage(output).or_else(of_a_lane)?)))
    }

    fn outputs(&self) -> Vec<OutputStatus> {
        let outputs = self.job.settings.outputs.iter().map(|(&output, settings)| {
            let record = self.checkpoint.output(output);
            OutputStatus {
                name: self.job.name_of(output).label().to_owned(),
                sink_type: settings.sink_type.to_owned(),
                mode: settings.mode,
                rows: self.out.rows_by_output.get(&output).copied().unwrap_or(0),
                unpublished_rows: record.unpublished().map(|file| file.rows).sum(),
                unpublished_files: record.unpublished().count(),
                unavailable: self.outage(output).map(|(_, why)| why.to_owned()),
            }
        });
        outputs.collect()
    }

    fn is_settling(&self) -> bool {
        self.batch.is_some_and(Batch::is_settling)
    }
}

/// A sentence that names the first partition for which `why` has a reason, and counts the others.
fn held_up(partitions: &[PartitionStatus], how: &str, why: fn(&PartitionStatus) -> Option<&String>) -> Option<String> {
    let mut held = partitions.iter().filter_map(|partition| Some((partition, why(partition)?)));
    let (first, reason) = held.next()?;
    let others = match held.count() {
        0 => String::new(),
        count => format!(", like {count} more"),
    };
    Some(format!("Topic {} partition {} {how}{others}: {reason}.", first.topic, first.partition))
}
