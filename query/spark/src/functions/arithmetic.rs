//! Arithmetic, which fails on an overflow and on a divisor of zero, and operators on bits.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion_spark::function::bitwise;

use super::casts::text_of;
use super::decimals::{Decimal, Rounding};
use super::time::shifts::shifted;
use super::{Function, OR_NULL, custom, library, strict};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Kernel, Outcome, Row, RowFunction, overflow};
use crate::lower::types::*;
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const TWO: &str = "left ANY, right ANY -> ANY";

pub(super) const FUNCTIONS: &[Function] = &[
    custom("+", TWO, "Adds numbers, intervals, or an interval to a time", |call| lower(call, "+")),
    custom("-", TWO, "Subtracts numbers, intervals or times", |call| lower(call, "-")),
    custom("*", TWO, "Multiplies numbers, or an interval by a number", |call| lower(call, "*")),
    custom("/", TWO, "Divides. Integers give a DOUBLE", |call| lower(call, "/")),
    custom("% mod", TWO, "The remainder, with the sign of the dividend", |call| lower(call, "%")),
    custom("pmod", TWO, "The remainder, made positive", |call| lower(call, "pmod")),
    custom("div", TWO, "The whole part of the quotient, as a BIGINT", |call| lower(call, "div")),
    custom("try_add", TWO, OR_NULL, |call| lower(call, "+")),
    custom("try_subtract", TWO, OR_NULL, |call| lower(call, "-")),
    custom("try_multiply", TWO, OR_NULL, |call| lower(call, "*")),
    custom("try_divide", TWO, OR_NULL, |call| lower(call, "/")),
    custom("try_mod", TWO, OR_NULL, |call| lower(call, "%")),
    custom("negative", "number N -> N", "Also written `-number`", |call| {
        Ok(Arg { expr: Expr::Negative(Box::new(call.args[0].expr.clone())), of: call.result })
    }),
    custom("negative", "span INTERVAL -> INTERVAL", "Also written `-span`", |call| {
        of_interval(call, |row| Ok(row.int(0).saturating_neg().into()))
    }),
    custom("positive", "number N -> N", "The number", |call| Ok(call.args[0].clone())),
    strict("abs", "number N -> N", "The number without its sign", |row| match *row.at(0) {
        Value::Float(number) => Ok(number.abs().into()),
        Value::Decimal(digits) => Ok(Value::Decimal(digits.abs())),
        _ => Ok(row.int(0).checked_abs().ok_or_else(|| overflow(row.int(0), row.result))?.into()),
    }),
    custom("abs", "span INTERVAL -> INTERVAL", "The interval without its sign", |call| {
        of_interval(call, |row| Ok(row.int(0).saturating_abs().into()))
    }),
    strict("&", "left I, right I -> I", "The bits that both have", |row| Ok((row.int(0) & row.int(1)).into())),
    strict("|", "left I, right I -> I", "The bits that either has", |row| Ok((row.int(0) | row.int(1)).into())),
    strict("^", "left I, right I -> I", "The bits that only one has", |row| Ok((row.int(0) ^ row.int(1)).into())),
    strict("~", "bits I -> I", "Each bit flipped", |row| Ok((!row.int(0)).into())),
    library("shiftleft <<", "bits INT, by INT -> INT", "Shifts left", bitwise::shiftleft),
    library("shiftleft <<", "bits BIGINT, by INT -> BIGINT", "Shifts left", bitwise::shiftleft),
    library("shiftright >>", "bits INT, by INT -> INT", "Shifts right, keeping the sign", bitwise::shiftright),
    library("shiftright >>", "bits BIGINT, by INT -> BIGINT", "Shifts right, keeping the sign", bitwise::shiftright),
    library(
        "shiftrightunsigned >>>",
        "bits INT, by INT -> INT",
        "Shifts zeros in from the left",
        bitwise::shiftrightunsigned,
    ),
    library(
        "shiftrightunsigned >>>",
        "bits BIGINT, by INT -> BIGINT",
        "Shifts zeros in from the left",
        bitwise::shiftrightunsigned,
    ),
    library("bit_count", "bits I -> INT", "How many bits are set", bitwise::bit_count),
    library(
        "bit_get getbit",
        "bits I, place INT -> TINYINT",
        "One bit, counted from the right and from 0",
        bitwise::bit_get,
    ),
];

fn of_interval(call: Call, body: RowFunction) -> SqlResult<Arg> {
    match call.args[0].of.clone() {
        CALENDAR => Err(call.misused()),
        of => call.kernel(of, Body::Strict(body)),
    }
}

fn lower(call: Call, operator: &str) -> SqlResult<Arg> {
    let [left, right] = call.first();
    let is_try = call.name.starts_with("try_");
    let lowered = match left.of.is_temporal() || right.of.is_temporal() {
        true => of_times(left, right, operator)?,
        false => of_numbers(left, right, operator)?,
    };
    let Operation { operands: [left, right], result, body, native } = lowered.ok_or_else(|| call.misused())?;
    Ok(match native.filter(|_| !is_try) {
        Some((operator, right)) => Arg { expr: binary_expr(left.expr, operator, right), of: result },
        None => Kernel::call(
            call.name,
            vec![left, right],
            result,
            if is_try { Body::Trying(body) } else { Body::Strict(body) },
        ),
    })
}

struct Operation {
    operands: [Arg; 2],
    result: DataType,
    body: RowFunction,
    /// DataFusion's operator and its right side, if they give the same. The planner reads bounds on time from those.
    native: Option<(Operator, Expr)>,
}

fn of_numbers(left: Arg, right: Arg, operator: &str) -> SqlResult<Option<Operation>> {
    let common = match wider(&left.of, &right.of) {
        Some(Decimal128(..)) if !left.of.is_null() && !right.of.is_null() => None,
        Some(Null) => Some(Float64),
        Some(of) if of.is_floating() && operator == "div" => return Ok(None),
        Some(of) if of.is_numeric() => Some(if operator == "/" && !of.is_decimal() { Float64 } else { of }),
        _ => return Ok(None),
    };
    let operand = |of: Arg| {
        let wanted = common.clone().unwrap_or_else(|| least_decimal(&of));
        of.to(&wanted)
    };
    let (left, right) = (operand(left)?, operand(right)?);
    let (mut result, mut is_native) = (left.of.clone(), true);
    if let (Decimal128(..), Some(((one, its_scale), (other, scale)))) =
        (&result, digits(&left.of).zip(digits(&right.of)))
    {
        let (places, quotient_places) = (its_scale.max(scale), (its_scale + other + 1).max(6));
        let (precision, scale) = match operator {
            "+" | "-" => ((one - its_scale).max(other - scale) + places + 1, places),
            "*" => (one + other + 1, its_scale + scale),
            "/" => (one - its_scale + scale + quotient_places, quotient_places),
            _ => ((one - its_scale).min(other - scale) + places, places),
        };
        (result, is_native) = (decimal(precision, scale, 6), precision <= MAX_PRECISION);
    }
    let is_safe_divisor =
        || right.of.is_integer() && right.constant().is_some_and(|of| integer(&of).is_some_and(|of| of > 0));
    let (body, native): (RowFunction, _) = match operator {
        "+" => (|row| compute(row, "+"), Some(Operator::Plus)),
        "-" => (|row| compute(row, "-"), Some(Operator::Minus)),
        "*" => (|row| compute(row, "*"), Some(Operator::Multiply)),
        "/" => (|row| compute(row, "/"), None),
        "%" => (|row| compute(row, "%"), is_safe_divisor().then_some(Operator::Modulo)),
        "pmod" => (|row| compute(row, "pmod"), None),
        _ => (|row| compute(row, "div"), None),
    };
    let native = native.filter(|_| is_native).map(|operator| (operator, right.expr.clone()));
    Ok(Some(Operation {
        operands: [left, right],
        result: if operator == "div" { Int64 } else { result },
        body,
        native,
    }))
}

pub(super) fn integer(value: &ScalarValue) -> Option<i64> {
    if let Ok(ScalarValue::Int64(number)) = value.cast_to(&Int64) { number } else { None }
}

/// Beside a DECIMAL, an integer literal has only the digits that it is written with.
fn least_decimal(number: &Arg) -> DataType {
    let literal = number.expr.as_literal().filter(|_| number.of.is_integer()).and_then(integer);
    let written = literal.map(|number| (number.unsigned_abs().to_string().len() as i32, 0));
    let (precision, scale) = written.or(digits(&number.of)).unwrap_or_default();
    decimal(precision, scale, 0)
}

#[inline(always)]
fn compute<'a>(row: Row<'a>, operator: &str) -> Outcome<'a> {
    let fault = |cause: &str| -> Fault {
        let [left, right] = [0, 1].map(|place| text_of(row.at(place), &row.types[place]).unwrap_or_default());
        format!("{cause} in {left} {operator} {right}; the try_ functions give null instead").into()
    };
    if !["+", "-", "*"].contains(&operator) && row.float(1) == 0.0 && row.at(1).unscaled() == 0 {
        return Err(fault("division by zero"));
    }
    let result = match (row.at(0), row.at(1)) {
        (&Value::Float(left), &Value::Float(right)) => Some(Value::Float(match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            "pmod" if left % right < 0.0 => (left % right + right) % right,
            _ => left % right,
        })),
        (&Value::Int(left), &Value::Int(right)) => match operator {
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "*" => left.checked_mul(right),
            "div" => left.checked_div(right),
            "pmod" if left.wrapping_rem(right) < 0 => Some((left % right).wrapping_add(right) % right),
            _ => Some(left.wrapping_rem(right)),
        }
        .map(Value::Int),
        _ => of_decimals(row, operator),
    };
    result.ok_or_else(|| fault("overflow"))
}

fn of_decimals<'a>(row: Row<'a>, operator: &str) -> Option<Value<'a>> {
    let [left, right] = [0, 1].map(|place| Decimal::new(row.at(place).unscaled(), scale_of(&row.types[place])));
    let scale = left.scale.max(right.scale);
    let (one, other) = (left.at(scale, Rounding::Down)?, right.at(scale, Rounding::Down)?);
    let (digits, scale) = match operator {
        "+" => (one + other, scale),
        "-" => (one - other, scale),
        "*" => (left.digits.checked_mul(right.digits)?, left.scale + right.scale),
        "/" => return left.over(right, scale_of(row.result)).map(Value::Decimal),
        "div" => return i64::try_from((one / other).to_i128()?).ok().map(Value::Int),
        "pmod" if (one % other).is_negative() => ((one % other + other) % other, scale),
        _ => (one % other, scale),
    };
    Decimal { digits, scale }.half_up(scale_of(row.result)).map(Value::Decimal)
}

fn of_times(left: Arg, right: Arg, operator: &str) -> SqlResult<Option<Operation>> {
    let is_point = |of: &DataType| of.is_temporal() && !is_interval(of);
    let is_swapped = match operator {
        "+" => is_point(&right.of),
        _ => operator == "*" && is_interval(&right.of),
    };
    let (left, right) = if is_swapped { (right, left) } else { (left, right) };
    let (is_sum, is_scaling) = (["+", "-"].contains(&operator), ["*", "/"].contains(&operator));
    let (from, by, common) = (left.of.clone(), right.of.clone(), wider(&left.of, &right.of));
    let plain: RowFunction = if operator == "+" { |row| compute(row, "+") } else { |row| compute(row, "-") };
    let shift: RowFunction = if operator == "+" { |row| shift(row, 1) } else { |row| shift(row, -1) };
    let (types, result, body): ([DataType; 2], DataType, RowFunction) = match (&from, &by, common) {
        (&CALENDAR, ..) | (_, &CALENDAR, _) => return Ok(None),
        (Date32, Int8 | Int16 | Int32 | Null, _) if is_sum => ([Date32, Int32], Date32, plain),
        (Date32, &MONTHS | &DAYS, _) | (Timestamp(..), Interval(_) | Duration(_), _) | (Time64(_), Duration(_), _)
            if is_sum =>
        {
            ([from.clone(), by.clone()], from.clone(), shift)
        }
        (Date32, Duration(_), _) if is_sum => ([timestamp(), DURATION], timestamp(), shift),
        (.., Some(Date32)) if operator == "-" => {
            ([Date32, Date32], DAYS, |row| Ok((row.int(0) - row.int(1)).saturating_mul(DAY).into()))
        }
        (.., Some(of)) if operator == "-" && is_point(&of) => ([of.clone(), of], DURATION, plain),
        (.., Some(of)) if is_sum && is_interval(&of) => ([of.clone(), of.clone()], of, plain),
        (.., Some(of)) if operator == "div" && is_interval(&of) => ([of.clone(), of], Int64, |row| compute(row, "div")),
        _ if is_scaling && is_interval(&from) && by.is_numeric() => {
            let body: RowFunction = if operator == "*" { |row| scaled(row, false) } else { |row| scaled(row, true) };
            ([from.clone(), by.clone()], if from == MONTHS { MONTHS } else { DURATION }, body)
        }
        _ => return Ok(None),
    };
    let [left, right] = [left.to(&types[0])?, right.to(&types[1])?];
    let span = right.constant().filter(|_| matches!(result, Timestamp(..))).and_then(|span| calendar(&span));
    let native = span.map(|span| (if operator == "+" { Operator::Plus } else { Operator::Minus }, span));
    Ok(Some(Operation { operands: [left, right], result, body, native }))
}

/// An interval as the default dialect has it.
fn calendar(span: &ScalarValue) -> Option<Expr> {
    let (months, micros) = match *span {
        ScalarValue::IntervalYearMonth(months) => (months?, 0),
        ScalarValue::DurationSecond(seconds) => (0, seconds?.checked_mul(SECOND)?),
        ScalarValue::DurationMicrosecond(micros) => (0, micros?),
        _ => return None,
    };
    let span = IntervalMonthDayNano::new(months, (micros / DAY) as i32, micros % DAY * 1000);
    Some(lit(ScalarValue::IntervalMonthDayNano(Some(span))))
}

fn shift(row: Row, sign: i64) -> Outcome {
    let (span, unit) = (row.int(1).saturating_mul(sign), if *row.result == Date32 { DAY } else { 1 });
    let (months, micros) = if row.types[1] == MONTHS { (span, 0) } else { (0, span) };
    let moved = shifted(row.int(0).saturating_mul(unit), months, micros)? / unit;
    if *row.result == TIME && !(0..DAY).contains(&moved) { Err(overflow(moved, &TIME)) } else { Ok(moved.into()) }
}

fn scaled(row: Row, is_quotient: bool) -> Outcome {
    let span = Decimal::new(row.int(0).into(), 0);
    let factor = match *row.at(1) {
        Value::Float(factor) => Decimal::of_double(factor),
        ref exact => Some(Decimal::new(exact.unscaled(), scale_of(&row.types[1]))),
    };
    let digits = factor.and_then(|factor| match is_quotient {
        true if factor.digits == Default::default() => None,
        true => span.over(factor, 0),
        false => Decimal { digits: span.digits.checked_mul(factor.digits)?, scale: factor.scale }.half_up(0),
    });
    let failure = || {
        format!(
            "an interval of {} cannot be scaled by {}",
            row.int(0),
            text_of(row.at(1), &row.types[1]).unwrap_or_default()
        )
    };
    Ok(digits.and_then(|digits| i64::try_from(digits).ok()).ok_or_else(failure)?.into())
}
