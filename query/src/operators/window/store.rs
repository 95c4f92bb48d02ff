//! The state of `tumble` and `hop`: a table of groups for each open window, which leaves whole when the window closes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::spec::{Emit, PANE, WINDOW_START, WindowSpec};
use crate::batch::{STATE_BATCH_ROWS, repeated, slices, take_rows};
use crate::error::SqlResult;
use crate::operators::interface::{KeyedLayout, KeyedRows, Leading, OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::accumulators::GroupBy;
use crate::operators::shared::groups::{Groups, PartialResults};

pub(super) struct WindowStore {
    spec: Arc<WindowSpec>,
    open: GroupsByWindow,
}

/// Groups by the start of their window, with running totals so that a batch need not visit every window.
#[derive(Default)]
struct GroupsByWindow {
    by_start: BTreeMap<i64, (Groups, usize)>,
    bytes: usize,
    keys: usize,
}

impl GroupsByWindow {
    /// Adds partial results to the window at `start`, and gives the window's table and each row's group.
    fn merge(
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

    fn pop_first_if(&mut self, is_due: impl FnOnce(i64) -> bool) -> Option<(i64, Groups)> {
        let (start, (table, bytes)) = self.by_start.first_entry().filter(|first| is_due(*first.key()))?.remove_entry();
        self.bytes -= bytes;
        self.keys -= table.len();
        Some((start, table))
    }
}

impl WindowStore {
    pub fn new(spec: &Arc<WindowSpec>) -> Self {
        Self { spec: spec.clone(), open: GroupsByWindow::default() }
    }

    /// This batch's partial results, by window.
    fn touched(&self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<GroupsByWindow> {
        let WindowSpec { group_by, port, window, is_deferred, .. } = &*self.spec;
        let (mut touched, closed) = (GroupsByWindow::default(), context.clock.closed);
        for parcel in parcels {
            let (_, parcel) = &parcel?;
            for (pane, rows) in by_time(&port.parcel, parcel, PANE)? {
                let starts = window.starts(pane).take(if *is_deferred { usize::MAX } else { 1 });
                for start in starts.take_while(|&start| window.end(start) > closed) {
                    touched.merge(group_by, start, port.parcel.rows(&rows))?;
                    context.reserve(self.open.bytes + touched.bytes)?;
                }
            }
        }
        Ok(touched)
    }

    fn log_rows(&self, start: i64, table: Groups) -> SqlResult<RecordBatch> {
        let rows = table.len();
        self.spec.log.assemble([repeated(start, rows)].into_iter().chain(table.into_partials()?), rows)
    }

    /// The window's bounds, then `keys`.
    fn with_bounds(&self, start: i64, keys: &[ArrayRef], rows: usize) -> Vec<ArrayRef> {
        [&[repeated(start, rows), repeated(self.spec.window.end(start), rows)], keys].concat()
    }
}

/// The rows of `batch` for each time in `column`, earliest first.
fn by_time(layout: &KeyedLayout, batch: &RecordBatch, column: Leading) -> SqlResult<Vec<(i64, RecordBatch)>> {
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

impl Store for WindowStore {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let WindowSpec { group_by, log, window, .. } = &*self.spec;
        let windows = by_time(log, logged, WINDOW_START)?;
        for (start, rows) in windows.into_iter().filter(|&(start, _)| window.end(start) > closed) {
            self.open.merge(group_by, start, log.rows(&rows))?;
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let WindowSpec { group_by, log, window, emit, .. } = &*self.spec;
        let OperatorClock { closed, watermark, .. } = context.clock;
        let (mut touched, mut output) = (self.touched(parcels, context)?, Vec::new());
        while let Some((start, table)) = touched.pop_first_if(|_| true) {
            let delta = self.log_rows(start, table)?;
            if window.end(start) > watermark {
                context.log(&delta)?;
            }
            let growth = self.open.by_start.get(&start).map_or(0, |(table, _)| table.growth_bytes(delta.num_rows()));
            context.reserve(self.open.bytes + touched.bytes + growth)?;
            let (table, groups) = self.open.merge(group_by, start, log.rows(&delta))?;
            if *emit == Emit::Updates {
                let results = table.results(&groups)?;
                context.hold(&results.columns);
                let leading = self.with_bounds(start, log.keys(&delta), groups.len());
                output.push(group_by.output_of(&leading, results, groups.len(), context)?);
            }
            context.reserve(self.open.bytes + touched.bytes)?;
        }
        while let Some((start, table)) = self.open.pop_first_if(|start| window.end(start) <= watermark) {
            if *emit == Emit::ClosedWindows && window.end(start) > closed {
                let rows = table.len();
                let (keys, results) = table.into_results()?;
                output.push(group_by.output_of(&self.with_bounds(start, &keys, rows), results, rows, context)?);
            }
        }
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        let mut logged = Vec::new();
        while let Some((start, table)) = self.open.pop_first_if(|_| true) {
            if forget.is_none_or(|clock| self.spec.window.end(start) > clock.closed) {
                logged.extend(slices(&self.log_rows(start, table)?, STATE_BATCH_ROWS));
            }
        }
        Ok(logged)
    }

    fn bytes(&mut self) -> usize {
        self.open.bytes
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.open.by_start.values().map(|(table, _)| table.growth_bytes(rows)).max().unwrap_or(0)
    }

    fn keys(&self) -> usize {
        self.open.keys
    }

    fn next_end(&self) -> Option<i64> {
        self.open.by_start.keys().next().map(|&start| self.spec.window.end(start))
    }
}
