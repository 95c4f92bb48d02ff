//! What OVER remembers of one key.

use std::collections::VecDeque;
use std::ops::Range;

use datafusion::common::ScalarValue;

use super::sliding::Sliding;
use super::spec::OverSpec;

/// A kept row.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub time: i64,
    pub rank: i64,
    /// The key's number.
    pub key: u32,
}

/// All that the log has of a key's rows that have come out, besides its totals and the last of the rows themselves.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub last_time: i64,
    /// No function needs the rows before this time. Rows of one time stay together, so that they can be put in order
    /// again.
    pub keep_from: i64,
    pub rows: i64,
    pub peer_groups: i64,
}

#[derive(Default)]
pub(super) struct Partition {
    pub summary: Summary,
    /// The numbers of the last rows that have come out, in order.
    pub history: VecDeque<u32>,
    /// The partial results of the running aggregates. Empty before the first row.
    pub totals: Box<[ScalarValue]>,
    /// By function, where its frame is large. These can be made again from `history`.
    pub sliding: Box<[Option<Box<Sliding>>]>,
}

impl Default for Summary {
    fn default() -> Self {
        Self { last_time: i64::MIN, keep_from: i64::MIN, rows: 0, peer_groups: 0 }
    }
}

impl Summary {
    /// Whether a row at `time` would go on from here, and not start from nothing.
    pub fn reaches(&self, time: i64, spec: &OverSpec) -> bool {
        self.rows > 0 && spec.reach.is_none_or(|reach| self.last_time.saturating_add(reach) >= time)
    }
}

impl Partition {
    /// The position of the first row of `history`.
    fn first_kept(&self) -> i64 {
        self.summary.rows - self.history.len() as i64
    }

    /// The number of the row at `position`.
    pub fn at(&self, position: i64) -> u32 {
        self.history[(position - self.first_kept()) as usize]
    }

    pub fn all_at(&self, positions: Range<i64>) -> impl Iterator<Item = u32> {
        positions.map(|position| self.at(position))
    }

    /// The position of the first kept row at or after `time`.
    pub fn first_from(&self, time: i64, rows: &[Row]) -> i64 {
        self.first_kept() + self.history.partition_point(|&number| rows[number as usize].time < time) as i64
    }

    /// Lets go of the rows that no later frame holds.
    pub fn trim(&mut self, spec: &OverSpec, rows: &[Row]) {
        let last_time = self.summary.last_time;
        let counted = self.history.get(self.history.len().saturating_sub(spec.kept_rows as usize));
        let by_count = counted.map_or(last_time.saturating_add(1), |&number| rows[number as usize].time);
        self.summary.keep_from = by_count.min(spec.kept_span.map_or(i64::MAX, |span| last_time.saturating_sub(span)));
        self.history.drain(..(self.first_from(self.summary.keep_from, rows) - self.first_kept()) as usize);
        if self.history.capacity() > 4 * self.history.len() + 16 {
            self.history.shrink_to_fit();
        }
    }

    /// What it takes besides its own size.
    pub fn heap_bytes(&self) -> usize {
        let totals: usize = self.totals.iter().map(ScalarValue::size).sum();
        let sliding: usize = self.sliding.iter().flatten().map(|sliding| sliding.bytes()).sum();
        self.history.capacity() * size_of::<u32>() + totals + sliding
    }
}
