//! The end of a stage: rows go to the sink, or are dealt out to the lanes of the next stage.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch};
use tranche_common::{BatchClock, ShardSet};

use super::pipeline::Rows;
use super::preaggregate::PreAggregate;
use crate::batch::{BATCH_ROWS, assemble, canonical_key, micros};
use crate::error::SqlResult;
use crate::plan::Sender;
use crate::plan::operator::{Emit, Operator, SUSPECT_HAS_ORIGIN, Timing};
use crate::shard::{Router, shard_of_bytes, shards_of};
use crate::window::{Progress, Window, floor};
use crate::{Emitted, Records};

/// Partial results are sent on when they outgrow this, so a lane's memory does not grow with its ranges.
const MAX_PREAGGREGATE_BYTES: usize = 16 << 20;

/// Where some rows came from.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a> {
    pub sequence: u32,
    /// Absent after a shuffle.
    pub records: Option<&'a dyn Records>,
    pub keeps_late_rows: bool,
}

pub(super) struct Outlet {
    sender: Sender,
    shards: u32,
    router: Router,
    progress: Progress,
    /// By task if the order of rows matters, since chunks of different tasks may come in any order; else just one.
    preaggregates: BTreeMap<u32, (PreAggregate, usize)>,
    preaggregated_bytes: usize,
    chunks: u32,
}

impl Outlet {
    pub fn new(sender: Sender, shards: u32) -> Self {
        let (router, progress, preaggregates) = Default::default();
        Self { sender, shards, router, progress, preaggregates, preaggregated_bytes: 0, chunks: 0 }
    }

    pub fn begin(&mut self, clock: BatchClock, destinations: &[ShardSet]) {
        *self = Self::new(self.sender.clone(), self.shards);
        self.router = Router::new(self.shards, destinations);
        if let Sender::Keyed(operator) = &self.sender {
            self.progress = operator.progress(clock);
        }
    }

    pub fn needs_origins(&self) -> bool {
        match &self.sender {
            Sender::ByKafkaKey => true,
            Sender::Keyed(operator) => operator.timing.is_some(),
            Sender::Output | Sender::Gather => false,
        }
    }

    pub fn send(&mut self, channel: u32, rows: Rows, chunk: Chunk, emitted: &mut Emitted) -> SqlResult<()> {
        let (address, length) = ((channel, chunk.sequence), rows.len());
        match &self.sender {
            Sender::Output => {
                emitted.output.push(rows.batch);
                emitted.output_rows.extend(rows.origins.filter(|_| chunk.records.is_some()));
                Ok(())
            }
            Sender::Gather => self.router.route(&rows.batch, address, |_| Ok(vec![0; length]), &mut emitted.parcels),
            Sender::ByKafkaKey => {
                let shards = |shards| {
                    // Records with no key have no order to keep, so they go where their task does.
                    let keyless = chunk.sequence.to_le_bytes();
                    let key = |row| chunk.records.and_then(|records| records.key(row)).unwrap_or(&keyless);
                    Ok((0..length).map(|row| shard_of_bytes(key(origin(&rows, row)), shards)).collect())
                };
                self.router.route(&rows.batch, address, shards, &mut emitted.parcels)
            }
            Sender::Keyed(operator) => self.send_keyed(&operator.clone(), rows, chunk, emitted),
        }
    }

    fn send_keyed(
        &mut self,
        operator: &Arc<Operator>,
        mut rows: Rows,
        chunk: Chunk,
        emitted: &mut Emitted,
    ) -> SqlResult<()> {
        let leading = usize::from(operator.timing.is_some());
        let mut columns = rows.batch.columns().to_vec();
        columns[leading..leading + operator.keys.len()].iter_mut().for_each(|key| *key = canonical_key(key));
        let mut suspects = None;
        if let Some(timing) = &operator.timing {
            let times = self.times(timing, &columns[0])?;
            columns[0] = Arc::new(times.clone());
            rows.batch = assemble(&operator.input, columns, rows.len())?;
            match timing.window {
                Some(Window::Session { .. }) => suspects = Some(self.suspects(&rows, &times, chunk)),
                _ => rows = self.without_late_rows(rows, timing, &times, chunk, emitted)?,
            }
        } else {
            rows.batch = assemble(&operator.input, columns, rows.len())?;
        }
        if rows.len() == 0 {
            return Ok(());
        }
        if operator.emit == Emit::FirstRows {
            return self.route_keyed(operator, &rows.batch, leading, chunk.sequence, emitted);
        }
        let depends_on_order = operator.aggregations.iter().any(|aggregation| aggregation.depends_on_order);
        let task = if depends_on_order { chunk.sequence } else { 0 };
        // `unnest` can make far more rows of a chunk than fit in the CPU's cache.
        for from in (0..rows.len()).step_by(BATCH_ROWS) {
            let length = BATCH_ROWS.min(rows.len() - from);
            let (preaggregate, bytes) = match self.preaggregates.entry(task) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert((PreAggregate::new(operator)?, 0)),
            };
            preaggregate.add(&rows.batch.slice(from, length), suspects.as_ref().map(|all| all.slice(from, length)))?;
            let before = std::mem::replace(bytes, preaggregate.bytes());
            self.preaggregated_bytes = self.preaggregated_bytes - before + *bytes;
            if self.preaggregated_bytes > MAX_PREAGGREGATE_BYTES {
                self.flush(emitted)?;
            }
        }
        Ok(())
    }

    /// For fixed windows each row's pane, or the start of its one window; otherwise its time.
    fn times(&self, timing: &Timing, column: &ArrayRef) -> SqlResult<Int64Array> {
        let times = micros(column)?;
        Ok(match timing.window {
            Some(Window::Fixed(window)) if timing.is_deferred => {
                let pane = window.pane();
                times.unary(|time| floor(time, pane))
            }
            // A tombstone may have no time, and stays without one. It is not late.
            None => {
                let shifted = |time: i64| time.saturating_add(timing.shift);
                let values = times.iter().map(|time| time.map_or(self.progress.closed, shifted));
                Int64Array::new(values.collect(), times.nulls().cloned())
            }
            Some(_) => times.unary(|time| time.saturating_add(timing.shift)),
        })
    }

    /// A record counts as late if it made rows, and all of them are.
    fn without_late_rows(
        &self,
        rows: Rows,
        timing: &Timing,
        times: &Int64Array,
        chunk: Chunk,
        emitted: &mut Emitted,
    ) -> SqlResult<Rows> {
        let closed = self.progress.closed;
        let is_late = |time: i64| match timing.window {
            Some(Window::Fixed(window)) => window.end(window.last_start(time)) <= closed,
            _ => time < closed,
        };
        if !times.values().iter().copied().min().is_some_and(is_late) {
            return Ok(rows);
        }
        let on_time: Vec<bool> = times.values().iter().map(|&time| !is_late(time)).collect();
        let numbers: Vec<usize> = (0..rows.len()).collect();
        let records = chunk.records.filter(|_| chunk.keeps_late_rows);
        let (shared, mut last_named) = (records.and_then(Records::shared), None);
        for of_one_record in numbers.chunk_by(|&one, &next| origin(&rows, one) == origin(&rows, next)) {
            if of_one_record.iter().all(|&row| !on_time[row]) {
                emitted.late_rows += 1;
                let row = origin(&rows, of_one_record[0]);
                let record = shared.map_or(row, |records| records[row as usize]);
                if last_named.replace(record) != Some(record) {
                    emitted.late_origins.extend(records.map(|records| records.origin(row)));
                }
            }
        }
        rows.filter(&BooleanArray::from(on_time))
    }

    /// Whether a row behind the watermark is late depends on its key's sessions, so the next stage decides.
    fn suspects(&mut self, rows: &Rows, times: &Int64Array, chunk: Chunk) -> ArrayRef {
        self.chunks += 1;
        let name = |row| match chunk.records.filter(|_| chunk.keeps_late_rows) {
            Some(records) => [&[SUSPECT_HAS_ORIGIN][..], &records.origin(origin(rows, row))].concat(),
            None => [0, chunk.sequence, self.chunks, origin(rows, row)].map(u32::to_le_bytes).concat(),
        };
        let names =
            times.values().iter().enumerate().map(|(row, &time)| (time < self.progress.closed).then(|| name(row)));
        Arc::new(names.collect::<BinaryArray>())
    }

    pub fn flush(&mut self, emitted: &mut Emitted) -> SqlResult<()> {
        let Sender::Keyed(operator) = &self.sender else { return Ok(()) };
        self.preaggregated_bytes = 0;
        for (sequence, (preaggregate, _)) in std::mem::take(&mut self.preaggregates) {
            self.route_keyed(operator, &preaggregate.finish()?, operator.parcel_leading().len(), sequence, emitted)?;
        }
        Ok(())
    }

    fn route_keyed(
        &self,
        operator: &Operator,
        batch: &RecordBatch,
        leading: usize,
        sequence: u32,
        emitted: &mut Emitted,
    ) -> SqlResult<()> {
        let shards = |shards| shards_of(operator.split(batch, leading).0, batch.num_rows(), shards);
        self.router.route(batch, (0, sequence), shards, &mut emitted.parcels)
    }
}

fn origin(rows: &Rows, row: usize) -> u32 {
    rows.origins.as_ref().map_or(row as u32, |origins| origins.value(row))
}
