//! Plans the keys, aggregates and output of a GROUP BY.

use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchemaRef, internal_err};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use super::columns::{InputColumns, by_meaning, is_same};
use super::node::{Grouping, WindowKey};
use crate::error::SqlResult;
use crate::functions::checked;
use crate::meaning::type_name;
use crate::operators::interface::{Label, OutputLayout};
use crate::operators::shared::accumulators::{AccumulatorUse, Aggregation, GroupBy};
use crate::sql::bounds::Edge;

/// Gives the plan of the input too. With a `window`, the operator works out the bounds, and they are not keys. Over
/// weights, the last aggregate is the group's number of rows.
pub(crate) fn plan_aggregates(
    grouping: &Grouping,
    window: Option<WindowKey>,
    usage: AccumulatorUse,
    output: SchemaRef,
) -> SqlResult<(GroupBy, LogicalPlan)> {
    let mut columns = grouping.input_columns(window.map(|window| window.key), window.map(|window| window.windowing))?;
    let calls = by_meaning(grouping.aggregates.iter().map(|call| Ok((meaning_of_call(grouping, call)?, call))))?;
    let keys: Vec<&Expr> = columns.keys().iter().map(|key| key.expr).collect();
    let output = output_layout(grouping, window, &keys, &calls.values().copied().collect::<Vec<_>>(), output)?;

    let calls = calls.into_iter().map(|(meaning, call)| {
        Ok(((meaning, grouping.label(call)?), over_input(call, grouping.input.schema(), &mut columns)?))
    });
    let mut calls = calls.collect::<SqlResult<Vec<_>>>()?;
    let keys = columns.key_fields();
    let (plan, mut input) = columns.project()?;
    if usage == (AccumulatorUse::Changing { has_weights: true }) {
        input = input.weighted();
        calls.push((("rows".to_owned(), "count(*)".to_owned()), count(lit(1_i64))));
    }
    let aggregations = calls.into_iter().map(|(names, call)| Aggregation::new(names, call, input.schema(), usage));
    let aggregations = aggregations.collect::<SqlResult<_>>()?;
    Ok((GroupBy { keys, aggregations, input, output }, plan))
}

/// A store computes the window's start and end if there is a `window`, then `keys`, then `calls`. The query reads its
/// keys and aggregates in the order in which it wrote them.
fn output_layout(
    grouping: &Grouping,
    window: Option<WindowKey>,
    keys: &[&Expr],
    calls: &[&Expr],
    schema: SchemaRef,
) -> SqlResult<OutputLayout> {
    let first_key = if window.is_some() { Edge::BOTH.len() } else { 0 };
    let first_call = first_key + keys.len();
    let (mut sources, mut labels) = (Vec::new(), Vec::new());
    for (column, (key, lineage)) in grouping.traced_keys().enumerate() {
        let edge = window.and_then(|window| lineage.edge_of(window.windowing));
        sources.push(edge.map_or_else(|| first_key + place_of(key, keys.iter().copied()), |edge| edge as usize));
        labels.extend(edge.map(|edge| Label { name: edge.column().to_owned(), column }));
    }
    sources.extend(grouping.aggregates.iter().map(|call| first_call + place_of(call, calls.iter().copied())));
    for key in keys {
        labels.push(Label { name: grouping.label(key)?, column: place_of(key, grouping.keys.iter()) });
    }
    Ok(OutputLayout::new(schema, sources, labels))
}

fn place_of<'e>(expr: &Expr, among: impl Iterator<Item = &'e Expr>) -> usize {
    among.take_while(|known| !is_same(known, expr)).count()
}

fn meaning_of_call(grouping: &Grouping, call: &Expr) -> SqlResult<String> {
    let AggregateFunction { params, .. } = aggregate_call(call)?;
    let read = params.args.iter().chain(params.order_by.iter().map(|sort| &sort.expr));
    let types = read.filter(|argument| argument.any_column_refs());
    let types = types.map(|argument| Ok(format!(" {}", type_name(&argument.get_type(grouping.input.schema())?))));
    Ok(format!("{}{}", grouping.trace(call)?.meaning.text()?, types.collect::<SqlResult<String>>()?))
}

/// The call with all that can fail on a row moved into the operator's input, where the row can be set aside.
pub(crate) fn over_input(call: &Expr, schema: &DFSchemaRef, columns: &mut InputColumns) -> SqlResult<Expr> {
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let mut call = aggregate_call(call)?;
    let filter = call.params.filter.take().map(|filter| *filter);
    let sort_keys = call.params.order_by.iter_mut().map(|sort| &mut sort.expr);
    for argument in call.params.args.iter_mut().chain(sort_keys) {
        let checked = checked::constants(argument.clone(), schema)?.data;
        *argument = match (simplifier.simplify(checked)?, &filter) {
            // Some functions insist on a literal.
            (constant @ Expr::Literal(..), _) => constant,
            (column @ Expr::Column(_), _) => columns.column_for(column),
            // As it was written, because folding its constants would make them inexact.
            (_, Some(filter)) => columns.column_for(when(filter.clone(), argument.clone()).end()?),
            (_, None) => columns.column_for(argument.clone()),
        };
    }
    call.params.filter = filter.map(|filter| Box::new(columns.column_for(filter)));
    Ok(Expr::AggregateFunction(call))
}

fn aggregate_call(call: &Expr) -> SqlResult<AggregateFunction> {
    match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Ok(call),
        other => internal_err!("{other} is not an aggregate"),
    }
}
