//! The state of a long hop: each row is in one pane, and a window is put together from its panes when it closes.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use tranche_columnar::batch_bytes;

use super::by_time::{GroupsByTime, log_rows};
use super::spec::{PANES, WindowSpec};
use crate::error::SqlResult;
use crate::operators::shared::groups::Groups;

#[derive(Default)]
pub(super) struct Panes {
    /// What no window has read yet.
    pub fresh: GroupsByTime,
    /// Reading a table uses it up, and a pane is read by many windows. So from its first it is kept as logged rows.
    sealed: BTreeMap<i64, Vec<RecordBatch>>,
    sealed_bytes: usize,
    sealed_keys: usize,
}

impl Panes {
    /// The start of the first window that has a pane and ends after `closed`.
    pub fn next_window(&self, spec: &WindowSpec, closed: i64) -> Option<i64> {
        let first = self.sealed.keys().next().copied().into_iter().chain(self.fresh.first()).min()?;
        spec.window.starts(first).take_while(|&start| spec.window.end(start) > closed).last()
    }

    /// Adds the panes of the window at `start` to `groups`.
    pub fn add_to(&mut self, spec: &WindowSpec, start: i64, groups: &mut Groups) -> SqlResult<()> {
        let end = spec.window.end(start);
        self.seal_before(spec, end)?;
        let mut logged = self.sealed.range(start..end).flat_map(|(_, logged)| logged);
        logged.try_for_each(|logged| groups.merge(spec.logs[PANES].rows(logged)).map(drop))
    }

    /// Drops the panes whose windows `closed` has all closed.
    pub fn forget(&mut self, spec: &WindowSpec, closed: i64) {
        let has_ended = |pane: i64| spec.window.end(spec.window.last_start(pane)) <= closed;
        while self.fresh.pop_first_if(has_ended).is_some() {}
        while let Some(first) = self.sealed.first_entry().filter(|first| has_ended(*first.key())) {
            for logged in first.remove() {
                self.sealed_bytes -= batch_bytes(&logged);
                self.sealed_keys -= logged.num_rows();
            }
        }
    }

    pub fn export(mut self, spec: &WindowSpec) -> SqlResult<Vec<RecordBatch>> {
        self.seal_before(spec, i64::MAX)?;
        Ok(self.sealed.into_values().flatten().collect())
    }

    pub fn bytes(&self) -> usize {
        self.fresh.bytes() + self.sealed_bytes
    }

    pub fn keys(&self) -> usize {
        self.fresh.keys() + self.sealed_keys
    }

    fn seal_before(&mut self, spec: &WindowSpec, end: i64) -> SqlResult<()> {
        while let Some((pane, table)) = self.fresh.pop_first_if(|pane| pane < end) {
            let logged = log_rows(&spec.logs[PANES], pane, table)?;
            self.sealed_bytes += batch_bytes(&logged);
            self.sealed_keys += logged.num_rows();
            self.sealed.entry(pane).or_default().push(logged);
        }
        Ok(())
    }
}
