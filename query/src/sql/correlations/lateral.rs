//! The join to a LATERAL subquery.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Join, LogicalPlan, Operator, binary_expr};

use super::{correlations, in_scope};
use crate::error::{SqlResult, refusal};

pub(crate) fn has_lateral_input(node: &LogicalPlan) -> bool {
    node.inputs().into_iter().any(is_lateral)
}

pub(super) fn is_lateral(plan: &LogicalPlan) -> bool {
    lateral_rows(plan).is_some()
}

fn lateral_rows(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => lateral_rows(&alias.input),
        LogicalPlan::Subquery(lateral) => Some(&lateral.subquery),
        _ => None,
    }
}

/// DataFusion drops the keys of a LATERAL join, such as those of USING, and keeps only its filter.
pub(super) fn with_keys_in_filter(node: LogicalPlan) -> Transformed<LogicalPlan> {
    match node {
        LogicalPlan::Join(mut join) if is_lateral(&join.right) && !join.on.is_empty() => {
            let op = match join.null_equality {
                NullEquality::NullEqualsNothing => Operator::Eq,
                NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
            };
            let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, op, right));
            join.filter = conjunction(keys.chain(join.filter));
            Transformed::yes(LogicalPlan::Join(join))
        }
        other => Transformed::no(other),
    }
}

/// DataFusion makes a left join of it if any aggregate with no GROUP BY follows a condition on the outer row.
pub(super) fn check_inner(node: &LogicalPlan) -> SqlResult<()> {
    let LogicalPlan::Join(join @ Join { join_type: JoinType::Inner, .. }) = node else { return Ok(()) };
    let Some(rows) = lateral_rows(&join.right) else { return Ok(()) };
    let is_total = |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(of) if of.group_expr.is_empty());
    let misleads = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Join(join)
            if in_scope(&join.left).into_iter().any(|node| !correlations(node).is_empty())
                && in_scope(&join.right).into_iter().any(is_total))
    };
    if in_scope(rows).into_iter().any(misleads) && !in_scope(rows).into_iter().any(super::one_row::has_one_row) {
        let reason = "a LATERAL subquery cannot meet an aggregate of other rows after it has read the outer row";
        return Err(refusal("lateral", reason, "compare with that aggregate in the outer query's WHERE"));
    }
    Ok(())
}
