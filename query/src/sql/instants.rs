//! Refuses `AT TIME ZONE` on an instant whose type has no zone, such as `to_timestamp_millis(ms)`. DataFusion would
//! take it for a reading of that zone's clock, and shift it the wrong way.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::facts::{Fact, InputFacts};
use super::flow::{any_expr, any_node};
use super::local_time::is_utc;
use super::patterns;
use crate::error::{SqlResult, refusal};
use crate::exprs::{literal_text, operands};

#[derive(Clone)]
struct Zoneless;

impl Fact for Zoneless {
    fn derive(expr: &Expr, inputs: &InputFacts<Self>) -> Option<Self> {
        let type_of = |expr: &Expr| expr.get_type(&inputs.schema).ok();
        let DataType::Timestamp(_, None) = type_of(expr)? else { return None };
        let is_instant = |from: &Expr| {
            type_of(from).is_some_and(|from| from.is_numeric() || matches!(from, DataType::Timestamp(_, Some(_))))
        };
        let makes_one = match expr {
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("timezone" | "to_local_time", _) => return None,
                ("from_unixtime", _) => true,
                (name, [from]) if name.starts_with("to_timestamp") => is_instant(from) || type_of(from)?.is_string(),
                _ => patterns::for_parsing(expr).iter().filter_map(literal_text).any(patterns::reads_an_instant),
            },
            Expr::Cast(_) | Expr::TryCast(_) => operands(expr).into_iter().all(is_instant),
            _ => false,
        };
        makes_one.then_some(Self).or_else(|| operands(expr).into_iter().find_map(|operand| inputs.fact(operand)))
    }

    fn unite(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.or(other)
    }
}

pub(super) fn check(plan: &LogicalPlan) -> SqlResult<()> {
    let shifts_one = |node: &LogicalPlan| {
        any_expr(node, |expr| match expr {
            Expr::ScalarFunction(call) if call.name() == "timezone" => matches!(&call.args[..], [zone, time]
                if !literal_text(zone).is_some_and(is_utc) && InputFacts::<Zoneless>::of(node).fact(time).is_some()),
            _ => false,
        })
    };
    if !any_node(plan, shifts_one) {
        return Ok(());
    }
    Err(refusal(
        "zone",
        "the result of to_timestamp, from_unixtime and the like has no zone, so AT TIME ZONE would take it for that \
         zone's local time and shift it the wrong way",
        "write CAST(... AS TIMESTAMP) AT TIME ZONE; if it is a local time already, write to_local_time(...) AT TIME ZONE",
    ))
}
