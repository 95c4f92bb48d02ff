//! Cuts the input into batches, and gives each the watermark that a driver would.

use std::collections::{BTreeMap, BTreeSet};

use tranche_common::{BatchClock, Offset, Partition, Result, Task, Timestamp};
use tranche_connectors::sample::SampleRecord;
use tranche_executor::{Outcome, Rehearsal, TaskInput};
use tranche_kafka::Chunk;
use tranche_runtime::JobRuntime;

use super::inputs::Inputs;

/// Runs every record, then drains the job.
pub async fn run(
    rehearsal: &mut Rehearsal<'_>,
    runtime: &JobRuntime,
    inputs: &Inputs,
    batch_rows: Option<u32>,
    now: Timestamp,
) -> Result<()> {
    let sources = runtime.sources().iter();
    let records = match batch_rows {
        Some(_) if sources.len() > 1 => merged(runtime, inputs, now).await?,
        _ => sources.flat_map(|source| inputs.records(&source.settings.name)).collect(),
    };
    let partitions = BTreeSet::from_iter(records.iter().map(|record| &record.partition));
    let shape = runtime.query().shape();
    let mut clock = BatchClock { time: now, watermark: None, closed: None };
    let next = |last: BatchClock, watermark| BatchClock { time: now, watermark, closed: last.watermark };
    let watermark =
        |outcome: &Outcome| if shape.on_batch_time { Some(now) } else { watermark(runtime, &partitions, outcome) };
    let holds_rows = |outcome: &Outcome| shape.waits_for_watermark && outcome.has_state;

    for batch in records.chunks(batch_rows.map_or(usize::MAX, |rows| rows as usize)) {
        clock = next(clock, watermark(&rehearsal.outcome));
        rehearsal.run_batch(clock, &tasks(batch, now)).await?;
        // A risen watermark starts a batch of its own, which decides what is late in the next.
        let risen = watermark(&rehearsal.outcome);
        if holds_rows(&rehearsal.outcome) && risen > clock.watermark {
            clock = next(clock, risen);
            rehearsal.run_batch(clock, &[]).await?;
        }
    }
    if holds_rows(&rehearsal.outcome) {
        rehearsal.run_batch(next(clock, Some(Timestamp::MAX)), &[]).await?;
    }
    Ok(())
}

/// No time passes between batches, so no partition is ever idle.
fn watermark(runtime: &JobRuntime, partitions: &BTreeSet<&Partition>, outcome: &Outcome) -> Option<Timestamp> {
    let allowed = partitions.iter().filter_map(|&partition| {
        let lateness = runtime.job().sources[&*partition.source].event_time.as_ref()?.lateness;
        Some(outcome.event_times.get(partition).map(|newest| newest.minus(lateness)))
    });
    allowed.min().flatten()
}

/// A record arrives at the newest time that its file has shown, so each file keeps its order. Files that tie, or have
/// no times, take turns.
async fn merged<'a>(runtime: &JobRuntime, inputs: &'a Inputs, now: Timestamp) -> Result<Vec<&'a SampleRecord>> {
    let (mut arrivals, mut chunk) = (Vec::new(), Chunk::default());
    for source in runtime.sources() {
        let mut decoder = source.format.event_time_column().map(|_| source.format.decoder(&[]));
        let (mut newest, mut turn) = (None, 0_usize);
        for record in inputs.records(&source.settings.name) {
            let time = match &mut decoder {
                Some(decoder) => {
                    chunk.reset(0);
                    record.push_to(&mut chunk, now);
                    decoder.decode(&record.partition, &chunk, now).await?.max_event_time
                }
                None => record.timestamp_ms.filter(|&millis| millis >= 0).map(Timestamp::from_millis),
            };
            (newest, turn) = if time > newest { (time, 0) } else { (newest, turn + 1) };
            arrivals.push(((newest, turn), record));
        }
    }
    arrivals.sort_by_key(|&(arrival, _)| arrival);
    Ok(arrivals.into_iter().map(|(_, record)| record).collect())
}

/// One for each partition, ranked as in a driver's plan.
fn tasks(batch: &[&SampleRecord], now: Timestamp) -> Vec<TaskInput> {
    let mut by_partition = BTreeMap::<&Partition, Vec<&SampleRecord>>::new();
    batch.iter().for_each(|record| by_partition.entry(&record.partition).or_default().push(record));
    let task = |(sequence, (partition, records)): (u32, (&Partition, Vec<&SampleRecord>))| {
        let (from, until) = (records[0].offset, Offset(records[records.len() - 1].offset.0.saturating_add(1)));
        let mut chunks = Vec::<Chunk>::new();
        for record in records {
            match chunks.last_mut().filter(|chunk| !chunk.is_full()) {
                Some(chunk) => record.push_to(chunk, now),
                None => record.push_to(chunks.push_mut(Chunk::default()), now),
            }
        }
        let partition = partition.clone();
        TaskInput { task: Task { partition, topic_id: None, from, until, leader_epoch: None, sequence }, chunks }
    };
    (0..).zip(by_partition).map(task).collect()
}
