//! Refuses a condition that waits for time to pass, above an aggregate that gives a group only when a row arrives.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};

use crate::error::{SqlResult, refusal};
use crate::exprs::{literal_text, operands};
use crate::functions::clock::{ClockReading, reading};
use crate::sql::facts::{self, Fact, InputFacts};
use crate::sql::flow::any_node;
use crate::sql::leaf::{Leaf, LeafInput};
use crate::sql::shifts::amount;

/// What a value does while time passes and its group gets no row. A condition rises when it becomes true.
#[derive(Clone, Copy, Debug, Default)]
struct Drift {
    rises: bool,
    falls: bool,
    reads_group: bool,
    /// Cut back to the start of its day or another period, so that it lags behind the time that it was made of.
    is_truncated: bool,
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
            is_truncated: self.is_truncated || other.is_truncated,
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

    /// How the condition `self > other` moves with time. A bound at the present or after it only guards against wrong
    /// clocks.
    fn exceeds(self, other: Self, or_equals: bool) -> Self {
        let Self { rises, falls, reads_group, offset, .. } = self.and(other.opposite());
        // `ts < current_date` and `day < current_date` wait for midnight, and `day <= current_date` does not.
        let lags = self.is_truncated && !(or_equals && other.is_truncated);
        let other_lags = other.is_truncated && (or_equals || !self.is_truncated);
        Self {
            rises: rises && reads_group && offset.is_none_or(|offset| offset < 0.0 || (offset == 0.0 && lags)),
            falls: falls && reads_group && offset.is_none_or(|offset| offset > 0.0 || (offset == 0.0 && other_lags)),
            reads_group,
            ..Self::default()
        }
    }

    fn truncated(self) -> Self {
        Self { is_truncated: true, ..self }
    }

    /// How a product or a quotient moves with time. The present or a group's time that is only scaled gains no offset.
    fn scaled(self, other: Self, by: fn(f64, f64) -> f64) -> Self {
        let offset = self.offset.zip(other.offset).map(|(one, other)| by(one, other));
        Self { offset: offset.filter(|offset| offset.is_finite()), ..self.and(other) }
    }
}

impl Fact for Drift {
    fn of_leaf(leaf: &Leaf, column: usize) -> Option<Self> {
        matches!(leaf.input, LeafInput::Stage(_)).then_some(Self {
            reads_group: true,
            is_truncated: leaf.schema.field(column).data_type() == &DataType::Date32,
            offset: Some(leaf.shifts.get(column).copied().flatten().unwrap_or(0.0)),
            ..Self::default()
        })
    }

    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let drifts: Vec<Self> = operands(expr).into_iter().map(|part| inputs.fact(part).unwrap_or_default()).collect();
        let all = drifts.iter().copied().reduce(Self::and).unwrap_or_default();
        let following = |place: usize| Self { offset: drifts.get(place).and_then(|drift| drift.offset), ..all };
        Some(match expr {
            _ if matches!(reading(expr), Some(ClockReading::Now | ClockReading::Date)) => {
                Self { rises: true, is_truncated: reading(expr) == Some(ClockReading::Date), offset: Some(0.0), ..all }
            }
            Expr::Literal(value, _) => Self { offset: amount(value), ..all },
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Gt | Operator::GtEq => drifts[0].exceeds(drifts[1], binary.op == Operator::GtEq),
                Operator::Lt | Operator::LtEq => drifts[1].exceeds(drifts[0], binary.op == Operator::LtEq),
                Operator::Minus => drifts[0].and(drifts[1].opposite()),
                Operator::Multiply => drifts[0].scaled(drifts[1], |one, other| one * other),
                Operator::Divide => drifts[0].scaled(drifts[1], |one, other| one / other),
                Operator::Plus | Operator::And | Operator::Or => all,
                _ => all.stopped(),
            },
            // A range that ends at the present is about what is recent.
            Expr::Between(between) if between.negated => drifts[1].exceeds(drifts[0], false).and(all.stopped()),
            Expr::Not(_) | Expr::Negative(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) => all.opposite(),
            Expr::Cast(cast) if cast.field.data_type() == &DataType::Date32 => all.truncated(),
            Expr::Cast(_) | Expr::TryCast(_) | Expr::IsTrue(_) | Expr::IsNotFalse(_) => all,
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("to_unixtime" | "coalesce" | "abs", _) => following(0),
                ("timezone", _) => following(1),
                ("date_trunc" | "date_bin", _) => following(1).truncated(),
                ("to_date", [_]) => all.truncated(),
                // The hour of the day comes round again, and that of a duration does not.
                ("date_part", [unit, time])
                    if literal_text(unit).is_some_and(|unit| unit.eq_ignore_ascii_case("epoch"))
                        || matches!(time.get_type(&inputs.schema), Ok(DataType::Duration(_))) =>
                {
                    following(1)
                }
                (name, [_]) if name.starts_with("to_timestamp") || name == "from_unixtime" => all,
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
pub(crate) fn check(plan: &LogicalPlan) -> SqlResult<()> {
    let waits = |drift: Option<Drift>| drift.is_some_and(|drift| drift.rises && drift.reads_group);
    let is_waiting_filter = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(filter) if waits(InputFacts::of(node).fact(&filter.predicate)));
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
