//! The fields of dates and times, in UTC.

pub(super) mod clock;
pub(super) mod conversions;
pub(super) mod patterns;
pub(super) mod shifts;

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate};
use tranche_syntax::refusal;

use self::patterns::{DAY_NAMES, MONTH_NAMES};
use super::{Function, Lowering, custom, function, strict};
use crate::SqlResult;
use crate::lower::kernel::{Body, Kernel, Outcome, Row, RowFunction};
use crate::lower::types::{DAY, HOUR, MINUTE, MONTHS, SECOND, TIME, is_date_or_timestamp, timestamp};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const OF_DATE: &str = "date DATE -> INT";
const OF_TIME: &str = "time ANY -> INT";

pub(super) const FUNCTIONS: &[Function] = &[
    function("now current_timestamp proctime", "-> TIMESTAMP", "The time of the batch", Lowering::Syntax),
    function("localtimestamp", "-> TIMESTAMP_NTZ", "The time of the batch, with no zone", Lowering::Syntax),
    function("current_date curdate", "-> DATE", "The date of the batch", Lowering::Syntax),
    strict("current_timezone", "-> STRING", "Always UTC", |_| Ok("UTC".into())),
    strict("year", OF_DATE, "The year", |row| field(row, |date| date.year())),
    strict("quarter", OF_DATE, "From 1 to 4", |row| field(row, |date| date.quarter())),
    strict("month", OF_DATE, "From 1 to 12", |row| field(row, |date| date.month())),
    strict("weekofyear", OF_DATE, "The ISO week", |row| field(row, |date| date.iso_week().week())),
    strict("day dayofmonth", OF_DATE, "The day of the month", |row| field(row, |date| date.day())),
    strict("dayofyear", OF_DATE, "From 1 to 366", |row| field(row, |date| date.ordinal())),
    strict("dayofweek", OF_DATE, "From 1 for Sunday", |row| field(row, |date| date.weekday().number_from_sunday())),
    strict("weekday", OF_DATE, "From 0 for Monday", |row| field(row, |date| date.weekday().num_days_from_monday())),
    strict("dayname", "date DATE -> STRING", "Like Mon", |row| {
        field(row, |date| &DAY_NAMES[date.weekday() as usize][..3])
    }),
    strict("monthname", "date DATE -> STRING", "Like Jan", |row| {
        field(row, |date| &MONTH_NAMES[date.month0() as usize][..3])
    }),
    strict("__year_of_week", OF_DATE, "", |row| field(row, |date| date.iso_week().year())),
    strict("__iso_weekday", OF_DATE, "", |row| field(row, |date| date.weekday().number_from_monday())),
    custom("hour", OF_TIME, "From 0 to 23", |call| {
        of_clock(call, DataType::Int32, |row| Ok((row.int(0).rem_euclid(DAY) / HOUR).into()))
    }),
    custom("minute", OF_TIME, "From 0 to 59", |call| {
        of_clock(call, DataType::Int32, |row| Ok((row.int(0).rem_euclid(HOUR) / MINUTE).into()))
    }),
    custom("second", OF_TIME, "From 0 to 59", |call| {
        of_clock(call, DataType::Int32, |row| Ok((row.int(0).rem_euclid(MINUTE) / SECOND).into()))
    }),
    custom("__seconds", OF_TIME, "", |call| {
        of_clock(call, SECONDS, |row| Ok(Value::Decimal(row.int(0).rem_euclid(MINUTE).into())))
    }),
    custom(
        "date_part datepart extract",
        "field STRING, time ANY -> ANY",
        "A field of a time or an interval. Also written `EXTRACT(field FROM time)`",
        date_part,
    ),
];

const SECONDS: DataType = DataType::Decimal128(8, 6);

fn field<'a, T: Into<Value<'a>>>(row: Row<'a>, read: fn(NaiveDate) -> T) -> Outcome<'a> {
    Ok(read(clock::date(row.int(0))?).into())
}

fn of_clock(mut call: Call, result: DataType, body: RowFunction) -> SqlResult<Arg> {
    match &call.args[0].of {
        &TIME => {}
        of if is_date_or_timestamp(of) || of.is_string() || of.is_null() => {
            call.args[0] = call.args[0].clone().to(&timestamp())?
        }
        _ => return Err(call.misused()),
    }
    call.kernel(result, Body::Strict(body))
}

fn date_part(call: Call) -> SqlResult<Arg> {
    let (field, time) = (call.constant_text(0)?, call.args[1].clone());
    let unknown = || {
        refusal(
            &field,
            format!("this value has no field {field}"),
            "name one such as YEAR, DOW or SECOND; for EPOCH call unix_timestamp",
        )
    };
    let name = match &*field.to_lowercase() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "yearofweek" => "__year_of_week",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "dayofweek_iso" | "dow_iso" => "__iso_weekday",
        "doy" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => "__seconds",
        _ => return Err(unknown()),
    };
    let (result, body): (DataType, RowFunction) = match (&time.of, name) {
        (&MONTHS, "year") => (DataType::Int32, |row| Ok((row.int(0) / 12).into())),
        (&MONTHS, "month") => (DataType::Int8, |row| Ok((row.int(0) % 12).into())),
        (DataType::Duration(_), "day") => (DataType::Int32, |row| Ok((row.int(0) / DAY).into())),
        (DataType::Duration(_), "hour") => (DataType::Int8, |row| Ok((row.int(0) % DAY / HOUR).into())),
        (DataType::Duration(_), "minute") => (DataType::Int8, |row| Ok((row.int(0) % HOUR / MINUTE).into())),
        (DataType::Duration(_), "__seconds") => (SECONDS, |row| Ok(Value::Decimal((row.int(0) % MINUTE).into()))),
        (DataType::Duration(_) | DataType::Interval(_), _) => return Err(unknown()),
        _ => return call.call(name, [time]),
    };
    Ok(Kernel::call(name, vec![time], result, Body::Strict(body)))
}
