//! Correlated subqueries that aggregate. DataFusion groups one by the columns that its conditions read, so under
//! `CAST(at AS DATE) = outer` it would give a result for each `at`, and not one for the day.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, Operator, Projection, ident, lit,
};

use super::flow::has_subquery;
use crate::error::SqlResult;

/// Makes a column of each computed value that is compared with the outer row below a grouping.
pub(super) fn by_columns(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let mut count = 0;
    let mut below_grouping = |node: LogicalPlan| match node {
        // A LATERAL subquery has an outer row of its own.
        LogicalPlan::Subquery(_) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => with_keys(filter, &mut count),
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => node.transform_down(&mut below_grouping),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// `count` numbers the new columns of the whole query, since those of several filters can meet in a join.
fn with_keys(filter: Filter, count: &mut usize) -> SqlResult<Transformed<LogicalPlan>> {
    let schema = filter.input.schema();
    let is_key = |own: &Expr, outer: &Expr| {
        let is_outer = outer.contains_outer() && !outer.any_column_refs();
        is_outer && own.any_column_refs() && !has_subquery(own) && !is_as_distinct_as_a_column(own, schema)
    };
    let (mut parts, mut keys) = (Vec::from_iter(split_conjunction(&filter.predicate).into_iter().cloned()), Vec::new());
    for part in &mut parts {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = part else { continue };
        let own = match (is_key(left, right), is_key(right, left)) {
            (true, _) => left,
            (_, true) => right,
            _ => continue,
        };
        *count += 1;
        let name = format!("__correlated_{count}");
        keys.push(std::mem::replace(own.as_mut(), ident(&name)).alias(name));
    }
    if keys.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    let columns = Vec::from_iter(schema.columns().into_iter().map(Expr::Column));
    let keyed = LogicalPlan::Projection(Projection::try_new([columns.clone(), keys].concat(), filter.input.clone())?);
    let filtered = LogicalPlan::Filter(Filter::try_new(conjunction(parts).unwrap_or(lit(true)), Arc::new(keyed))?);
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(filtered))?)))
}

/// Whether `expr` is a column, or a cast of one that only widens it. A GROUP BY of that column must stay possible.
fn is_as_distinct_as_a_column(expr: &Expr, schema: &DFSchema) -> bool {
    let Expr::Cast(cast) = expr else { return expr.try_as_col().is_some() };
    let (Some(_), Ok(from)) = (cast.expr.try_as_col(), cast.expr.get_type(schema)) else { return false };
    match (&from, cast.field.data_type()) {
        (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) => from <= to,
        (_, DataType::Decimal128(_, scale)) => from.is_integer() && *scale >= 0,
        (_, to) if to.is_string() => from.is_string() || from.is_integer(),
        (_, to) => from == *to || (from.is_integer() && to.is_integer()),
    }
}
