//! Functions of numbers.

use arrow::datatypes::DataType;
use datafusion_spark::function::{bitmap, math};

use super::arithmetic::integer;
use super::decimals::{Decimal, Rounding, plain};
use super::{Function, custom, library, strict};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Outcome, Row, RowFunction, overflow};
use crate::lower::types::{MAX_PRECISION, digits, scale_of};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

macro_rules! of_double {
    ($names:literal, $summary:literal, $body:expr) => {
        strict($names, "number DOUBLE -> DOUBLE", $summary, |row| {
            let body: fn(f64) -> _ = $body;
            Ok(body(row.float(0)).into())
        })
    };
}

const ROUNDING: &str = "number N, places INT? -> N";

pub(super) const FUNCTIONS: &[Function] = &[
    of_double!("acos", "The inverse cosine", f64::acos),
    of_double!("acosh", "The inverse hyperbolic cosine", f64::acosh),
    of_double!("asin", "The inverse sine", f64::asin),
    of_double!("asinh", "The inverse hyperbolic sine", f64::asinh),
    of_double!("atan", "The inverse tangent", f64::atan),
    of_double!("atanh", "The inverse hyperbolic tangent", f64::atanh),
    of_double!("cbrt", "The cube root", f64::cbrt),
    of_double!("cos", "The cosine", f64::cos),
    of_double!("cosh", "The hyperbolic cosine", f64::cosh),
    of_double!("cot", "The cotangent", |angle| angle.tan().recip()),
    of_double!("csc", "The cosecant", |angle| angle.sin().recip()),
    of_double!("degrees", "Radians as degrees", f64::to_degrees),
    of_double!("exp", "e to that power", f64::exp),
    of_double!("expm1", "e to that power, less 1", f64::exp_m1),
    of_double!("ln log", "The natural logarithm. Null unless it is positive", |number| positive(number).map(f64::ln)),
    of_double!("log10", "The logarithm to base 10", |number| positive(number).map(f64::log10)),
    of_double!("log1p", "The natural logarithm of 1 more", |number| positive(number + 1.0).map(|_| number.ln_1p())),
    of_double!("log2", "The logarithm to base 2", |number| positive(number).map(|of| of.ln() / std::f64::consts::LN_2)),
    of_double!("radians", "Degrees as radians", f64::to_radians),
    of_double!("rint", "The nearest whole number. A half goes to the even one", f64::round_ties_even),
    of_double!("sec", "The secant", |angle| angle.cos().recip()),
    of_double!("sign signum", "-1, 0 or 1", |number| if number == 0.0 { number } else { number.signum() }),
    of_double!("sin", "The sine", f64::sin),
    of_double!("sinh", "The hyperbolic sine", f64::sinh),
    of_double!("sqrt", "The square root", f64::sqrt),
    of_double!("tan", "The tangent", f64::tan),
    of_double!("tanh", "The hyperbolic tangent", f64::tanh),
    strict("log", "base DOUBLE, number DOUBLE -> DOUBLE", "The logarithm to a base", |row| {
        Ok(positive(row.float(1)).zip(positive(row.float(0))).map(|(number, base)| number.ln() / base.ln()).into())
    }),
    strict("atan2", "y DOUBLE, x DOUBLE -> DOUBLE", "The angle of a point", |row| {
        Ok((row.float(0) + 0.0).atan2(row.float(1) + 0.0).into())
    }),
    strict("hypot", "x DOUBLE, y DOUBLE -> DOUBLE", "The distance of a point from the origin", |row| {
        Ok(row.float(0).hypot(row.float(1)).into())
    }),
    strict("pow power", "base DOUBLE, exponent DOUBLE -> DOUBLE", "The power", |row| {
        Ok(row.float(0).powf(row.float(1)).into())
    }),
    strict("e", "-> DOUBLE", "Euler's number", |_| Ok(std::f64::consts::E.into())),
    strict("pi", "-> DOUBLE", "π", |_| Ok(std::f64::consts::PI.into())),
    custom("round", ROUNDING, "Rounds. A half goes away from zero", |call| {
        to_places(call, |row| round(row, Rounding::HalfUp))
    }),
    custom("bround", ROUNDING, "Rounds. A half goes to the even digit", |call| {
        to_places(call, |row| round(row, Rounding::HalfEven))
    }),
    custom("ceil ceiling", ROUNDING, "Rounds up", |call| to_bound(call, |row| round(row, Rounding::Ceiling))),
    custom("floor", ROUNDING, "Rounds down", |call| to_bound(call, |row| round(row, Rounding::Floor))),
    library("factorial", "number INT -> BIGINT", "Null outside 0 to 20", math::factorial),
    library(
        "width_bucket",
        "value DOUBLE, low DOUBLE, high DOUBLE, buckets INT -> BIGINT",
        "Its bucket in a histogram",
        math::width_bucket,
    ),
    library("bin", "number BIGINT -> STRING", "In base 2", math::bin),
    strict("conv", "digits STRING, from INT, to INT -> STRING", "From one base to another", change_base),
    strict("format_number", "number N, places INT -> STRING", "With commas between the thousands", with_commas),
    library(
        "bitmap_bit_position",
        "number BIGINT -> BIGINT",
        "Its place in its bucket of a bitmap",
        bitmap::bitmap_bit_position,
    ),
    library("bitmap_bucket_number", "number BIGINT -> BIGINT", "Its bucket of a bitmap", bitmap::bitmap_bucket_number),
    library("bitmap_count", "bitmap BINARY -> BIGINT", "How many bits are set", bitmap::bitmap_count),
];

fn positive(number: f64) -> Option<f64> {
    (number > 0.0 || number.is_nan()).then_some(number)
}

fn to_places(call: Call, body: RowFunction) -> SqlResult<Arg> {
    let places = if call.args.len() > 1 { integer(&call.constant(1)?).unwrap_or(0).clamp(-400, 400) as i32 } else { 0 };
    let result = match call.args[0].of {
        DataType::Decimal128(precision, scale) => {
            let (whole, scale) = (i32::from(precision) - i32::from(scale) + 1, places.clamp(0, scale.into()));
            DataType::Decimal128((whole.max(1 - places) + scale).min(MAX_PRECISION) as u8, scale as i8)
        }
        ref other => other.clone(),
    };
    call.kernel(result, Body::Strict(body))
}

fn to_bound(mut call: Call, body: RowFunction) -> SqlResult<Arg> {
    let of = call.args[0].of.clone();
    match (&of, call.args.len()) {
        (DataType::Decimal128(_, 0), 1) => return Ok(call.args.remove(0)),
        (DataType::Decimal128(..), _) => {}
        (_, 1) => return call.kernel(DataType::Int64, Body::Strict(body)),
        _ => {
            let (precision, scale) = digits(&of).unwrap_or(if of == DataType::Float32 { (14, 7) } else { (30, 15) });
            call.args[0] = call.args[0].clone().to(&DataType::Decimal128(precision as u8, scale as i8))?;
        }
    }
    to_places(call, body)
}

fn round(row: Row, rounding: Rounding) -> Outcome {
    let places = row.int_or(1, 0).clamp(-400, 400) as i32;
    if let Value::Float(number) = *row.at(0) {
        return Ok(match (row.result, rounding) {
            (DataType::Int64, Rounding::Floor) => (number.floor() as i64).into(),
            (DataType::Int64, _) => (number.ceil() as i64).into(),
            _ => Decimal::of_double(number)
                .and_then(|of| of.rounded(places, rounding))
                .map_or(number, Decimal::to_double)
                .into(),
        });
    }
    let number = Decimal::new(row.at(0).unscaled(), scale_of(&row.types[0]));
    let rounded = number.rounded(places, rounding).and_then(|rounded| rounded.half_up(scale_of(row.result)));
    let value = match row.result {
        DataType::Decimal128(..) => rounded.map(Value::Decimal),
        _ => rounded.and_then(|whole| i64::try_from(whole).ok()).map(Value::Int),
    };
    value.ok_or_else(|| overflow(plain(row.at(0).unscaled(), number.scale), row.result))
}

/// The number has 64 bits and no sign, unless the base to write it in is negative.
fn change_base(row: Row) -> Outcome {
    let (text, from, to) = (row.text(0).trim_matches(' '), row.int(1), row.int(2).unsigned_abs());
    if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to) {
        return Ok(Value::Null);
    }
    let mut digits = text.strip_prefix('-').unwrap_or(text).chars().map_while(|digit| digit.to_digit(from as u32));
    let number = digits.try_fold(0_u64, |number, digit| number.checked_mul(from as u64)?.checked_add(digit.into()));
    let number = number.ok_or_else(|| overflow(text, &DataType::Int64))? as i64;
    let (mut rest, has_sign) = match (row.int(2) < 0, text.starts_with('-')) {
        (true, is_negative) => (number.unsigned_abs(), is_negative || number < 0),
        (false, true) => (if number < 0 { u64::MAX } else { -number as u64 }, false),
        (false, false) => (number as u64, false),
    };
    let mut written = Vec::new();
    while rest > 0 || written.is_empty() {
        written.extend(char::from_digit((rest % to) as u32, to as u32));
        rest /= to;
    }
    Ok(String::from_iter(written.into_iter().chain(has_sign.then_some('-')).rev()).to_uppercase().into())
}

fn with_commas(row: Row) -> Outcome {
    let Ok(places) = u8::try_from(row.int(1)) else { return Ok(Value::Null) };
    let text = match *row.at(0) {
        // Java rounds by the exact value, and pads the shortest text with zeros.
        Value::Float(number) => Decimal::of_double(number).and_then(|shortest| match shortest.scale > places.into() {
            true => Some(format!("{number:.*}", usize::from(places))),
            false => Some(plain(shortest.half_up(places.into())?, places.into())),
        }),
        ref exact => {
            let digits = Decimal::new(exact.unscaled(), scale_of(&row.types[0])).at(places.into(), Rounding::HalfEven);
            let sign = if exact.unscaled() < 0 { "-" } else { "" };
            digits.and_then(|digits| Some(format!("{sign}{}", plain(digits.to_i128()?.abs(), places.into()))))
        }
    };
    let mut text = text.ok_or_else(|| Fault::Setting(format!("format_number cannot write {:?}", row.at(0))))?;
    let first = usize::from(text.starts_with('-'));
    for place in (first + 1..=text.find('.').unwrap_or(text.len())).rev().step_by(3).skip(1) {
        text.insert(place, ',');
    }
    Ok(text.into())
}
