//! A grouping may gain only the columns that have one value for each outer row.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, GroupingSet, LogicalPlan, Operator};

use super::{correlations, in_scope, keys};
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;
use crate::sql::flow::{any_expr, has_subquery};

/// Makes a column of each computed value that is compared with the outer row, where a group would else be split.
pub(super) fn kept_whole(node: LogicalPlan, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    if aggregates(&node) && is_split(&node) {
        return keys::as_columns(node, &computed_key, names);
    }
    // EXISTS and IN cannot tell that a DISTINCT is split, but LATERAL would repeat rows.
    node.map_children(|input| match input {
        LogicalPlan::Subquery(_) => input.transform_up(|part| with_whole_distinct(part, names)),
        other => Ok(Transformed::no(other)),
    })
}

/// DataFusion lets a subquery for one value group by any column that it compares with the outer row.
pub(super) fn check_scalar_subqueries(node: &LogicalPlan) -> SqlResult<()> {
    let is_unbounded = |expr: &Expr| matches!(expr, Expr::ScalarSubquery(of) if !of.outer_ref_columns.is_empty() && has_several_groups(&of.subquery));
    if any_expr(node, is_unbounded) {
        let reason = "a subquery that stands for one value may have a row for each of its groups";
        return Err(refusal("group", reason, "leave out its GROUP BY; a count of no rows is then 0, not null"));
    }
    Ok(())
}

fn has_several_groups(subquery: &LogicalPlan) -> bool {
    let pinned = Compared::below(subquery).pinned;
    let varies = |key: &Expr| match key {
        Expr::GroupingSet(sets) if !matches!(sets, GroupingSet::GroupingSets(sets) if sets.len() == 1) => true,
        _ => !key.column_refs().into_iter().all(|column| pinned.contains(column)),
    };
    let mut node = subquery;
    while matches!(node, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_)) {
        node = node.inputs()[0];
    }
    matches!(node, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.iter().any(varies))
}

fn with_whole_distinct(node: LogicalPlan, names: &AliasGenerator) -> SqlResult<Transformed<LogicalPlan>> {
    if aggregates(&node) || !is_split(&node) {
        return Ok(Transformed::no(node));
    }
    let node = keys::as_columns(node, &computed_key, names)?;
    if is_split(&node.data) {
        let reason = "a LATERAL subquery with DISTINCT or GROUP BY can meet the outer row only by equalities";
        return Err(refusal("lateral", reason, "JOIN on the condition, and put DISTINCT after the join"));
    }
    Ok(node)
}

fn aggregates(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty())
}

/// Whether the node is a grouping that would gain a column with several values for one outer row.
fn is_split(node: &LogicalPlan) -> bool {
    let keys = match node {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.clone(),
        LogicalPlan::Distinct(Distinct::All(input)) => match input.as_ref() {
            LogicalPlan::Projection(projection) => projection.expr.clone(),
            other => columns_of(other.schema()).collect(),
        },
        _ => return false,
    };
    let Compared { all, pinned } = Compared::below(node);
    all.difference(&pinned).any(|column| !keys.iter().any(|key| key.clone().unalias().try_as_col() == Some(column)))
}

/// The columns that filters compare with the outer row.
#[derive(Default)]
struct Compared {
    all: HashSet<Column>,
    /// Those that are left with one value.
    pinned: HashSet<Column>,
}

impl Compared {
    fn below(plan: &LogicalPlan) -> Self {
        let mut found = Self::default();
        for node in in_scope(plan) {
            for condition in correlations(node) {
                found.all.extend(condition.column_refs().into_iter().cloned());
                found.pinned.extend(pinned_by(condition, node.schema()).cloned());
            }
        }
        found
    }
}

/// What the condition makes equal to a value of the outer row.
fn own_side(condition: &Expr) -> Option<&Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) = condition else {
        return None;
    };
    [(left, right), (right, left)].into_iter().find(|(_, outer)| !outer.any_column_refs()).map(|(own, _)| own.as_ref())
}

fn pinned_by<'e>(condition: &'e Expr, schema: &DFSchema) -> Option<&'e Column> {
    match own_side(condition)? {
        Expr::Cast(cast) if keeps_apart(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => {
            cast.expr.try_as_col()
        }
        other => other.try_as_col(),
    }
}

/// Whether a cast never gives two values one result.
fn keeps_apart(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Timestamp};
    match (from, to) {
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (_, Decimal128(_, scale)) => from.is_integer() && *scale >= 0,
        (Decimal128(digits, _), Float64) => u32::from(*digits) <= f64::DIGITS,
        (Int8 | Int16 | Int32 | Float32, Float64) | (Date32, Timestamp(..)) => true,
        (Timestamp(from, _), Timestamp(to, _)) => from <= to,
        _ if to.is_string() => from.is_string() || from.is_integer() || *from == Date32,
        _ => from == to || (from.is_integer() && to.is_integer()),
    }
}

/// The side of an equality with the outer row that is computed from the subquery's own.
fn computed_key(condition: &Expr, schema: &DFSchema) -> Vec<Expr> {
    let is_computed =
        |own: &&Expr| own.any_column_refs() && !has_subquery(own) && pinned_by(condition, schema).is_none();
    own_side(condition).filter(is_computed).into_iter().cloned().collect()
}
