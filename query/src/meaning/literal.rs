//! Literals as text.

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;

use super::types::type_name;

/// How many bytes of a long binary literal are written.
const SHOWN_BYTES: usize = 10;

/// Such as `'it''s'` or `1`.
pub(super) fn quoted(value: &ScalarValue) -> String {
    match value.try_as_str() {
        Some(Some(text)) => format!("'{}'", text.replace('\'', "''")),
        _ => bare(value),
    }
}

/// Such as `Utf8("it's")` or `Int64(1)`.
pub(super) fn typed(value: &ScalarValue) -> String {
    let (name, text) = (type_name(&value.data_type()), bare(value));
    match value {
        ScalarValue::Null => text,
        ScalarValue::Decimal128(_, precision, scale) => format!("Decimal128({text},{precision},{scale})"),
        ScalarValue::Decimal256(_, precision, scale) => format!("Decimal256({text},{precision},{scale})"),
        ScalarValue::IntervalMonthDayNano(_) => format!("IntervalMonthDayNano(\"{text}\")"),
        ScalarValue::Binary(Some(bytes)) => {
            format!("{name}(\"{}\")", bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(","))
        }
        _ if matches!(value.try_as_str(), Some(Some(_))) => format!("{name}(\"{text}\")"),
        _ => format!("{name}({text})"),
    }
}

/// Such as `it's` or `1`.
pub(super) fn bare(value: &ScalarValue) -> String {
    match value {
        _ if value.is_null() => "NULL".to_owned(),
        ScalarValue::Boolean(Some(flag)) => flag.to_string(),
        ScalarValue::Int8(Some(number)) => number.to_string(),
        ScalarValue::Int16(Some(number)) => number.to_string(),
        ScalarValue::Int32(Some(number)) => number.to_string(),
        ScalarValue::Int64(Some(number)) => number.to_string(),
        ScalarValue::UInt8(Some(number)) => number.to_string(),
        ScalarValue::UInt16(Some(number)) => number.to_string(),
        ScalarValue::UInt32(Some(number)) => number.to_string(),
        ScalarValue::UInt64(Some(number)) => number.to_string(),
        ScalarValue::Float32(Some(number)) => number.to_string(),
        ScalarValue::Float64(Some(number)) => number.to_string(),
        ScalarValue::Decimal128(Some(unscaled), _, scale) => decimal(&unscaled.to_string(), *scale),
        ScalarValue::Decimal256(Some(unscaled), _, scale) => decimal(&unscaled.to_string(), *scale),
        ScalarValue::Utf8(Some(text)) | ScalarValue::LargeUtf8(Some(text)) | ScalarValue::Utf8View(Some(text)) => {
            text.clone()
        }
        ScalarValue::Binary(Some(bytes)) => {
            let digits: String = bytes.iter().take(SHOWN_BYTES).map(|byte| format!("{byte:02X}")).collect();
            if bytes.len() > SHOWN_BYTES { digits + "..." } else { digits }
        }
        ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months, days, nanoseconds })) => {
            format!("IntervalMonthDayNano {{ months: {months}, days: {days}, nanoseconds: {nanoseconds} }}")
        }
        // SQL has no other literals: `DATE '2024-03-01'` is a cast, and `[1, 2]` a call. Only the optimizer makes
        // these, after the meanings that are stored have been taken.
        folded => folded.to_string(),
    }
}

fn decimal(unscaled: &str, scale: i8) -> String {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        return format!("{unscaled}{}", "0".repeat(if digits == "0" { 0 } else { places }));
    }
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    format!("{sign}{whole}.{fraction}")
}
