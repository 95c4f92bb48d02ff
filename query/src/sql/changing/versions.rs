//! An as-of join reads every version of a change source's rows, and needs no changelog.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::job::{Envelope, Mode};

use crate::error::{SqlResult, refusal};
use crate::input::QueryInput;
use crate::sql::flow::flowing_leaves;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::row_scope::RowScope;
use crate::sql::system_time;

pub(super) fn for_as_of_joins(plan: LogicalPlan, input: &QueryInput) -> SqlResult<LogicalPlan> {
    if input.mode == Mode::PerBatch || input.sources.iter().all(|source| source.changes.is_none()) {
        return Ok(plan);
    }
    let rewrite = |mut node: LogicalPlan| {
        let is_as_of = system_time::is_in(&node);
        let right = match &mut node {
            LogicalPlan::AsOfJoin(join) => &mut join.right,
            LogicalPlan::Join(join) if is_as_of => &mut join.right,
            _ => return Ok(Transformed::no(node)),
        };
        *right = Arc::new(as_versions(right.as_ref().clone(), input)?);
        Ok(Transformed::yes(node))
    };
    plan.transform_up(rewrite).data()
}

/// Below a filter the rows stay changes, since a version that is left out would not hide the one before it.
fn as_versions(plan: LogicalPlan, input: &QueryInput) -> SqlResult<LogicalPlan> {
    let has_versions = |leaf: &Arc<Leaf>| {
        let LeafInput::Source(source) = leaf.input else { return false };
        input.sources[source].changes.as_ref().is_some_and(|changes| changes.envelope != Envelope::Diff)
    };
    if let Some(leaf) = Leaf::of(&plan).filter(has_versions) {
        return Arc::new(Leaf { rows: RowScope::Versions, ..Leaf::clone(&leaf) }).in_place_of(&plan);
    }
    if matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)) {
        return plan.map_children(|below| as_versions(below, input).map(Transformed::yes)).data();
    }
    Ok(plan)
}

/// For any mode but `changelog`.
pub(super) fn check_no_changes(plan: &LogicalPlan, input: &QueryInput) -> SqlResult<()> {
    let changing = flowing_leaves(plan).into_iter().find(|leaf| leaf.rows == RowScope::Changes);
    let Some(LeafInput::Source(source)) = changing.map(|leaf| leaf.input.clone()) else { return Ok(()) };
    let name = &input.sources[source].name;
    Err(refusal(
        name,
        format!("the rows of {name} change, as its envelope says, and this mode cannot take a row back"),
        "set mode = \"changelog\"; or join a stream to it with ASOF JOIN or FOR SYSTEM_TIME AS OF, and put any condition \
         on its rows after that join",
    ))
}
