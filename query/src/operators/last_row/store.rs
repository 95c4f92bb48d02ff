//! After the shuffle: each key's changes, in the order in which they were read.
//!
//! The log has the entry of each key that a batch changed, and the last one counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{interleave, take_arrays};
use arrow::datatypes::{DataType, Int64Type};

use super::entry::{Entry, Event};
use super::placeholders::{self, PLACEHOLDER};
use super::{
    DISPLACED_IN, HAD_PLACEHOLDER, IS_CREATE, IS_DELETE, LastRowSpec, OFFSET, POSITION, SPARED_AT, TIME, TRANSACTION,
};
use crate::batch::{BATCH_ROWS, conform, int64s, repeated};
use crate::error::SqlResult;
use crate::operators::interface::weights::sameness;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext, shortened};
use crate::operators::shared::keys::KeyIndex;
use crate::operators::shared::row_buffer::{NO_ROW, RowBuffer};

/// Rows that have been replaced are not worth a rebuild until there are this many.
const FEW_ROWS: usize = 1024;

pub(super) struct LastRowStore {
    spec: Arc<LastRowSpec>,
    keys: KeyIndex,
    /// By key.
    entries: Vec<Entry>,
    rows: RowBuffer,
    /// The entries that last.
    live: usize,
    /// The keys of this batch that are still to be logged, each with the row that it had before.
    touched: Vec<(usize, Option<u32>)>,
    is_touched: Vec<bool>,
}

impl LastRowStore {
    pub fn new(spec: &Arc<LastRowSpec>) -> SqlResult<Self> {
        let (keys, rows) =
            (KeyIndex::new(&spec.keys)?, RowBuffer::new(spec.values.iter().map(|value| value.data_type())));
        let (entries, touched, is_touched) = Default::default();
        Ok(Self { spec: spec.clone(), keys, entries, rows, live: 0, touched, is_touched })
    }

    fn number(&mut self, keys: &[ArrayRef], rows: usize) -> SqlResult<Vec<usize>> {
        let (numbers, len) = self.keys.intern(keys, rows)?;
        self.entries.resize(len, Entry::ABSENT);
        self.is_touched.resize(len, false);
        Ok(numbers.to_vec())
    }

    fn set(&mut self, key: usize, entry: Entry) {
        self.live = self.live + usize::from(entry.lasts()) - usize::from(self.entries[key].lasts());
        self.entries[key] = entry;
    }

    /// Gives the parcel's versions, if those come out. `unknown` gets, by key, why a change could not be applied.
    fn take_in(
        &mut self,
        parcel: &RecordBatch,
        unknown: &mut BTreeMap<usize, String>,
    ) -> SqlResult<Option<RecordBatch>> {
        let (spec, first) = (self.spec.clone(), self.rows.len());
        let (layout, rows) = (&spec.port.parcel, spec.port.parcel.rows(parcel));
        let [is_delete, is_create] = [IS_DELETE, IS_CREATE].map(|column| layout.flags(parcel, column).values());
        let [positions, transactions] = [POSITION, TRANSACTION].map(|column| layout.times(parcel, column).values());
        let mut inherits = Vec::from_iter(rows.values.iter().map(placeholders::find));
        let (mut earlier, mut applied) = (Vec::with_capacity(rows.len), Vec::new());
        for (row, key) in self.number(rows.keys, rows.len)?.into_iter().enumerate() {
            let mut entry = self.entries[key];
            earlier.push(entry);
            let (is_delete, is_create) = (is_delete.value(row), is_create.value(row));
            if let Some(value) = inherits
                .iter()
                .position(|rows| rows.as_ref().is_some_and(|rows| rows.value(row)))
                .filter(|_| !is_delete)
            {
                // A row that is created has the value of another key's row, if of any.
                if is_create || (entry.is_deleted && !entry.had_placeholder) {
                    unknown.insert(key, self.unknown_value(value, parcel, row)?);
                }
                if is_create || entry.is_deleted {
                    continue;
                }
                entry.had_placeholder = true;
            }
            // A value that is unknown does no harm if the batch goes on to replace its row.
            if !unknown.is_empty() {
                unknown.remove(&key);
            }
            if !std::mem::replace(&mut self.is_touched[key], true) {
                self.touched.push((key, entry.live_row()));
            }
            let event = Event { is_delete, is_create, position: positions[row], transaction: transactions[row] };
            applied.extend(entry.apply(event, first + row as u32).then_some(row as u32));
            self.set(key, entry);
        }
        let mut values = rows.values.to_vec();
        // A delete must reach the key that the as-of join has its row under.
        for rows in inherits.iter_mut().filter(|_| spec.version_time.is_some()) {
            *rows = Some(rows.as_ref().map_or_else(|| is_delete.clone(), |rows| rows | is_delete));
        }
        if let Some(time) = spec.version_time {
            (values[time], inherits[time]) = (self.version_times(parcel, time, &earlier)?, None);
        }
        for (column, inherits) in inherits.iter().enumerate() {
            if let Some(inherits) = inherits.as_ref().filter(|rows| rows.count_set_bits() > 0) {
                values[column] = self.inherited(column, &values[column], inherits, &earlier)?;
            }
        }
        self.rows.push(values.clone(), rows.len)?;
        if spec.version_time.is_none() {
            return Ok(None);
        }
        let offsets = layout.times(parcel, OFFSET).values();
        let numbers = applied.iter().map(|&row| 2 * offsets[row as usize] + i64::from(is_delete.value(row as usize)));
        let (numbers, applied) = (int64s(numbers), UInt32Array::from(applied));
        spec.output.assemble_weighted(&take_arrays(&[rows.keys, &values].concat(), &applied, None)?, numbers).map(Some)
    }

    fn unknown_value(&self, value: usize, parcel: &RecordBatch, row: usize) -> SqlResult<String> {
        let LastRowSpec { source, values, port, .. } = &*self.spec;
        Ok(format!(
            "{} of {source} has Debezium's {PLACEHOLDER} for the key {}, and no earlier record of that key has the value; \
             read the topic from its start, and if keys change, set REPLICA IDENTITY FULL on the table",
            shortened(values[value].name().clone()),
            port.parcel.show_key(parcel, row)?
        ))
    }

    /// The values of one column in the `earlier` rows that are not in the parcel at hand.
    fn stored(&self, column: usize, earlier: &[Entry]) -> SqlResult<ArrayRef> {
        let stored = earlier.iter().map(|entry| if entry.row < self.rows.len() { entry.row } else { NO_ROW });
        self.rows.select(&Vec::from_iter(stored)).column(column)
    }

    /// The place of `entry`'s row in the parcel at hand, if it is there.
    fn place_in_parcel(&self, entry: &Entry) -> Option<usize> {
        entry.row.checked_sub(self.rows.len()).filter(|_| entry.row != NO_ROW).map(|place| place as usize)
    }

    /// `own`, with the value of the `earlier` row wherever a row `inherits`.
    fn inherited(
        &self,
        column: usize,
        own: &ArrayRef,
        inherits: &BooleanBuffer,
        earlier: &[Entry],
    ) -> SqlResult<ArrayRef> {
        let mut sources = Vec::from_iter((0..own.len()).map(|row| (0, row)));
        for row in inherits.set_indices() {
            sources[row] = self.place_in_parcel(&earlier[row]).map_or((1, row), |place| sources[place]);
        }
        Ok(tranche_columnar::detach_views(interleave(&[own, &self.stored(column, earlier)?], &sources)?)?)
    }

    /// A delete has a time of another clock. So it counts from no earlier than its row, and the next row no earlier than it.
    fn version_times(&self, parcel: &RecordBatch, column: usize, earlier: &[Entry]) -> SqlResult<ArrayRef> {
        let (layout, micros) = (&self.spec.port.parcel, |times: &ArrayRef| conform(times.clone(), &DataType::Int64));
        let (own, of_deletes) = (&layout.rows(parcel).values[column], layout.times(parcel, TIME));
        let (of_rows, stored) = (micros(own)?, micros(&self.stored(column, earlier)?)?);
        let mut times = of_rows.as_primitive::<Int64Type>().values().to_vec();
        for (row, entry) in earlier.iter().enumerate() {
            let is_delete = layout.flags(parcel, IS_DELETE).value(row);
            times[row] = if is_delete { of_deletes.value(row) } else { times[row] };
            if entry.row != NO_ROW && (is_delete || entry.is_deleted) {
                let before = self
                    .place_in_parcel(entry)
                    .map_or_else(|| stored.as_primitive::<Int64Type>().value(row), |at| times[at]);
                times[row] = times[row].max(before);
            }
        }
        conform(int64s(times), own.data_type())
    }

    fn rows_to_log(&mut self, keys: &[usize]) -> SqlResult<RecordBatch> {
        let entries = Vec::from_iter(keys.iter().map(|&key| self.entries[key]));
        let flag = |value: fn(&Entry) -> bool| Arc::new(BooleanArray::from_iter(entries.iter().map(value))) as ArrayRef;
        let number = |value: fn(&Entry) -> i64| int64s(entries.iter().map(value));
        let leading = vec![
            flag(|of| of.is_deleted),
            flag(|of| of.had_placeholder),
            number(|of| of.position),
            number(|of| of.displaced_in),
            number(|of| of.spared_at),
        ];
        let rows = Vec::from_iter(entries.iter().map(|entry| entry.row));
        self.spec
            .log
            .assemble([leading, self.keys.keys(keys)?, self.rows.select(&rows).detached()?].concat(), keys.len())
    }

    /// The rows that leave and those that arrive. `logged` has the new entry of each key that had these `old` rows.
    fn changes(&self, old: &[Option<u32>], logged: &RecordBatch) -> SqlResult<Vec<RecordBatch>> {
        let (new, is_deleted) = (self.spec.log.rows(logged), self.spec.log.flags(logged, IS_DELETE));
        let old_rows = self.rows.select(&Vec::from_iter(old.iter().map(|row| row.unwrap_or(NO_ROW))));
        let old_values = (0..new.values.len()).map(|column| old_rows.column(column)).collect::<SqlResult<Vec<_>>>()?;
        let is_same = sameness(&old_values, new.values)?;
        let changed = Vec::from_iter(
            (0..new.len).filter(|&row| old[row].is_none() || is_deleted.value(row) || !is_same(row, row)),
        );
        let rows_of = |values: &[ArrayRef], weight: i64, is_there: &dyn Fn(usize) -> bool| {
            let rows =
                UInt32Array::from_iter_values(changed.iter().filter(|&&row| is_there(row)).map(|&row| row as u32));
            self.spec.output.assemble_weighted(
                &take_arrays(&[new.keys, values].concat(), &rows, None)?,
                repeated(weight, rows.len()),
            )
        };
        Ok(vec![
            rows_of(&old_values, -1, &|row| old[row].is_some())?,
            rows_of(new.values, 1, &|row| !is_deleted.value(row))?,
        ])
    }

    /// Rebuilds the store once half of its rows are of no use. A key that is deleted hides older files, unless the store
    /// `is_complete`.
    fn sweep(&mut self, is_complete: bool) -> SqlResult<()> {
        let keeps_deleted = !is_complete || self.spec.version_time.is_some();
        if self.rows.len() as usize > FEW_ROWS + 2 * if keeps_deleted { self.keys.len() } else { self.live } {
            let old = Box::new(std::mem::replace(self, Self::new(&self.spec)?));
            old.export(is_complete.then(OperatorClock::default))?
                .iter()
                .try_for_each(|logged| self.replay(logged, i64::MIN))?;
        }
        Ok(())
    }
}

impl Store for LastRowStore {
    /// A log holds many rows that have since been replaced, which need not fit in memory together.
    fn replay(&mut self, logged: &RecordBatch, _: i64) -> SqlResult<()> {
        let (spec, first) = (self.spec.clone(), self.rows.len());
        let (rows, is_deleted) = (spec.log.rows(logged), spec.log.flags(logged, IS_DELETE));
        let [position, displaced_in, spared_at] =
            [POSITION, DISPLACED_IN, SPARED_AT].map(|column| spec.log.times(logged, column).values());
        for (at, key) in self.number(rows.keys, rows.len)?.into_iter().enumerate() {
            let (row, is_deleted) = (first + at as u32, is_deleted.value(at));
            self.set(
                key,
                Entry {
                    row,
                    is_deleted,
                    position: position[at],
                    displaced_in: displaced_in[at],
                    spared_at: spared_at[at],
                    had_placeholder: spec.log.flags(logged, HAD_PLACEHOLDER).value(at),
                },
            );
        }
        self.rows.push(rows.values.to_vec(), rows.len)?;
        self.sweep(false)
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (mut versions, mut unknown) = (Vec::new(), BTreeMap::new());
        for parcel in parcels {
            let (_, parcel) = parcel?;
            context.reserve(self.bytes() + self.growth_bytes(parcel.num_rows()))?;
            versions.extend(self.take_in(&parcel, &mut unknown)?.inspect(|rows| context.hold(rows.columns())));
        }
        context.reserve(self.bytes())?;
        unknown.into_values().for_each(|reason| context.reject(reason));
        Ok([versions, self.resume(context)?].concat())
    }

    fn has_more(&self) -> bool {
        !self.touched.is_empty()
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (keys, old): (Vec<usize>, Vec<Option<u32>>) =
            self.touched.drain(self.touched.len().saturating_sub(BATCH_ROWS)..).unzip();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        keys.iter().for_each(|&key| self.is_touched[key] = false);
        let logged = self.rows_to_log(&keys)?;
        context.log(&logged)?;
        let output = if self.spec.version_time.is_some() { Vec::new() } else { self.changes(&old, &logged)? };
        if !self.has_more() {
            self.sweep(true)?;
        }
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let keeps_deleted = forget.is_none() || self.spec.version_time.is_some();
        let kept = Vec::from_iter((0..self.keys.len()).filter(|&key| keeps_deleted || self.entries[key].lasts()));
        kept.chunks(BATCH_ROWS).map(|keys| self.rows_to_log(keys)).collect()
    }

    fn bytes(&mut self) -> usize {
        let lists =
            self.entries.capacity() * size_of::<Entry>() + size_of_val(&self.touched[..]) + self.is_touched.capacity();
        self.keys.bytes() + self.rows.bytes() + lists
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        let may_double = self.entries.len() + rows > self.entries.capacity();
        self.keys.growth_bytes(rows) + if may_double { self.entries.capacity() * size_of::<Entry>() } else { 0 }
    }

    fn keys(&self) -> usize {
        self.live
    }
}
