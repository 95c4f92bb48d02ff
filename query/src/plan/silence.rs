//! Refuses a condition that waits for time to pass, above an aggregate that gives a group only when a row arrives.

use arrow::datatypes::DataType;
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
}

impl Drift {
    fn opposite(self) -> Self {
        Self { rises: self.falls, falls: self.rises, ..self }
    }

    fn and(self, other: Self) -> Self {
        Self {
            rises: self.rises || other.rises,
            falls: self.falls || other.falls,
            reads_group: self.reads_group || other.reads_group,
        }
    }

    fn stopped(self) -> Self {
        Self { rises: false, falls: false, ..self }
    }

    /// Of the condition that this is the greater.
    fn exceeds(self, other: Self) -> Self {
        let difference = self.and(other.opposite());
        if difference.reads_group { difference } else { difference.stopped() }
    }
}

impl Fact for Drift {
    fn of_leaf(leaf: &Leaf, _: usize) -> Option<Self> {
        matches!(leaf.input, Input::Stage(_)).then_some(Self { reads_group: true, ..Self::default() })
    }

    fn derive(expr: &Expr, inputs: &Inputs<Self>) -> Option<Self> {
        let drifts: Vec<Self> = operands(expr).into_iter().map(|part| inputs.fact(part).unwrap_or_default()).collect();
        let all = drifts.iter().copied().fold(Self::default(), Self::and);
        Some(match expr {
            _ if matches!(reading(expr), Some(Reading::Now | Reading::Date)) => Self { rises: true, ..all },
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Gt | Operator::GtEq => drifts[0].exceeds(drifts[1]),
                Operator::Lt | Operator::LtEq => drifts[1].exceeds(drifts[0]),
                Operator::Minus => drifts[0].and(drifts[1].opposite()),
                Operator::Plus | Operator::Multiply | Operator::Divide | Operator::And | Operator::Or => all,
                _ => all.stopped(),
            },
            // A range that ends at the present is about what is recent.
            Expr::Between(between) if between.negated => drifts[1].exceeds(drifts[0]).and(all.stopped()),
            Expr::Not(_) | Expr::Negative(_) | Expr::IsFalse(_) | Expr::IsNotTrue(_) => all.opposite(),
            Expr::Cast(_) | Expr::TryCast(_) | Expr::IsTrue(_) | Expr::IsNotFalse(_) => all,
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("to_unixtime" | "date_trunc" | "date_bin" | "timezone" | "coalesce" | "abs", _) => all,
                // The hour of the day comes round again, and that of a duration does not.
                ("date_part", [unit, time])
                    if literal_text(unit).is_some_and(|unit| unit.eq_ignore_ascii_case("epoch"))
                        || matches!(time.get_type(&inputs.schema), Ok(DataType::Duration(_))) =>
                {
                    all
                }
                _ => all.stopped(),
            },
            _ => all.stopped(),
        })
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        Some(one.unwrap_or_default().and(other.unwrap_or_default()))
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
