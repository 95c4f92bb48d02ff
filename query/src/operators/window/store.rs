//! The state of `tumble` and `hop`: a table of groups for each open window, which leaves whole when the window closes.
//! A long hop keeps panes instead. It may have both, if an earlier release or another mode began its log.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::by_time::{GroupsByTime, by_time, log_rows};
use super::panes::Panes;
use super::spec::{Emit, PANE, PANES, WINDOW_START, WINDOWS, WindowSpec};
use crate::batch::{BATCH_ROWS, STATE_BATCH_ROWS, repeated, slices};
use crate::error::SqlResult;
use crate::operators::interface::{OperatorClock, Parcels, Store, StoreContext};
use crate::operators::shared::groups::{Groups, PartialResults};

pub(super) struct WindowStore {
    spec: Arc<WindowSpec>,
    open: GroupsByTime,
    panes: Panes,
    /// Windows that end at or before this have come out.
    closed: i64,
    /// How far the batch at hand closes them.
    watermark: i64,
}

impl WindowStore {
    pub fn new(spec: &Arc<WindowSpec>) -> Self {
        let (open, panes) = Default::default();
        Self { spec: spec.clone(), open, panes, closed: i64::MIN, watermark: i64::MIN }
    }

    /// This batch's partial results, by pane if panes are kept, and else by window.
    fn touched(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<GroupsByTime> {
        let (spec, state_bytes) = (self.spec.clone(), self.bytes());
        let WindowSpec { group_by, port, window, is_deferred, .. } = &*spec;
        let is_by_pane = *is_deferred && window.slide != window.size;
        let (mut by_pane, closed) = (GroupsByTime::default(), context.clock.closed);
        for parcel in parcels {
            let (_, parcel) = &parcel?;
            for (pane, rows) in by_time(&port.parcel, parcel, PANE)? {
                let Some(last) = window.starts(pane).next() else { continue };
                if window.end(last) > closed {
                    by_pane.merge(group_by, if is_by_pane { pane } else { last }, port.parcel.rows(&rows))?;
                    context.reserve(state_bytes + by_pane.bytes())?;
                }
            }
        }
        if spec.keeps_panes() || !is_by_pane {
            return Ok(by_pane);
        }
        // A window takes its rows pane by pane, so that how they were cut into parcels decides nothing.
        let mut touched = GroupsByTime::default();
        while let Some((pane, table)) = by_pane.pop_first_if(|_| true) {
            let rows = log_rows(&port.parcel, pane, table)?;
            for start in window.starts(pane).take_while(|&start| window.end(start) > closed) {
                touched.merge(group_by, start, port.parcel.rows(&rows))?;
                context.reserve(state_bytes + by_pane.bytes() + touched.bytes())?;
            }
        }
        Ok(touched)
    }

    /// Adds and logs the batch's partial results. Gives the output of their groups, if updates are emitted.
    fn add(&mut self, mut touched: GroupsByTime, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (spec, mut output) = (self.spec.clone(), Vec::new());
        let WindowSpec { group_by, window, emit, .. } = &*spec;
        let log = &spec.logs[if spec.keeps_panes() { PANES } else { WINDOWS }];
        while let Some((start, table)) = touched.pop_first_if(|_| true) {
            let delta = log_rows(log, start, table)?;
            if window.end(if spec.keeps_panes() { window.last_start(start) } else { start }) > self.watermark {
                context.log(&delta)?;
            }
            let other_bytes = self.bytes() + touched.bytes();
            let tables = if spec.keeps_panes() { &mut self.panes.fresh } else { &mut self.open };
            context.reserve(other_bytes + tables.growth_bytes(Some(start), delta.num_rows()))?;
            let (table, groups) = tables.merge(group_by, start, log.rows(&delta))?;
            if *emit == Emit::Updates {
                let results = table.results(&groups)?;
                context.hold(&results.columns);
                let leading = self.with_bounds(start, log.keys(&delta), groups.len());
                output.push(group_by.output_of(&leading, results, groups.len(), context)?);
            }
            context.reserve(self.bytes() + touched.bytes())?;
        }
        Ok(output)
    }

    fn next_window(&self) -> Option<i64> {
        self.open.first().into_iter().chain(self.panes.next_window(&self.spec, self.closed)).min()
    }

    /// Drops what has come out.
    fn forget(&mut self, closed: i64) {
        let window = self.spec.window;
        while self.open.pop_first_if(|start| window.end(start) <= closed).is_some() {}
        self.panes.forget(&self.spec, closed);
        self.closed = closed;
    }

    /// The window's bounds, then `keys`.
    fn with_bounds(&self, start: i64, keys: &[ArrayRef], rows: usize) -> Vec<ArrayRef> {
        [&[repeated(start, rows), repeated(self.spec.window.end(start), rows)], keys].concat()
    }
}

impl Store for WindowStore {
    fn replay(&mut self, logged: &RecordBatch, closed: i64) -> SqlResult<()> {
        let WindowSpec { group_by, logs, window, .. } = &*self.spec;
        if self.spec.log_of(logged) == WINDOWS {
            let windows = by_time(&logs[WINDOWS], logged, WINDOW_START)?;
            for (start, rows) in windows.into_iter().filter(|&(start, _)| window.end(start) > closed) {
                self.open.merge(group_by, start, logs[WINDOWS].rows(&rows))?;
            }
            return Ok(());
        }
        for (pane, rows) in by_time(&logs[PANES], logged, PANE)? {
            for start in window.starts(pane).take_while(|&start| window.end(start) > closed) {
                if self.spec.keeps_panes() {
                    self.panes.fresh.merge(group_by, pane, logs[PANES].rows(&rows))?;
                    break;
                }
                self.open.merge(group_by, start, logs[PANES].rows(&rows))?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, parcels: Parcels, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        self.forget(context.clock.closed);
        self.watermark = context.clock.watermark;
        let touched = self.touched(parcels, context)?;
        let updates = self.add(touched, context)?;
        if self.spec.emit == Emit::Updates {
            self.forget(self.watermark);
            return Ok(updates);
        }
        if self.has_more() {
            // A window may have as many groups as all the panes.
            context.reserve(self.bytes() + self.panes.bytes())?;
        }
        self.resume(context)
    }

    fn has_more(&self) -> bool {
        self.next_end().is_some_and(|end| end <= self.watermark)
    }

    fn resume(&mut self, context: &mut StoreContext) -> SqlResult<Vec<RecordBatch>> {
        let (spec, mut output, mut given) = (self.spec.clone(), Vec::new(), 0);
        while given < BATCH_ROWS
            && let Some(start) = self.next_window().filter(|&start| spec.window.end(start) <= self.watermark)
        {
            let own = self.open.pop_first_if(|first| first == start);
            let mut table = own.map_or_else(|| Groups::new(&spec.group_by), |(_, table)| Ok(table))?;
            self.panes.add_to(&spec, start, &mut table)?;
            let rows = table.len();
            let (keys, results) = table.into_results()?;
            output.push(spec.group_by.output_of(&self.with_bounds(start, &keys, rows), results, rows, context)?);
            given += rows;
            self.closed = spec.window.end(start);
            self.panes.forget(&spec, self.closed);
        }
        Ok(output)
    }

    fn export(mut self: Box<Self>, forget: Option<OperatorClock>) -> SqlResult<Vec<RecordBatch>> {
        forget.into_iter().for_each(|clock| self.forget(clock.closed));
        let mut logged = Vec::new();
        while let Some((start, table)) = self.open.pop_first_if(|_| true) {
            logged.push(log_rows(&self.spec.logs[WINDOWS], start, table)?);
        }
        logged.extend(self.panes.export(&self.spec)?);
        Ok(logged.iter().flat_map(|logged| slices(logged, STATE_BATCH_ROWS)).collect())
    }

    fn bytes(&mut self) -> usize {
        self.open.bytes() + self.panes.bytes()
    }

    fn growth_bytes(&self, rows: usize) -> usize {
        self.open.growth_bytes(None, rows).max(self.panes.fresh.growth_bytes(None, rows))
    }

    fn keys(&self) -> usize {
        self.open.keys() + self.panes.keys()
    }

    fn next_end(&self) -> Option<i64> {
        self.next_window().map(|start| self.spec.window.end(start))
    }
}
