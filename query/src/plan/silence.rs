//! Refuses a condition that waits for time to pass, above an aggregate that gives a group only when a row arrives.

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use super::flow::any_node;
use crate::error::{SqlResult, refusal};
use crate::functions::clock::{Reading, reading};
use crate::sql::exprs::{literal_text, operands};
use crate::sql::facts::{self, Fact, Inputs};
use crate::sql::leaf::{Input, Leaf};

/// What a value does while time passes and its group gets no row. A condition rises when it becomes true.
#[derive(Clone, Copy, Debug, Default)]
struct Drift {
    rises: bool,
    falls: bool,
    reads_group: bool,
    /// The constant that is added to the present and to the group's time, if it is known. Only its sign is used.
    offset: Option<f64>,
}

impl Drift {
    fn opposite(self) -> Self {
        Self { rises: self.falls, falls: self.rises, offset: self.offset.map(|offset| -offset), ..self }
    }

    fn and(self, other: Self) -> Self {
        Self {
            rises: self.rises || other.rises,
            falls: self.falls || other.falls,
            reads_group: self.reads_group || other.reads_group,
            // Of two values of the group, one may be a timeout.
            offset: self
                .offset
                .zip(other.offset)
                .map(|(a, b)| a + b)
                .filter(|_| !(self.reads_group && other.reads_group)),
        }
    }

    fn stopped(self) -> Self {
        Self { rises: false, falls: false, offset: None, ..self }
    }

    /// Of the condition that this is the greater. A bound at the present or after it only guards against wrong clocks.
    fn exceeds(self, other: Self) -> Self {
        let Self { rises, falls, reads_group, offset } = self.and(other.opposite());
        Self {
            rises: rises && reads_group && offset.is_none_or(|offset| offset < 0.0),
            falls: falls && reads_group && offset.is_none_or(|offset| offset > 0.0),
            reads_group,
            offset: None,
        }
    }

    /// Of a product or a quotient. The present or a group's time that is only scaled gains no offset.
    fn scaled(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        let offset = self.offset.zip(other.offset).map(|(one, other)| by(one, other));
        Self { offset: offset.filter(|offset| offset.is_finite()), ..self.and(other) }
    }
}

/// A number, or an interval in seconds.
fn amount(value: &ScalarValue) -> Option<f64> {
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

impl Fact for Drift {
    fn of_leaf(leaf: &Leaf, _: usize) -> Option<Self> {
        matches!(leaf.input, Input::Stage(_)).then_some(Self {
            reads_group: true,
            offset: Some(0.0),
            ..Self::default()
        })
    }

    fn derive(expr: &Expr, inputs: &Inputs<Self>) -> Option<Self> {
        let drifts: Vec<Self> = operands(expr).into_iter().map(|part| inputs.fact(part).unwrap_or_default()).collect();
        let all = drifts.iter().copied().reduce(Self::and).unwrap_or_default();
        let following = |place: usize| Self { offset: drifts.get(place).and_then(|drift| drift.offset), ..all };
        Some(match expr {
            _ if matches!(reading(expr), Some(Reading::Now | Reading::Date)) => {
                Self { rises: true, offset: Some(0.0), ..all }
            }
            Expr::Literal(value, _) => Self { offset: amount(value), ..all },
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Gt | Operator::GtEq => drifts[0].exceeds(drifts[1]),
                Operator::Lt | Operator::LtEq => drifts[1].exceeds(drifts[0]),
                Operator::Minus => drifts[0].and(drifts[1].opposite()),
                Operator::Multiply => drifts[0].scaled(drifts[1], |one, other| one * other),
                Operator::Divide => drifts[0].scaled(drifts[1], |one, other| one / other),
                Operator::Plus | Operator::And | Operator::Or => all,
                _ => all.stopped(),
            },
            // A range that ends at the present is about what is recent.
            Expr::Between(between) if between.negated => drifts[1].exceeds(drifts[0]).and(all.stopped()),
            Expr::Not(_) | Expr::Negative(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) => all.opposite(),
            Expr::Cast(_) | Expr::TryCast(_) | Expr::IsTrue(_) | Expr::IsNotFalse(_) => all,
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("to_unixtime" | "coalesce" | "abs", _) => following(0),
                ("date_trunc" | "date_bin" | "timezone", _) => following(1),
                // The hour of the day comes round again, and that of a duration does not.
                ("date_part", [unit, time])
                    if literal_text(unit).is_some_and(|unit| unit.eq_ignore_ascii_case("epoch"))
                        || matches!(time.get_type(&inputs.schema), Ok(DataType::Duration(_))) =>
                {
                    following(1)
                }
                (name, [_]) if name.starts_with("to_timestamp") || ["from_unixtime", "to_date"].contains(&name) => all,
                _ => all.stopped(),
            },
            _ => all.stopped(),
        })
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let (one, other) = (one.unwrap_or_default(), other.unwrap_or_default());
        Some(Self { offset: one.offset.filter(|_| one.offset == other.offset), ..one.and(other) })
    }
}

/// `plan` is all that is above an aggregate in `update` mode.
pub(super) fn check(plan: &LogicalPlan) -> SqlResult<()> {
    let waits = |drift: Option<Drift>| drift.is_some_and(|drift| drift.rises && drift.reads_group);
    let is_waiting_filter = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(filter) if waits(Inputs::of(node).fact(&filter.predicate)));
    let deletes = plan.schema().fields().iter().position(|field| field.name() == "_delete");
    if any_node(plan, is_waiting_filter) || deletes.is_some_and(|column| waits(facts::columns(plan)[column])) {
        return Err(refusal(
            "now",
            "this condition becomes true as time passes, but mode = \"update\" looks at a group only when it gets a row, \
             so a key that falls silent would never be found",
            "to detect silence, use mode = \"append\" and GROUP BY the key and window_end over session(TABLE, now(), \
             INTERVAL '5 seconds'), which writes a row once the key has been silent for that long",
        ));
    }
    Ok(())
}
