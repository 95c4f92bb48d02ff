//! The constant that was added to a column, as in `max(ts + INTERVAL '5 seconds')`.

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};

use super::facts::{Fact, InputFacts};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shift(pub f64);

impl Fact for Shift {
    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let of = |operand: &Expr| inputs.fact(operand).map_or(0.0, |shift| shift.0);
        match expr {
            Expr::Literal(value, _) => amount(value).map(Self),
            Expr::BinaryExpr(sum) if sum.op == Operator::Plus => Some(Self(of(&sum.left) + of(&sum.right))),
            Expr::BinaryExpr(sum) if sum.op == Operator::Minus => Some(Self(of(&sum.left) - of(&sum.right))),
            Expr::Cast(cast) => inputs.fact(&cast.expr),
            Expr::AggregateFunction(call)
                if ["min", "max", "first_value", "last_value"].contains(&call.func.name()) =>
            {
                inputs.fact(call.params.args.first()?)
            }
            _ => None,
        }
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.filter(|_| one == other)
    }
}

/// A number, or an interval in seconds.
pub(crate) fn amount(value: &ScalarValue) -> Option<f64> {
    if let Ok(ScalarValue::Float64(number)) = value.cast_to(&DataType::Float64) {
        return number;
    }
    let ScalarValue::IntervalMonthDayNano(Some(interval)) =
        value.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()?
    else {
        return None;
    };
    Some((f64::from(interval.months) * 30.0 + f64::from(interval.days)) * 86_400.0 + interval.nanoseconds as f64 / 1e9)
}
