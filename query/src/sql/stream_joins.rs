//! Puts each join of two streams in the one form that its operator reads: EXISTS and IN become joins, conditions on
//! both sides go into ON, and conditions on one side go just below the join, so that state holds no row in vain.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Distinct, Expr, Filter, Join, LogicalPlan};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use tranche_common::job::Mode;

use super::correlations::prepare_subqueries;
use super::flow::{any_expr, any_node, flows, has_subquery, joins_streams};
use super::system_time;
use crate::error::SqlResult;

pub(crate) fn normalize(plan: LogicalPlan, mode: Mode) -> SqlResult<LogicalPlan> {
    let has_all_groups = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_))) && flows(node)
    };
    let normalize_node = |node: LogicalPlan| {
        // DataFusion runs what is given all of its rows.
        if mode == Mode::PerBatch || (mode == Mode::Complete && any_node(&node, has_all_groups)) {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::yes(match decorrelated(node)? {
            LogicalPlan::Filter(Filter { predicate, input, .. }) if has_stream_join(&input) => {
                filtered(Arc::unwrap_or_clone(input), split_conjunction_owned(predicate))?
            }
            other => filtered(other, Vec::new())?,
        }))
    };
    plan.transform_down(normalize_node).data()
}

fn decorrelated(node: LogicalPlan) -> SqlResult<LogicalPlan> {
    let reads_stream = |expr: &Expr| match expr {
        Expr::Exists(test) => flows(&test.subquery.subquery),
        Expr::InSubquery(test) => flows(&test.subquery.subquery),
        _ => false,
    };
    if !any_expr(&node, reads_stream) {
        return Ok(node);
    }
    // With a context of its own, each use of a WITH name gets the same aliases, and so still equals the others.
    let context = OptimizerContext::new();
    DecorrelatePredicateSubquery::new().rewrite(prepare_subqueries(node, &context)?, &context).data()
}

/// Whether `plan` is a tree of joins, one of which has a stream on both sides.
fn has_stream_join(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(_) | LogicalPlan::AsOfJoin(_))
        && (joins_streams(plan) || plan.inputs().into_iter().any(has_stream_join))
}

/// The rows of `plan` for which all `conditions` hold.
fn filtered(plan: LogicalPlan, mut conditions: Vec<Expr>) -> SqlResult<LogicalPlan> {
    let (has_stream_join, is_as_of) = (has_stream_join(&plan), system_time::is_in(&plan));
    let plan = match plan {
        // A version that fails a condition must still hide the versions before it.
        LogicalPlan::AsOfJoin(mut join) if has_stream_join => {
            join.left = with_own(join.left, &mut [&mut conditions])?;
            LogicalPlan::AsOfJoin(join)
        }
        LogicalPlan::Join(mut join) if has_stream_join && is_as_of => {
            join.left = with_own(join.left, &mut [&mut conditions])?;
            LogicalPlan::Join(join)
        }
        LogicalPlan::Join(join) if has_stream_join && !join.null_aware => {
            LogicalPlan::Join(filtered_join(join, &mut conditions)?)
        }
        other => other,
    };
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

/// Takes from `above` the conditions that can move into the join or below it.
fn filtered_join(mut join: Join, above: &mut Vec<Expr>) -> SqlResult<Join> {
    let mut on = join.filter.take().map(split_conjunction_owned).unwrap_or_default();
    // Whether a side's conditions may come from WHERE, and from ON.
    let (left, right) = match join.join_type {
        JoinType::Inner => ((true, true), (true, true)),
        JoinType::LeftSemi => ((true, true), (false, true)),
        JoinType::RightSemi => ((false, true), (true, true)),
        JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => ((true, false), (false, true)),
        JoinType::Right | JoinType::RightAnti | JoinType::RightMark => ((false, true), (true, false)),
        JoinType::Full => ((false, false), (false, false)),
    };
    for (side, (takes_where, takes_on)) in [(&mut join.left, left), (&mut join.right, right)] {
        let mut lists =
            Vec::from_iter(takes_where.then_some(&mut *above).into_iter().chain(takes_on.then_some(&mut on)));
        *side = with_own(side.clone(), &mut lists)?;
    }
    if join.join_type == JoinType::Inner {
        on.extend(above.extract_if(.., |condition| can_move(condition)));
    }
    join.filter = conjunction(on);
    Ok(join)
}

/// `side`, filtered by those conditions of `lists` that read only its columns. They leave the lists.
fn with_own(side: Arc<LogicalPlan>, lists: &mut [&mut Vec<Expr>]) -> SqlResult<Arc<LogicalPlan>> {
    let is_own = |condition: &mut Expr| can_move(condition) && reads_only(condition, &side);
    let own: Vec<Expr> = lists.iter_mut().flat_map(|list| list.extract_if(.., is_own)).collect();
    filtered(Arc::unwrap_or_clone(side), own).map(Arc::new)
}

/// Whether `expr` reads a column of `plan`, and no other.
pub(crate) fn reads_only(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.any_column_refs() && expr.column_refs().into_iter().all(|column| plan.schema().has_column(column))
}

/// Whether `expr` gives the same value for the same columns, whenever and wherever it is computed.
pub(crate) fn can_move(expr: &Expr) -> bool {
    !expr.is_volatile() && !has_subquery(expr)
}
