//! A planned aggregate over fixed windows, and the columns of its parcels and log.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::operators::interface::{KeyedLayout, Leading, Port};
use crate::operators::shared::accumulators::GroupBy;
use crate::sql::bounds::Edge;
use crate::window::FixedWindow;

/// The start of the rows' pane. In a parcel of windows that are not deferred, the start of the rows' one window.
pub(super) const PANE: Leading = Leading::Time("pane");
/// In the log of windows.
pub(super) const WINDOW_START: Leading = Leading::Time("window_start");

/// Places in [`WindowSpec::logs`].
pub(super) const WINDOWS: usize = 0;
pub(super) const PANES: usize = 1;

/// A row in no more windows than this is stored in each, which every release can read.
const MOST_COPIES: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Emit {
    /// Each window when it closes.
    ClosedWindows,
    /// The groups that this batch added to.
    Updates,
}

#[derive(Debug)]
pub(super) struct WindowSpec {
    pub group_by: Arc<GroupBy>,
    pub emit: Emit,
    pub window: FixedWindow,
    /// The input has each row's own time, and the row is in every window that holds that time. Otherwise the input has
    /// the `edge` of the row's one window.
    pub is_deferred: bool,
    pub edge: Edge,
    pub port: Port,
    /// Only a long hop has the second.
    pub logs: Vec<KeyedLayout>,
}

impl WindowSpec {
    pub fn new(group_by: GroupBy, emit: Emit, window: FixedWindow, is_deferred: bool, edge: Edge) -> Self {
        let (port, mut logs) = (group_by.port(&[PANE]), vec![group_by.layout(&[WINDOW_START])]);
        logs.extend((window.is_even() && window.size / window.slide > MOST_COPIES).then(|| port.parcel.clone()));
        Self { group_by: Arc::new(group_by), emit, window, is_deferred, edge, port, logs }
    }

    /// An update needs each window's own result in every batch.
    pub fn keeps_panes(&self) -> bool {
        self.logs.len() > PANES && self.is_deferred && self.emit == Emit::ClosedWindows
    }

    pub fn log_of(&self, logged: &RecordBatch) -> usize {
        self.logs.iter().position(|log| log.leads(logged)).unwrap_or(WINDOWS)
    }
}
