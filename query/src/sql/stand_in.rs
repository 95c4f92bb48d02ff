//! A leaf that takes the place of a part of a plan, and remembers all that was known of its columns.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;

use super::facts;
use super::flow::sources_of;
use super::leaf::{Leaf, LeafInput};
use super::row_scope::RowScope;
use super::shifts::Shift;
use super::trace::lineage;
use crate::error::SqlResult;

/// A leaf with the columns of `plan`, renamed so that no two are alike.
pub(crate) fn stand_in_for(plan: &LogicalPlan, input: LeafInput) -> SqlResult<Arc<Leaf>> {
    let fields = plan.schema().fields().iter().enumerate();
    let fields = fields.map(|(index, field)| field.as_ref().clone().with_name(format!("c{index}")));
    Ok(Arc::new(Leaf {
        input,
        schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        lineage: lineage(plan)?,
        rows: RowScope::of(plan),
        sources: sources_of(plan),
        exact: facts::columns(plan),
        shifts: facts::columns(plan).into_iter().map(|shift| shift.map(|Shift(amount)| amount)).collect(),
        dependencies: None,
    }))
}
