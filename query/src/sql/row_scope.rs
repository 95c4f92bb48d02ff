//! The rows that a part of a query is given in a batch, which decide what SQL it may hold.

use datafusion::logical_expr::LogicalPlan;

use super::flow::flowing_leaves;

/// Rows of two scopes together have the lesser one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowScope {
    /// Each change of a change source, for an as-of join. In place of its weight a row has a number that rises with
    /// each change of its key, and is odd for a delete.
    Versions,
    /// Rows that arrive and leave, with their weights.
    Changes,
    /// The groups that changed in this batch.
    Updates,
    /// Some of an endless stream.
    Stream,
    /// Whole windows.
    ClosedWindows,
    /// All the rows that there are.
    Whole,
}

impl RowScope {
    pub fn of(plan: &LogicalPlan) -> Self {
        flowing_leaves(plan).iter().map(|leaf| leaf.rows).min().unwrap_or(Self::Whole)
    }

    /// Each row is given once, and is never replaced.
    pub fn only_appends(self) -> bool {
        matches!(self, Self::Stream | Self::ClosedWindows)
    }
}
