//! Times to text and numbers, and back.

use arrow::datatypes::DataType;

use super::super::casts::{from_text, to_result};
use super::super::decimals::{Decimal, Rounding};
use super::super::{Function, OR_NULL, custom, strict, trying};
use super::clock::{self, Zone};
use super::patterns::Pattern;
use crate::lower::kernel::{Fault, Outcome, Row, overflow};
use crate::lower::types::{DAY, MINUTE, SECOND, TIMESTAMP_NTZ, scale_of, timestamp};
use crate::lower::value::Value;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";
const AS_CAST: &str = "As a cast";
const BY_PATTERN: &str = "Reads text by a Java pattern";
const OF_FIELDS: &str = "The time with these fields";
const FIELDS: &str =
    "year INT, month INT, day INT, hour INT, minute INT, seconds DECIMAL(16,6), zone STRING? -> TIMESTAMP";
const FIELDS_NTZ: &str = "year INT, month INT, day INT, hour INT, minute INT, seconds DECIMAL(16,6) -> TIMESTAMP_NTZ";
const HALVES: &str = "date DATE, time TIME?, zone STRING? -> TIMESTAMP";
const HALVES_NTZ: &str = "date DATE, time TIME -> TIMESTAMP_NTZ";

pub(crate) const FUNCTIONS: &[Function] = &[
    strict(
        "date_format to_char to_varchar",
        "time TIMESTAMP, pattern STRING -> STRING",
        "Writes it by a Java pattern",
        |row| Ok(Pattern::of(row.text(1))?.write(row.int(0))?.into()),
    ),
    strict(
        "date_format",
        "time TIME, pattern STRING -> STRING",
        "Writes it by a Java pattern",
        |row| match Pattern::of(row.text(1))? {
            pattern if pattern.has_any("yMLdDQqEXxZz") => {
                Err(Fault::Setting(format!("a TIME lacks a field of '{}'", row.text(1))))
            }
            pattern => Ok(pattern.write(row.int(0))?.into()),
        },
    ),
    strict("from_unixtime", "seconds BIGINT, pattern STRING? -> STRING", "Writes the time so long after 1970", |row| {
        Ok(Pattern::of(row.text_or(1, DEFAULT_PATTERN))?.write(row.int(0).saturating_mul(SECOND))?.into())
    }),
    custom("to_date", "value ANY -> DATE", AS_CAST, to_result),
    custom("to_date", "time DATE, ignored STRING -> DATE", AS_CAST, to_result),
    custom("to_date", "time TIMESTAMP, ignored STRING -> DATE", AS_CAST, to_result),
    strict("to_date", "text STRING, pattern STRING -> DATE", BY_PATTERN, read),
    custom("to_time", "value STRING -> TIME", AS_CAST, to_result),
    strict("to_time", "text STRING, pattern STRING -> TIME", BY_PATTERN, read),
    custom("to_timestamp to_timestamp_ltz", "value ANY -> TIMESTAMP", AS_CAST, to_result),
    strict("to_timestamp to_timestamp_ltz", "text STRING, pattern STRING -> TIMESTAMP", BY_PATTERN, read),
    custom("to_timestamp to_timestamp_ltz", "time TIMESTAMP, ignored STRING -> TIMESTAMP", AS_CAST, to_result),
    custom("to_timestamp to_timestamp_ltz", "date DATE, ignored STRING -> TIMESTAMP", AS_CAST, to_result),
    custom("to_timestamp_ntz", "value ANY -> TIMESTAMP_NTZ", AS_CAST, to_result),
    strict("to_timestamp_ntz", "text STRING, pattern STRING -> TIMESTAMP_NTZ", BY_PATTERN, read),
    custom("try_to_date", "value ANY -> DATE", OR_NULL, to_result),
    trying("try_to_date", "text STRING, pattern STRING -> DATE", read),
    custom("try_to_date", "time TIMESTAMP, ignored STRING -> DATE", AS_CAST, to_result),
    custom("try_to_date", "date DATE, ignored STRING -> DATE", AS_CAST, to_result),
    trying("try_to_time", "text STRING, pattern STRING? -> TIME", |row| {
        if row.get(1).is_some() { read(row) } else { from_text(row.text(0), row.result) }
    }),
    custom("try_to_timestamp", "value ANY -> TIMESTAMP", OR_NULL, to_result),
    trying("try_to_timestamp", "text STRING, pattern STRING -> TIMESTAMP", read),
    custom("try_to_timestamp", "time TIMESTAMP, ignored STRING -> TIMESTAMP", AS_CAST, to_result),
    custom("try_to_timestamp", "date DATE, ignored STRING -> TIMESTAMP", AS_CAST, to_result),
    strict(
        "unix_timestamp to_unix_timestamp",
        "text STRING, pattern STRING? -> BIGINT",
        "The seconds since 1970 of text in a Java pattern",
        |row| Ok((parsed(row.text(0), row.text_or(1, DEFAULT_PATTERN), &timestamp())? / SECOND).into()),
    ),
    strict(
        "unix_timestamp to_unix_timestamp",
        "time TIMESTAMP, ignored STRING? -> BIGINT",
        "The seconds since 1970",
        whole_seconds,
    ),
    strict(
        "unix_timestamp to_unix_timestamp",
        "time TIMESTAMP_NTZ, ignored STRING? -> BIGINT",
        "The seconds since 1970",
        whole_seconds,
    ),
    strict(
        "unix_timestamp to_unix_timestamp",
        "date DATE, ignored STRING? -> BIGINT",
        "The seconds since 1970",
        |row| Ok((row.int(0) * (DAY / SECOND)).into()),
    ),
    strict("unix_date", "date DATE -> INT", "The days since 1970", |row| Ok(row.at(0).into())),
    strict("unix_seconds", "time TIMESTAMP -> BIGINT", "The seconds since 1970", |row| {
        Ok(row.int(0).div_euclid(SECOND).into())
    }),
    strict("unix_millis", "time TIMESTAMP -> BIGINT", "The milliseconds since 1970", |row| {
        Ok(row.int(0).div_euclid(1000).into())
    }),
    strict("unix_micros", "time TIMESTAMP -> BIGINT", "The microseconds since 1970", |row| Ok(row.at(0).into())),
    strict("date_from_unix_date", "days INT -> DATE", "So long after 1970", |row| Ok(row.at(0).into())),
    strict("timestamp_seconds", "seconds N -> TIMESTAMP", "So long after 1970", |row| in_micros(row, 6)),
    strict("timestamp_millis", "milliseconds I -> TIMESTAMP", "So long after 1970", |row| in_micros(row, 3)),
    strict("timestamp_micros", "microseconds I -> TIMESTAMP", "So long after 1970", |row| in_micros(row, 0)),
    strict("time_from_seconds", "seconds N -> TIME", "So long after midnight", |row| in_micros(row, 6)),
    strict("time_from_millis", "milliseconds I -> TIME", "So long after midnight", |row| in_micros(row, 3)),
    strict("time_from_micros", "microseconds I -> TIME", "So long after midnight", |row| in_micros(row, 0)),
    strict("time_to_seconds", "time TIME -> DECIMAL(14,6)", "The seconds since midnight", |row| {
        Ok(Value::Decimal(row.int(0).into()))
    }),
    strict("time_to_millis", "time TIME -> BIGINT", "The milliseconds since midnight", |row| {
        Ok((row.int(0) / 1000).into())
    }),
    strict("time_to_micros", "time TIME -> BIGINT", "The microseconds since midnight", |row| Ok(row.at(0).into())),
    strict("make_date", "year INT, month INT, day INT -> DATE", "The date with these fields", |row| {
        Ok(made_date(row)?.into())
    }),
    strict("make_time", "hour INT, minute INT, seconds DECIMAL(16,6) -> TIME", OF_FIELDS, |row| {
        Ok(made_time(row, 0, row.at(2).unscaled() as i64)?.into())
    }),
    strict("make_timestamp make_timestamp_ltz", FIELDS, OF_FIELDS, of_fields),
    strict("make_timestamp make_timestamp_ltz", HALVES, OF_FIELDS, of_halves),
    strict("make_timestamp_ntz", FIELDS_NTZ, OF_FIELDS, of_fields),
    strict("make_timestamp_ntz", HALVES_NTZ, OF_FIELDS, of_halves),
    trying("try_make_timestamp try_make_timestamp_ltz", FIELDS, of_fields),
    trying("try_make_timestamp try_make_timestamp_ltz", HALVES, of_halves),
    trying("try_make_timestamp_ntz", FIELDS_NTZ, of_fields),
    trying("try_make_timestamp_ntz", HALVES_NTZ, of_halves),
];

/// The days of a date, or else microseconds.
pub(crate) fn parsed(text: &str, pattern: &str, to: &DataType) -> Result<i64, Fault> {
    let unfit = || {
        format!(
            "the text '{text}' does not fit the date pattern '{pattern}'; try_to_timestamp gives null for such text"
        )
    };
    let (local, zone) = Pattern::of(pattern)?
        .read(text)?
        .filter(|(_, zone)| zone.is_none() || *to != TIMESTAMP_NTZ)
        .ok_or_else(unfit)?;
    let instant = zone.map_or(Ok(local), |zone| zone.instant(local))?;
    Ok(match to {
        DataType::Date32 => instant.div_euclid(DAY),
        DataType::Time64(_) => local.rem_euclid(DAY),
        _ => instant,
    })
}

fn read(row: Row) -> Outcome {
    parsed(row.text(0), row.text(1), row.result).map(Value::Int)
}

/// Towards zero, unlike a cast.
fn whole_seconds(row: Row) -> Outcome {
    Ok((row.int(0) / SECOND).into())
}

/// The number's unit is ten to this `power` microseconds.
fn in_micros(row: Row, power: i32) -> Outcome {
    if let Value::Float(seconds) = *row.at(0) {
        return Ok(seconds.is_finite().then_some((seconds * 1e6) as i64).into());
    }
    let micros = Decimal::new(row.at(0).unscaled(), scale_of(&row.types[0])).at(power, Rounding::Down);
    let micros = micros.and_then(|micros| i64::try_from(micros.to_i128()?).ok());
    let fits = |micros: &i64| (0..DAY).contains(micros) || matches!(row.result, DataType::Timestamp(..));
    Ok(micros.filter(fits).ok_or_else(|| overflow(row.at(0).unscaled(), row.result))?.into())
}

fn made_date(row: Row) -> Result<i64, Fault> {
    let [year, month, day] = [0, 1, 2].map(|place| row.int(place));
    clock::days_of(year, month, day).ok_or_else(|| format!("there is no date {year}-{month}-{day}").into())
}

fn made_time(row: Row, first: usize, micros: i64) -> Result<i64, Fault> {
    let (hour, minute) = (row.int(first), row.int(first + 1));
    clock::time_of(hour, minute, micros)
        .ok_or_else(|| format!("there is no time {hour}:{minute}:{}", micros / SECOND).into())
}

fn of_fields(row: Row) -> Outcome {
    // 60 seconds are the next minute.
    let micros = row.at(5).unscaled() as i64;
    let time = if micros == MINUTE { made_time(row, 3, 0)? + MINUTE } else { made_time(row, 3, micros)? };
    in_zone(made_date(row)? * DAY + time, row.get(6))
}

fn of_halves(row: Row) -> Outcome {
    in_zone(row.int(0).saturating_mul(DAY).saturating_add(row.int(1)), row.get(2))
}

fn in_zone<'a>(local: i64, zone: Option<&Value>) -> Outcome<'a> {
    zone.map_or(Ok(local), |zone| Zone::named(zone.text())?.instant(local)).map(Value::Int)
}
