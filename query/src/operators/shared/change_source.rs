//! The records behind the table that SQL sees of a change source.

use std::sync::Arc;

use datafusion::common::{Column, internal_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tranche_common::job::Changes;

use crate::error::SqlResult;
use crate::operators::interface::PlanContext;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::row_scope::RowScope;

pub(crate) struct ChangeSource<'a> {
    pub name: &'a str,
    pub changes: &'a Changes,
    pub event_time: Option<&'a str>,
    /// A scan of all that is decoded.
    pub records: Arc<LogicalPlan>,
}

impl<'a> ChangeSource<'a> {
    /// Absent unless `node` scans a change source.
    pub fn of(node: &LogicalPlan, context: &PlanContext<'a>) -> SqlResult<Option<Self>> {
        let Some(LeafInput::Source(index)) = Leaf::of(node).map(|leaf| leaf.input.clone()) else { return Ok(None) };
        let source = &context.input.sources[index];
        let Some(changes) = &source.changes else { return Ok(None) };
        let records = Arc::new(Arc::new(Leaf::records(index, source, RowScope::Stream)).scan_as(&source.name)?);
        Ok(Some(Self { name: &source.name, changes, event_time: source.event_time.as_deref(), records }))
    }

    pub fn of_claimed(node: &LogicalPlan, context: &PlanContext<'a>) -> SqlResult<Self> {
        Self::of(node, context)?.map_or_else(|| internal_err!("{} is no change source", node.display()), Ok)
    }

    /// A column of `records`.
    pub fn column(&self, name: &str) -> Expr {
        Expr::Column(Column::new_unqualified(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.records.schema().has_column_with_unqualified_name(name)
    }
}
