//! For each key, a multiset for each of an operator's logs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Field, Int64Type};

use super::codec::{Encoded, RowCodec};
use super::multiset::{Multiset, Row};
use crate::batch::{BATCH_ROWS, int64s, take_rows};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, shown_rows};
use crate::operators::shared::keys::KeyIndex;

/// Keys that have lost their rows are not worth a rebuild until there are this many.
const FEW_KEYS: usize = 64;

#[derive(Debug)]
pub(crate) struct SetsSpec {
    pub keys: Vec<Field>,
    /// Each leads with a row's copies.
    pub logs: Vec<KeyedLayout>,
    /// For the values of each log.
    pub codecs: Vec<RowCodec>,
}

/// Copies of a row that arrive or, if negative, leave.
#[derive(Clone)]
pub(crate) struct Change {
    /// The key's number.
    pub key: u32,
    pub row: Row,
    pub copies: i64,
}

/// A batch in one of the logs' layouts.
pub(crate) struct Incoming {
    pub keys: Vec<u32>,
    pub rows: Encoded,
    pub copies: ScalarBuffer<i64>,
}

pub(crate) struct KeyedSets {
    spec: Arc<SetsSpec>,
    keys: KeyIndex,
    /// By the key's number, then by log.
    sets: Vec<Multiset>,
    row_bytes: usize,
    /// How often a set has lost its last row since the keys were numbered.
    emptied: usize,
}

impl SetsSpec {
    /// A batch of the first of the logs, which have these `names`, with a row for each copy.
    pub fn show(&self, names: &[&str], logged: &RecordBatch) -> SqlResult<RecordBatch> {
        let copies = logged.column(0).as_primitive::<Int64Type>().values().iter().copied();
        let rows = take_rows(logged, &repeated_places(copies))?;
        shown_rows(&self.named(names), &rows)
    }

    pub fn named<'a>(&'a self, names: &[&'a str]) -> Vec<(&'a str, &'a KeyedLayout)> {
        names.iter().copied().zip(&self.logs).collect()
    }
}

impl Incoming {
    pub fn change(&self, place: usize) -> Change {
        Change { key: self.keys[place], row: self.rows.row(place), copies: self.copies[place] }
    }
}

impl KeyedSets {
    pub fn new(spec: &Arc<SetsSpec>) -> SqlResult<Self> {
        Ok(Self { spec: spec.clone(), keys: KeyIndex::new(&spec.keys)?, sets: Vec::new(), row_bytes: 0, emptied: 0 })
    }

    /// Numbers the keys of `batch`, and changes no set.
    pub fn read(&mut self, log: usize, batch: &RecordBatch) -> SqlResult<Incoming> {
        let rows = self.spec.logs[log].rows(batch);
        let (keys, len) = self.keys.intern(rows.keys, rows.len)?;
        self.sets.resize_with(len * self.spec.logs.len(), Multiset::default);
        Ok(Incoming {
            keys: keys.iter().map(|&key| key as u32).collect(),
            rows: self.spec.codecs[log].encode(rows.values)?,
            copies: batch.column(0).as_primitive::<Int64Type>().values().clone(),
        })
    }

    /// Gives the keys' numbers.
    pub fn replay(&mut self, logged: &RecordBatch) -> SqlResult<Vec<u32>> {
        let log = self.spec.logs.iter().position(|log| log.leads(logged)).unwrap_or(0);
        let incoming = self.read(log, logged)?;
        (0..incoming.keys.len()).for_each(|place| self.add(log, &incoming, place));
        Ok(incoming.keys)
    }

    #[inline]
    pub fn get(&self, log: usize, key: u32) -> &Multiset {
        &self.sets[key as usize * self.spec.logs.len() + log]
    }

    #[inline]
    pub fn add(&mut self, log: usize, incoming: &Incoming, place: usize) {
        let Incoming { keys, rows, copies } = incoming;
        self.edit(log, keys[place], |set| set.add(rows.bytes(place), copies[place], || rows.row(place)));
    }

    pub fn apply(&mut self, log: usize, Change { key, row, copies }: &Change) {
        self.edit(log, *key, |set| set.add(row.bytes(), *copies, || row.clone()));
    }

    /// `edit` gives by how many bytes the set has grown.
    #[inline]
    pub fn edit(&mut self, log: usize, key: u32, edit: impl FnOnce(&mut Multiset) -> isize) {
        let set = &mut self.sets[key as usize * self.spec.logs.len() + log];
        let growth = edit(set);
        self.row_bytes = self.row_bytes.wrapping_add_signed(growth);
        self.emptied += usize::from(growth < 0 && set.is_empty());
    }

    pub fn key_columns(&mut self, keys: impl Iterator<Item = u32>) -> SqlResult<Vec<ArrayRef>> {
        self.keys.keys(&Vec::from_iter(keys.map(|key| key as usize)))
    }

    pub fn values<'a>(&self, log: usize, rows: impl IntoIterator<Item = &'a Row>) -> SqlResult<Vec<ArrayRef>> {
        self.spec.codecs[log].decode(rows)
    }

    pub fn changes_to_log(&mut self, log: usize, changes: &[Change]) -> SqlResult<RecordBatch> {
        let copies = vec![int64s(changes.iter().map(|change| change.copies))];
        let keys = self.key_columns(changes.iter().map(|change| change.key))?;
        let values = self.values(log, changes.iter().map(|change| &change.row))?;
        self.spec.logs[log].assemble([copies, keys, values].concat(), changes.len())
    }

    pub fn export(mut self) -> SqlResult<Vec<RecordBatch>> {
        let (mut logged, logs) = (Vec::new(), self.spec.logs.len());
        for log in 0..logs {
            let mut changes = Vec::new();
            for key in 0..self.keys.len() {
                for (row, copies) in std::mem::take(&mut self.sets[key * logs + log]).iter() {
                    changes.push(Change { key: key as u32, row: row.clone(), copies });
                    if changes.len() == BATCH_ROWS {
                        logged.push(self.changes_to_log(log, &std::mem::take(&mut changes))?);
                    }
                }
            }
            logged.extend((!changes.is_empty()).then(|| self.changes_to_log(log, &changes)).transpose()?);
        }
        Ok(logged)
    }

    /// Forgets the keys that have no rows, once they may be half of all. Gives whether keys have new numbers.
    pub fn sweep(&mut self) -> SqlResult<bool> {
        if self.emptied < FEW_KEYS.max(self.keys.len() / 2) {
            return Ok(false);
        }
        let logs = self.spec.logs.len();
        let has_rows = |&key: &usize| self.sets[key * logs..][..logs].iter().any(|set| !set.is_empty());
        let (kept, mut keys) = (Vec::from_iter((0..self.keys.len()).filter(has_rows)), KeyIndex::new(&self.spec.keys)?);
        let mut sets = Vec::from_iter(std::iter::repeat_with(Multiset::default).take(kept.len() * logs));
        for some in kept.chunks(BATCH_ROWS) {
            for (old, new) in some.iter().zip(keys.intern(&self.keys.keys(some)?, some.len())?.0) {
                sets[new * logs..][..logs].swap_with_slice(&mut self.sets[old * logs..][..logs]);
            }
        }
        (self.keys, self.sets, self.emptied) = (keys, sets, 0);
        Ok(true)
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.sets.capacity() * size_of::<Multiset>() + self.row_bytes
    }

    pub fn growth_bytes(&self, rows: usize) -> usize {
        let may_double = self.sets.len() + rows * self.spec.logs.len() > self.sets.capacity();
        self.keys.growth_bytes(rows) + if may_double { self.sets.capacity() * size_of::<Multiset>() } else { 0 }
    }

    /// Keys that have lost their rows count until they are swept.
    pub fn len(&self) -> usize {
        self.keys.len()
    }
}

/// What `changes` add up to, by key and row.
pub(crate) fn netted(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_unstable_by(|one, other| (one.key, &one.row).cmp(&(other.key, &other.row)));
    changes.dedup_by(|next, sum| {
        let is_same = next.key == sum.key && next.row == sum.row;
        sum.copies += if is_same { next.copies } else { 0 };
        is_same
    });
    changes.retain(|change| change.copies != 0);
    changes
}

/// Each place, as often as `copies` says.
pub(crate) fn repeated_places(copies: impl Iterator<Item = i64>) -> UInt32Array {
    let places = (0..).zip(copies).flat_map(|(place, copies)| std::iter::repeat_n(place, copies.max(0) as usize));
    Vec::from_iter(places).into()
}
