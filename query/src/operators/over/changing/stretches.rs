//! The rows around a key's changes, as they were and as they are.
//!
//! A stretch goes on for a whole reach past its first and last change. The rows at its edges lack some of their frames,
//! but lack the same before and after, so their results cancel.

use std::cmp::Ordering;
use std::ops::Bound;

use super::calls::{Reach, Summary};
use crate::operators::shared::sets::{Change, Multiset, Row};

pub(super) struct Stretch {
    pub key: u32,
    pub summary: Summary,
    /// Before the changes, and after. There is a row for each copy.
    pub rows: [Vec<Row>; 2],
}

impl Reach {
    /// Whether `row` is out of the reach of `change`, if `between` unchanged rows lie between them.
    fn ends_before(self, row: &Row, change: &Row, between: i64) -> bool {
        between >= self.rows && self.span.is_none_or(|span| row.mark.abs_diff(change.mark) > span)
    }
}

/// The stretch around the first of `changes`, which are sorted and not yet in `set`. Those that it holds are taken from
/// them. Each of the key's `summaries` is of the rows before its own, and those that no longer hold are dropped.
pub(super) fn next_stretch(
    set: &Multiset,
    changes: &mut &[Change],
    reach: Reach,
    summaries: &mut Vec<(Row, Summary)>,
) -> Stretch {
    let (mut start, mut between) = (&changes[0].row, 0);
    for (row, copies) in set.range(Bound::Unbounded, Bound::Excluded(start)).rev().filter(|_| !reach.is_whole) {
        if reach.ends_before(row, &changes[0].row, between) {
            break;
        }
        (start, between) = (row, between + copies);
    }
    summaries.truncate(summaries.partition_point(|(row, _)| row <= start));
    let is_to_the_end = reach.is_whole || reach.is_running;
    let (from, summary) = match summaries.last() {
        Some((row, summary)) => (Bound::Included(row), summary.clone()),
        None => (if is_to_the_end { Bound::Unbounded } else { Bound::Included(start) }, Summary::default()),
    };

    let mut stretch = Stretch { key: changes[0].key, summary, rows: Default::default() };
    let (mut old, mut last_change) = (set.range(from, Bound::Unbounded).peekable(), None);
    loop {
        let order = match (old.peek(), changes.first()) {
            (Some((row, _)), Some(change)) => (*row).cmp(&change.row),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let (had, change) = (old.next_if(|_| order.is_le()), changes.first().filter(|_| order.is_ge()));
        let Some(row) = had.map(|(row, _)| row).or(change.map(|change| &change.row)) else { return stretch };
        let copies = had.map_or(0, |(_, copies)| copies);
        if change.is_some() {
            (last_change, between, *changes) = (Some(row), 0, &changes[1..]);
        } else if !is_to_the_end && last_change.is_some_and(|change| reach.ends_before(row, change, between)) {
            return stretch;
        } else {
            between += copies;
        }
        for (rows, copies) in stretch.rows.iter_mut().zip([copies, copies + change.map_or(0, |change| change.copies)]) {
            rows.extend(std::iter::repeat_n(row, copies.max(0) as usize).cloned());
        }
    }
}
