//! LIMIT and DISTINCT ON as a filter on `row_number()`, and each OVER with one order.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, DistinctOn, Expr, Filter, Limit, LogicalPlan, Operator, SortExpr, Window, WindowFrameUnits,
    WindowFunctionDefinition, col, lit,
};

use super::named_as;
use crate::error::{SqlResult, refusal};
use crate::exprs::columns_of;
use crate::sql::constants::constant;
use crate::sql::row_scope::RowScope;

/// A `row_number()` of this name may count within any parts of the rows, so that no one key holds them all.
pub(crate) const BUCKET_RANK: &str = "__bucket_rank";
const RANK: &str = "__rank";

/// What takes the place of `node`, unless it is in a form that an operator reads. Its inputs have been cut out.
pub(crate) fn as_ranks(node: &LogicalPlan) -> SqlResult<Option<LogicalPlan>> {
    match node {
        LogicalPlan::Limit(limit) => limited(limit, &limit.input).map(Some),
        // Of rows that only append, the first to arrive can stay.
        LogicalPlan::Distinct(Distinct::On(on)) if on.sort_expr.is_some() || !RowScope::of(node).only_appends() => {
            first_of_each(on).map(Some)
        }
        LogicalPlan::Window(window) => one_order_each(window),
        _ => Ok(None),
    }
}

/// `input` with one more column, `name`.
pub(super) fn numbered(
    input: Arc<LogicalPlan>,
    keys: Vec<Expr>,
    order: Vec<SortExpr>,
    name: &str,
) -> SqlResult<LogicalPlan> {
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    (call.params.partition_by, call.params.order_by) = (keys, order);
    Window::try_new(vec![Expr::from(call).alias(name)], input).map(LogicalPlan::Window)
}

fn filtered(input: LogicalPlan, condition: Expr) -> SqlResult<LogicalPlan> {
    Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter)
}

/// `input` is that of `limit`, or below it on the way to its ORDER BY.
fn limited(limit: &Limit, input: &Arc<LogicalPlan>) -> SqlResult<LogicalPlan> {
    let (mut rows, order) = match input.as_ref() {
        LogicalPlan::Sort(sort) => (sort.input.clone(), sort.expr.clone()),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) if is_sorted(input) => {
            return input.with_new_exprs(input.expressions(), vec![limited(limit, &input.inputs()[0].clone().into())?]);
        }
        _ => (input.clone(), Vec::new()),
    };
    let (skip, fetch) = (limit.skip.as_deref().map_or(Some(0), row_count), limit.fetch.as_deref().and_then(row_count));
    let Some((skip, last)) = skip.zip(fetch).map(|(skip, fetch)| (skip as u64, skip.saturating_add(fetch) as u64))
    else {
        let reason = "in a result that changes, LIMIT must be there, and it and OFFSET must be numbers";
        return Err(refusal("limit", reason, "write it as in ORDER BY total DESC LIMIT 10"));
    };
    let schema = rows.schema().clone();
    // Rows that change are all kept, since any of them may rise to the top.
    if RowScope::of(&rows) == RowScope::Changes {
        let best =
            filtered(numbered(rows, Vec::new(), order.clone(), BUCKET_RANK)?, col(BUCKET_RANK).lt_eq(lit(last)))?;
        rows = Arc::new(best);
    }
    let mut condition = col(RANK).lt_eq(lit(last));
    if skip > 0 {
        condition = condition.and(col(RANK).gt(lit(skip)));
    }
    named_as(&schema, columns_of(&schema), filtered(numbered(rows, Vec::new(), order, RANK)?, condition)?)
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => is_sorted(plan.inputs()[0]),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

fn first_of_each(on: &DistinctOn) -> SqlResult<LogicalPlan> {
    let ranked = numbered(on.input.clone(), on.on_expr.clone(), on.sort_expr.clone().unwrap_or_default(), RANK)?;
    named_as(&on.schema, on.select_expr.clone(), filtered(ranked, col(RANK).lt_eq(lit(1_u64)))?)
}

/// DataFusion puts calls in one node if one sort serves them all. Frames that count rows are also kept apart from those
/// that go by values, since no one reach covers both.
fn one_order_each(window: &Window) -> SqlResult<Option<LogicalPlan>> {
    let order = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => {
            let has_frame =
                matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)) || call.fun.name().ends_with("_value");
            let is_by_values = has_frame && call.params.window_frame.units != WindowFrameUnits::Rows;
            Some((call.params.partition_by, call.params.order_by, is_by_values))
        }
        _ => None,
    };
    let is_as_first = |call: &Expr| order(call) == order(&window.window_expr[0]);
    let (first, others): (Vec<Expr>, Vec<Expr>) = window.window_expr.iter().cloned().partition(is_as_first);
    if others.is_empty() {
        return Ok(None);
    }
    let first = Arc::new(LogicalPlan::Window(Window::try_new(first, window.input.clone())?));
    named_as(&window.schema, columns_of(&window.schema), LogicalPlan::Window(Window::try_new(others, first)?)).map(Some)
}

/// The value of a constant that is a whole number, and not negative.
pub(crate) fn row_count(expr: &Expr) -> Option<i64> {
    let value = constant(expr)?;
    let whole = value.cast_to(&DataType::Int64).ok()?;
    let is_whole = whole.cast_to(&value.data_type()).ok()? == value;
    if let ScalarValue::Int64(Some(count @ 0..)) = whole { is_whole.then_some(count) } else { None }
}

/// A column, and a number that `condition` keeps it from passing.
pub(crate) fn upper_bound(condition: &Expr) -> Option<(&Column, i64)> {
    let (bounded, most) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let (bounded, op, bound) =
                if right.any_column_refs() { (right, op.swap()?, left) } else { (left, *op, right) };
            match op {
                Operator::Eq | Operator::LtEq => (bounded, row_count(bound)?),
                Operator::Lt => (bounded, (row_count(bound)? - 1).max(0)),
                _ => return None,
            }
        }
        Expr::Between(between) if !between.negated => (&between.expr, row_count(&between.high)?),
        Expr::InList(list) if !list.negated => {
            (&list.expr, list.list.iter().map(row_count).collect::<Option<Vec<_>>>()?.into_iter().max()?)
        }
        _ => return None,
    };
    match bounded.as_ref() {
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => cast.expr.try_as_col(),
        other => other.try_as_col(),
    }
    .map(|column| (column, most))
}
