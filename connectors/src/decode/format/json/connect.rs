//! Kafka Connect's decimals: an unscaled value in base64, whose scale is stated elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::scan;
use crate::decode::column::{Column, path_of};
use crate::decode::fault::DecodeResult;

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

/// The `schema` that Connect's converter writes before each record's `payload`. It seldom changes, so the last is kept.
#[derive(Default)]
pub(super) struct Wrapper {
    /// A record up to the end of its schema.
    start: Vec<u8>,
    scales: Option<Arc<Scales>>,
}

impl Wrapper {
    pub(super) fn scales(&mut self, record: &[u8]) -> Option<&Arc<Scales>> {
        if self.start.is_empty() || !record.starts_with(&self.start) {
            let brace = scan::start(record);
            let first = scan::blanks(record, brace + 1);
            let (_, at) = record.get(first..)?.starts_with(b"\"schema\"").then(|| scan::name(record, first).ok())??;
            let end = scan::skip(record, at, 1).ok().filter(|_| record[at] == b'{')?;
            let has_decimals = memchr::memmem::find(&record[at..end], DECIMAL.as_bytes()).is_some();
            let schema = has_decimals.then(|| serde_json::from_slice(&record[at..end]).ok()).flatten();
            self.start = record[..end].to_vec();
            self.scales = schema.map(|schema| {
                let mut scales = Scales::new();
                find_scales(&schema, "payload", &mut scales);
                Arc::new(scales)
            });
        }
        self.scales.as_ref()
    }
}

fn find_scales(schema: &Value, path: &str, scales: &mut Scales) {
    if schema["name"] == DECIMAL {
        scales.extend(scale_in(&schema["parameters"]).map(|scale| (path.to_owned(), scale)));
    }
    for field in schema["fields"].as_array().into_iter().flatten() {
        find_scales(field, &path_of(path, field["field"].as_str().unwrap_or_default()), scales);
    }
    ["items", "values"].iter().filter_map(|key| schema.get(key)).for_each(|inner| find_scales(inner, path, scales));
}

pub(crate) fn scale_in(parameters: &Value) -> Option<i32> {
    parameters["scale"].as_str()?.parse().ok()
}
