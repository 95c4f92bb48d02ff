//! The functions of an OVER, computed for consecutive rows of one key.
//!
//! A row's result must not depend on where those rows begin. So an aggregate that rounds as it goes is computed afresh
//! for each frame, or from the key's first row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::partition;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit, when,
};
use datafusion::physical_expr::aggregate::LoweredAggregate;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_planner::create_window_expr;

use super::refolded::refolded;
use crate::batch::evaluate_all;
use crate::error::SqlResult;
use crate::operators::over::sliding::{Operands, arrays};
use crate::operators::shared::accumulators::{AccumulatorUse, Aggregation, lowered};
use crate::operators::shared::grouping::InputColumns;
use crate::operators::shared::{signed, sums};
use crate::operators::top_n::Ranking;
use crate::sql::changing::row_count;
use crate::sql::constants::{constant, micros_of};
use crate::sql::local_time::is_utc;

/// About how many rows lie between two summaries.
const SUMMARY_ROWS: usize = 256;

#[derive(Debug)]
pub(super) struct Functions {
    all: Vec<Function>,
    pub reach: Reach,
    /// Of the keys and the values.
    pub schema: SchemaRef,
    /// The places of the columns of ORDER BY.
    order: Range<usize>,
}

#[derive(Debug)]
enum Function {
    Library(Arc<dyn WindowExpr>),
    Rank(Ranking),
    /// Over all rows up to the current one, or up to its last peer.
    Running {
        call: LoweredAggregate,
        has_peers: bool,
    },
}

/// How far from a change the results may change, added to how far from those rows their functions look.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reach {
    pub rows: i64,
    /// In the units of the one column of ORDER BY.
    pub span: Option<u64>,
    /// All later rows change, and a [`Summary`] can stand for the earlier ones.
    pub is_running: bool,
    pub is_whole: bool,
}

/// Each with the place of the row that it is before.
type Summaries = Vec<(usize, Summary)>;

/// What the running functions know of the rows before some row, none of which is its peer.
#[derive(Clone, Default)]
pub(super) struct Summary {
    rows: u64,
    peer_groups: u64,
    /// By function. Empty before the key's first row.
    states: Vec<Vec<ScalarValue>>,
}

/// `call` for the rows of one key, with all that can fail on a row moved into the operator's input.
pub(super) fn over_columns(call: &WindowFunction, columns: &mut InputColumns) -> SqlResult<WindowFunction> {
    let mut call = call.clone();
    let filter = call.params.filter.take().map(|filter| *filter);
    for argument in &mut call.params.args {
        *argument = match (constant(argument), &filter) {
            (Some(value), _) => lit(value),
            (None, Some(filter)) if argument.try_as_col().is_none() => {
                columns.column_for(when(filter.clone(), argument.clone()).end()?)
            }
            (None, _) => columns.column_for(argument.clone()),
        };
    }
    call.params.filter = filter.map(|filter| Box::new(columns.column_for(filter)));
    call.params.order_by.iter_mut().for_each(|sort| sort.expr = columns.column_for(sort.expr.clone()));
    call.params.partition_by.clear();
    Ok(call)
}

impl Functions {
    /// `calls` are from [`over_columns`].
    pub fn new(calls: Vec<WindowFunction>, schema: &SchemaRef, order: Range<usize>) -> SqlResult<Self> {
        let mut functions = Self { all: Vec::new(), reach: Reach::default(), schema: schema.clone(), order };
        for call in calls {
            let function = functions.plan(call)?;
            functions.reach.is_running |= !matches!(function, Function::Library(_));
            functions.all.push(function);
        }
        Ok(functions)
    }

    fn plan(&mut self, mut call: WindowFunction) -> SqlResult<Function> {
        if let Some(ranking) = Ranking::of(&call.clone().into()) {
            return Ok(Function::Rank(ranking));
        }
        let (schema, params) = (DFSchema::try_from(self.schema.clone())?, call.params.clone());
        let (frame, ignores_nulls) = (&params.window_frame, params.null_treatment == Some(NullTreatment::IgnoreNulls));
        match (&call.fun, call.fun.name()) {
            (WindowFunctionDefinition::AggregateUDF(function), _) => {
                let aggregate = |function, is_distinct| {
                    let (arguments, filter) = (params.args.clone(), params.filter.clone());
                    Expr::AggregateFunction(AggregateFunction::new_udf(
                        function,
                        arguments,
                        is_distinct,
                        filter,
                        Vec::new(),
                        params.null_treatment,
                    ))
                };
                let written = aggregate(function.clone(), params.distinct);
                let plain =
                    Aggregation::new(Default::default(), written.clone(), &self.schema, AccumulatorUse::MergeGroups);
                let is_exact = plain.is_ok_and(|plain| {
                    !plain.depends_on_order && !params.distinct && plain.function.create_sliding_accumulator().is_ok()
                });
                let exact = if is_exact { Some(function.clone()) } else { signed::of_totals(&written, &self.schema)? };
                let is_running = frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow;
                match exact {
                    Some(exact) if is_running => {
                        let has_peers = frame.units != WindowFrameUnits::Rows;
                        return Ok(Function::Running {
                            call: lowered(aggregate(exact, false), &self.schema)?,
                            has_peers,
                        });
                    }
                    Some(exact) => call.fun = exact.into(),
                    None if frame.start_bound.is_unbounded() => {}
                    None => (call.fun, call.params.distinct) = (refolded(written, &self.schema)?.into(), false),
                }
                self.widen(frame);
            }
            (_, "first_value" | "last_value" | "nth_value") => self.widen(frame),
            (_, "lag" | "lead") if !ignores_nulls => match params.args.get(1).map_or(Some(1), row_count) {
                Some(rows) => self.reach.rows = self.reach.rows.saturating_add(rows),
                None => self.reach.is_whole = true,
            },
            _ => self.reach.is_whole = true,
        }
        let (props, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        Ok(Function::Library(create_window_expr(&sums::exact_call(call.into(), &schema)?, &schema, &props, &context)?))
    }

    fn widen(&mut self, frame: &WindowFrame) {
        let is_range = frame.units == WindowFrameUnits::Range;
        let distance = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Some(0),
            WindowFrameBound::Preceding(value) | WindowFrameBound::Following(value) => {
                micros_of(value).filter(|micros| *micros >= 0).or_else(|| row_count(&lit(value.clone())))
            }
        };
        let is_measured = match &self.schema.fields()[self.order.clone()] {
            [only] => match only.data_type() {
                DataType::Timestamp(TimeUnit::Microsecond, zone) => zone.as_deref().is_none_or(is_utc),
                other => other.is_signed_integer(),
            },
            _ => false,
        };
        match distance(&frame.start_bound).zip(distance(&frame.end_bound)).map(|(start, end)| start.saturating_add(end))
        {
            Some(rows) if frame.units == WindowFrameUnits::Rows => {
                self.reach.rows = self.reach.rows.saturating_add(rows)
            }
            Some(span) if is_range && is_measured => {
                self.reach.span = Some(self.reach.span.unwrap_or(0).saturating_add(span as u64));
            }
            _ => self.reach.is_whole = true,
        }
    }

    /// A column for each function, and some summaries. `before` stands for what precedes `rows`, which are not empty.
    pub fn evaluate(&self, rows: &RecordBatch, before: &Summary) -> SqlResult<(Vec<ArrayRef>, Summaries)> {
        let peers = match &rows.columns()[self.order.clone()] {
            order if order.is_empty() || !self.reach.is_running => std::iter::once(0..rows.num_rows()).collect(),
            order => partition(order)?.ranges(),
        };
        let mut summaries: Vec<(usize, Summary)> = Vec::new();
        for (number, group) in (0..).zip(&peers).filter(|_| !self.reach.is_whole) {
            if group.start >= summaries.last().map_or(0, |last| last.0) + SUMMARY_ROWS {
                let (rows, peer_groups) = (before.rows + group.start as u64, before.peer_groups + number);
                summaries.push((group.start, Summary { rows, peer_groups, states: vec![Vec::new(); self.all.len()] }));
            }
        }
        let mut column = |(place, function): (usize, &Function)| match function {
            Function::Library(function) => function.evaluate(rows),
            Function::Rank(ranking) => {
                let rank = |(number, group): (u64, &Range<usize>)| {
                    let (first, dense) = (before.rows + group.start as u64 + 1, before.peer_groups + number + 1);
                    (0..group.len() as u64).map(move |peer| [first + peer, first, dense][*ranking as usize])
                };
                Ok(Arc::new(UInt64Array::from(Vec::from_iter((0..).zip(&peers).flat_map(rank)))) as ArrayRef)
            }
            Function::Running { call, has_peers } => {
                let passes =
                    evaluate_all(call.filter.as_slice(), rows)?.first().map(|passes| passes.as_boolean().clone());
                let operands = Operands { arguments: evaluate_all(&call.aggregate.expressions(), rows)?, passes };
                let (mut total, mut results) = (call.aggregate.create_accumulator()?, Vec::new());
                before.states.get(place).into_iter().try_for_each(|state| total.merge_batch(&arrays(state)?))?;
                let mut summaries = summaries.iter_mut().peekable();
                for group in &peers {
                    if let Some((_, summary)) = summaries.next_if(|(start, _)| *start == group.start) {
                        summary.states[place] = total.state()?.into_iter().map(ScalarValue::compacted).collect();
                    }
                    let step = if *has_peers { group.len() } else { 1 };
                    for first in group.clone().step_by(step) {
                        operands.add_to(total.as_mut(), first..first + step)?;
                        results.extend(std::iter::repeat_n(total.evaluate()?, step));
                    }
                }
                ScalarValue::iter_to_array(results)
            }
        };
        let columns = self.all.iter().enumerate().map(&mut column).collect::<SqlResult<_>>()?;
        Ok((columns, summaries))
    }
}
