//! Tables of groups by the start of their window or pane.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::batch::{repeated, take_rows};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, KeyedRows, Leading};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::{Groups, PartialResults};

/// It has running totals, so that a batch need not visit every table.
#[derive(Default)]
pub(super) struct GroupsByTime {
    by_start: BTreeMap<i64, (Groups, usize)>,
    bytes: usize,
    keys: usize,
}

impl GroupsByTime {
    /// Adds partial results to the table at `start`, and gives that table and each row's group.
    pub fn merge(
        &mut self,
        group_by: &Arc<GroupBy>,
        start: i64,
        partials: KeyedRows,
    ) -> SqlResult<(&mut Groups, Vec<usize>)> {
        let (table, bytes) = match self.by_start.entry(start) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((Groups::new(group_by)?, 0)),
        };
        let keys_before = table.len();
        let groups = table.merge(partials)?;
        self.keys += table.len() - keys_before;
        self.bytes -= std::mem::replace(bytes, table.bytes());
        self.bytes += *bytes;
        Ok((table, groups))
    }

    pub fn first(&self) -> Option<i64> {
        self.by_start.keys().next().copied()
    }

    pub fn pop_first_if(&mut self, is_due: impl FnOnce(i64) -> bool) -> Option<(i64, Groups)> {
        let (start, (table, bytes)) = self.by_start.first_entry().filter(|first| is_due(*first.key()))?.remove_entry();
        self.bytes -= bytes;
        self.keys -= table.len();
        Some((start, table))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys(&self) -> usize {
        self.keys
    }

    /// That of the table at `start`, or the most of any.
    pub fn growth_bytes(&self, start: Option<i64>, rows: usize) -> usize {
        let tables = self.by_start.range(start.map_or(i64::MIN..=i64::MAX, |start| start..=start));
        tables.map(|(_, (table, _))| table.growth_bytes(rows)).max().unwrap_or(0)
    }
}

/// The partial results of the table at `start`, in `log`.
pub(super) fn log_rows(log: &KeyedLayout, start: i64, table: Groups) -> SqlResult<RecordBatch> {
    let rows = table.len();
    log.assemble([repeated(start, rows)].into_iter().chain(table.into_partials()?), rows)
}

/// The rows of `batch` for each time in `column`, earliest first.
pub(super) fn by_time(
    layout: &KeyedLayout,
    batch: &RecordBatch,
    column: Leading,
) -> SqlResult<Vec<(i64, RecordBatch)>> {
    let times = layout.times(batch, column).values();
    if times.iter().all(|&time| time == times[0]) {
        return Ok(times.first().map(|&time| (time, batch.clone())).into_iter().collect());
    }
    let mut rows: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
    for (row, &time) in times.iter().enumerate() {
        rows.entry(time).or_default().push(row as u32);
    }
    rows.into_iter().map(|(time, rows)| Ok((time, take_rows(batch, &rows.into())?))).collect()
}
