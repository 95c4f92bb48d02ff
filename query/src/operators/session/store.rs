//! The state of `session`: for each key, spans of time that merge when they overlap.
//!
//! A session that has been emitted leaves its span behind for one more gap. A row that falls before the end of such a
//! span is late, so a key's sessions never overlap, and a replay cannot join a new session to an emitted one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use hashbrown::HashMap;

use super::spec::{SUSPECT, SUSPECT_HAS_ORIGIN, SessionSpec, WINDOW_END, WINDOW_START};
use crate::batch::{BATCH_ROWS, int64s};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedRows, OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::accumulators::{AggregateResults, absorb, single_accumulator, with_key};

/// What the maps spend on a session, besides its key and accumulators.
const SESSION_BYTES: usize = 240;

type EncodedKey = Arc<[u8]>;

struct Session {
    start: i64,
    end: i64,
    /// Absent once the session has been emitted.
    accumulators: Option<Vec<Box<dyn Accumulator>>>,
}

/// A session that has left the maps.
struct RemovedSession {
    key: EncodedKey,
    start: i64,
    end: i64,
    accumulators: Vec<Box<dyn Accumulator>>,
}

pub(super) struct SessionStore {
    spec: Arc<SessionSpec>,
    encoder: RowConverter,
    /// Each key's sessions, in order of time.
    by_key: HashMap<EncodedKey, VecDeque<Session>>,
    /// The end and key of each session that is still to be emitted.
    open: BTreeSet<(i64, EncodedKey)>,
    /// The end and key of each session that has been emitted, and is not yet forgotten.
    emitted: BTreeSet<(i64, EncodedKey)>,
    held_bytes: usize,
}

fn bytes_of(key: &[u8], accumulators: &[Box<dyn Accumulator>]) -> usize {
    key.len() + accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
}

impl SessionStore {
    pub fn new(spec: &Arc<SessionSpec>) -> SqlResult<Self> {
        let fields = spec.group_by.keys.iter().map(|key| SortField::new(key.data_type().clone()));
        let encoder = RowConverter::new(fields.collect())?;
        let (by_key, open, emitted) = Default::default();
        Ok(Self { spec: spec.clone(), encoder, by_key, open, emitted, held_bytes: 0 })
    }

    /// Calls `visit` with the number, key, start and end of each row of `batch`, which is in the log's layout.
    fn each_row(
        &mut self,
        batch: &RecordBatch,
        mut visit: impl FnMut(&mut Self, usize, &[u8], i64, i64) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let log = &self.spec.log;
        let keys = log.keys(batch);
        let encoded = (!keys.is_empty()).then(|| self.encoder.convert_columns(keys)).transpose()?;
        let (starts, ends) = (log.times(batch, WINDOW_START), log.times(batch, WINDOW_END));
        (0..batch.num_rows()).try_for_each(|row| {
            let key = encoded.as_ref().map_or(&[][..], |encoded| encoded.row(row).data());
            visit(self, row, key, starts.value(row), ends.value(row))
        })
    }

    fn is_late(&self, key: &[u8], start: i64, end: i64, closed: i64) -> bool {
        let sessions = self.by_key.get(key);
        match sessions.and_then(|sessions| sessions.get(sessions.partition_point(|session| session.end <= start))) {
            Some(next) if next.end <= closed => true,
            Some(next) if next.start <= start => false,
            _ => end <= closed,
        }
    }

    /// A parcel's rows that are not late, as they are to be logged. `late` notes for each suspect record whether
    /// all its rows so far are late.
    fn on_time(
        &mut self,
        parcel: &RecordBatch,
        closed: i64,
        late: &mut BTreeMap<Vec<u8>, bool>,
    ) -> SqlResult<RecordBatch> {
        let layout = &self.spec.port.parcel;
        let (suspects, partials) = (layout.column(parcel, SUSPECT).as_binary::<i32>(), layout.rows(parcel));
        let bounds = [WINDOW_START, WINDOW_END].map(|bound| layout.column(parcel, bound));
        let columns = bounds.into_iter().chain(partials.keys).chain(partials.values).cloned();
        let logged = self.spec.log.assemble(columns, partials.len)?;
        if suspects.null_count() == suspects.len() {
            return Ok(logged);
        }
        let mut keep = vec![true; parcel.num_rows()];
        self.each_row(&logged, |sessions, row, key, start, end| {
            if suspects.is_valid(row) {
                keep[row] = !sessions.is_late(key, start, end, closed);
                *late.entry(suspects.value(row).to_vec()).or_insert(true) &= !keep[row];
            }
            Ok(())
        })?;
        Ok(filter_record_batch(&logged, &BooleanArray::from(keep))?)
    }

    fn fresh_accumulators(&self) -> SqlResult<Vec<Box<dyn Accumulator>>> {
        self.spec.group_by.aggregations.iter().map(|aggregation| single_accumulator(&aggregation.function)).collect()
    }

    /// Adds one partial result, and merges the sessions that its span touches. `keys` and `row` name it if that fails.
    fn add(
        &mut self,
        key: &[u8],
        (mut start, mut end): (i64, i64),
        mut states: &[ArrayRef],
        (keys, row): (&[ArrayRef], usize),
    ) -> SqlResult<()> {
        let (key, mut sessions) =
            self.by_key.remove_entry(key).unwrap_or_else(|| (key.into(), VecDeque::with_capacity(1)));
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
        for (aggregation, accumulator) in self.spec.group_by.aggregations.iter().zip(&mut accumulators) {
            let (own, rest) = states.split_at(aggregation.state.len());
            accumulator
                .merge_batch(own)
                .map_err(|error| with_key(&self.spec.group_by.output, aggregation, error, keys, row))?;
            states = rest;
        }
        self.held_bytes += bytes_of(&key, &accumulators);
        sessions.insert(first, Session { start, end, accumulators: Some(accumulators) });
        self.open.insert((end, key.clone()));
        self.by_key.insert(key, sessions);
        Ok(())
    }

    /// Takes the accumulators of the earliest session, if `watermark` closes it.
    fn close_next(&mut self, watermark: i64) -> Option<RemovedSession> {
        self.open.first().filter(|(end, _)| *end <= watermark)?;
        let (end, key) = self.open.pop_first()?;
        let sessions = self.by_key.get_mut(&key)?;
        let place = sessions.partition_point(|session| session.end < end);
        let session = &mut sessions[place];
        let accumulators = session.accumulators.take()?;
        self.held_bytes = self.held_bytes.saturating_sub(bytes_of(&key, &accumulators));
        self.emitted.insert((end, key.clone()));
        Some(RemovedSession { key, start: session.start, end, accumulators })
    }

    /// Once this holds, any row that could fall before the session's end is late on its own account.
    fn is_forgettable(&self, end: i64, watermark: i64) -> bool {
        end.saturating_add(self.spec.gap) <= watermark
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

    fn bounds_and_keys(&self, sessions: &[RemovedSession]) -> SqlResult<Vec<ArrayRef>> {
        let mut columns = vec![
            int64s(sessions.iter().map(|session| session.start)),
            int64s(sessions.iter().map(|session| session.end)),
        ];
        if !self.spec.group_by.keys.is_empty() {
            let parser = self.encoder.parser();
            columns.extend(self.encoder.convert_rows(sessions.iter().map(|session| parser.parse(&session.key)))?);
        }
        Ok(columns)
    }

    fn output(&self, sessions: &mut [RemovedSession], context: &mut StoreContext) -> SqlResult<RecordBatch> {
        let (mut values, all) = (AggregateResults::default(), Vec::from_iter(0..sessions.len()));
        for (place, aggregation) in self.spec.group_by.aggregations.iter().enumerate() {
            values.push(aggregation, all.len(), |rows| {
                let results = rows.unwrap_or(&all).iter().map(|&row| sessions[row].accumulators[place].evaluate());
                ScalarValue::iter_to_array(results.collect::<SqlResult<Vec<_>>>()?)
            })?;
        }
        self.spec.group_by.output_of(&self.bounds_and_keys(sessions)?, values, all.len(), context)
    }

    fn log_rows(&self, sessions: &mut [RemovedSession]) -> SqlResult<RecordBatch> {
        let mut columns = self.bounds_and_keys(sessions)?;
        for place in 0..self.spec.group_by.aggregations.len() {
            let states = sessions.iter_mut().map(|session| session.accumulators[place].state());
            let states = states.collect::<SqlResult<Vec<_>>>()?;
            for part in 0..states[0].len() {
                columns.push(ScalarValue::iter_to_array(states.iter().map(|state| state[part].clone()))?);
            }
        }
        self.spec.log.assemble(columns, sessions.len())
    }
}

impl Store for SessionStore {
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        let KeyedRows { keys, values: states, .. } = self.spec.log.rows(logged);
        let states = self.spec.group_by.working_states(states)?;
        self.each_row(logged, |sessions, row, key, start, end| {
            let states: Vec<_> = states.iter().map(|state| state.slice(row, 1)).collect();
            sessions.add(key, (start, end), &states, (keys, row))
        })
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let OperatorClock { closed, watermark, .. } = context.clock;
        // A replay brings back sessions that earlier batches emitted.
        while self.close_next(closed).is_some() {}

        // All rows are judged before any is added, so their order decides nothing.
        let mut suspects = BTreeMap::new();
        let mut on_time = Vec::new();
        for parcel in parcels {
            let rows = self.on_time(&parcel?.1, closed, &mut suspects)?;
            context.hold(rows.columns());
            context.reserve(self.bytes())?;
            on_time.push(rows);
        }
        for (name, _) in suspects.into_iter().filter(|&(_, is_late)| is_late) {
            context.count_late(name.strip_prefix(&[SUSPECT_HAS_ORIGIN]).map(<[u8]>::to_vec));
        }
        for delta in &on_time {
            context.reserve(self.bytes() + self.growth_bytes(delta.num_rows()))?;
            self.replay(delta, closed)?;
            if watermark < i64::MAX {
                context.log_held(delta)?;
            }
        }

        let mut output = Vec::new();
        loop {
            let mut closing: Vec<RemovedSession> =
                std::iter::from_fn(|| self.close_next(watermark)).take(BATCH_ROWS).collect();
            if closing.is_empty() {
                break;
            }
            output.push(self.output(&mut closing, context)?);
        }
        self.forget_emitted(watermark);
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let mut kept = Vec::new();
        for (key, sessions) in std::mem::take(&mut self.by_key) {
            for Session { start, end, accumulators } in sessions {
                if forget.is_none_or(|clock| !self.is_forgettable(end, clock.closed)) {
                    let accumulators = accumulators.map_or_else(|| self.fresh_accumulators(), Ok)?;
                    kept.push(RemovedSession { key: key.clone(), start, end, accumulators });
                }
            }
        }
        // The parts of a key's values are matched row by row.
        kept.sort_by(|one, other| one.key.cmp(&other.key));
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
