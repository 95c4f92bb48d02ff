//! Spark's types, each as one of Arrow's, and the rules by which two of them meet.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

pub(crate) const STRING: DataType = DataType::Utf8View;
pub(crate) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub(crate) const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const MONTHS: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// An interval of whole days, which leaves a date a date.
pub(crate) const DAYS: DataType = DataType::Duration(TimeUnit::Second);
pub(crate) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);
/// What `make_interval` gives, and any interval of the default dialect.
pub(crate) const CALENDAR: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(crate) const MAX_PRECISION: i32 = 38;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

pub(crate) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn array_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn struct_of<N: Into<String>>(members: impl IntoIterator<Item = (N, DataType)>) -> DataType {
    DataType::Struct(members.into_iter().map(|(name, member)| Field::new(name, member, true)).collect())
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

pub(crate) fn item_of(array: &DataType) -> Option<&DataType> {
    if let DataType::List(item) = array { Some(item.data_type()) } else { None }
}

pub(crate) fn members_of(parent: &DataType) -> Option<&Fields> {
    if let DataType::Struct(members) = parent { Some(members) } else { None }
}

pub(crate) fn entry_of(map: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entry, _) = map else { return None };
    members_of(entry.data_type()).map(|entry| (entry[0].data_type(), entry[1].data_type()))
}

pub(crate) fn is_interval(of: &DataType) -> bool {
    matches!(of, DataType::Duration(_) | DataType::Interval(_))
}

pub(crate) fn is_date_or_timestamp(of: &DataType) -> bool {
    matches!(of, DataType::Date32 | DataType::Timestamp(..))
}

/// The one type that stands for all of Arrow's ways to hold such values.
pub(crate) fn canonical(of: &DataType) -> DataType {
    use DataType::*;
    match of {
        Utf8 | LargeUtf8 => STRING,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        &Decimal32(precision, scale) | &Decimal64(precision, scale) => Decimal128(precision, scale),
        Date64 => Date32,
        Time32(_) | Time64(_) => TIME,
        Timestamp(_, None) => TIMESTAMP_NTZ,
        Timestamp(..) => timestamp(),
        Duration(TimeUnit::Millisecond | TimeUnit::Nanosecond) => DURATION,
        Dictionary(_, values) => canonical(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) => array_of(canonical(item.data_type())),
        Struct(members) => struct_of(members.iter().map(|member| (member.name(), canonical(member.data_type())))),
        _ if let Some((key, value)) = entry_of(of) => map_of(canonical(key), canonical(value)),
        other => other.clone(),
    }
}

/// A type with no parameters, by any of its names in lower case.
pub(crate) fn named(name: &str) -> Option<DataType> {
    Some(match name {
        "boolean" => DataType::Boolean,
        "tinyint" | "byte" => DataType::Int8,
        "smallint" | "short" => DataType::Int16,
        "int" | "integer" => DataType::Int32,
        "bigint" | "long" => DataType::Int64,
        "float" | "real" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => STRING,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "time" => TIME,
        "timestamp" | "timestamp_ltz" => timestamp(),
        "timestamp_ntz" => TIMESTAMP_NTZ,
        "void" => DataType::Null,
        _ => return None,
    })
}

/// As Spark writes it. State holds the names of casts, so this text never changes.
pub(crate) fn type_name(of: &DataType) -> String {
    const PLAIN: [&str; 13] = [
        "boolean",
        "tinyint",
        "smallint",
        "int",
        "bigint",
        "float",
        "double",
        "string",
        "binary",
        "date",
        "timestamp",
        "timestamp_ntz",
        "void",
    ];
    let member =
        |member: &Arc<Field>| match member.name().chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        {
            true => format!("{}:{}", member.name(), type_name(member.data_type())),
            false => format!("`{}`:{}", member.name().replace('`', "``"), type_name(member.data_type())),
        };
    match of {
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Time64(_) => "time(6)".to_owned(),
        DataType::List(item) => format!("array<{}>", type_name(item.data_type())),
        DataType::Struct(members) => format!("struct<{}>", Vec::from_iter(members.iter().map(member)).join(",")),
        _ if let Some((key, value)) = entry_of(of) => format!("map<{},{}>", type_name(key), type_name(value)),
        _ if is_interval(of) => "interval".to_owned(),
        _ => PLAIN
            .iter()
            .find(|name| named(name).as_ref() == Some(of))
            .map_or_else(|| of.to_string(), |name| (*name).to_owned()),
    }
}

/// The precision and the scale of the least DECIMAL that holds an integer or a DECIMAL.
pub(crate) fn digits(of: &DataType) -> Option<(i32, i32)> {
    Some(match *of {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(precision, scale) => (precision.into(), scale.into()),
        _ => return None,
    })
}

pub(crate) fn scale_of(of: &DataType) -> i32 {
    digits(of).map_or(0, |(_, scale)| scale)
}

/// A DECIMAL that is past the limit loses places, but keeps at least `least_scale` if it had them.
pub(crate) fn decimal(precision: i32, scale: i32, least_scale: i32) -> DataType {
    let scale = (MAX_PRECISION - (precision - scale)).max(least_scale).min(scale).min(MAX_PRECISION);
    DataType::Decimal128(precision.clamp(1, MAX_PRECISION) as u8, scale as i8)
}

/// The type in which two values are compared, or are the branches of one result.
pub(crate) fn wider(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (one, other) {
        (Null, only) | (only, Null) => only.clone(),
        _ if one == other => one.clone(),
        (Utf8View, typed) | (typed, Utf8View) => match typed {
            _ if typed.is_integer() => Int64,
            _ if typed.is_numeric() => Float64,
            _ if typed.is_nested() || is_interval(typed) => return None,
            _ => typed.clone(),
        },
        _ if one.is_integer() && other.is_integer() => {
            std::cmp::max_by_key(one, other, |integer| integer.primitive_width()).clone()
        }
        _ if let Some(((precision, scale), (other_precision, other_scale))) = digits(one).zip(digits(other)) => {
            let places = scale.max(other_scale);
            decimal((precision - scale).max(other_precision - other_scale) + places, places, 0)
        }
        _ if one.is_numeric() && other.is_numeric() => Float64,
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (Timestamp(..), Timestamp(..)) => timestamp(),
        (Duration(_), Duration(_)) => DURATION,
        (List(one), List(other)) => array_of(wider(one.data_type(), other.data_type())?),
        (Struct(ours), Struct(theirs)) if ours.len() == theirs.len() => {
            let members = ours
                .iter()
                .zip(theirs)
                .map(|(our, their)| Some((our.name(), wider(our.data_type(), their.data_type())?)));
            struct_of(members.collect::<Option<Vec<_>>>()?)
        }
        _ => {
            let ((key, value), (other_key, other_value)) = entry_of(one).zip(entry_of(other))?;
            map_of(wider(key, other_key)?, wider(value, other_value)?)
        }
    })
}

pub(crate) fn widest<'a>(mut types: impl Iterator<Item = &'a DataType>) -> Option<DataType> {
    types.try_fold(DataType::Null, |widest, next| wider(&widest, next))
}

/// Whether a function that wants `to` takes a value of `from`, and casts it.
pub(crate) fn is_implicit(from: &DataType, to: &DataType) -> bool {
    match (item_of(from), item_of(to)) {
        _ if from == to || from.is_null() => true,
        (Some(from), Some(to)) => is_implicit(from, to),
        _ if from.is_nested() || to.is_nested() || is_interval(from) || is_interval(to) => {
            (from, to) == (&DAYS, &DURATION)
        }
        _ if *from == STRING || *to == STRING => true,
        _ => (from.is_numeric() && to.is_numeric()) || (is_date_or_timestamp(from) && is_date_or_timestamp(to)),
    }
}
