//! What `envelope` adds to a source: fields that its records have besides the row's, and columns that SQL does not see.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Fields};
use tranche_common::job::{Changes, Encoding, Envelope, Metadata, Position, Source, Subscription};
use tranche_common::{Error, Result, change};

use super::debezium::{self, AFTER, BEFORE};
use super::decoder::ColumnSource;
use super::format::{avro, json};
use crate::schema::{fields_to_sql, parse_schema, timestamp_type};

/// `source` with the settings that read its records whole.
pub(super) fn as_written(source: &Source) -> Result<Source> {
    let mut written = source.clone();
    let declared =
        source.value.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.context("schema"))?;
    match source.changes.as_ref().map(|changes| changes.envelope) {
        Some(Envelope::Diff) => {
            written.value.schema = declared.map(|schema| {
                let own = schema.fields().iter().filter(|field| field.name() != change::DIFF).cloned();
                fields_to_sql(&own.chain([Field::new(change::DIFF, DataType::Int64, false).into()]).collect())
            });
        }
        Some(Envelope::Debezium) => {
            if ![json::NAME, avro::NAME].contains(&source.value.format) {
                return Err(
                    Error::bad_job("Debezium's changes are read from JSON or Avro").remedy("set format = \"json\"")
                );
            }
            written.value.schema =
                declared.map(|schema| fields_to_sql(&debezium::envelope(schema.fields(), schema.fields())));
            (written.column_units, written.base64_scales) =
                (in_each_place(&source.column_units), in_each_place(&source.base64_scales));
            // So that settings by column reach the key's.
            written.key = Some(Encoding::default());
        }
        Some(Envelope::Upsert) | None => {}
    }
    Ok(written)
}

fn in_each_place<T: Copy>(settings: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    let places =
        |(path, &setting): (&String, &T)| [BEFORE, AFTER, "_key"].map(|place| (format!("{place}.{path}"), setting));
    settings.iter().flat_map(places).collect()
}

/// The columns of a row, given those of a record's value.
pub(super) fn row_fields(changes: Option<&Changes>, value: &Fields) -> Result<Fields> {
    let lacks = |name: &str, what: &str| {
        Error::bad_job(format!("the records' schema has no `{name}`, so they are not {what}"))
            .remedy("check the topic, or remove `envelope`")
    };
    match changes.map(|changes| changes.envelope) {
        Some(Envelope::Debezium) => match value.find(AFTER).map(|(_, after)| after.data_type()) {
            Some(DataType::Struct(row)) => Ok(row.clone()),
            _ => Err(lacks(AFTER, "Debezium's changes")),
        },
        Some(Envelope::Diff) if value.find(change::DIFF).is_none_or(|(_, diff)| !diff.data_type().is_integer()) => {
            Err(lacks(change::DIFF, "a changelog"))
        }
        _ => Ok(value.clone()),
    }
}

/// `columns` are all that SQL sees.
pub(super) fn check_primary_key(changes: &Changes, columns: &[(Field, ColumnSource)]) -> Result<()> {
    let is_allowed = |(field, source): &&(Field, ColumnSource)| {
        !change::is_hidden(field.name())
            && (matches!(source, ColumnSource::Value(_) | ColumnSource::Metadata(Metadata::Topic))
                || changes.envelope == Envelope::Upsert)
    };
    let names = Vec::from_iter(columns.iter().filter(is_allowed).map(|(field, _)| field.name().as_str()));
    let Some(unknown) = changes.primary_key.iter().find(|name| !names.contains(&name.as_str())) else { return Ok(()) };
    Err(Error::bad_job(format!("primary_key names {unknown:?}, which is not a column"))
        .remedy(format!("add it to schema, or name one in the same case: {}", names.join(", "))))
}

pub(super) fn warn_of_missed_rows(source: &Source, changes: &Changes) {
    if source.start == Position::Latest {
        tracing::warn!(source = &*source.name, "with start = \"latest\", a row is missing until it next changes");
    }
    let has_one_topic = match &source.subscription {
        Subscription::Topics(topics) => topics.len() == 1,
        Subscription::Assign(topics) => topics.len() == 1,
        Subscription::Pattern(_) => false,
    };
    if !has_one_topic && changes.envelope != Envelope::Diff && !changes.primary_key.iter().any(|name| name == "_topic")
    {
        tracing::warn!(
            source = &*source.name,
            "equal keys in different topics are one row; to keep them apart, add \"topic\" to metadata and \"_topic\" to \
             primary_key"
        );
    }
}

/// Moves the hidden columns to the end of `columns`, and adds those that no value has.
pub(super) fn add_hidden(changes: &Changes, columns: &mut Vec<(Field, ColumnSource)>) {
    let hidden = |name, data_type, source| (Field::new(name, data_type, true), source);
    let offset = hidden(change::OFFSET, DataType::Int64, ColumnSource::Metadata(Metadata::Offset));
    match changes.envelope {
        Envelope::Diff => columns.sort_by_key(|(field, _)| field.name() == change::DIFF),
        Envelope::Upsert => {
            if columns.iter().all(|(_, source)| *source != ColumnSource::DecodedKey) {
                columns.push(hidden(change::KAFKA_KEY, DataType::Binary, ColumnSource::Metadata(Metadata::Key)));
            }
            let time = hidden(change::TIME, timestamp_type(), ColumnSource::Metadata(Metadata::Timestamp));
            columns.extend([hidden(change::IS_DELETE, DataType::Boolean, ColumnSource::Tombstone), offset, time]);
        }
        Envelope::Debezium => {
            let flags = [change::IS_DELETE, change::IS_CREATE].map(|name| (name, DataType::Boolean));
            let numbers = [change::POSITION, change::TRANSACTION].map(|name| (name, DataType::Int64));
            let own = flags.into_iter().chain(numbers).chain([(change::TIME, timestamp_type())]);
            columns
                .extend(own.map(|(name, data_type)| hidden(name, data_type, ColumnSource::Envelope)).chain([offset]));
        }
    }
}
