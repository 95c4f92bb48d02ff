//! The values of expressions that read no column.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::window::{DAY, SECOND};

pub(crate) fn constant(expr: &Expr) -> Option<ScalarValue> {
    if expr.any_column_refs() {
        return None;
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().build());
    simplifier.simplify(simplifier.coerce(expr.clone(), &DFSchema::empty()).ok()?).ok()?.as_literal().cloned()
}

/// The length of an interval that has no months, if that is a whole number of microseconds.
pub(crate) fn micros_of(span: &ScalarValue) -> Option<i64> {
    let (days, nanos) = match *span {
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 => (span.days, span.nanoseconds),
        ScalarValue::IntervalDayTime(Some(span)) => (span.days, i64::from(span.milliseconds) * 1_000_000),
        ScalarValue::DurationNanosecond(Some(nanos)) => (0, nanos),
        ScalarValue::DurationMicrosecond(micros) => return micros,
        ScalarValue::DurationMillisecond(millis) => return millis?.checked_mul(1000),
        ScalarValue::DurationSecond(seconds) => return seconds?.checked_mul(SECOND),
        _ => return None,
    };
    i64::from(days).checked_mul(DAY)?.checked_add(nanos / 1000).filter(|_| nanos % 1000 == 0)
}
