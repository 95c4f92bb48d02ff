//! The state of `session`: for each key, spans of time that merge when they overlap.
//!
//! A session that has been emitted leaves its span behind for one more gap. A row that falls before the end of such a
//! span is late, so a key's sessions never overlap, and a replay cannot join a new session to an emitted one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use hashbrown::HashMap;

use super::failures::{Values, of_key};
use super::single::{absorb, single_accumulator};
use super::{Parcels, Step, Store};
use crate::batch::{BATCH_ROWS, STATE_BATCH_ROWS, assemble, int64s, slices};
use crate::error::SqlResult;
use crate::plan::operator::stored::to_stored;
use crate::plan::operator::{Operator, SUSPECT_HAS_ORIGIN};
use crate::window::Progress;

/// What the maps spend on a session, besides its key and accumulators.
const SESSION_BYTES: usize = 240;

type Key = Arc<[u8]>;

struct Session {
    start: i64,
    end: i64,
    /// Absent once it has been emitted.
    accumulators: Option<Vec<Box<dyn Accumulator>>>,
}

/// A session that has left the maps.
struct Taken {
    key: Key,
    start: i64,
    end: i64,
    accumulators: Vec<Box<dyn Accumulator>>,
}

pub(super) struct Sessions {
    operator: Arc<Operator>,
    gap: i64,
    encoder: RowConverter,
    /// In order of time.
    by_key: HashMap<Key, Vec<Session>>,
    /// By their ends.
    open: BTreeSet<(i64, Key)>,
    emitted: BTreeSet<(i64, Key)>,
    held_bytes: usize,
}

fn bytes_of(key: &[u8], accumulators: &[Box<dyn Accumulator>]) -> usize {
    key.len() + accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
}

impl Sessions {
    pub fn new(operator: &Arc<Operator>, gap: i64) -> SqlResult<Self> {
        let encoder =
            RowConverter::new(operator.keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let (by_key, open, emitted) = Default::default();
        Ok(Self { operator: operator.clone(), gap, encoder, by_key, open, emitted, held_bytes: 0 })
    }

    /// Calls `visit` with each row's number, key, start and end.
    fn each_row(
        &mut self,
        batch: &RecordBatch,
        leading: usize,
        mut visit: impl FnMut(&mut Self, usize, &[u8], i64, i64) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let (keys, _) = self.operator.split(batch, leading);
        let encoded = (!keys.is_empty()).then(|| self.encoder.convert_columns(keys)).transpose()?;
        let (starts, ends) = (batch.column(0).as_primitive::<Int64Type>(), batch.column(1).as_primitive::<Int64Type>());
        (0..batch.num_rows()).try_for_each(|row| {
            let key = encoded.as_ref().map_or(&[][..], |encoded| encoded.row(row).data());
            visit(self, row, key, starts.value(row), ends.value(row))
        })
    }

    fn is_late(&self, key: &[u8], start: i64, end: i64, closed: i64) -> bool {
        let sessions = self.by_key.get(key).map_or(&[][..], Vec::as_slice);
        match sessions.get(sessions.partition_point(|session| session.end <= start)) {
            Some(next) if next.end <= closed => true,
            Some(next) if next.start <= start => false,
            _ => end <= closed,
        }
    }

    /// A parcel's rows that are not late, as they are to be logged.
    fn on_time(
        &mut self,
        parcel: &RecordBatch,
        closed: i64,
        late: &mut BTreeMap<Vec<u8>, bool>,
    ) -> SqlResult<RecordBatch> {
        let suspects = parcel.column(2).as_binary::<i32>();
        let columns = parcel.columns()[..2].iter().chain(&parcel.columns()[3..]).cloned();
        let logged = assemble(&self.operator.working_log_schema(), columns, parcel.num_rows())?;
        if suspects.null_count() == suspects.len() {
            return Ok(logged);
        }
        let mut keep = vec![true; parcel.num_rows()];
        self.each_row(&logged, 2, |sessions, row, key, start, end| {
            if suspects.is_valid(row) {
                keep[row] = !sessions.is_late(key, start, end, closed);
                *late.entry(suspects.value(row).to_vec()).or_insert(true) &= !keep[row];
            }
            Ok(())
        })?;
        Ok(filter_record_batch(&logged, &BooleanArray::from(keep))?)
    }

    fn fresh_accumulators(&self) -> SqlResult<Vec<Box<dyn Accumulator>>> {
        self.operator.aggregations.iter().map(|aggregation| single_accumulator(&aggregation.function)).collect()
    }

    /// Adds one partial result, and merges the sessions that its span touches. `keys` and `row` name it if that fails.
    fn add(
        &mut self,
        key: &[u8],
        (mut start, mut end): (i64, i64),
        mut states: &[ArrayRef],
        (keys, row): (&[ArrayRef], usize),
    ) -> SqlResult<()> {
        let (key, mut sessions) = self.by_key.remove_entry(key).unwrap_or_else(|| (key.into(), Vec::with_capacity(1)));
        let first = sessions.partition_point(|session| session.end <= start);
        let until = sessions.partition_point(|session| session.start < end);
        let mut merged: Option<Vec<Box<dyn Accumulator>>> = None;
        for session in sessions.drain(first..until) {
            (start, end) = (start.min(session.start), end.max(session.end));
            self.open.remove(&(session.end, key.clone()));
            let accumulators = session.accumulators.unwrap_or_default();
            self.held_bytes = self.held_bytes.saturating_sub(bytes_of(&key, &accumulators));
            match &mut merged {
                None => merged = Some(accumulators),
                Some(merged) => {
                    merged.iter_mut().zip(accumulators).try_for_each(|(into, other)| absorb(into.as_mut(), other))?
                }
            }
        }
        let mut accumulators = merged.map_or_else(|| self.fresh_accumulators(), Ok)?;
        for (aggregation, accumulator) in self.operator.aggregations.iter().zip(&mut accumulators) {
            let (own, rest) = states.split_at(aggregation.state.len());
            accumulator.merge_batch(own).map_err(|error| of_key(&self.operator, aggregation, error, keys, row))?;
            states = rest;
        }
        self.held_bytes += bytes_of(&key, &accumulators);
        sessions.insert(first, Session { start, end, accumulators: Some(accumulators) });
        self.open.insert((end, key.clone()));
        self.by_key.insert(key, sessions);
        Ok(())
    }

    /// Takes the accumulators of the earliest session, if `watermark` closes it.
    fn close_next(&mut self, watermark: i64) -> Option<Taken> {
        self.open.first().filter(|(end, _)| *end <= watermark)?;
        let (end, key) = self.open.pop_first()?;
        let sessions = self.by_key.get_mut(&key)?;
        let place = sessions.partition_point(|session| session.end < end);
        let session = &mut sessions[place];
        let accumulators = session.accumulators.take()?;
        self.held_bytes = self.held_bytes.saturating_sub(bytes_of(&key, &accumulators));
        self.emitted.insert((end, key.clone()));
        Some(Taken { key, start: session.start, end, accumulators })
    }

    /// Past this, any row that could fall before the session's end is late on its own account.
    fn is_forgettable(&self, end: i64, watermark: i64) -> bool {
        end.saturating_add(self.gap) <= watermark
    }

    fn forget_emitted(&mut self, watermark: i64) {
        while self.emitted.first().is_some_and(|&(end, _)| self.is_forgettable(end, watermark))
            && let Some((end, key)) = self.emitted.pop_first()
            && let Some(sessions) = self.by_key.get_mut(&key)
        {
            sessions.drain(..sessions.partition_point(|session| session.end <= end));
            if sessions.is_empty() {
                self.by_key.remove(&key);
            }
        }
    }

    fn bounds_and_keys(&self, sessions: &[Taken]) -> SqlResult<Vec<ArrayRef>> {
        let mut columns =
            vec![int64s(sessions.iter().map(|taken| taken.start)), int64s(sessions.iter().map(|taken| taken.end))];
        if !self.operator.keys.is_empty() {
            let parser = self.encoder.parser();
            columns.extend(self.encoder.convert_rows(sessions.iter().map(|taken| parser.parse(&taken.key)))?);
        }
        Ok(columns)
    }

    fn output(&self, sessions: &mut [Taken], step: &mut Step) -> SqlResult<RecordBatch> {
        let (mut values, all): (Values, Vec<usize>) = (Values::default(), (0..sessions.len()).collect());
        for (place, aggregation) in self.operator.aggregations.iter().enumerate() {
            values.push(aggregation, all.len(), |rows| {
                let results = rows.unwrap_or(&all).iter().map(|&row| sessions[row].accumulators[place].evaluate());
                ScalarValue::iter_to_array(results.collect::<SqlResult<Vec<_>>>()?)
            })?;
        }
        step.output(&self.operator, &self.bounds_and_keys(sessions)?, values, all.len())
    }

    fn log_rows(&self, sessions: &mut [Taken]) -> SqlResult<RecordBatch> {
        let mut columns = self.bounds_and_keys(sessions)?;
        for place in 0..self.operator.aggregations.len() {
            let states = sessions.iter_mut().map(|taken| taken.accumulators[place].state());
            let states = states.collect::<SqlResult<Vec<_>>>()?;
            for part in 0..states[0].len() {
                columns.push(ScalarValue::iter_to_array(states.iter().map(|state| state[part].clone()))?);
            }
        }
        assemble(&self.operator.working_log_schema(), columns, sessions.len())
    }
}

impl Store for Sessions {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        let (keys, states) = self.operator.split(logged, 2);
        let states = self.operator.working_states(states)?;
        self.each_row(logged, 2, |sessions, row, key, start, end| {
            let states: Vec<_> = states.iter().map(|state| state.slice(row, 1)).collect();
            sessions.add(key, (start, end), &states, (keys, row))
        })
    }

    fn advance(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let Progress { closed, watermark, .. } = step.progress;
        // A replay brings back sessions that earlier batches emitted.
        while self.close_next(closed).is_some() {}

        // All rows are judged before any is added, so their order decides nothing.
        let mut suspects = BTreeMap::new();
        let mut on_time = Vec::new();
        for parcel in parcels {
            let rows = self.on_time(&parcel?, closed, &mut suspects)?;
            step.hold(rows.columns());
            step.reserve(self.bytes())?;
            on_time.push(rows);
        }
        for (name, _) in suspects.into_iter().filter(|&(_, is_late)| is_late) {
            step.emitted.late_rows += 1;
            step.emitted.late_origins.extend(name.strip_prefix(&[SUSPECT_HAS_ORIGIN]).map(<[u8]>::to_vec));
        }
        for delta in &on_time {
            step.reserve(self.bytes() + self.growth_bytes(delta.num_rows()))?;
            self.replay(delta, closed)?;
            if watermark < i64::MAX {
                step.emitted.delta.extend(slices(&to_stored(delta)?, STATE_BATCH_ROWS));
            }
        }

        let mut output = Vec::new();
        loop {
            let mut closing: Vec<Taken> = std::iter::from_fn(|| self.close_next(watermark)).take(BATCH_ROWS).collect();
            if closing.is_empty() {
                break;
            }
            output.push(self.output(&mut closing, step)?);
        }
        self.forget_emitted(watermark);
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<Progress>) -> SqlResult<Vec<RecordBatch>> {
        let mut kept = Vec::new();
        for (key, sessions) in std::mem::take(&mut self.by_key) {
            for Session { start, end, accumulators } in sessions {
                if forget.is_none_or(|progress| !self.is_forgettable(end, progress.closed)) {
                    let accumulators = accumulators.map_or_else(|| self.fresh_accumulators(), Ok)?;
                    kept.push(Taken { key: key.clone(), start, end, accumulators });
                }
            }
        }
        kept.chunks_mut(BATCH_ROWS).map(|sessions| self.log_rows(sessions)).collect()
    }

    fn bytes(&mut self) -> usize {
        self.held_bytes + SESSION_BYTES * (self.open.len() + self.emitted.len())
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        let is_full = self.by_key.len() + rows > self.by_key.capacity();
        if is_full { 2 * self.by_key.allocation_size() } else { 0 }
    }

    fn keys(&self) -> usize {
        self.open.len()
    }

    fn next_end(&self) -> Option<i64> {
        self.open.first().map(|&(end, _)| end)
    }
}
