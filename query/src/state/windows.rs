//! The state of `tumble` and `hop`: a table of groups for each open window, which leaves whole when the window closes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;

use super::groups::Groups;
use super::{Parcels, Step, Store, logged_rows};
use crate::batch::{assemble, repeated, take_rows};
use crate::error::SqlResult;
use crate::plan::operator::{Emit, Operator};
use crate::window::{Fixed, Progress};

pub(super) struct FixedWindows {
    operator: Arc<Operator>,
    window: Fixed,
    open: Tables,
}

/// Groups by the start of their window, with running totals so that a batch need not visit every window.
#[derive(Default)]
struct Tables {
    by_start: BTreeMap<i64, (Groups, usize)>,
    bytes: usize,
    keys: usize,
}

impl Tables {
    /// Adds partial results that follow one column of times, and gives the window's table and each row's group.
    fn merge(
        &mut self,
        operator: &Arc<Operator>,
        start: i64,
        partials: &RecordBatch,
    ) -> SqlResult<(&mut Groups, Vec<usize>)> {
        let (table, bytes) = match self.by_start.entry(start) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert((Groups::new(operator)?, 0)),
        };
        let keys_before = table.len();
        let groups = table.merge(partials, 1)?;
        self.keys += table.len() - keys_before;
        self.bytes -= std::mem::replace(bytes, table.bytes());
        self.bytes += *bytes;
        Ok((table, groups))
    }

    fn pop_first_if(&mut self, is_due: impl FnOnce(i64) -> bool) -> Option<(i64, Groups)> {
        let (start, (table, bytes)) = self.by_start.first_entry().filter(|first| is_due(*first.key()))?.remove_entry();
        self.bytes -= bytes;
        self.keys -= table.len();
        Some((start, table))
    }
}

impl FixedWindows {
    pub fn new(operator: &Arc<Operator>, window: Fixed) -> Self {
        Self { operator: operator.clone(), window, open: Tables::default() }
    }

    /// This batch's partial results, by window.
    fn touched(&self, parcels: Parcels, step: &mut Step) -> SqlResult<Tables> {
        let is_deferred = self.operator.timing.as_ref().is_some_and(|timing| timing.is_deferred);
        let (mut touched, closed) = (Tables::default(), step.progress.closed);
        for parcel in parcels {
            let parcel = &parcel?;
            for (pane, rows) in by_time(parcel)? {
                let starts = self.window.starts(pane).take(if is_deferred { usize::MAX } else { 1 });
                for start in starts.take_while(|&start| self.window.end(start) > closed) {
                    touched.merge(&self.operator, start, &rows)?;
                    step.reserve(self.open.bytes + touched.bytes)?;
                }
            }
        }
        Ok(touched)
    }

    fn log_rows(&self, start: i64, table: Groups) -> SqlResult<RecordBatch> {
        let rows = table.len();
        assemble(
            &self.operator.working_log_schema(),
            [repeated(start, rows)].into_iter().chain(table.into_partials()?),
            rows,
        )
    }

    /// The window's bounds, then `keys`.
    fn with_bounds(&self, start: i64, keys: &[ArrayRef], rows: usize) -> Vec<ArrayRef> {
        [&[repeated(start, rows), repeated(self.window.end(start), rows)], keys].concat()
    }
}

/// Sorts rows by their first column.
fn by_time(batch: &RecordBatch) -> SqlResult<Vec<(i64, RecordBatch)>> {
    let times = batch.column(0).as_primitive::<Int64Type>().values();
    if times.iter().all(|&time| time == times[0]) {
        return Ok(times.first().map(|&time| (time, batch.clone())).into_iter().collect());
    }
    let mut rows: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
    for (row, &time) in times.iter().enumerate() {
        rows.entry(time).or_default().push(row as u32);
    }
    rows.into_iter().map(|(time, rows)| Ok((time, take_rows(batch, &rows.into())?))).collect()
}

impl Store for FixedWindows {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        for (start, rows) in by_time(logged)?.into_iter().filter(|&(start, _)| self.window.end(start) > closed) {
            self.open.merge(&self.operator, start, &rows)?;
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, step: &mut Step) -> SqlResult<Vec<RecordBatch>> {
        let (window, Progress { closed, watermark, .. }) = (self.window, step.progress);
        let (mut touched, mut output) = (self.touched(parcels, step)?, Vec::new());
        while let Some((start, table)) = touched.pop_first_if(|_| true) {
            let delta = self.log_rows(start, table)?;
            if window.end(start) > watermark {
                step.log(&delta)?;
            }
            let growth =
                self.open.by_start.get(&start).map_or(0, |(table, _)| table.keys.growth_bytes(delta.num_rows()));
            step.reserve(self.open.bytes + touched.bytes + growth)?;
            let (table, groups) = self.open.merge(&self.operator, start, &delta)?;
            if self.operator.emit == Emit::Updates {
                let values = table.accumulators.values(Some(&groups))?;
                step.hold(&values.columns);
                let leading = self.with_bounds(start, self.operator.split(&delta, 1).0, groups.len());
                output.push(step.output(&self.operator, &leading, values, groups.len())?);
            }
            step.reserve(self.open.bytes + touched.bytes)?;
        }
        while let Some((start, table)) = self.open.pop_first_if(|start| window.end(start) <= watermark) {
            if self.operator.emit != Emit::Updates && window.end(start) > closed {
                let rows = table.len();
                let (keys, values) = table.into_results()?;
                output.push(step.output(&self.operator, &self.with_bounds(start, &keys, rows), values, rows)?);
            }
        }
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<Progress>) -> SqlResult<Vec<RecordBatch>> {
        let mut logged = Vec::new();
        while let Some((start, table)) = self.open.pop_first_if(|_| true) {
            if forget.is_none_or(|progress| self.window.end(start) > progress.closed) {
                logged.extend(logged_rows(&self.log_rows(start, table)?));
            }
        }
        Ok(logged)
    }

    fn bytes(&mut self) -> usize {
        self.open.bytes
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.open.by_start.values().map(|(table, _)| table.keys.growth_bytes(rows)).max().unwrap_or(0)
    }

    fn keys(&self) -> usize {
        self.open.keys
    }

    fn next_end(&self) -> Option<i64> {
        self.open.by_start.keys().next().map(|&start| self.window.end(start))
    }
}
