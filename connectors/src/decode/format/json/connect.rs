//! Kafka Connect's JSON. A decimal is an unscaled value in base64 and a time is a number, and a schema beside the
//! payload states their scales and units.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tranche_common::job::EpochUnit;

use super::scan;
use crate::decode::column::{Column, path_of};
use crate::decode::fault::{DecodeFault, DecodeResult};

pub(crate) const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

/// By a column's path.
pub(crate) type Scales = BTreeMap<String, i32>;

/// Debezium's decimal for a column that has no one scale.
pub(super) fn push_variable_scale(object: &[u8], column: &mut Column) -> DecodeResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Decimal {
        scale: i32,
        value: String,
    }
    let Decimal { scale, value } = serde_json::from_slice(object).map_err(|_| column.mismatch("an object"))?;
    column.push_base64_decimal(value.as_bytes(), scale)
}

/// What a schema says of its payload's numbers, by a column's path.
#[derive(Default)]
pub(crate) struct Notation {
    pub scales: Scales,
    pub units: BTreeMap<String, EpochUnit>,
    /// The columns that count days.
    pub dates: BTreeSet<String>,
}

/// The `schema` that Connect's converter writes before each record's `payload`. It seldom changes, so the last is kept.
#[derive(Default)]
pub(super) struct Wrapper {
    /// A record up to the end of its schema.
    start: Vec<u8>,
    notation: Option<Arc<Notation>>,
}

/// Takes the payload out of a record that may have one.
#[derive(Default)]
pub(super) struct Unwrapper {
    /// A record up to its payload, if that is its last member.
    start: Vec<u8>,
    notation: Option<Arc<Notation>>,
}

impl Notation {
    pub(crate) fn of_scales(scales: Scales) -> Self {
        Self { scales, ..Self::default() }
    }

    /// `schema` is that of the column at `path`.
    fn add(&mut self, schema: &Value, path: &str) {
        let name = schema["name"].as_str().unwrap_or_default();
        if name == DECIMAL {
            self.scales.extend(scale_in(&schema["parameters"]).map(|scale| (path.to_owned(), scale)));
        }
        self.dates.extend((time_name(name) == Some("Date")).then(|| path.to_owned()));
        self.units.extend(time_name(name).and_then(unit_of).map(|unit| (path.to_owned(), unit)));
        for field in schema["fields"].as_array().into_iter().flatten() {
            self.add(field, &path_of(path, field["field"].as_str().unwrap_or_default()));
        }
        ["items", "values"].iter().filter_map(|key| schema.get(key)).for_each(|inner| self.add(inner, path));
    }
}

/// The end of the name of a type that Debezium or Connect has for times.
pub(crate) fn time_name(name: &str) -> Option<&str> {
    name.strip_prefix("io.debezium.time.").or_else(|| name.strip_prefix("org.apache.kafka.connect.data."))
}

fn unit_of(time_name: &str) -> Option<EpochUnit> {
    match time_name.strip_suffix("Timestamp").or_else(|| time_name.strip_suffix("Time"))? {
        "" => Some(EpochUnit::Millis),
        "Micro" => Some(EpochUnit::Micros),
        "Nano" => Some(EpochUnit::Nanos),
        _ => None,
    }
}

impl Wrapper {
    /// Only scales. A source that lists `payload` as a column has its `epoch_unit`.
    pub(super) fn notation(&mut self, record: &[u8]) -> Option<&Arc<Notation>> {
        if self.start.is_empty() || !record.starts_with(&self.start) {
            let brace = scan::start(record);
            let first = scan::blanks(record, brace + 1);
            let (_, at) = record.get(first..)?.starts_with(b"\"schema\"").then(|| scan::name(record, first).ok())??;
            let end = scan::skip(record, at, 1).ok().filter(|_| record[at] == b'{')?;
            let has_decimals = memchr::memmem::find(&record[at..end], DECIMAL.as_bytes()).is_some();
            let schema = has_decimals.then(|| serde_json::from_slice(&record[at..end]).ok()).flatten();
            self.start = record[..end].to_vec();
            self.notation = schema.map(|schema| {
                let mut notation = Notation::default();
                notation.add(&schema, "payload");
                Arc::new(Notation::of_scales(notation.scales))
            });
        }
        self.notation.as_ref()
    }
}

impl Unwrapper {
    /// The payload and its notation, or else all of `record`.
    pub(super) fn open<'a>(&mut self, record: &'a [u8]) -> (&'a [u8], Option<&Arc<Notation>>) {
        let rest = record.strip_prefix(&self.start[..]).filter(|_| !self.start.is_empty());
        if let Some(payload) = rest.and_then(|rest| rest.trim_ascii_end().strip_suffix(b"}")) {
            return (payload, self.notation.as_ref());
        }
        let Some([schema, payload]) = parts(record) else { return (record, None) };
        let mut notation = Notation::default();
        notation.add(&serde_json::from_slice(&record[schema]).unwrap_or_default(), "");
        self.start =
            if record[payload.end..].trim_ascii() == b"}" { record[..payload.start].to_vec() } else { Vec::new() };
        (&record[payload], Some(self.notation.insert(Arc::new(notation))))
    }
}

/// Where the schema and the payload lie, if the record has those two members and no other.
pub(crate) fn parts(record: &[u8]) -> Option<[Range<usize>; 2]> {
    let (mut parts, mut scratch, brace) = ([None, None], Vec::new(), scan::start(record));
    let member = |name: scan::Quoted, value: usize| {
        let place =
            ["schema", "payload"].iter().position(|own| name.text(record, &mut scratch).is_ok_and(|name| name == *own));
        let place = place.ok_or_else(|| DecodeFault::new(""))?;
        Ok(parts[place].insert(value..scan::skip(record, value, 1)?).end)
    };
    let end = (scan::peek(record, brace) == b'{').then(|| scan::members(record, brace, member).ok())??;
    let [schema, payload] = parts;
    Some([schema?, payload?]).filter(|_| scan::blanks(record, end) == record.len())
}

pub(crate) fn scale_in(parameters: &Value) -> Option<i32> {
    parameters["scale"].as_str()?.parse().ok()
}
