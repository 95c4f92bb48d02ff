//! Avro's container files, as manifests and their lists are.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, Reader, Schema, Writer};
use bytes::Bytes;
use serde_json::json;
use tranche_common::{Error, Result};

use super::metadata::damaged;

pub(super) type Json = serde_json::Value;

pub(super) fn required(id: i64, name: &str, of_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": of_type.into(), "field-id": id})
}

pub(super) fn optional(id: i64, name: &str, of_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", of_type.into()], "default": null, "field-id": id})
}

pub(super) fn record_type(name: &str, fields: impl IntoIterator<Item = Json>) -> Json {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

pub(super) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The value of an [`optional`] field.
pub(super) fn maybe(value: Option<Value>) -> Value {
    Value::Union(value.is_some().into(), Box::new(value.unwrap_or(Value::Null)))
}

/// A record's field. Absent if it is null.
pub(super) fn field<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Record(fields) = record else { return None };
    fields.iter().find(|(own, _)| own == name).and_then(|(_, value)| unless_null(value))
}

pub(super) fn unless_null(value: &Value) -> Option<&Value> {
    match value {
        Value::Union(_, inner) => unless_null(inner),
        Value::Null => None,
        other => Some(other),
    }
}

pub(super) fn number(record: &Value, name: &str) -> Option<i64> {
    match field(record, name)? {
        Value::Int(number) => Some((*number).into()),
        Value::Long(number) => Some(*number),
        _ => None,
    }
}

pub(super) fn text<'a>(record: &'a Value, name: &str) -> Option<&'a str> {
    if let Value::String(text) = field(record, name)? { Some(text) } else { None }
}

/// The header has `schema` word for word. The library would drop the attributes that it does not know, such as those by
/// which Iceberg tells a map from a list.
pub(super) fn write(schema: &Json, metadata: &[(&str, String)], records: &[Value]) -> Result<Bytes> {
    let write = || {
        let (codec, marker) = (Codec::Deflate(Default::default()), uuid::Uuid::new_v4().into_bytes());
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
        let entries =
            own.iter().chain(metadata).map(|(key, text)| ((*key).to_owned(), Value::Bytes(text.clone().into())));
        let header_type = Schema::parse(json!({"type": "map", "values": "bytes"}))?;
        let header = GenericDatumWriter::builder(&header_type)
            .build()?
            .write_value_to_vec(Value::Map(HashMap::from_iter(entries)))?;
        let schema = Schema::parse(schema.clone())?;
        let mut writer =
            Writer::append_to_with_codec(&schema, [b"Obj\x01", &header[..], &marker].concat(), codec, marker)?;
        records.iter().try_for_each(|record| writer.append_value_ref(record).map(drop))?;
        writer.into_inner()
    };
    write().map(Bytes::from).map_err(|error| Error::bug(format!("cannot encode a manifest: {error}")))
}

/// The records of a file, and the field id of each of their fields.
pub(super) fn read(file: &[u8]) -> Result<(Vec<Option<i64>>, Vec<Value>)> {
    let reader = Reader::new(file).map_err(damaged)?;
    let Schema::Record(schema) = reader.writer_schema() else { return Err(damaged("a manifest has no records")) };
    let ids = schema.fields.iter().map(|field| field.custom_attributes.get("field-id")?.as_i64()).collect();
    Ok((ids, reader.collect::<Result<_, _>>().map_err(damaged)?))
}
