//! The rows that one side of a join keeps, by key and time.
//!
//! A row that has ended stays in place, marked, until the state is rebuilt without it.

use std::ops::Range;

use arrow::array::ArrayRef;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::spec::{Retention, SideSpec};
use crate::error::SqlResult;
use crate::operators::shared::row_buffer::RowBuffer;
use crate::operators::shared::timers::Timers;

/// A key's rows, by time and then by id.
type KeyRows = SmallVec<[u32; 2]>;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub id: i64,
    pub time: i64,
    pub expiry: i64,
    /// The key's number.
    pub key: u32,
    pub has_matched: bool,
    pub has_ended: bool,
}

pub(super) struct Side {
    pub values: RowBuffer,
    rows: Vec<Row>,
    /// By the key's number.
    by_key: Vec<KeyRows>,
    /// The rows before this are in `by_key` and `timers`, unless they had ended by then.
    indexed: usize,
    /// Absent if rows never expire.
    timers: Option<Timers>,
    ended: usize,
    /// What the lists of `by_key` take besides their own size.
    list_bytes: usize,
}

impl Side {
    pub fn new(spec: &SideSpec) -> Self {
        Self {
            values: RowBuffer::new(spec.values.iter().map(|value| value.data_type())),
            rows: Vec::new(),
            by_key: Vec::new(),
            indexed: 0,
            timers: (!matches!(spec.retention, Retention::Unbounded { ttl: None })).then(Timers::default),
            ended: 0,
            list_bytes: 0,
        }
    }

    /// Gives the numbers of the new rows. No search finds them before [`Self::index`].
    pub fn push(&mut self, rows: impl Iterator<Item = Row>, values: &[ArrayRef]) -> SqlResult<Range<u32>> {
        let first = self.rows.len();
        self.rows.extend(rows);
        self.ended += self.rows[first..].iter().filter(|row| row.has_ended).count();
        self.values.push(values.to_vec(), self.rows.len() - first)?;
        Ok(first as u32..self.len())
    }

    /// Makes the new rows expire, and if `is_searched` lets [`Self::of_key`] find them. There are `keys` keys.
    pub fn index(&mut self, keys: usize, is_searched: bool) {
        let new = (self.indexed as u32..self.len()).filter(|&number| !self.rows[number as usize].has_ended);
        if let Some(timers) = &mut self.timers {
            timers.add(new.clone().map(|number| (self.rows[number as usize].expiry, number)).collect());
        }
        self.indexed = self.rows.len();
        if !is_searched {
            return;
        }
        self.by_key.resize_with(keys, KeyRows::new);
        let place = |number: &u32| (self.rows[*number as usize].time, self.rows[*number as usize].id);
        // For each key whose new rows are out of order, how many of its rows are in order.
        let mut unsorted: HashMap<u32, usize> = HashMap::new();
        for number in new {
            let key = self.rows[number as usize].key;
            let list = &mut self.by_key[key as usize];
            if list.last().is_some_and(|last| place(last) > place(&number)) {
                unsorted.entry(key).or_insert(list.len());
            }
            self.list_bytes -= heap_bytes(list);
            list.push(number);
            self.list_bytes += heap_bytes(list);
        }
        for (key, sorted) in unsorted {
            let list = &mut self.by_key[key as usize];
            let least = list[sorted..].iter().map(place).min();
            let first = list[..sorted].partition_point(|number| Some(place(number)) <= least);
            list[first..].sort_by_key(place);
        }
    }

    /// The key's rows, by time. Some may have ended.
    pub fn of_key(&self, key: u32) -> &[u32] {
        self.by_key.get(key as usize).map_or(&[], |list| list)
    }

    /// The key's rows that are at or before `time`.
    pub fn of_key_until(&self, key: u32, time: i64) -> &[u32] {
        let all = self.of_key(key);
        &all[..all.partition_point(|&number| self.row(number).time <= time)]
    }

    /// The rows whose expiry `horizon` has newly passed, unless they have ended.
    pub fn take_due(&mut self, horizon: i64) -> Vec<u32> {
        let mut due = self.timers.as_mut().map(|timers| timers.take_before(horizon)).unwrap_or_default();
        due.retain(|&number| !self.row(number).has_ended);
        due
    }

    /// The earliest expiry that is still to come.
    pub fn next_expiry(&self) -> Option<i64> {
        self.timers.as_ref()?.next()
    }

    #[inline]
    pub fn row(&self, number: u32) -> &Row {
        &self.rows[number as usize]
    }

    /// Whether this is the row's first match.
    #[inline]
    pub fn note_match(&mut self, number: u32) -> bool {
        !std::mem::replace(&mut self.rows[number as usize].has_matched, true)
    }

    pub fn end(&mut self, number: u32) {
        self.ended += usize::from(!std::mem::replace(&mut self.rows[number as usize].has_ended, true));
    }

    /// The rows from `first` on that have not ended.
    pub fn live_from(&self, first: u32) -> Vec<u32> {
        (first..self.len()).filter(|&number| !self.row(number).has_ended).collect()
    }

    pub fn len(&self) -> u32 {
        self.rows.len() as u32
    }

    pub fn live(&self) -> usize {
        self.rows.len() - self.ended
    }

    pub fn bytes(&self) -> usize {
        let lists = self.by_key.capacity() * size_of::<KeyRows>() + self.list_bytes;
        let timers = self.timers.as_ref().map_or(0, Timers::bytes);
        self.values.bytes() + self.rows.capacity() * size_of::<Row>() + lists + timers
    }
}

fn heap_bytes(list: &KeyRows) -> usize {
    if list.spilled() { list.capacity() * size_of::<u32>() } else { 0 }
}
