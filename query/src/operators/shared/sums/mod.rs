//! `sum` and `avg` that give the exact result or fail, where DataFusion's would wrap around.
//!
//! A total is kept wrapped, beside a *carry* that counts how often it has wrapped. Only a final result has to fit its
//! type, so it does not matter where the input was cut.

mod single;
mod total;
mod vectorized;

use std::sync::Arc;

use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DurationMicrosecondType,
    DurationMillisecondType, DurationNanosecondType, DurationSecondType, Field, FieldRef, Int64Type,
    IntervalDayTimeType, IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit, UInt64Type,
};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, internal_err};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, merge_schema};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan, ReversedUDAF,
    Signature, WindowFunctionDefinition,
};

use self::single::SingleSum;
use self::total::SumSpec;
use self::vectorized::GroupSums;
use crate::error::SqlResult;

/// `avg` adds decimals up in a type with 13 more digits, but there is none past 76.
const MAX_PRECISION_WITH_ROOM: u8 = 63;

/// A copy of `plan` in which no sum wraps around.
pub(crate) fn with_exact_sums(plan: &LogicalPlan) -> SqlResult<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
            return Ok(Transformed::no(node));
        }
        let input = merge_schema(&node.inputs());
        node.map_expressions(|expr| expr.transform_up(|part| exact_call(part, &input).map(Transformed::yes)))
    };
    plan.clone().transform_up_with_subqueries(rewrite).data()
}

/// Replaces the function if `call` is a built-in `sum` or `avg` that could wrap around.
pub(crate) fn exact_call(mut call: Expr, input: &DFSchema) -> SqlResult<Expr> {
    let (function, arguments) = match &mut call {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(over) => match &mut over.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &over.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(call),
        },
        _ => return Ok(call),
    };
    let is_average = function.inner().is::<Avg>();
    if is_average || function.inner().is::<Sum>() {
        let can_wrap = match arguments[0].get_type(input)? {
            DataType::Duration(_) => true,
            DataType::Decimal256(precision, _) if precision > MAX_PRECISION_WITH_ROOM => true,
            other => !is_average && !other.is_floating(),
        };
        if can_wrap {
            *function = Arc::new(ExactSum { original: function.clone(), is_average }.into());
        }
    }
    Ok(call)
}

/// Whether the last column of the function's partial result is a carry.
pub(crate) fn has_carry(function: &AggregateUDF, is_distinct: bool) -> bool {
    function.inner().is::<ExactSum>() && !is_distinct
}

/// The built-in function that `function` stands for, or else itself.
pub(crate) fn original(function: &AggregateUDF) -> &AggregateUDF {
    function.inner().downcast_ref::<ExactSum>().map_or(function, |exact| &exact.original)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ExactSum {
    /// The built-in function, which gives the name and the result's type.
    original: Arc<AggregateUDF>,
    is_average: bool,
}

/// Makes a `$accumulator` for the type of the call's argument.
macro_rules! of_argument_type {
    ($accumulator:ident, $function:ident, $call:ident) => {{
        macro_rules! of {
            ($type:ty) => {
                Ok(Box::new($accumulator::<$type>::new(SumSpec::new(&$call, $function.is_average))))
            };
        }
        match $call.expr_fields[0].data_type() {
            DataType::Int64 => of!(Int64Type),
            DataType::UInt64 => of!(UInt64Type),
            DataType::Decimal32(..) => of!(Decimal32Type),
            DataType::Decimal64(..) => of!(Decimal64Type),
            DataType::Decimal128(..) => of!(Decimal128Type),
            DataType::Decimal256(..) => of!(Decimal256Type),
            DataType::Duration(TimeUnit::Second) => of!(DurationSecondType),
            DataType::Duration(TimeUnit::Millisecond) => of!(DurationMillisecondType),
            DataType::Duration(TimeUnit::Microsecond) => of!(DurationMicrosecondType),
            DataType::Duration(TimeUnit::Nanosecond) => of!(DurationNanosecondType),
            DataType::Interval(IntervalUnit::YearMonth) => of!(IntervalYearMonthType),
            DataType::Interval(IntervalUnit::DayTime) => of!(IntervalDayTimeType),
            DataType::Interval(IntervalUnit::MonthDayNano) => of!(IntervalMonthDayNanoType),
            other => internal_err!("there is no exact sum of {other}"),
        }
    }};
}

impl AggregateUDFImpl for ExactSum {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn signature(&self) -> &Signature {
        self.original.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        self.original.return_type(arguments)
    }

    /// The state of a DISTINCT is its values. Any other has the count if it is an average, then the total and its
    /// carry.
    fn state_fields(&self, call: StateFieldsArgs) -> SqlResult<Vec<FieldRef>> {
        let total = total::total_type(call.input_fields[0].data_type(), call.return_type(), self.is_average);
        let parts = match (call.is_distinct, self.is_average) {
            (true, _) => vec![DataType::new_list(total, true)],
            (false, true) => vec![DataType::UInt64, total, DataType::Int64],
            (false, false) => vec![total, DataType::Int64],
        };
        let field = |(place, part)| Arc::new(Field::new(format!("{}[{place}]", call.name), part, true));
        Ok(parts.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> SqlResult<Box<dyn Accumulator>> {
        of_argument_type!(SingleSum, self, call)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> SqlResult<Box<dyn GroupsAccumulator>> {
        of_argument_type!(GroupSums, self, call)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
