//! Writes records as the lines of a sample, from which every byte of them reads back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tranche_common::job::{Encoding, Envelope, RegistryAnswers, Source};
use tranche_common::{Partition, Timestamp};
use tranche_kafka::{Chunk, Record};

use super::readable::is_binary;
use crate::decode::metadata;

/// The text of a file. Partitions are merged by their records' timestamps, and each keeps its order.
pub fn save<'a>(
    source: &Source,
    partitions: impl Iterator<Item = (&'a Partition, &'a [Chunk])>,
    answers: Option<&RegistryAnswers>,
) -> String {
    let mut lines = Vec::new();
    for (partition, chunks) in partitions {
        let mut newest = i64::MIN;
        for (chunk, record) in chunks.iter().flat_map(|chunk| chunk.records.iter().map(move |record| (chunk, record))) {
            newest = newest.max(record.timestamp_ms);
            lines.push((newest, line(source, partition, chunk, record)));
        }
    }
    lines.sort_by_key(|&(newest, _)| newest);
    let first = answers.map(|answers| format!("{}\n", json!({"_registry": answers})));
    first.into_iter().chain(lines.into_iter().map(|(_, line)| line)).collect()
}

fn line(source: &Source, partition: &Partition, chunk: &Chunk, record: &Record) -> String {
    let mut fields = vec![part("_value", chunk.bytes(record.value), Some(&source.value))];
    // Debezium's keys are in the format of its values.
    let is_debezium = source.changes.as_ref().is_some_and(|changes| changes.envelope == Envelope::Debezium);
    let of_key = if is_debezium { Some(&source.value) } else { source.key.as_ref() };
    fields.extend(chunk.bytes(record.key).map(|key| part("_key", Some(key), of_key)));
    let header = |(name, value): (&[u8], Option<&[u8]>)| {
        let name = String::from_utf8_lossy(name);
        match value.filter(|value| as_text(value).is_none()) {
            Some(bytes) => json!({"key": name, "value_base64": BASE64_STANDARD.encode(bytes)}),
            None => json!({"key": name, "value": value.and_then(as_text)}),
        }
    };
    let headers = Vec::from_iter(chunk.headers(record).map(header));
    let time = metadata::timestamp(record).map(|micros| Timestamp(micros).to_string());
    let rest = [
        (!headers.is_empty()).then(|| ("_headers", headers.into())),
        Some(("_timestamp", time.into())),
        record.is_log_append_time.then(|| ("_timestamp_type", "LogAppendTime".into())),
        Some(("_topic", Value::from(&*partition.topic))),
        Some(("_partition", partition.index.into())),
        Some(("_offset", record.offset.0.into())),
    ];
    fields.extend(rest.into_iter().flatten().map(|(name, value)| format!("\"{name}\":{value}")));
    format!("{{{}}}\n", fields.join(","))
}

fn part(name: &str, bytes: Option<&[u8]>, encoding: Option<&Encoding>) -> String {
    let Some(bytes) = bytes else { return format!("\"{name}\":null") };
    match as_text(bytes).filter(|_| !encoding.is_some_and(is_binary)) {
        Some(text) if is_one_line_object(text) => format!("\"{name}\":{text}"),
        Some(text) => format!("\"{name}\":{}", Value::from(text)),
        None => format!("\"{name}_base64\":\"{}\"", BASE64_STANDARD.encode(bytes)),
    }
}

/// A registry's framing starts with a zero byte.
fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn is_one_line_object(text: &str) -> bool {
    let is_whole = || serde_json::from_str::<&RawValue>(text).is_ok_and(|raw| raw.get() == text);
    text.starts_with('{') && !text.contains(['\r', '\n']) && is_whole()
}
