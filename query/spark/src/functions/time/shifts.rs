//! From one time to another, and the distance between two.

use arrow::datatypes::DataType;
use chrono::{Datelike, Months};
use datafusion_spark::function::datetime;

use super::super::{Function, custom, library, strict};
use super::clock::{self, Zone};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Outcome, Row, RowFunction, overflow};
use crate::lower::types::{DAY, DURATION, HOUR, MINUTE, MONTHS, SECOND, TIMESTAMP_NTZ, timestamp};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

pub(crate) const FUNCTIONS: &[Function] = &[
    strict("date_add dateadd", "date DATE, days INT -> DATE", "So many days later", |row| {
        Ok((row.int(0) + row.int(1)).into())
    }),
    strict("date_sub", "date DATE, days INT -> DATE", "So many days earlier", |row| {
        Ok((row.int(0) - row.int(1)).into())
    }),
    strict("datediff date_diff", "end DATE, start DATE -> INT", "The days between them", |row| {
        Ok((row.int(0) - row.int(1)).into())
    }),
    strict("add_months", "date DATE, months INT -> DATE", "So many months later", |row| {
        Ok((shifted(row.int(0).saturating_mul(DAY), row.int(1), 0)? / DAY).into())
    }),
    library("last_day", "date DATE -> DATE", "The last day of its month", datetime::last_day),
    strict("next_day", "date DATE, weekday STRING -> DATE", "The first such weekday after it", |row| {
        let is_named =
            |name: &&str| [&name[..2], &name[..3], name].iter().any(|name| name.eq_ignore_ascii_case(row.text(1)));
        let wanted =
            super::DAY_NAMES.iter().position(is_named).ok_or_else(|| format!("'{}' is no weekday", row.text(1)))?;
        // 1970 began on a Thursday.
        Ok((row.int(0) + 1 + (wanted as i64 - 4 - row.int(0)).rem_euclid(7)).into())
    }),
    strict(
        "months_between",
        "end TIMESTAMP, start TIMESTAMP, rounded BOOLEAN? -> DOUBLE",
        "The months between them, of 31 days for the fraction",
        months_between,
    ),
    custom(
        "timestampadd",
        "unit STRING, count BIGINT, time ANY -> TIMESTAMP",
        "So many of a unit later. The unit has no quotes",
        |call| {
            of_timestamp(call, 2, |row| {
                let (months, micros) = unit(row.text(0))?;
                Ok(shifted(row.int(2), row.int(1).saturating_mul(months), row.int(1).saturating_mul(micros))?.into())
            })
        },
    ),
    strict(
        "timestampdiff timediff",
        "unit STRING, start TIMESTAMP, end TIMESTAMP -> BIGINT",
        "The whole units between them",
        units_between,
    ),
    strict("time_diff", "unit STRING, start TIME, end TIME -> BIGINT", "The whole units between them", units_between),
    strict("date_trunc", "unit STRING, time TIMESTAMP -> TIMESTAMP", "The start of its unit", |row| {
        Ok(start_of(row.text(0), row.int(1))?.into())
    }),
    strict("time_trunc", "unit STRING, time TIME -> TIME", "The start of its unit", |row| match unit(row.text(0))? {
        (0, length @ ..DAY) => Ok((row.int(1) - row.int(1) % length).into()),
        _ => Err(Fault::Setting(format!("a TIME has no {}", row.text(0)))),
    }),
    strict("trunc", "date DATE, unit STRING -> DATE", "The start of its week, month, quarter or year", |row| {
        let start = start_of(row.text(1), row.int(0).saturating_mul(DAY))?;
        let is_short = row.text(1).eq_ignore_ascii_case("dd") || matches!(unit(row.text(1)), Ok((0, ..=DAY)));
        Ok(start.filter(|_| !is_short).map(|start| start / DAY).into())
    }),
    custom(
        "time_bucket",
        "length INTERVAL, time ANY, origin TIMESTAMP? -> TIMESTAMP",
        "The start of its bucket",
        |call| of_timestamp(call, 1, bucket),
    ),
    strict(
        "from_utc_timestamp",
        "time TIMESTAMP, zone STRING -> TIMESTAMP",
        "What the zone's clock shows then",
        |row| Ok(Zone::named(row.text(1))?.local(row.int(0))?.into()),
    ),
    strict("to_utc_timestamp", "time TIMESTAMP, zone STRING -> TIMESTAMP", "When the zone's clock shows that", |row| {
        Ok(Zone::named(row.text(1))?.instant(row.int(0))?.into())
    }),
    strict(
        "convert_timezone",
        "from STRING, to STRING, time TIMESTAMP_NTZ -> TIMESTAMP_NTZ",
        "From one zone's clock to another's",
        |row| Ok(Zone::named(row.text(1))?.local(Zone::named(row.text(0))?.instant(row.int(2))?)?.into()),
    ),
    strict("convert_timezone", "to STRING, time TIMESTAMP_NTZ -> TIMESTAMP_NTZ", "From UTC to a zone's clock", |row| {
        Ok(Zone::named(row.text(0))?.local(row.int(1))?.into())
    }),
    strict("make_ym_interval", "years INT?, months INT? -> MONTHS", "An interval of months", |row| {
        Ok((row.int(0) * 12 + row.int(1)).into())
    }),
    strict(
        "make_dt_interval",
        "days INT?, hours INT?, minutes INT?, seconds DECIMAL(18,6)? -> DURATION",
        "An interval of a fixed length",
        |row| {
            let micros = row
                .all()
                .zip([DAY, HOUR, MINUTE, 1])
                .map(|(count, unit)| count.unscaled() * i128::from(unit))
                .sum::<i128>();
            Ok(i64::try_from(micros).map_err(|_| overflow(micros, &DURATION))?.into())
        },
    ),
];

/// The result has a zone unless the time at `place` has none.
fn of_timestamp(mut call: Call, place: usize, body: RowFunction) -> SqlResult<Arg> {
    let of = match &call.args[place].of {
        &TIMESTAMP_NTZ => TIMESTAMP_NTZ,
        DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8View | DataType::Null => timestamp(),
        _ => return Err(call.misused()),
    };
    call.args[place] = call.args[place].clone().to(&of)?;
    call.kernel(of, Body::Strict(body))
}

/// A day that the month lacks becomes its last.
pub(crate) fn shifted(time: i64, months: i64, micros: i64) -> Result<i64, Fault> {
    let (start, count) = (clock::moment(time)?, Months::new(months.unsigned_abs().try_into().unwrap_or(u32::MAX)));
    let moved = if months < 0 { start.checked_sub_months(count) } else { start.checked_add_months(count) };
    let moved = moved.and_then(|moved| moved.and_utc().timestamp_micros().checked_add(micros));
    moved.ok_or_else(|| format!("overflow: {start} cannot move by {months} months and {micros} microseconds").into())
}

/// In months, or else in microseconds.
fn unit(name: &str) -> Result<(i64, i64), Fault> {
    Ok(match &*name.to_lowercase() {
        "year" => (12, 0),
        "quarter" => (3, 0),
        "month" => (1, 0),
        "week" => (0, 7 * DAY),
        "day" | "dayofyear" => (0, DAY),
        "hour" => (0, HOUR),
        "minute" => (0, MINUTE),
        "second" => (0, SECOND),
        "millisecond" => (0, 1000),
        "microsecond" => (0, 1),
        _ => return Err(Fault::Setting(format!("'{name}' is no unit of time, from MICROSECOND to YEAR"))),
    })
}

/// Absent for an unknown unit.
fn start_of(name: &str, time: i64) -> Result<Option<i64>, Fault> {
    let name = match &*name.to_lowercase() {
        "yyyy" | "yy" => "year",
        "mm" | "mon" => "month",
        "dd" => "day",
        "dayofyear" => "",
        _ => name,
    };
    let date = clock::moment(time)?.date();
    Ok(match unit(name) {
        // Weeks begin on the first Monday of 1970.
        Ok((0, length)) => Some(time - (time - 4 * DAY).rem_euclid(length)),
        Ok((months, _)) => {
            clock::days_of(date.year().into(), i64::from(date.month0()) / months * months + 1, 1).map(|days| days * DAY)
        }
        Err(_) => None,
    })
}

/// The months since the year 0, and the microseconds since the start of the month.
fn month_and_rest(time: i64) -> Result<(i64, i64), Fault> {
    let date = clock::moment(time)?.date();
    Ok((i64::from(date.year()) * 12 + i64::from(date.month0()), i64::from(date.day0()) * DAY + time.rem_euclid(DAY)))
}

fn units_between(row: Row) -> Outcome {
    let ((start, start_rest), (end, end_rest)) = (month_and_rest(row.int(1))?, month_and_rest(row.int(2))?);
    Ok(match unit(row.text(0))? {
        (0, length) => row.int(2).saturating_sub(row.int(1)) / length,
        (months, _) => ((end - start) * 32 * DAY + end_rest - start_rest) / (32 * DAY) / months,
    }
    .into())
}

fn months_between(row: Row) -> Outcome {
    let ((end, end_rest), (start, start_rest)) = (month_and_rest(row.int(0))?, month_and_rest(row.int(1))?);
    let is_last_day = |place: usize| month_and_rest(row.int(place) + DAY).is_ok_and(|(_, rest)| rest < DAY);
    if end_rest / DAY == start_rest / DAY || (is_last_day(0) && is_last_day(1)) {
        return Ok(((end - start) as f64).into());
    }
    let months = (end - start) as f64 + (end_rest / SECOND - start_rest / SECOND) as f64 / (31 * DAY / SECOND) as f64;
    Ok(if row.get(2).is_none_or(Value::is_true) { (months * 1e8 + 0.5).floor() / 1e8 } else { months }.into())
}

fn bucket(row: Row) -> Outcome {
    let (length, time, origin) = (row.int(0), row.int(1), row.int(2));
    if length <= 0 {
        return Err(Fault::Setting("the length of a bucket must be positive".to_owned()));
    } else if row.types[0] != MONTHS {
        return shifted(time, 0, -time.saturating_sub(origin).rem_euclid(length)).map(Value::Int);
    }
    let months = (month_and_rest(time)?.0 - month_and_rest(origin)?.0).div_euclid(length) * length;
    let start = shifted(origin, months, 0)?;
    Ok(if start > time { shifted(origin, months - length, 0)? } else { start }.into())
}
