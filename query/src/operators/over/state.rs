//! The rows and keys that OVER keeps, and their log.
//!
//! A row is logged once, in the batch that brings it, if it outlasts that batch. A key's summary is logged in each batch
//! in which some of its rows come out, and replaces the one before. The watermark tells a replay which rows still wait.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;

use super::partition::{Partition, Row, Summary};
use super::spec::{OverSpec, RANK, ROWS, SUMMARIES, SUMMARY, TIME};
use crate::batch::{STATE_BATCH_ROWS, canonical_key, conform, int64s};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, KeyedRows};
use crate::operators::shared::keys::KeyIndex;
use crate::operators::shared::row_buffer::RowBuffer;
use crate::operators::shared::timers::Timers;
use crate::shard::hashes_of;

pub(super) struct OverState {
    pub spec: Arc<OverSpec>,
    keys: KeyIndex,
    /// By the key's number. Keys come out in the order of their hashes, which a replay does not change.
    hashes: Vec<u64>,
    partitions: Vec<Partition>,
    partition_bytes: usize,
    pub rows: Vec<Row>,
    pub columns: RowBuffer,
    /// The rows before this are waiting, in their key's history, or of no more use.
    settled: usize,
    waiting: Timers,
    /// The number of rows and keys at which to look for those of no more use.
    next_sweep: usize,
}

/// A row's place in the order of its key. The fields are in the order in which they decide it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ordered {
    hash: u64,
    pub key: u32,
    pub time: i64,
    rank: i64,
    pub number: u32,
    /// ORDER BY does not tell it from the row before.
    pub is_peer: bool,
}

impl OverState {
    pub fn new(spec: &Arc<OverSpec>) -> SqlResult<Self> {
        let columns = RowBuffer::new(spec.keys.iter().chain(&spec.values).map(|column| column.data_type()));
        let (spec, keys) = (spec.clone(), KeyIndex::new(&spec.keys)?);
        let (hashes, partitions, rows, waiting) = Default::default();
        Ok(Self {
            spec,
            keys,
            hashes,
            partitions,
            partition_bytes: 0,
            rows,
            columns,
            settled: 0,
            waiting,
            next_sweep: 0,
        })
    }

    fn numbers_of(&mut self, rows: KeyedRows) -> SqlResult<Vec<u32>> {
        let (numbers, count) = self.keys.intern(rows.keys, rows.len)?;
        let numbers = numbers.iter().map(|&number| number as u32).collect();
        if count > self.hashes.len() {
            let new = Vec::from_iter(self.hashes.len()..count);
            self.hashes.extend(hashes_of(&self.keys.keys(&new)?, new.len())?);
            self.partitions.resize_with(count, Partition::default);
        }
        Ok(numbers)
    }

    /// [`Self::settle`] must follow.
    pub fn add_rows(&mut self, layout: &KeyedLayout, batch: &RecordBatch) -> SqlResult<()> {
        let rows = layout.rows(batch);
        let (keys, [times, ranks]) =
            (self.numbers_of(rows)?, [TIME, RANK].map(|column| layout.times(batch, column).values()));
        self.rows.extend(keys.into_iter().enumerate().map(|(at, key)| Row { time: times[at], rank: ranks[at], key }));
        self.columns.push([rows.keys, rows.values].concat(), rows.len)
    }

    /// `logged` without what time alone shows to be of no use once the watermark is at `closed`.
    pub fn without_forgotten(&self, logged: &RecordBatch, closed: i64) -> SqlResult<RecordBatch> {
        let Some(reach) = self.spec.reach.filter(|_| self.spec.kept_rows == 0) else { return Ok(logged.clone()) };
        let (summaries, from) = (&self.spec.logs[SUMMARIES], closed.saturating_sub(reach));
        let (times, from) = match summaries.leads(logged) {
            true => (summaries.times(logged, SUMMARY[0]), from),
            false => (self.spec.logs[ROWS].times(logged, TIME), from.saturating_sub(self.spec.kept_span.unwrap_or(0))),
        };
        Ok(filter_record_batch(logged, &BooleanArray::from_unary(times, |time| time >= from))?)
    }

    pub fn replay(&mut self, logged: &RecordBatch) -> SqlResult<()> {
        let spec = self.spec.clone();
        let layout = &spec.logs[SUMMARIES];
        if !layout.leads(logged) {
            return self.add_rows(&spec.logs[ROWS], logged);
        }
        let types = OverSpec::running(&spec.functions).flat_map(|aggregation| &aggregation.working_types);
        let totals = layout.rows(logged).values.iter().zip(types).map(|(total, wanted)| conform(total.clone(), wanted));
        let totals = totals.collect::<SqlResult<Vec<_>>>()?;
        let columns = SUMMARY.map(|column| layout.times(logged, column).values());
        for (at, key) in self.numbers_of(layout.rows(logged))?.into_iter().enumerate() {
            let [last_time, keep_from, rows, peer_groups] = columns.map(|column| column[at]);
            let totals = totals.iter().map(|total| ScalarValue::try_from_array(total, at).map(ScalarValue::compacted));
            let summary = Summary { last_time, keep_from, rows, peer_groups };
            self.put(key, Partition { summary, totals: totals.collect::<SqlResult<_>>()?, ..Partition::default() });
        }
        Ok(())
    }

    /// Of the rows that were added, those at or after `horizon` wait, and the others have come out already.
    pub fn settle(&mut self, horizon: i64) -> SqlResult<()> {
        let added = self.settled as u32..self.rows.len() as u32;
        let live = added.filter(|&number| self.is_live(number, Some(horizon)));
        let (waiting, past): (Vec<u32>, Vec<u32>) =
            live.partition(|&number| self.rows[number as usize].time >= horizon);
        self.waiting.add(waiting.into_iter().map(|number| (self.rows[number as usize].time, number)).collect());
        for of_key in self.in_order(&past)?.chunk_by(|one, next| one.key == next.key) {
            let mut partition = self.take(of_key[0].key);
            partition.history.extend(of_key.iter().map(|row| row.number));
            self.put(of_key[0].key, partition);
        }
        self.settled = self.rows.len();
        Ok(())
    }

    /// The waiting rows that are before `horizon`, by key and then in the query's order.
    pub fn take_due(&mut self, horizon: i64) -> SqlResult<Vec<Ordered>> {
        let due = self.waiting.take_before(horizon);
        self.in_order(&due)
    }

    fn in_order(&self, numbers: &[u32]) -> SqlResult<Vec<Ordered>> {
        let ordered = |&number: &u32| {
            let Row { time, rank, key } = self.rows[number as usize];
            Ordered { hash: self.hashes[key as usize], key, time, rank, number, is_peer: false }
        };
        let mut rows: Vec<Ordered> = numbers.iter().map(ordered).collect();
        rows.sort_unstable();
        let mut ties: Vec<&mut [Ordered]> =
            rows.chunk_by_mut(Ordered::ties_with).filter(|tied| tied.len() > 1).collect();
        if self.spec.tie_breakers.is_empty() {
            ties.iter_mut().flat_map(|tied| &mut tied[1..]).for_each(|row| row.is_peer = true);
        } else {
            self.break_ties(ties)?;
        }
        Ok(rows)
    }

    fn break_ties(&self, ties: Vec<&mut [Ordered]>) -> SqlResult<()> {
        let rows = self.columns.select(&Vec::from_iter(ties.iter().flat_map(|tied| tied.iter().map(|row| row.number))));
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for &(column, options) in &self.spec.tie_breakers {
            columns.push(canonical_key(&rows.column(column)?));
            fields.push(SortField::new_with_options(columns[columns.len() - 1].data_type().clone(), options));
        }
        let encoded = RowConverter::new(fields)?.convert_columns(&columns)?;
        let mut encoded = encoded.iter();
        for tied in ties {
            let mut sorted: Vec<_> = tied.iter().copied().zip(encoded.by_ref()).collect();
            sorted.sort_by_key(|&(_, values)| values);
            for (at, &(row, values)) in sorted.iter().enumerate() {
                tied[at] = Ordered { is_peer: at > 0 && sorted[at - 1].1 == values, ..row };
            }
        }
        Ok(())
    }

    /// [`Self::put`] gives it back.
    pub fn take(&mut self, key: u32) -> Partition {
        let partition = std::mem::take(&mut self.partitions[key as usize]);
        self.partition_bytes -= partition.heap_bytes();
        partition
    }

    pub fn put(&mut self, key: u32, partition: Partition) {
        self.take(key);
        self.partition_bytes += partition.heap_bytes();
        self.partitions[key as usize] = partition;
    }

    /// With no `horizon`, older files may hold more of the key, so only its summary can tell that a row is of no use.
    fn is_live(&self, number: u32, horizon: Option<i64>) -> bool {
        let Row { time, key, .. } = self.rows[number as usize];
        if horizon.is_some_and(|horizon| time >= horizon) {
            return true;
        }
        let summary = &self.partitions[key as usize].summary;
        time >= summary.keep_from
            && horizon.is_none_or(|horizon| time <= summary.last_time && summary.reaches(horizon, &self.spec))
    }

    fn live_rows(&self, first: u32, horizon: Option<i64>) -> Vec<u32> {
        (first..self.rows.len() as u32).filter(|&number| self.is_live(number, horizon)).collect()
    }

    fn live_keys(&self, keys: impl Iterator<Item = usize>, horizon: Option<i64>) -> Vec<usize> {
        keys.filter(|&key| self.partitions[key].summary.reaches(horizon.unwrap_or(i64::MIN), &self.spec)).collect()
    }

    /// The rows from `first` on that are still of use, as batches to log.
    pub fn rows_to_log(&self, first: u32, horizon: Option<i64>) -> SqlResult<Vec<RecordBatch>> {
        let batch = |numbers: &[u32]| {
            let column =
                |value: fn(&Row) -> i64| int64s(numbers.iter().map(|&number| value(&self.rows[number as usize])));
            let columns = [column(|row| row.time), column(|row| row.rank)].into_iter();
            self.spec.logs[ROWS].assemble(columns.chain(self.columns.select(numbers).detached()?), numbers.len())
        };
        self.live_rows(first, horizon).chunks(STATE_BATCH_ROWS).map(batch).collect()
    }

    /// The summaries of those `keys` that are still of use, as batches to log.
    pub fn summaries_to_log(
        &mut self,
        keys: impl Iterator<Item = usize>,
        horizon: Option<i64>,
    ) -> SqlResult<Vec<RecordBatch>> {
        let mut logged = Vec::new();
        for keys in self.live_keys(keys, horizon).chunks(STATE_BATCH_ROWS) {
            let (layout, partitions) = (&self.spec.logs[SUMMARIES], || keys.iter().map(|&key| &self.partitions[key]));
            let fields: [fn(&Summary) -> i64; 4] =
                [|of| of.last_time, |of| of.keep_from, |of| of.rows, |of| of.peer_groups];
            let mut columns: Vec<ArrayRef> =
                fields.map(|field| int64s(partitions().map(|of| field(&of.summary)))).into();
            columns.extend(self.keys.keys(keys)?);
            for total in 0..layout.schema().fields().len() - columns.len() {
                columns.push(ScalarValue::iter_to_array(partitions().map(|of| of.totals[total].clone()))?);
            }
            logged.push(layout.assemble(columns, keys.len())?);
        }
        Ok(logged)
    }

    pub fn export(&mut self, horizon: Option<i64>) -> SqlResult<Vec<RecordBatch>> {
        Ok([self.summaries_to_log(0..self.partitions.len(), horizon)?, self.rows_to_log(0, horizon)?].concat())
    }

    /// Counts what is of use each time that the state has grown by a quarter, and rebuilds it if that is less than half.
    pub fn sweep(&mut self, horizon: Option<i64>) -> SqlResult<()> {
        let size = |state: &Self| state.rows.len() + state.partitions.len();
        if size(self) < self.next_sweep {
            return Ok(());
        }
        if 2 * (self.live_rows(0, horizon).len() + self.live_keys(0..self.partitions.len(), horizon).len()) < size(self)
        {
            let logged = self.export(horizon)?;
            *self = Self::new(&self.spec)?;
            logged.into_iter().try_for_each(|logged| self.replay(&logged))?;
            horizon.into_iter().try_for_each(|horizon| self.settle(horizon))?;
        }
        self.next_sweep = size(self) + size(self) / 4;
        Ok(())
    }

    pub fn keys(&self) -> usize {
        self.partitions.len()
    }

    pub fn next_due(&self) -> Option<i64> {
        Some(self.waiting.next()?.saturating_add(1))
    }

    pub fn bytes(&self) -> usize {
        let of_keys = self.hashes.capacity() * size_of::<u64>() + self.partitions.capacity() * size_of::<Partition>();
        let of_rows = self.rows.capacity() * size_of::<Row>() + self.columns.bytes() + self.waiting.bytes();
        self.keys.bytes() + of_keys + self.partition_bytes + of_rows
    }

    pub fn growth_bytes(&self, rows: usize) -> usize {
        self.keys.growth_bytes(rows)
    }
}

impl Ordered {
    pub fn ties_with(&self, other: &Self) -> bool {
        (self.key, self.time) == (other.key, other.time)
    }
}
