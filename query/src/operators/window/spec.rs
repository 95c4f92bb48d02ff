//! A planned aggregate over fixed windows, and the columns of its parcels and log.

use std::sync::Arc;

use crate::operators::interface::{KeyedLayout, Leading, Port};
use crate::operators::shared::accumulators::GroupBy;
use crate::sql::bounds::Edge;
use crate::window::FixedWindow;

/// In a parcel: the start of the rows' pane if the windows are deferred, and else of their one window.
pub(super) const PANE: Leading = Leading::Time("pane");
/// In the log.
pub(super) const WINDOW_START: Leading = Leading::Time("window_start");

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
    pub log: KeyedLayout,
}

impl WindowSpec {
    pub fn new(group_by: GroupBy, emit: Emit, window: FixedWindow, is_deferred: bool, edge: Edge) -> Self {
        let (port, log) = (group_by.port(&[PANE]), group_by.layout(&[WINDOW_START]));
        Self { group_by: Arc::new(group_by), emit, window, is_deferred, edge, port, log }
    }
}
