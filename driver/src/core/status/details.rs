//! The lists in a status.

use std::time::Duration;

use tranche_common::{QueryOutline, Timestamp};

use super::types::{BadRecordStatus, ExecutorStatus, FaultStatus, PartitionStatus, StageStatus};
use crate::core::checkpoint::Checkpoint;
use crate::core::cluster::Cluster;
use crate::core::input::{Availability, InputTracker, PartitionState};
use crate::core::outbox::Outbox;

pub fn partitions(
    checkpoint: &Checkpoint,
    input: &InputTracker,
    cluster: &Cluster,
    now: Timestamp,
) -> Vec<PartitionStatus> {
    let describe = |state: PartitionState| {
        let (position, log, lag_records) = (state.position(), state.log(), state.lag());
        let age = log.last_record_time.filter(|_| lag_records > 0).map(|time| now.since(time));
        let (retention_headroom_records, unavailable) = match state.availability() {
            Availability::Readable(offsets) => (Some(offsets.earliest.distance_to(position.next)), None),
            Availability::Unreadable { why, .. } => (None, Some(why.clone())),
            Availability::Missing { .. } => (None, Some("the cluster no longer lists it".to_owned())),
            Availability::Unknown | Availability::Ignored => {
                (None, input.unreachable_sources().get(&position.partition.source).cloned())
            }
        };
        let leader = log.leader.as_ref().filter(|_| unavailable.is_none());
        let executor = state.scheduling().executor.and_then(|index| cluster.get(index));
        PartitionStatus {
            source: position.partition.source.clone(),
            topic: position.partition.topic.clone(),
            partition: position.partition.index,
            position: position.next,
            end: log.end,
            lag_records,
            lag_seconds: age.unwrap_or_default().as_secs_f64(),
            retention_headroom_records,
            leader: leader.and_then(|site| site.host_names.first().cloned()),
            executor: executor.map(|executor| executor.info().id.clone()),
            max_event_time: position.max_event_time.map(|time| time.to_string()),
            is_idle: state.is_idle(input.poller().polled_at()),
            unavailable,
            open_transaction: log.open_transaction.clone(),
        }
    };
    input.active(checkpoint).map(describe).collect()
}

pub fn executors(cluster: &Cluster, now: Duration) -> Vec<ExecutorStatus> {
    let executors = cluster.executors().map(|(_, state)| {
        let info = state.info();
        ExecutorStatus {
            id: info.id.clone(),
            host: info.site.host_names.first().cloned().unwrap_or_default(),
            rack: info.site.rack.clone(),
            slots: info.slots,
            running_lanes: state.outstanding().len(),
            memory_used: state.memory_used(),
            memory_limit: info.memory_limit,
            standing: state.standing(now),
        }
    });
    executors.collect()
}

pub fn stages(checkpoint: &Checkpoint, outline: &QueryOutline) -> Vec<StageStatus> {
    let stages = checkpoint.definition.shape.topology.stages().map(|stage| {
        let (shape, state) = (checkpoint.definition.shape.stage(stage), checkpoint.state.get(stage.index()));
        let files = state.map_or(&[][..], |state| &state.manifest.files);
        StageStatus {
            stage,
            inputs: checkpoint.definition.shape.topology.inputs(stage).to_vec(),
            keeps: outline.retention.get(stage.index()).cloned().flatten(),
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

pub fn faults(out: &Outbox) -> Vec<FaultStatus> {
    let faults = out.faults().iter().cloned();
    faults.map(|(time, message, count)| FaultStatus { time: time.to_string(), message, count }).collect()
}

pub fn bad_records(out: &Outbox) -> Vec<BadRecordStatus> {
    let records = out.bad_records().iter().map(|(time, sample)| BadRecordStatus {
        time: time.to_string(),
        partition: sample.origin.as_ref().map(|(partition, _)| partition.clone()),
        offset: sample.origin.as_ref().map(|(_, offset)| *offset),
        reason: sample.reason.clone(),
    });
    records.collect()
}
