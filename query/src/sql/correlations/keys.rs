//! Gives a part of a condition on the outer row a column of its own.

use datafusion::common::DFSchema;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, ident, lit};

use crate::error::SqlResult;
use crate::exprs::columns_of;

/// Picks the parts of a condition, over rows of that schema, that become columns.
type Pick<'a> = &'a dyn Fn(&Expr, &DFSchema) -> Vec<Expr>;

pub(super) fn as_columns(plan: LogicalPlan, pick: Pick, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Subquery(_)) {
        return Ok(Transformed::no(plan));
    }
    let plan = plan.map_children(|input| as_columns(input, pick, names))?;
    let plan = if plan.transformed { plan.map_data(LogicalPlan::recompute_schema)? } else { plan };
    plan.transform_data(|node| match node {
        LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => in_filter(filter, pick, names),
        other => Ok(Transformed::no(other)),
    })
}

fn in_filter(filter: Filter, pick: Pick, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    let schema = filter.input.schema();
    let (mut correlated, guards): (Vec<_>, Vec<_>) =
        split_conjunction_owned(filter.predicate.clone()).into_iter().partition(Expr::contains_outer);
    let mut keys = Vec::new();
    for condition in &mut correlated {
        for key in pick(condition, schema) {
            let name = names.next("__correlated");
            let by_name = |part| Ok(if part == key { Transformed::yes(ident(&name)) } else { Transformed::no(part) });
            *condition = condition.clone().transform_down(by_name).data()?;
            keys.push(key.alias(name));
        }
    }
    if keys.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    // The other conditions come first: they may drop a row whose key cannot be computed.
    let mut rows = LogicalPlanBuilder::from(filter.input.clone());
    if let Some(guard) = conjunction(guards) {
        rows = rows.filter(guard)?;
    }
    let rows = rows.project(columns_of(schema).chain(keys))?.filter(conjunction(correlated).unwrap_or(lit(true)))?;
    rows.build().map(Transformed::yes)
}
