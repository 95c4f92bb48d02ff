//! Correlated subqueries that aggregate. DataFusion makes a join of one by adding the columns that its conditions
//! read to its GROUP BY, and that can change its rows.
//!
//! | module | mends |
//! |---|---|
//! | `keys` | a result for each `at`, and not for the day, under `CAST(at AS DATE) = outer` |
//! | `one_row` | the lost row of an aggregate with no GROUP BY, where nothing matches |

mod keys;
mod one_row;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::SqlResult;

/// Goes just before DataFusion's rules that decorrelate, since the rules before those reword and move conditions.
#[derive(Debug)]
pub(super) struct PrepareCorrelations;

impl OptimizerRule for PrepareCorrelations {
    fn name(&self) -> &str {
        "prepare_correlations"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> SqlResult<Transformed<LogicalPlan>> {
        keys::check_scalar_subqueries(&node)?;
        one_row::inlined(node)?.transform_data(|node| keys::as_columns(node, config.alias_generator()))
    }
}

/// The nodes that have the same outer row as `plan`. A LATERAL subquery has one of its own.
fn in_scope(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    match plan {
        LogicalPlan::Subquery(_) => Vec::new(),
        _ => std::iter::once(plan).chain(plan.inputs().into_iter().flat_map(in_scope)).collect(),
    }
}
