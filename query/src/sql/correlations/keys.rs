//! Correlated subqueries that aggregate. DataFusion groups one by the columns that its conditions read, so under
//! `CAST(at AS DATE) = outer` it would give a result for each `at`, and not one for the day.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, Filter, LogicalPlan, Operator, Projection, ident, lit,
};

use super::flow::{any_node, has_subquery};
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;

/// Makes a column of each computed value that is compared with the outer row below a grouping.
pub(super) fn by_columns(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let mut count = 0;
    let mut below_grouping = |node: LogicalPlan| match node {
        // A LATERAL subquery has an outer row of its own.
        LogicalPlan::Subquery(_) => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => with_keys(filter, &mut count),
        other => Ok(Transformed::no(other)),
    };
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => node.transform_down(&mut below_grouping),
        other => Ok(Transformed::no(other)),
    });
    let plan = plan?.data;
    check_distinct(&plan)?;
    Ok(plan)
}

/// DataFusion adds what any condition reads to a DISTINCT. EXISTS and IN cannot tell, but LATERAL would repeat rows.
fn check_distinct(plan: &LogicalPlan) -> SqlResult<()> {
    let repeats = |input: &LogicalPlan| match input {
        LogicalPlan::Subquery(lateral) => lateral.subquery.exists(|node| Ok(is_split(node))).unwrap_or(true),
        _ => false,
    };
    if any_node(plan, |node| node.inputs().into_iter().any(repeats)) {
        let reason = "a LATERAL subquery with DISTINCT or GROUP BY can meet the outer row only by equalities";
        return Err(refusal("lateral", reason, "JOIN on the condition, and put DISTINCT after the join"));
    }
    Ok(())
}

/// Whether the node is a DISTINCT that would gain a column from a correlated condition below it.
fn is_split(node: &LogicalPlan) -> bool {
    let kept = match node {
        LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.is_empty() => aggregate.group_expr.clone(),
        LogicalPlan::Distinct(Distinct::All(input)) => match input.as_ref() {
            LogicalPlan::Projection(projection) => projection.expr.clone(),
            other => columns_of(other.schema()).collect(),
        },
        _ => return false,
    };
    let is_kept = |column: &Column| kept.iter().any(|expr| expr.clone().unalias().try_as_col() == Some(column));
    let splits =
        |part: &Expr| part.contains_outer() && !pins_a_column(part) && !part.column_refs().into_iter().all(is_kept);
    let has_such_a_condition = |below: &LogicalPlan| match below {
        LogicalPlan::Filter(filter) => Ok(split_conjunction(&filter.predicate).into_iter().any(splits)),
        _ => Ok(false),
    };
    node.exists(has_such_a_condition).unwrap_or(true)
}

fn pins_a_column(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
        if [(left, right), (right, left)].iter().any(|(own, outer)| !own.contains_outer() && !outer.any_column_refs()))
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
    let columns = Vec::from_iter(columns_of(schema));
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
