//! Keeps a time such as 9999-12-31 out of nanoseconds, which end in 2262.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::datetime::{date_trunc, to_char};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

use super::comparisons::sides;
use crate::batch::timestamp_type;
use crate::error::SqlResult;
use crate::exprs::{literal_text, with_operands};

pub(super) fn in_microseconds(expr: Expr, schema: &DFSchema) -> SqlResult<Transformed<Expr>> {
    expr.transform_up(|part| {
        let ours = match &part {
            Expr::ScalarFunction(call) if call.func == to_char() => {
                call.args.first().and_then(|time| with_operands(&part, [coarser(time, schema)?]).ok())
            }
            Expr::ScalarFunction(_) => start_of_day(&part, schema),
            Expr::Case(_) => None,
            _ => comparison(&part, schema),
        };
        Ok(ours.map_or(Transformed::no(part), Transformed::yes))
    })
}

/// Coercion compares a TIMESTAMP with a DATE or with text in nanoseconds, even where no side has any.
fn comparison(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let sides = sides(expr)
        .into_iter()
        .map(|side| coarser(side, schema))
        .collect::<Option<Vec<_>>>()
        .filter(|sides| !sides.is_empty())?;
    with_operands(expr, sides).ok()
}

/// A cast to microseconds in place of one to nanoseconds, if it loses nothing.
fn coarser(side: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::Cast(side) = side else { return None };
    let DataType::Timestamp(TimeUnit::Nanosecond, zone) = side.field.data_type() else { return None };
    let fits = match side.expr.get_type(schema).ok()? {
        DataType::Timestamp(unit, _) => unit != TimeUnit::Nanosecond,
        DataType::Date32 | DataType::Null => true,
        _ => literal_text(&side.expr)?.split(|mark: char| !mark.is_ascii_digit()).all(|digits| digits.len() <= 6),
    };
    fits.then(|| cast((*side.expr).clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
}

/// `date_trunc` finds the day of a time that has a zone in nanoseconds. In UTC the zone makes no difference.
fn start_of_day(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [unit, time] = &call.args[..] else { return None };
    let is_day = call.func == date_trunc() && literal_text(unit)?.eq_ignore_ascii_case("day");
    if !is_day || time.get_type(schema).ok()? != timestamp_type() {
        return None;
    }
    let relabel = |time: Expr, data_type: DataType| cast(cast(time, DataType::Int64), data_type);
    let zoneless = relabel(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    Some(relabel(call.func.call(vec![unit.clone(), zoneless]), timestamp_type()))
}
