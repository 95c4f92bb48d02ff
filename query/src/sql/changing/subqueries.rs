//! Subqueries as joins.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, lit, when};
use datafusion::optimizer::{Optimizer, OptimizerContext};

use super::named_as;
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;
use crate::sql::flow::{any_expr, any_node, flows, is_subquery};
use crate::sql::optimizer;
use crate::sql::scalar_subqueries::{self, ONE_ROW, may_have_several_rows};
use crate::sql::stream_joins::reads_only;

const PREPARING_RULES: [&str; 2] = ["rewrite_set_comparison", "prepare_correlations"];
const NULLS: &str = "__nulls";
const IS_NULL: &str = "__is_null";

pub(super) fn as_joins(plan: LogicalPlan, session: &SessionState) -> SqlResult<LogicalPlan> {
    if !any_node(&plan, |node| any_expr(node, is_subquery) || matches!(node, LogicalPlan::Subquery(_))) {
        return Ok(plan);
    }
    let is_unbounded =
        |expr: &Expr| matches!(expr, Expr::ScalarSubquery(of) if flows(&of.subquery) && may_have_several_rows(of));
    if any_node(&plan, |node| any_expr(node, is_unbounded)) {
        let reason = "a subquery that stands for one value may have several rows";
        return Err(refusal("select", reason, ONE_ROW));
    }
    let is_wanted = |name: &str| PREPARING_RULES.contains(&name) || optimizer::DECORRELATING_RULES.contains(&name);
    let rules = optimizer::rules().into_iter().filter(|rule| is_wanted(rule.name()));
    let context = OptimizerContext::new_with_config_options(session.config_options().clone());
    Optimizer::with_rules(rules.collect()).optimize(scalar_subqueries::checked(plan)?, &context, |_, _| {})
}

/// `x IN (SELECT y ...)` is unknown where no `y` equals `x`, and one of them is null. A second join finds that.
pub(super) fn null_aware_as_two(join: Join) -> SqlResult<LogicalPlan> {
    let written = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let mut parts = Vec::from_iter(written.chain(join.filter.clone().into_iter().flat_map(split_conjunction_owned)));
    let (x, y) = match (!parts.is_empty()).then(|| parts.remove(0)) {
        Some(Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }))
            if join.null_aware_value_keys <= 1 && reads_only(&right, &join.right) =>
        {
            (*left, *right)
        }
        _ => return Err(refusal("in", "IN with several columns cannot run on a stream here", "use [NOT] EXISTS")),
    };
    let correlation = conjunction(parts);
    let is_read = |column: &Column| correlation.as_ref().is_some_and(|of| of.column_refs().contains(column));
    let read = Vec::from_iter(join.right.schema().columns().into_iter().filter(is_read));
    let selected =
        read.iter().enumerate().map(|(place, column)| Expr::Column(column.clone()).alias(format!("c{place}")));
    let nulls = LogicalPlanBuilder::from(join.right.clone()).project(selected.chain([y.is_null().alias(IS_NULL)]))?;
    let nulls = nulls.distinct()?.alias(NULLS)?.build()?;

    let of_nulls = |name: &str| Expr::Column(Column::new(Some(NULLS), name));
    let moved = |part: Expr| {
        let place = read.iter().position(|column| part.try_as_col() == Some(column));
        Ok(place.map_or(Transformed::no(part), |place| Transformed::yes(of_nulls(&format!("c{place}")))))
    };
    let correlation = correlation.map(|correlation| correlation.transform_up(moved).data()).transpose()?;
    let is_unknown = conjunction(correlation.into_iter().chain([x.is_null().or(of_nulls(IS_NULL))]));
    let Join { join_type, join_constraint, null_equality, ref schema, .. } = join;
    let schema = schema.clone();
    let first = Arc::new(LogicalPlan::Join(Join { null_aware: false, ..join }));
    let both =
        Join::try_new(first, nulls.into(), Vec::new(), is_unknown, join_type, join_constraint, null_equality, false)?;
    if join_type != JoinType::LeftMark {
        return Ok(LogicalPlan::Join(both));
    }
    let mut columns = Vec::from_iter(columns_of(&both.schema));
    let marks = columns.split_off(columns.len() - 2);
    let mark = when(marks[0].clone(), lit(true))
        .when(marks[1].clone(), lit(ScalarValue::Boolean(None)))
        .otherwise(lit(false))?;
    named_as(&schema, columns.into_iter().chain([mark]), LogicalPlan::Join(both))
}
