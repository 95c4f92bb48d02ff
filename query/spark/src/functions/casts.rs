//! CAST, by the rules of Spark's ANSI mode, and literals.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{cast, lit};
use tranche_syntax::refusal;

use super::decimals::{Decimal, Rounding, java_text, parse_decimal, plain};
use super::time::clock;
use super::{Function, OR_NULL, custom};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Kernel, Outcome, Row, fitting, overflow};
use crate::lower::types::*;
use crate::lower::value::Value;
use crate::lower::{Arg, Call};
use crate::syntax::parse_type;

const AS_NAMED: &str = "A cast to the type of that name";

pub(super) const FUNCTIONS: &[Function] = &[
    custom("cast", "value ANY, type STRING -> ANY", "Written `CAST(value AS type)` or `value::type`", written),
    custom("try_cast", "value ANY, type STRING -> ANY", OR_NULL, written),
    custom("boolean", "value ANY -> BOOLEAN", AS_NAMED, to_result),
    custom("tinyint", "value ANY -> TINYINT", AS_NAMED, to_result),
    custom("smallint", "value ANY -> SMALLINT", AS_NAMED, to_result),
    custom("int", "value ANY -> INT", AS_NAMED, to_result),
    custom("bigint", "value ANY -> BIGINT", AS_NAMED, to_result),
    custom("float", "value ANY -> FLOAT", AS_NAMED, to_result),
    custom("double", "value ANY -> DOUBLE", AS_NAMED, to_result),
    custom("decimal", "value ANY -> DECIMAL(10,0)", AS_NAMED, to_result),
    custom("string", "value ANY -> STRING", AS_NAMED, to_result),
    custom("binary", "value ANY -> BINARY", AS_NAMED, to_result),
    custom("date", "value ANY -> DATE", AS_NAMED, to_result),
    custom("time", "value ANY -> TIME", AS_NAMED, to_result),
    custom("timestamp", "value ANY -> TIMESTAMP", AS_NAMED, to_result),
    custom("typeof", "value ANY -> STRING", "The name of the value's type", type_of),
    custom("__number", "digits STRING -> ANY", "", number),
    custom("__interval", "length STRING -> ANY", "", interval),
];

fn written(call: Call) -> SqlResult<Arg> {
    lower(call.args[0].clone(), &parse_type(&call.constant_text(1)?)?, call.name == "try_cast")
}

pub(super) fn to_result(call: Call) -> SqlResult<Arg> {
    lower(call.args[0].clone(), &call.result, call.name.starts_with("try_"))
}

fn type_of(call: Call) -> SqlResult<Arg> {
    let name = type_name(&call.args[0].of);
    // An interval's type has its fields, which are not kept.
    if name.contains("interval") { Err(call.misused()) } else { Ok(Arg::literal(&*name)) }
}

fn number(call: Call) -> SqlResult<Arg> {
    let text = call.constant_text(0)?;
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_uppercase());
    let decimal = || {
        let scale = Decimal::parse(digits)?.scale.max(0);
        let unscaled = parse_decimal(digits, scale)?;
        let precision = (unscaled.unsigned_abs().to_string().len() as i32).max(scale);
        (precision <= MAX_PRECISION).then_some(ScalarValue::Decimal128(Some(unscaled), precision as u8, scale as i8))
    };
    let double = || digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(ScalarValue::from);
    let long = || digits.parse::<i64>().ok().map(ScalarValue::from);
    let value = match &text[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(ScalarValue::from),
        "S" => digits.parse::<i16>().ok().map(ScalarValue::from),
        "L" => long(),
        "F" => digits.parse::<f32>().ok().filter(|number| number.is_finite()).map(ScalarValue::from),
        "D" => double(),
        "BD" => decimal(),
        _ if digits.contains(['e', 'E']) => double(),
        _ => digits.parse::<i32>().ok().map(ScalarValue::from).or_else(long).or_else(decimal),
    };
    let too_large =
        || refusal(digits, format!("the number {text} does not fit its type"), "end it with D for a DOUBLE");
    value.map(Arg::literal).ok_or_else(too_large)
}

fn interval(call: Call) -> SqlResult<Arg> {
    let length = call.constant_text(0)?;
    let (count, unit) = length.split_once(' ').unwrap_or_default();
    let count = count.parse::<i64>().map_err(|_| call.misused())?;
    Ok(Arg::literal(match unit {
        "months" => ScalarValue::IntervalYearMonth(Some(count as i32)),
        "days" => ScalarValue::DurationSecond(Some(count * (DAY / SECOND))),
        _ => ScalarValue::DurationMicrosecond(Some(count)),
    }))
}

pub(crate) fn lower(value: Arg, wanted: &DataType, is_try: bool) -> SqlResult<Arg> {
    let (from, to) = (type_name(&value.of), type_name(wanted));
    let expr = match value.expr.as_literal() {
        _ if value.of == *wanted => return Ok(value),
        Some(ScalarValue::Null) => lit(ScalarValue::try_new_null(wanted)?),
        _ if is_lossless(&value.of, wanted) => cast(value.expr, wanted.clone()),
        _ if !is_castable(&value.of, wanted) || (is_try && wanted.is_nested()) => {
            let reason = format!("a value of the type {from} cannot be cast to {to}");
            return Err(refusal(
                "cast",
                reason,
                "call a function that converts it, such as unix_date, timestampdiff or to_json",
            ));
        }
        _ => {
            let (name, body) = if is_try { ("try_cast", Body::Trying(row)) } else { ("cast", Body::Strict(row)) };
            // The type is an argument so that two casts of one value have different names.
            return Ok(Kernel::call(name, vec![value, Arg::literal(&*to)], wanted.clone(), body));
        }
    };
    Ok(Arg { expr, of: wanted.clone() })
}

/// Arrow's cast gives the same as Spark's, and never fails.
fn is_lossless(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (Float32, Float64) | (Date32 | Timestamp(..), Timestamp(..)) | (&DAYS, &DURATION) => true,
        _ if from.is_integer() && to.is_floating() => true,
        (Decimal128(..), _) if to.is_integer() => false,
        _ => digits(from).zip(digits(to)).is_some_and(|((precision, scale), (new_precision, new_scale))| {
            new_scale >= scale && new_precision - new_scale >= precision - scale
        }),
    }
}

fn is_castable(from: &DataType, to: &DataType) -> bool {
    let is_number = |of: &DataType| of.is_numeric() || *of == Boolean;
    match (from, to) {
        _ if from == to || is_lossless(from, to) => true,
        (_, Utf8View) => !type_name(from).contains("interval"),
        (Utf8View, _) => !(to.is_nested() || to.is_null() || is_interval(to)),
        (Timestamp(..), Date32) => true,
        (Timestamp(_, Some(_)), number) | (number, Timestamp(_, Some(_))) => number.is_numeric(),
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => is_castable(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| is_castable(from.data_type(), to.data_type()))
        }
        _ => is_number(from) && is_number(to),
    }
}

fn row(row: Row) -> Outcome {
    convert(row.at(0), &row.types[0], row.result)
}

fn convert<'a>(value: &'a Value<'a>, from: &DataType, to: &DataType) -> Outcome<'a> {
    let too_large = || text_of(value, from).map_or_else(|fault| fault, |text| overflow(text, to));
    let exact = || match *value {
        Value::Float(number) => Decimal::of_double(number),
        Value::Bool(flag) => Some(Decimal::new(flag.into(), 0)),
        _ => Some(Decimal::new(value.unscaled(), if from.is_temporal() { 6 } else { scale_of(from) })),
    };
    let down = |scale| exact()?.at(scale, Rounding::Down)?.to_i128().and_then(|whole| i64::try_from(whole).ok());
    let converted = match (value, from, to) {
        _ if from == to || value.is_null() => value.clone(),
        (_, _, Utf8View) => text_of(value, from)?.into(),
        (Value::Text(text), ..) => from_text(text, to)?,
        (Value::List(items), List(from) | Map(from, _), List(to) | Map(to, _)) => Value::List(
            items.iter().map(|item| convert(item, from.data_type(), to.data_type())).collect::<Result<_, _>>()?,
        ),
        (Value::List(members), Struct(from), Struct(to)) => {
            let each =
                members.iter().zip(from).zip(to).map(|((of, from), to)| convert(of, from.data_type(), to.data_type()));
            Value::List(each.collect::<Result<_, _>>()?)
        }
        (_, Date32, _) => value.int().checked_mul(DAY).ok_or_else(too_large)?.into(),
        (_, Timestamp(..), Date32) => value.int().div_euclid(DAY).into(),
        (_, Timestamp(..), Timestamp(..)) | (_, Duration(_), _) => value.clone(),
        (_, Timestamp(..), _) if to.is_integer() => value.int().div_euclid(SECOND).into(),
        (&Value::Float(number), _, Timestamp(..)) => whole(number * 1e6).ok_or_else(too_large)?.into(),
        (_, _, Timestamp(..)) => down(6).ok_or_else(too_large)?.into(),
        (_, _, Boolean) => (value.float() != 0.0 || value.unscaled() != 0).into(),
        (Value::Float(_), _, Float32 | Float64) => value.clone(),
        (_, _, Float32 | Float64) => exact().map(Decimal::to_double).into(),
        (_, _, Decimal128(..)) => match exact() {
            Some(number) => Value::Decimal(number.half_up(scale_of(to)).ok_or_else(too_large)?),
            None => Value::Null,
        },
        (&Value::Float(number), ..) => whole(number).ok_or_else(too_large)?.into(),
        (Value::Int(_), ..) => value.clone(),
        _ => down(0).ok_or_else(too_large)?.into(),
    };
    fitting(converted, to)
}

fn whole(number: f64) -> Option<i64> {
    (number.abs() <= i64::MAX as f64).then_some(number as i64)
}

pub(super) fn from_text<'a>(text: &'a str, to: &DataType) -> Outcome<'a> {
    let bare = text.trim_matches(|letter| letter <= ' ' || letter == '\u{7f}');
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(bare));
    let number = || {
        bare.strip_suffix(['d', 'D', 'f', 'F']).filter(|rest| rest.ends_with(|last: char| last <= '9')).unwrap_or(bare)
    };
    let value = match to {
        Binary => Some(text.as_bytes().into()),
        Boolean if is_one_of(["t", "true", "y", "yes", "1"]) => Some(true.into()),
        Boolean => is_one_of(["f", "false", "n", "no", "0"]).then_some(false.into()),
        Float32 => number().parse::<f32>().ok().map(|number| Value::Float(number.into())),
        Float64 => number().parse().ok().map(Value::Float),
        Decimal128(..) => parse_decimal(bare, scale_of(to)).map(Value::Decimal),
        Date32 => clock::read_date(bare).map(Value::Int),
        Time64(_) => clock::read_time(bare).map(Value::Int),
        Timestamp(_, zone) => clock::read_timestamp(bare, zone.is_some())?.map(Value::Int),
        _ => bare.parse().ok().map(Value::Int),
    };
    let remedy = "try_cast gives null for such text";
    fitting(value.ok_or_else(|| format!("the text '{text}' cannot be cast to {}; {remedy}", type_name(to)))?, to)
}

/// As CAST writes it.
pub(super) fn text_of(value: &Value, of: &DataType) -> Result<String, Fault> {
    let listed = |texts: &mut dyn Iterator<Item = Result<String, Fault>>| {
        texts.collect::<Result<Vec<_>, _>>().map(|all| all.join(", "))
    };
    Ok(match (value, of) {
        (Value::Null, _) => "null".to_owned(),
        (Value::Bool(flag), _) => flag.to_string(),
        (&Value::Float(number), _) => java_text(number, *of == Float32),
        (Value::Text(_) | Value::Bytes(_), _) => String::from_utf8_lossy(value.bytes()).into_owned(),
        (_, Date32) => clock::date_text(clock::date(value.int())?),
        (_, Time64(_)) => clock::time_text(value.int()),
        (_, Timestamp(..)) => {
            format!("{} {}", clock::date_text(clock::date(value.int().div_euclid(DAY))?), clock::time_text(value.int()))
        }
        (Value::List(items), List(item)) => {
            format!("[{}]", listed(&mut items.iter().map(|of| text_of(of, item.data_type())))?)
        }
        (Value::List(members), Struct(types)) => {
            format!(
                "{{{}}}",
                listed(&mut members.iter().zip(types).map(|(member, of)| text_of(member, of.data_type())))?
            )
        }
        (Value::List(entries), _) if let Some((key, value)) = entry_of(of) => {
            let entry = |of: &Value| Ok(format!("{} -> {}", text_of(of.item(0), key)?, text_of(of.item(1), value)?));
            format!("{{{}}}", listed(&mut entries.iter().map(entry))?)
        }
        _ => plain(value.unscaled(), scale_of(of)),
    })
}
