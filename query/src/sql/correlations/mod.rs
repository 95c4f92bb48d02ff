//! Correlated subqueries. DataFusion makes a join of one by moving its conditions on the outer row into ON, and adding
//! the columns that they read to each SELECT and GROUP BY on the way. That can change its rows.
//!
//! | module | mends |
//! |---|---|
//! | `one_row` | the lost row of an aggregate with no GROUP BY, where nothing matches |
//! | `lateral` | the lost keys of `JOIN LATERAL ... USING` |
//! | `namesakes` | a condition on `b.id` that would read `a.id` |
//! | `groups` | a result for each `at`, and not for the day, under `CAST(at AS DATE) = outer` |

mod groups;
mod keys;
mod lateral;
mod namesakes;
mod one_row;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::Transformed;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub(crate) use self::lateral::has_lateral_input;
use super::flow::any_expr;
use crate::error::{SqlResult, refusal};

/// Goes just before each of DataFusion's rules that decorrelate, since any rule may reword or move a condition.
#[derive(Debug)]
pub(super) struct PrepareCorrelations;

impl OptimizerRule for PrepareCorrelations {
    fn name(&self) -> &str {
        "prepare_correlations"
    }

    /// Walks the plan itself: the optimizer would not enter the subqueries that this makes of a LATERAL one.
    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> SqlResult<Transformed<LogicalPlan>> {
        plan.transform_down_with_subqueries(|node| prepare(node, config.alias_generator()))
    }
}

/// For this node's own subqueries, and none of its inputs'.
pub(super) fn prepare_subqueries(node: LogicalPlan, config: &dyn OptimizerConfig) -> SqlResult<LogicalPlan> {
    let node = one_row::inlined(node)?.data;
    Ok(node.map_subqueries(|subquery| PrepareCorrelations.rewrite(subquery, config))?.data)
}

/// Whether DataFusion has left the node with a subquery that reads its rows.
pub(crate) fn is_left_over(node: &LogicalPlan) -> bool {
    any_expr(node, is_correlated) || has_lateral_input(node)
}

pub(crate) fn not_a_join() -> DataFusionError {
    refusal(
        "select",
        "this subquery cannot be turned into a join",
        "read the outer row only in its WHERE, and only by equalities if it aggregates; in place of LIMIT, rank with \
         row_number() and JOIN",
    )
}

fn prepare(node: LogicalPlan, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    groups::check_scalar_subqueries(&node)?;
    lateral::with_keys_in_filter(node)
        .transform_data(one_row::inlined)?
        .map_data(|node| lateral::check_inner(&node).map(|()| node))?
        .transform_data(|node| namesakes::told_apart(node, names))?
        .transform_data(|node| groups::kept_whole(node, names))
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        _ => None,
    }
}

fn is_correlated(expr: &Expr) -> bool {
    subquery_of(expr).is_some_and(|subquery| !subquery.outer_ref_columns.is_empty())
}

/// The nodes that have the same outer row as `plan`. A LATERAL subquery has one of its own.
fn in_scope(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Subquery(_) => Vec::new(),
        _ => std::iter::once(plan).chain(plan.inputs().into_iter().flat_map(in_scope)).collect(),
    }
}

/// The node's conditions on the outer row.
fn correlations(node: &LogicalPlan) -> Vec<&Expr> {
    let LogicalPlan::Filter(filter) = node else { return Vec::new() };
    split_conjunction(&filter.predicate).into_iter().filter(|condition| condition.contains_outer()).collect()
}
