//! Gives a marked join its merged columns, and takes them away again.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, NullEquality, TableReference};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::{MARK, STARRED};
use crate::error::{SqlResult, refusal};
use crate::exprs::{columns_of, rewrite_keeping_names};

#[derive(Debug)]
pub(in crate::sql) struct MergedColumns;

impl RelationPlanner for MergedColumns {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> SqlResult<RelationPlanning> {
        match table {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) } if alias.name.value.starts_with(MARK) => {
                let join = context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?;
                let plan = with_merged_columns(join, &alias.name.value)?;
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

/// A merged column comes before those that it stands for, by place and by its table's name. An empty join on top says
/// that they are one, as the pairs of any `USING` do.
fn with_merged_columns(join: LogicalPlan, table: &str) -> SqlResult<LogicalPlan> {
    let (pairs, kind) = match &join {
        LogicalPlan::Join(Join { on, filter: None, join_type, .. }) => (on, *join_type),
        LogicalPlan::AsOfJoin(join) => (&join.on, JoinType::Left),
        _ => return Err(refusal("using", "USING cannot compare columns of this type", "write the condition with ON")),
    };
    let (mut columns, mut stands_for) = (Vec::from_iter(columns_of(join.schema())), Vec::new());
    let mut done = Vec::new();
    for (left, right) in pairs.iter().cloned() {
        let Some(key) = left.try_as_col().map(|key| key.name.clone()).filter(|key| !done.contains(key)) else {
            continue;
        };
        let (merged, own) =
            (Column::new(Some(TableReference::bare(table)), &key), join.schema().columns_with_unqualified_name(&key));
        let is_own = |column: &Expr| column.try_as_col().is_some_and(|column| own.contains(column));
        let value = match kind {
            JoinType::Full => coalesce(vec![left, right]),
            JoinType::Right => right,
            _ => left,
        };
        let value = value.alias_qualified(merged.relation.clone(), &key);
        if table.ends_with(STARRED) {
            // It takes the place in which `*` lists the key of a join that is not marked.
            let place = columns.iter().position(|column| column.try_as_col() == own.iter().min()).unwrap_or(0);
            columns.insert(place, value);
            columns.retain(|column| !is_own(column));
            columns.extend(own.iter().cloned().map(Expr::Column));
        } else {
            columns.insert(columns.iter().position(is_own).unwrap_or(0), value);
        }
        stands_for.extend(own.into_iter().map(|column| (Expr::Column(merged.clone()), Expr::Column(column))));
        done.push(key);
    }
    if stands_for.is_empty() {
        return Ok(join);
    }
    let rows = Arc::new(LogicalPlanBuilder::from(join).project(columns)?.build()?);
    let nothing = Arc::new(LogicalPlanBuilder::empty(true).build()?);
    let (using, nulls) = (JoinConstraint::Using, NullEquality::NullEqualsNothing);
    Join::try_new(rows, nothing, stands_for, None, JoinType::Inner, using, nulls, false).map(LogicalPlan::Join)
}

/// Leaves the joins as they were written, so that a condition in `WHERE` still reaches them.
pub(in crate::sql) fn unmark(plan: LogicalPlan) -> SqlResult<LogicalPlan> {
    let mut values = HashMap::new();
    let unmark_one = |node: LogicalPlan| {
        if let LogicalPlan::Join(Join { left, right, on, .. }) = &node
            && let (LogicalPlan::Projection(rows), false, true) =
                (&**left, on.is_empty(), right.schema().fields().is_empty())
        {
            let computed = rows.schema.columns().into_iter().zip(&rows.expr);
            let computed = computed.filter(|(_, expr)| matches!(expr, Expr::Alias(_)));
            values.extend(computed.map(|(column, expr)| (column, expr.clone().unalias())));
            return Ok(Transformed::yes(LogicalPlan::clone(&rows.input)));
        }
        if values.is_empty() || node.inputs().is_empty() {
            return Ok(Transformed::no(node));
        }
        let input = merge_schema(&node.inputs());
        let value_of = |expr: Expr| {
            let value =
                expr.try_as_col().filter(|column| !input.has_column(column)).and_then(|column| values.get(column));
            Ok(value.cloned().map_or(Transformed::no(expr), Transformed::yes))
        };
        let mut node = rewrite_keeping_names(node, |expr| expr.transform_up(value_of))?.data;
        if let LogicalPlan::Join(join) = &mut node
            && join.on.iter().any(|(left, right)| left.try_as_col().and(right.try_as_col()).is_none())
        {
            join.join_constraint = JoinConstraint::On;
        }
        node.recompute_schema().map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(unmark_one).data()
}
