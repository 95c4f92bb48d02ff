//! Guesses a format and columns from samples.

mod changes;

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Fields};
use tranche_common::job::EpochUnit;

pub use self::changes::{InferredChanges, infer_changes};
use crate::decode::column::path_of;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::format::json::scan::{self, BYTE_ORDER_MARK};
use crate::decode::format::{avro, bytes, json, protobuf, text};
use crate::decode::time;
use crate::limits::MAX_TYPE_DEPTH;
use crate::registry::unframe;
use crate::schema::{TEXT, array_of, fields_to_sql, timestamp_type};

/// An object with more names than this uses them as data.
const MAX_MEMBERS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inferred {
    /// As a job file names it.
    pub format: &'static str,
    /// SQL columns, for JSON.
    pub schema: Option<String>,
    /// What the numbers in TIMESTAMP columns mean, by the columns' paths.
    pub epoch_units: BTreeMap<String, EpochUnit>,
    /// The records name their schemas by id, and cannot be read without the registry.
    pub needs_registry: bool,
}

impl Default for Inferred {
    fn default() -> Self {
        Self { format: text::NAME, schema: None, epoch_units: BTreeMap::new(), needs_registry: false }
    }
}

impl Inferred {
    /// Whether a sample has the format that most have. A job would stop at any other.
    pub fn fits(&self, value: &[u8]) -> bool {
        if self.format == json::NAME {
            return infer(&[value]).format == json::NAME || matches!(value.trim_ascii(), b"{}" | b"[]");
        }
        !self.needs_registry || infer(&[value]).needs_registry
    }
}

/// `samples` are values of records. The format is the one that most of them have, so a few may be bad.
pub fn infer(samples: &[&[u8]]) -> Inferred {
    let is_most = |count: usize| 2 * count > samples.len();
    let mut rows = Guess::Unknown;
    let bodies = samples.iter().map(|sample| unframe(sample).map_or(*sample, |(_, body)| body));
    if is_most(bodies.filter(|body| rows.observe_record(body).is_ok()).count()) {
        let mut epoch_units = BTreeMap::new();
        rows.find_epochs("", &mut epoch_units);
        if let Some(fields) = rows.columns() {
            let schema = Some(fields_to_sql(&fields));
            return Inferred { format: json::NAME, schema, epoch_units, needs_registry: false };
        }
    }
    // Registries count their ids up from a small number.
    let framed: Vec<_> =
        samples.iter().filter_map(|sample| unframe(sample)).filter(|(id, _)| (1..1 << 24).contains(id)).collect();
    if is_most(framed.len()) {
        let is_protobuf =
            10 * framed.iter().filter(|(_, rest)| protobuf::looks_framed(rest)).count() >= 9 * framed.len();
        let format = if is_protobuf { protobuf::NAME } else { avro::NAME };
        return Inferred { format, needs_registry: true, ..Inferred::default() };
    }
    let is_text = |sample: &&[u8]| std::str::from_utf8(sample).is_ok() && !sample.contains(&0);
    Inferred { format: if samples.iter().all(is_text) { text::NAME } else { bytes::NAME }, ..Inferred::default() }
}

/// The narrowest type that holds every value seen so far.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Guess {
    /// Only nulls.
    Unknown,
    Boolean,
    Integer {
        min: i128,
        max: i128,
    },
    Float,
    Date,
    Timestamp,
    Text,
    Array(Box<Guess>),
    Struct(Vec<(String, Guess)>),
}

impl Guess {
    /// One object, or an array of them.
    fn observe_record(&mut self, record: &[u8]) -> DecodeResult {
        let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record).trim_ascii();
        if scan::peek(record, 0) != b'[' || scan::skip(record, 0, 0)? != record.len() {
            return self.observe_object(record);
        }
        let event = |at| scan::skip(record, at, 1).and_then(|end| self.observe_object(&record[at..end]).map(|()| end));
        scan::items(record, 0, event).map(drop)
    }

    /// A record that is not a JSON object is a fault, and changes nothing.
    pub(crate) fn observe_object(&mut self, record: &[u8]) -> DecodeResult {
        let record = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record).trim_ascii();
        if scan::peek(record, 0) != b'{' || scan::skip(record, 0, 0)? != record.len() {
            return Err(DecodeFault::new("expected one JSON object"));
        }
        self.observe_json(record, 0, 0).map(drop)
    }

    /// A CSV field, where nothing but its spelling shows a value's type.
    pub(crate) fn observe_field(&mut self, field: &str) {
        let bare = field.trim_ascii().as_bytes();
        // By JSON's rule a number has no plus sign or leading zero, so postal codes and phone numbers stay text.
        let is_number =
            matches!(scan::peek(bare, 0), b'-' | b'0'..=b'9') && scan::number(bare, 0).ok() == Some(bare.len());
        self.widen(match bare {
            [] => return,
            _ if bare.eq_ignore_ascii_case(b"true") || bare.eq_ignore_ascii_case(b"false") => Self::Boolean,
            _ if is_number => Self::of_number(bare),
            _ => Self::of_string(bare),
        });
    }

    fn observe_json(&mut self, input: &[u8], at: usize, depth: usize) -> DecodeResult<usize> {
        let first = scan::peek(input, at);
        match (first, &*self) {
            (b'{', Self::Unknown) if depth < MAX_TYPE_DEPTH => *self = Self::Struct(Vec::new()),
            (b'[', Self::Unknown) if depth < MAX_TYPE_DEPTH => *self = Self::Array(Box::new(Self::Unknown)),
            (b'{', Self::Struct(members)) if depth > 0 && members.len() >= MAX_MEMBERS => *self = Self::Text,
            _ => {}
        }
        match (first, &mut *self) {
            (b'[', Self::Array(item)) => scan::items(input, at, |at| item.observe_json(input, at, depth + 1)),
            (b'{', Self::Struct(members)) => scan::members(input, at, |name, value| {
                let mut scratch = Vec::new();
                let name = name.text(input, &mut scratch)?;
                let place = members.iter().position(|(known, _)| known == name).unwrap_or(members.len());
                if place == members.len() && place < MAX_MEMBERS {
                    members.push((name.to_owned(), Self::Unknown));
                }
                match members.get_mut(place) {
                    Some((_, member)) => member.observe_json(input, value, depth + 1),
                    None => scan::skip(input, value, depth + 1),
                }
            }),
            _ => {
                let end = scan::skip(input, at, depth)?;
                self.widen(match first {
                    b'n' => return Ok(end),
                    b't' | b'f' => Self::Boolean,
                    b'"' => Self::of_string(&input[at + 1..end - 1]),
                    b'{' | b'[' => Self::Text,
                    _ if scan::non_finite(input, at).is_some() => Self::Float,
                    _ => Self::of_number(&input[at..end]),
                });
                Ok(end)
            }
        }
    }

    fn of_number(digits: &[u8]) -> Self {
        match lexical_core::parse::<i128>(digits) {
            Ok(value) if value.unsigned_abs() < 10u128.pow(38) => Self::Integer { min: value, max: value },
            _ if digits[1..].iter().all(u8::is_ascii_digit) => Self::Text,
            _ if lexical_core::parse::<f64>(digits).is_ok_and(f64::is_finite) => Self::Float,
            _ => Self::Text,
        }
    }

    fn of_string(text: &[u8]) -> Self {
        match time::parse_timestamp(text).filter(|micros| time::MICROS.contains(micros)) {
            Some(_) if text.contains(&b':') => Self::Timestamp,
            Some(_) => Self::Date,
            None => Self::Text,
        }
    }

    fn widen(&mut self, seen: Self) {
        *self = match (&*self, seen) {
            (Self::Unknown, seen) => seen,
            (&Self::Integer { min, max }, Self::Integer { min: low, max: high }) => {
                Self::Integer { min: min.min(low), max: max.max(high) }
            }
            (Self::Integer { .. } | Self::Float, Self::Integer { .. } | Self::Float) => Self::Float,
            (Self::Date, Self::Timestamp) | (Self::Timestamp, Self::Date) => Self::Timestamp,
            (known, seen) if *known == seen => seen,
            _ => Self::Text,
        };
    }

    /// Integers become TIMESTAMP if they are named like a time and lie between 1990 and 2100 in one unit.
    fn find_epochs(&mut self, parent: &str, units: &mut BTreeMap<String, EpochUnit>) {
        let Self::Struct(members) = self else { return };
        for (name, member) in members {
            let path = path_of(parent, name);
            member.find_epochs(&path, units);
            if let Self::Integer { min, max } = *member
                && let Some(unit) = time::likely_unit(min)
                && time::likely_unit(max) == Some(unit)
                && is_named_like_a_time(name)
            {
                *member = Self::Timestamp;
                units.insert(path, unit);
            }
        }
    }

    /// The members, if this is an object that has any.
    pub(crate) fn columns(&self) -> Option<Fields> {
        let Self::Struct(members) = self else { return None };
        let fields = members.iter().map(|(name, member)| Field::new(name, member.data_type(), true));
        (!members.is_empty()).then(|| fields.collect())
    }

    pub(crate) fn data_type(&self) -> DataType {
        match self {
            Self::Unknown | Self::Text => TEXT,
            Self::Boolean => DataType::Boolean,
            &Self::Integer { min, max } if i64::try_from(min).and(i64::try_from(max)).is_ok() => DataType::Int64,
            Self::Integer { .. } => DataType::Decimal128(38, 0),
            Self::Float => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp_type(),
            Self::Array(item) => array_of(item.data_type()),
            Self::Struct(_) => self.columns().map_or(TEXT, DataType::Struct),
        }
    }
}

fn is_named_like_a_time(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    name.ends_with("At")
        || ["time", "date"].iter().any(|word| lower.contains(word))
        || lower.split(['_', '-', '.']).any(|word| matches!(word, "ts" | "at" | "epoch"))
}
