//! The functions whose result can be far larger than their arguments. A large one is not computed while planning.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::error::{SqlResult, refusal};

const NAMES: [&str; 10] = [
    "repeat",
    "lpad",
    "rpad",
    "replace",
    "regexp_replace",
    "range",
    "generate_series",
    "array_repeat",
    "array_resize",
    "array_to_string",
];
const MAX_FOLDED_BYTES: f64 = (256 << 10) as f64;
const MAX_BYTES: f64 = (64 << 20) as f64;
const NANOS_PER_DAY: f64 = 86_400e9;

pub(crate) fn functions(session: &SessionState) -> Vec<ScalarUDF> {
    NAMES.iter().filter_map(|&name| Some(Growing(session.scalar_functions().get(name)?.clone()).into())).collect()
}

/// Whether the call is cheap to run on sample values. A constant that is past the limit is refused.
pub(crate) fn may_try(call: &ScalarFunction) -> SqlResult<bool> {
    let name = call.name();
    if call.func.inner().downcast_ref::<Growing>().is_none() {
        return Ok(true);
    }
    let arguments: Vec<_> = call.args.iter().map(|argument| argument.as_literal()).collect();
    let bytes = bytes(name, &arguments);
    if bytes > MAX_BYTES && arguments.iter().all(Option::is_some) {
        let reason = format!("{name} would make a constant of more than the limit of 64 MiB");
        return Err(refusal(name, reason, "make it smaller, or move its values to a [table]"));
    }
    Ok(bytes <= MAX_FOLDED_BYTES)
}

/// About the size of the result. An argument that is not known is taken to be a small sample.
fn bytes(name: &str, arguments: &[Option<&ScalarValue>]) -> f64 {
    let argument = |place: usize| arguments.get(place).copied().flatten();
    let number = |place| argument(place).and_then(number);
    let size = |place| {
        argument(place).map_or(8.0, |value| match value.try_as_str() {
            Some(text) => text.map_or(0, str::len) as f64,
            None => value.data_type().primitive_width().unwrap_or_else(|| value.size()) as f64,
        })
    };
    let count = number(1).unwrap_or(1.0);
    match name {
        "repeat" => size(0) * count,
        "array_repeat" => size(0).max(16.0) * count,
        "array_resize" => size(2).max(16.0) * count,
        "lpad" | "rpad" => count,
        "replace" | "regexp_replace" => size(0) * size(2),
        "array_to_string" => size(0) * size(1) / 8.0,
        _ => {
            let step = number(2).filter(|&step| step != 0.0).unwrap_or(1.0);
            8.0 * ((number(1).unwrap_or(0.0) - number(0).unwrap_or(0.0)) / step).abs()
        }
    }
}

/// Times and intervals are in nanoseconds.
fn number(value: &ScalarValue) -> Option<f64> {
    let unit = match value.data_type() {
        DataType::Date32 => NANOS_PER_DAY,
        DataType::Timestamp(TimeUnit::Second, _) => 1e9,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1e6,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1e3,
        _ => 1.0,
    };
    if let ScalarValue::IntervalMonthDayNano(Some(span)) = value {
        return Some((f64::from(span.months) * 30.0 + f64::from(span.days)) * NANOS_PER_DAY + span.nanoseconds as f64);
    }
    let Ok(ScalarValue::Int64(number)) = value.cast_to(&DataType::Int64) else { return None };
    Some(number? as f64 * unit)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Growing(Arc<ScalarUDF>);

impl ScalarUDFImpl for Growing {
    fn should_evaluate_const(&self, arguments: &[&ScalarValue]) -> bool {
        let known: Vec<_> = arguments.iter().copied().map(Some).collect();
        bytes(self.name(), &known) <= MAX_FOLDED_BYTES && self.0.should_evaluate_const(arguments)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> SqlResult<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> SqlResult<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> SqlResult<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn is_strict(&self) -> bool {
        self.0.is_strict()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> SqlResult<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}
