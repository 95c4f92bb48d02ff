//! Plans each call of an OVER. A call's operands become columns of the operator's input, so that a row on which one
//! fails is set aside before the shuffle.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchemaRef, ScalarValue};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::nth_value::nth_value_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, WindowFunctionDefinition};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

use super::frame::Frame;
use super::spec::{Argument, FrameAggregate, Function, Method};
use crate::error::{SqlResult, refusal};
use crate::operators::interface::shortened;
use crate::operators::shared::accumulators::{AccumulatorUse, Aggregation};
use crate::operators::shared::grouping::{InputColumns, over_input};
use crate::sql::constants::constant;

/// The built-in aggregates, by the start of their names, for which [`Method::Merging`] holds.
const MERGING: [&str; 9] = ["sum", "avg", "stddev", "var", "covar", "corr", "regr_", "bool_", "bit_"];

/// A function whose columns are still places in the input.
pub(super) enum Call {
    Plain(Function),
    Aggregate(Expr, Frame),
}

impl Call {
    pub fn of(call: &WindowFunction, schema: &DFSchemaRef, columns: &mut InputColumns) -> SqlResult<Self> {
        let (name, params) = (call.fun.name(), &call.params);
        let ignores_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
        let aggregate = |function: Arc<AggregateUDF>, columns: &mut InputColumns| {
            let (arguments, filter) = (params.args.clone(), params.filter.clone());
            let call = AggregateFunction::new_udf(
                function,
                arguments,
                params.distinct,
                filter,
                Vec::new(),
                params.null_treatment,
            );
            Ok(Self::Aggregate(
                over_input(&Expr::AggregateFunction(call), schema, columns)?,
                Frame::of(&params.window_frame)?,
            ))
        };
        if let WindowFunctionDefinition::AggregateUDF(function) = &call.fun {
            let is_of_all =
                params.args.iter().all(|argument| argument.as_literal().is_some_and(|value| !value.is_null()));
            return match name {
                "count" if is_of_all && !params.distinct && params.filter.is_none() => {
                    Ok(Self::Plain(Function::Count(Frame::of(&params.window_frame)?)))
                }
                _ => aggregate(function.clone(), columns),
            };
        }
        Ok(Self::Plain(match (name, &params.args[..]) {
            ("row_number", _) => Function::RowNumber,
            ("rank", _) => Function::Rank,
            ("dense_rank", _) => Function::DenseRank,
            ("lag" | "nth_value", _) if ignores_nulls => {
                let remedy = "take last_value(x) IGNORE NULLS OVER (...), and its lag() in an outer query";
                return Err(refusal("ignore", format!("{name} cannot IGNORE NULLS on a stream"), remedy));
            }
            ("lag", [value, rest @ ..]) => {
                let has_fraction = |kind: DataType| kind.is_numeric() && !kind.is_integer();
                if let Some(default) = rest.get(1)
                    && value.get_type(schema)?.is_integer()
                    && has_fraction(default.get_type(schema)?)
                {
                    let reason = "the default of lag takes the type of its integer, and would lose its fraction";
                    return Err(refusal("lag", reason, "give an integer, or write lag(CAST(x AS DOUBLE), ...)"));
                }
                let default = rest.get(1).map(|default| default.clone().cast_to(&value.get_type(schema)?, schema));
                Function::Lag {
                    column: columns.place_for(value.clone()),
                    rows: rest.first().map_or(Ok(1), |rows| count(name, rows, 0))?,
                    default: default.transpose()?.map(|default| columns.place_for(default)),
                }
            }
            ("first_value" | "last_value" | "nth_value", [value, rest @ ..]) => {
                let frame = Frame::of(&params.window_frame)?;
                let place = rest.first().map(|place| count(name, place, 1)).transpose()?.map_or(0, |place| place - 1);
                let place = (name != "last_value").then_some(place);
                if ignores_nulls || (frame.start.is_none() && place.is_some()) {
                    let functions = [first_value_udaf(), last_value_udaf()];
                    let function = functions.into_iter().find(|function| function.name() == name);
                    return aggregate(function.unwrap_or_else(nth_value_udaf), columns);
                }
                Function::Value { column: columns.place_for(value.clone()), frame, place }
            }
            _ => {
                let reason = format!("{name} needs rows after the current one, which on a stream may never come");
                let remedy = "use lag(), which gives the pair when its later row comes; or join the stream to itself \
                              with a bound; or apply it within closed windows, with PARTITION BY window_end";
                return Err(refusal(name, reason, remedy));
            }
        }))
    }

    /// `totals` counts the columns that running aggregates have taken so far.
    pub fn into_function(self, meaning: String, input: &SchemaRef, totals: &mut usize) -> SqlResult<Function> {
        let (call, frame) = match self {
            Self::Plain(function) => return Ok(function),
            Self::Aggregate(call, frame) => (call, frame),
        };
        let names = (meaning.clone(), shortened(meaning));
        let aggregation = Aggregation::new(names, call, input, AccumulatorUse::MergeGroups)?;
        let function = &aggregation.function;
        let has_small_state = !function.is_distinct() && aggregation.working_types.iter().all(|part| !part.is_nested());
        let is_merging = has_small_state && MERGING.iter().any(|start| function.fun().name().starts_with(start));
        let is_retracting = !aggregation.depends_on_order
            && ["count", "min", "max", "sum", "avg"].contains(&function.fun().name())
            && function.create_sliding_accumulator().is_ok();
        let method = match frame.start {
            None => Method::Running(std::mem::replace(totals, *totals + aggregation.state.len())),
            Some(_) if is_retracting => Method::Retracting,
            Some(_) if is_merging => Method::Merging,
            Some(_) => Method::Recomputing,
        };
        let place = |expr: &Arc<dyn PhysicalExpr>| expr.downcast_ref::<Column>().map(Column::index);
        let argument = |expr| place(expr).map_or_else(|| Argument::Constant(Arc::clone(expr)), Argument::Column);
        let (arguments, filter) =
            (aggregation.arguments.iter().map(argument).collect(), aggregation.filter.as_ref().and_then(place));
        Ok(Function::Aggregate(Box::new(FrameAggregate { aggregation, arguments, filter, frame, method })))
    }
}

fn count(name: &str, expr: &Expr, least: i64) -> SqlResult<i64> {
    match constant(expr).and_then(|value| value.cast_to(&DataType::Int64).ok()) {
        Some(ScalarValue::Int64(Some(count))) if count >= least => Ok(count),
        _ => Err(refusal(
            name,
            format!("{name} needs a constant of {least} or more on a stream"),
            "write a number there",
        )),
    }
}

impl Function {
    /// Every column that the function reads.
    pub(super) fn columns_mut(&mut self) -> Vec<&mut usize> {
        match self {
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::Count(_) => Vec::new(),
            Self::Lag { column, default, .. } => [column].into_iter().chain(default).collect(),
            Self::Value { column, .. } => vec![column],
            Self::Aggregate(call) => {
                let column =
                    |argument| if let &mut Argument::Column(ref mut column) = argument { Some(column) } else { None };
                call.arguments.iter_mut().filter_map(column).chain(&mut call.filter).collect()
            }
        }
    }

    /// How far back the function looks, apart from what a key's summary tells it.
    pub(super) fn frame(&self) -> Frame {
        let rows = |start| Frame { is_range: false, start, end: 0 };
        match self {
            Self::RowNumber | Self::Rank | Self::DenseRank => rows(None),
            Self::Lag { rows: back, .. } => rows(Some(*back)),
            Self::Value { frame, .. } | Self::Count(frame) => *frame,
            Self::Aggregate(call) => call.frame,
        }
    }
}
