//! Puts a query whose result changes in the few forms that operators read: joins, aggregates and `OVER`.
//!
//! | module | turns |
//! |---|---|
//! | `subqueries` | subqueries into joins, and NOT IN into two |
//! | `copies` | INTERSECT ALL and EXCEPT ALL into joins of numbered copies, in any mode |
//! | `rollups` | GROUPING SETS into a union of aggregates |
//! | `ranks` | LIMIT and DISTINCT ON into a filter on `row_number()` |
//! | `versions` | the change source of an as-of join into its versions |
//! | `edition` | the query's text into the name of the result that its state belongs to |

mod copies;
mod edition;
mod ranks;
mod rollups;
mod subqueries;
mod versions;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use tranche_common::job::Mode;

pub(crate) use self::copies::numbers_copies;
pub(crate) use self::edition::bare_text;
pub(crate) use self::ranks::{BUCKET_RANK, as_ranks, row_count, upper_bound};
use super::flow::flows;
use crate::error::SqlResult;
use crate::input::QueryInput;

pub(crate) fn normalize(plan: LogicalPlan, input: &QueryInput, session: &SessionState) -> SqlResult<LogicalPlan> {
    let plan = versions::for_as_of_joins(plan.transform_up_with_subqueries(copies::counted).data()?, input)?;
    if input.mode != Mode::Changelog {
        return versions::check_no_changes(&plan, input).map(|()| plan);
    }
    let rewrite = |node: LogicalPlan| {
        Ok(Transformed::yes(match node {
            _ if !flows(&node) => node,
            LogicalPlan::Join(join) if join.null_aware => subqueries::null_aware_as_two(join)?,
            LogicalPlan::Aggregate(aggregate) => rollups::as_union(aggregate)?,
            other => other,
        }))
    };
    subqueries::as_joins(plan, session)?.transform_up(rewrite).data()
}

/// The first of `exprs` over `input`, under the names of `schema`.
fn named_as(schema: &DFSchema, exprs: impl IntoIterator<Item = Expr>, input: LogicalPlan) -> SqlResult<LogicalPlan> {
    let named = exprs.into_iter().zip(schema.iter()).map(|(expr, (qualifier, field))| {
        let is_named = expr.try_as_col().is_some_and(|column| *column == (qualifier, field).into());
        if is_named { expr } else { expr.unalias().alias_qualified(qualifier.cloned(), field.name()) }
    });
    Projection::try_new(named.collect(), Arc::new(input)).map(LogicalPlan::Projection)
}
