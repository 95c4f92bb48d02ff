//! Messages that stand for one value, such as a date, a decimal or some JSON.

use arrow::array::timezone::Tz;
use chrono::{NaiveDate, TimeZone};
use prost_reflect::{Kind as Declared, MessageDescriptor};
use serde_json::{Map, Value};
use tranche_common::job::EpochUnit;

use super::fields::{WireValue, each_field, first_fields};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult, utf8};
use crate::decode::format::json;
use crate::excerpt::excerpt;
use crate::limits::MAX_RECORD_DEPTH;

#[derive(Clone, Copy)]
pub(super) enum WellKnown {
    Timestamp,
    DateTime,
    Date,
    TimeOfDay,
    Duration,
    Money,
    ConfluentDecimal,
    DebeziumDecimal,
    GoogleDecimal,
    Json(JsonMessage),
}

#[derive(Clone, Copy)]
pub(super) enum JsonMessage {
    Struct,
    List,
    Value,
}

/// The type inside `google.protobuf.Int64Value` and its like.
pub(super) fn wrapped(message: &MessageDescriptor) -> Option<Declared> {
    let is_wrapper = message.parent_file().name() == "google/protobuf/wrappers.proto";
    message.get_field(1).filter(|_| is_wrapper).map(|field| field.kind())
}

impl WellKnown {
    pub(super) fn of(message: &MessageDescriptor) -> Option<Self> {
        let has_fields = |names: [&str; 2]| {
            message
                .fields()
                .map(|field| (field.number(), field.name().to_owned()))
                .eq((1..).zip(names.map(str::to_owned)))
        };
        Some(match message.full_name() {
            "google.protobuf.Timestamp" => Self::Timestamp,
            "google.protobuf.Duration" => Self::Duration,
            "google.protobuf.Struct" => Self::Json(JsonMessage::Struct),
            "google.protobuf.ListValue" => Self::Json(JsonMessage::List),
            "google.protobuf.Value" => Self::Json(JsonMessage::Value),
            "google.type.DateTime" => Self::DateTime,
            "google.type.Date" => Self::Date,
            "google.type.TimeOfDay" => Self::TimeOfDay,
            "google.type.Money" => Self::Money,
            "google.type.Decimal" => Self::GoogleDecimal,
            "confluent.type.Decimal" => Self::ConfluentDecimal,
            _ if message.name() == "VariableScaleDecimal" && has_fields(["scale", "value"]) => Self::DebeziumDecimal,
            _ => return None,
        })
    }

    /// Whether the column takes the message as one value.
    pub(super) fn fits(self, message: &MessageDescriptor, column: &Column) -> bool {
        match self {
            Self::Timestamp | Self::DateTime => column.kind == Kind::Timestamp,
            Self::Date => matches!(column.kind, Kind::Date | Kind::Timestamp | Kind::Text),
            Self::TimeOfDay => column.kind == Kind::Time,
            Self::Duration | Self::Money => column.is_number(),
            Self::ConfluentDecimal | Self::DebeziumDecimal | Self::GoogleDecimal => column.kind != Kind::Struct,
            // A STRUCT may name the JSON's members, or the message's own fields.
            Self::Json(_) => {
                let is_field = |member: &Column| {
                    message.get_field_by_name(member.name()).or(message.get_field_by_json_name(member.name())).is_some()
                };
                column.kind != Kind::Struct || !column.children.iter().all(is_field)
            }
        }
    }

    pub(super) fn push(self, message: WireValue<'_>, column: &mut Column) -> DecodeResult {
        match self {
            Self::Timestamp => column.push_time(nanos(first_fields(message)?)?, EpochUnit::Nanos),
            Self::DateTime => column.push_time(date_time(message)?, EpochUnit::Nanos),
            Self::Date => {
                let [year, month, day] = integers(first_fields(message)?)?;
                column.push_text(&format!("{year:04}-{month:02}-{day:02}"))
            }
            Self::TimeOfDay => {
                let [hours, minutes, seconds, nanos] = integers(first_fields(message)?)?;
                column.push_text(&format!("{hours:02}:{minutes:02}:{seconds:02}.{nanos:09}"))
            }
            Self::Duration => column.push_decimal(nanos(first_fields(message)?)?, 9),
            Self::Money => {
                let [_currency, units, fraction] = first_fields(message)?;
                column.push_decimal(nanos([units, fraction])?, 9)
            }
            Self::ConfluentDecimal => {
                let [unscaled, _precision, scale] = first_fields(message)?;
                column.push_big_endian_decimal(unscaled.bytes()?, scale.varint()? as i32)
            }
            Self::DebeziumDecimal => {
                let [scale, unscaled] = first_fields(message)?;
                column.push_big_endian_decimal(unscaled.bytes()?, scale.varint()? as i32)
            }
            Self::GoogleDecimal => match first_fields::<1>(message)?[0].bytes()? {
                [] => column.push_integer(0),
                digits => column.push_number(digits),
            },
            Self::Json(kind) => json::push_value(kind.read(message, 0)?.to_string().as_bytes(), column),
        }
    }
}

fn integers<const N: usize>(fields: [WireValue<'_>; N]) -> DecodeResult<[i32; N]> {
    let mut integers = [0; N];
    for (integer, field) in integers.iter_mut().zip(fields) {
        *integer = field.varint()? as i32;
    }
    Ok(integers)
}

/// Whole units and their billionths, as billionths.
fn nanos([units, nanos]: [WireValue<'_>; 2]) -> DecodeResult<i128> {
    Ok(i128::from(units.varint()? as i64) * 1_000_000_000 + i128::from(nanos.varint()? as i32))
}

/// Nanoseconds since 1970. With neither an offset nor a zone it is UTC, as text is.
fn date_time(message: WireValue<'_>) -> DecodeResult<i128> {
    let [parts @ .., offset, zone] = first_fields::<9>(message)?;
    let [year, month, day, hours, minutes, seconds, fraction] = integers(parts)?;
    let date = NaiveDate::from_ymd_opt(year, month as u32, day as u32);
    let local = date.and_then(|date| date.and_hms_opt(hours as u32, minutes as u32, seconds as u32));
    let local = local.ok_or_else(|| DecodeFault::new("its DateTime is not a whole date and time"))?;
    let seconds = match first_fields::<1>(zone)?[0].bytes()? {
        [] => local.and_utc().timestamp(),
        name => {
            let zone: Tz =
                utf8(name)?.parse().map_err(|_| DecodeFault::new(format_args!("{} is no time zone", excerpt(name))))?;
            let unclear = || DecodeFault::new(format_args!("clocks in {} show {local} twice or never", excerpt(name)));
            zone.from_local_datetime(&local).single().ok_or_else(unclear)?.timestamp()
        }
    };
    Ok(i128::from(seconds) * 1_000_000_000 + i128::from(fraction) - nanos(first_fields(offset)?)?)
}

impl JsonMessage {
    fn read(self, message: WireValue<'_>, depth: usize) -> DecodeResult<Value> {
        let mut json = match self {
            Self::Value => Value::Null,
            _ if depth >= MAX_RECORD_DEPTH => return Err(DecodeFault::too_deep()),
            Self::Struct => Map::new().into(),
            Self::List => Value::Array(Vec::new()),
        };
        each_field(message.bytes()?, |number, wire| {
            match (self, number, &mut json) {
                (Self::Struct, 1, Value::Object(members)) => {
                    let [name, value] = first_fields(wire)?;
                    members.insert(utf8(name.bytes()?)?.to_owned(), Self::Value.read(value, depth + 1)?);
                }
                (Self::List, 1, Value::Array(items)) => items.push(Self::Value.read(wire, depth + 1)?),
                (Self::Value, 1, json) => *json = Value::Null,
                (Self::Value, 2, json) => *json = json_number(f64::from_bits(wire.fixed64()?)),
                (Self::Value, 3, json) => *json = utf8(wire.bytes()?)?.into(),
                (Self::Value, 4, json) => *json = (wire.varint()? != 0).into(),
                (Self::Value, 5, json) => *json = Self::Struct.read(wire, depth)?,
                (Self::Value, 6, json) => *json = Self::List.read(wire, depth)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(json)
    }
}

/// Every number is a double on the wire. A whole one is written as the integer that it was.
fn json_number(number: f64) -> Value {
    match number {
        _ if number.is_nan() => "NaN".into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.fract() == 0.0 && number.abs() <= 2f64.powi(53) => (number as i64).into(),
        _ => number.into(),
    }
}
