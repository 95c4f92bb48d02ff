//! One line of a sample: a record's value as it is, or a JSON object that wraps the value with the rest of its record.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::DateTime;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tranche_common::job::RegistryAnswers;
use tranche_common::{Error, Offset, Partition, Result};

use super::SampleRecord;

const FIELDS: &[&str] = &[
    "_value",
    "_value_base64",
    "_key",
    "_key_base64",
    "_headers",
    "_timestamp",
    "_timestamp_type",
    "_topic",
    "_partition",
    "_offset",
];

/// A key or a value.
pub(super) struct Written {
    pub bytes: Vec<u8>,
    /// The line gave it as base64, so it is in the source's own format, whatever that is.
    pub is_encoded: bool,
}

pub(super) struct Line<'a> {
    text: &'a str,
    number: usize,
    /// Raw, so that a number reaches the decoder with all of its digits.
    fields: BTreeMap<String, &'a RawValue>,
    is_wrapped: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str, number: usize) -> Self {
        let fields: BTreeMap<_, _> = serde_json::from_str(text).unwrap_or_default();
        let is_wrapped = fields.contains_key("_value") || fields.contains_key("_value_base64");
        Self { text, number, fields, is_wrapped }
    }

    /// Whether the line is a bare value that has the field `name`.
    pub fn has_loose(&self, name: &str) -> bool {
        !self.is_wrapped && self.fields.contains_key(name)
    }

    /// Present if the line holds a registry's answers, and no record.
    pub fn answers(&self) -> Result<Option<RegistryAnswers>> {
        let answers = self.fields.get("_registry").filter(|_| self.fields.len() == 1);
        let damaged = |_| Error::bad_job("`_registry` is damaged").remedy("save the sample again");
        answers.map(|answers| serde_json::from_str(answers.get()).map_err(damaged)).transpose()
    }

    pub fn partition(&self, first: &Partition) -> Result<Partition> {
        let topic = self.field::<String>("_topic", "text")?.map_or_else(|| first.topic.clone(), Into::into);
        let index = self.count("_partition")?.unwrap_or(first.index);
        Ok(Partition { source: first.source.clone(), topic, index })
    }

    pub fn offset(&self) -> Result<Option<Offset>> {
        Ok(self.count("_offset")?.map(Offset))
    }

    pub fn record(&self, partition: Partition, offset: Offset) -> Result<SampleRecord> {
        if let Some(unknown) = self.fields.keys().find(|name| self.is_wrapped && !FIELDS.contains(&name.as_str())) {
            return Err(Error::bad_job(format!("the line wraps a value, and {unknown:?} is no part of a record"))
                .remedy(format!("use only {}, with all of the record's value inside `_value`", FIELDS.join(", "))));
        }
        let kinds = "\"CreateTime\" or \"LogAppendTime\"";
        let is_log_append_time = match self.field::<String>("_timestamp_type", kinds)?.as_deref() {
            None | Some("CreateTime") => false,
            Some("LogAppendTime") => true,
            Some(_) => return Err(wrong("_timestamp_type", kinds)),
        };
        let bare = || Some(Written { bytes: self.text.into(), is_encoded: false });
        Ok(SampleRecord {
            line: self.number,
            partition,
            offset,
            timestamp_ms: self.timestamp_ms()?,
            is_log_append_time,
            key: self.part("_key", "_key_base64")?,
            value: if self.is_wrapped { self.part("_value", "_value_base64")? } else { bare() },
            headers: self.headers()?,
        })
    }

    fn raw(&self, name: &str) -> Option<&'a str> {
        self.fields.get(name).filter(|_| self.is_wrapped).map(|raw| raw.get())
    }

    /// A null is absent.
    fn field<T: DeserializeOwned>(&self, name: &str, wanted: &str) -> Result<Option<T>> {
        serde_json::from_str(self.raw(name).unwrap_or("null")).map_err(|_| wrong(name, wanted))
    }

    fn count<T: TryFrom<u64>>(&self, name: &str) -> Result<Option<T>> {
        let wanted = "a whole number, zero or more";
        self.field::<u64>(name, wanted)?.map(|number| number.try_into().map_err(|_| wrong(name, wanted))).transpose()
    }

    /// A string stands for its text, and any other JSON for itself.
    fn part(&self, name: &str, encoded_name: &str) -> Result<Option<Written>> {
        let text = match self.raw(name) {
            Some(raw) if !raw.starts_with('"') && raw != "null" => Some(raw.to_owned()),
            _ => self.field(name, "valid Unicode")?,
        };
        written(name, text, self.field(encoded_name, "a string of base64")?)
    }

    fn timestamp_ms(&self) -> Result<Option<i64>> {
        let wanted = "milliseconds since 1970, or a time like \"2026-01-05T09:00:00Z\"";
        let millis = match self.field::<Value>("_timestamp", wanted)? {
            None => return Ok(self.raw("_timestamp").map(|_| -1)),
            Some(Value::String(text)) => DateTime::parse_from_rfc3339(&text).ok().map(|time| time.timestamp_millis()),
            Some(other) => other.as_i64(),
        };
        millis.map(Some).ok_or_else(|| wrong("_timestamp", wanted))
    }

    fn headers(&self) -> Result<Vec<(String, Option<Vec<u8>>)>> {
        let wanted = r#"like {"NAME": "TEXT"}, or [{"key": "NAME", "value": "TEXT"}]"#;
        let listed = match self.field("_headers", wanted)? {
            None => return Ok(Vec::new()),
            Some(Value::Object(named)) => {
                named.into_iter().map(|(key, value)| serde_json::json!({"key": key, "value": value})).collect()
            }
            Some(listed) => listed,
        };
        let headers: Vec<Header> = serde_json::from_value(listed).map_err(|_| wrong("_headers", wanted))?;
        let bytes = |Header { key, value, value_base64 }| {
            Ok((key, written("value", value, value_base64)?.map(|value| value.bytes)))
        };
        headers.into_iter().map(bytes).collect()
    }
}

fn written(name: &str, text: Option<String>, base64: Option<String>) -> Result<Option<Written>> {
    match (text, base64) {
        (Some(_), Some(_)) => {
            Err(Error::bad_job(format!("the line has both `{name}` and `{name}_base64`")).remedy("remove one"))
        }
        (text, None) => Ok(text.map(|text| Written { bytes: text.into(), is_encoded: false })),
        (None, Some(base64)) => {
            let bytes =
                BASE64_STANDARD.decode(base64).map_err(|_| wrong(&format!("{name}_base64"), "padded base64"))?;
            Ok(Some(Written { bytes, is_encoded: true }))
        }
    }
}

fn wrong(name: &str, wanted: &str) -> Error {
    Error::bad_job(format!("`{name}` must be {wanted}")).remedy("write it so, or leave it out")
}
