//! Builds the [`Status`].

use tranche_common::{Partition, StageId, Timestamp};

use super::inputs::{Sight, Watch};
use super::run::Run;
use super::{
    BadRecordStatus, Core, ExecutorStatus, Fault, Health, Now, PartitionStatus, Phase, Position, StageStatus, Status,
    Totals, warnings,
};

impl Core {
    /// Its cost grows with the partitions, so ask on demand, not after every event.
    pub fn status(&self, now: Now) -> Status {
        let checkpoint = &self.working;
        let partitions: Vec<PartitionStatus> = self
            .inputs
            .active(checkpoint)
            .map(|(position, watch)| self.describe_partition(position, watch, now))
            .collect();
        let held_by = self.inputs.watermark(checkpoint, self.looks.answered.sent_at).held_by;
        let held_by = held_by.filter(|_| checkpoint.definition.shape.waits_for_watermark);
        let (mut health, mut summary) = self.summarize(&partitions, held_by);
        let stuck_clock = warnings::of_clock(checkpoint.clock.time, now.wall);
        if stuck_clock.is_some() && matches!(health, Health::Running | Health::CatchingUp | Health::Idle) {
            health = Health::Degraded;
        }
        if let Some(warning) = stuck_clock.as_deref().or(self.out.batch_warning) {
            summary = format!("{summary} But {warning}.");
        }
        let fault = |(time, message, count): &(Timestamp, String, u64)| Fault {
            time: time.to_string(),
            message: message.clone(),
            count: *count,
        };
        let bad_records = self.out.bad_records.iter().map(|(time, sample)| BadRecordStatus {
            time: time.to_string(),
            partition: sample.origin.as_ref().map(|(partition, _)| partition.clone()),
            offset: sample.origin.as_ref().map(|(_, offset)| *offset),
            reason: sample.reason.clone(),
        });
        Status {
            name: self.settings.name.clone(),
            job_id: checkpoint.job_id,
            epoch: self.epoch,
            health,
            summary,
            batch: self.journal.durable.batch,
            last_tick_seconds: self.inputs.last_answer.map(|time| time.0 as f64 / 1e6),
            lag_records: self.inputs.lag(checkpoint),
            lag_seconds: partitions.iter().map(|partition| partition.lag_seconds).fold(0.0, f64::max),
            remaining_records: self.inputs.remaining(checkpoint),
            batch_budget: self.throttle.budget(),
            watermark: checkpoint.clock.watermark.map(|watermark| watermark.to_string()),
            watermark_held_by: held_by.cloned(),
            state_bytes: checkpoint.state.iter().map(|state| state.memory_bytes).sum(),
            totals: Totals { lost_records: checkpoint.lost_records, ..self.out.totals },
            partitions,
            executors: self.describe_executors(now),
            stages: self.describe_stages(),
            faults: self.out.faults.iter().map(fault).collect(),
            bad_records: bad_records.collect(),
            losses: checkpoint.losses.clone(),
        }
    }

    /// Names the most pressing thing first.
    fn summarize(&self, partitions: &[PartitionStatus], held_by: Option<&Partition>) -> (Health, String) {
        if let Some(obstacle) = self.obstacle() {
            return (Health::Waiting, format!("Waiting for {obstacle}."));
        }
        let batch = self.working.batch.next();
        match self.phase {
            Phase::Opening => return (Health::Starting, "Checking the sink against the journal.".to_owned()),
            Phase::Closing | Phase::Stopped => return (Health::Stopping, "Stopping.".to_owned()),
            _ if self.stopping.is_requested() => {
                return (Health::Stopping, format!("Finishing batch {batch}, then stopping."));
            }
            Phase::Settling(_) => {
                return (Health::Running, format!("Settling batch {batch}, which cannot run as planned."));
            }
            Phase::Between | Phase::Running => {}
        }
        if let Some((source, why)) = self.inputs.unreachable.first_key_value() {
            let health = match self.inputs.last_answer {
                None if self.out.faults.is_empty() => Health::Starting,
                _ if self.inputs.unreachable.len() < self.settings.sources.len() => Health::Degraded,
                _ => Health::Waiting,
            };
            return (health, format!("Waiting for the brokers of source {source}: {why}."));
        }
        if let Some(sentence) = held_up(partitions, "cannot be read", |partition| partition.unavailable.as_ref()) {
            return (Health::Degraded, sentence);
        }
        if let Some(sentence) = held_up(partitions, "is held by an open transaction", |p| p.open_transaction.as_ref()) {
            return (Health::Degraded, sentence);
        }
        if let Some(sentence) = self.tables.staleness() {
            return (Health::Degraded, sentence);
        }

        let lag = self.inputs.lag(&self.working);
        if self.pace.has_backlog || (self.run.is_none() && self.throttle.budget().is_some_and(|budget| lag > budget)) {
            (Health::CatchingUp, format!("Catching up, with {lag} records to go."))
        } else if self.run.is_some() {
            (Health::Running, format!("Running batch {batch}."))
        } else if self.pace.held_since.is_some() {
            (Health::Running, format!("Holding {lag} records back for min_batch_records."))
        } else if lag > 0 {
            (Health::Running, format!("Waiting for the next tick, with {lag} records to go."))
        } else if let Some(partition) = held_by {
            (Health::Idle, format!("Caught up and waiting for new records; {partition} holds the watermark."))
        } else {
            (Health::Idle, "Caught up and waiting for new records.".to_owned())
        }
    }

    /// What keeps every batch from committing.
    fn obstacle(&self) -> Option<String> {
        if let Some(error) = self.journal.outage() {
            return Some(format!("the checkpoint's store: {}", error.message));
        }
        if let Some((role, error)) = self.sinks.outage() {
            return Some(format!("the {}: {}", role.name(), error.message));
        }
        if let Some((name, error)) = self.tables.outage() {
            return Some(format!("table {name}: {}", error.message));
        }
        let (joined, needed) = (self.roster.staying(), self.min_executors.max(1));
        if joined < needed && matches!(self.phase, Phase::Between | Phase::Running) {
            return Some(match needed {
                1 => "an executor to join".to_owned(),
                _ => format!("executors: {joined} of {needed} have joined"),
            });
        }
        let failing = self.run.iter().flat_map(Run::lanes).find_map(|lane| Some((lane, lane.last_error.as_ref()?)));
        failing.map(|(lane, error)| format!("lane {}, after {} attempts: {}", lane.id, lane.attempts, error.message))
    }

    fn describe_partition(&self, position: &Position, watch: &Watch, now: Now) -> PartitionStatus {
        let lag_records = watch.lag(position);
        let age = watch.last_record_time.filter(|_| lag_records > 0).map(|time| now.wall.since(time));
        let (retention_headroom_records, unavailable) = match &watch.sight {
            Sight::Readable(offsets) => (Some(offsets.earliest.distance_to(position.next)), None),
            Sight::Unreadable { why, .. } => (None, Some(why.clone())),
            Sight::Missing { .. } => (None, Some("the cluster no longer lists it".to_owned())),
            Sight::Unknown | Sight::Ignored => (None, self.inputs.unreachable.get(&position.partition.source).cloned()),
        };
        PartitionStatus {
            source: position.partition.source.clone(),
            topic: position.partition.topic.clone(),
            partition: position.partition.index,
            position: position.next,
            end: watch.end,
            lag_records,
            lag_seconds: age.unwrap_or_default().as_secs_f64(),
            retention_headroom_records,
            leader: watch
                .leader
                .as_ref()
                .filter(|_| unavailable.is_none())
                .and_then(|site| site.host_names.first().cloned()),
            executor: watch.home.and_then(|seat| self.roster.get(seat)).map(|member| member.info.id.clone()),
            max_event_time: position.max_event_time.map(|time| time.to_string()),
            is_idle: watch.is_idle(position, self.looks.answered.sent_at),
            unavailable,
            open_transaction: watch.open_transaction.clone(),
        }
    }

    fn describe_executors(&self, now: Now) -> Vec<ExecutorStatus> {
        let executors = self.roster.members().map(|(_, member)| ExecutorStatus {
            id: member.info.id.clone(),
            host: member.info.site.host_names.first().cloned().unwrap_or_default(),
            rack: member.info.site.rack.clone(),
            slots: member.info.slots,
            running_lanes: member.outstanding.len(),
            memory_used: member.memory_used,
            memory_limit: member.info.memory_limit,
            standing: member.standing(now.steady),
        });
        executors.collect()
    }

    fn describe_stages(&self) -> Vec<StageStatus> {
        let stages = self.working.definition.shape.stages.iter().enumerate().map(|(stage, shape)| {
            let state = self.working.state.get(stage);
            let files = state.map_or(&[][..], |state| &state.manifest.files);
            StageStatus {
                stage: StageId(stage as u32),
                partitioning: shape.partitioning,
                operator: shape.state.as_ref().map(|signature| signature.operator.clone()),
                state_bytes: state.map_or(0, |state| state.memory_bytes),
                state_keys: state.map_or(0, |state| state.keys),
                state_files: files.len(),
                state_file_bytes: files.iter().map(|file| file.bytes).sum(),
            }
        });
        stages.collect()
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
