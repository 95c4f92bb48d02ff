//! Rows that decode, but plainly not as their writer meant.
//!
//! A sound chunk costs one check of each column, and none of its rows. A warning's text has no offset or count, so that
//! its repeats are equal.

use std::collections::BTreeSet;

use tranche_common::job::EpochUnit;
use tranche_kafka::{Chunk, Record};

use super::column::{Column, Kind};
use super::field_match::FieldMatch;
use super::payload::Payload;
use super::time;
use crate::schema::type_to_sql;

/// Adds warnings about the rows that have been read from `records` of the chunk, and not yet finished.
pub(super) fn warn(payload: &mut Payload, chunk: &Chunk, records: &[u32], warnings: &mut BTreeSet<String>) {
    if payload.rows.is_all_null() {
        return;
    }
    let prefix = payload.format.part.prefix();
    payload.rows.each_leaf(&mut |column| warnings.extend(wrong_unit(column, prefix)));
    warnings.extend(outdated_columns(payload));
    if !has_null_member(&payload.rows) {
        return;
    }
    // A field may be optional, so one record is too few.
    for row in BTreeSet::from([0, records.len() / 2, records.len() - 1]) {
        if let Some(field_match) = payload.field_match(chunk, &chunk.records[records[row] as usize]) {
            warnings.extend(explain(payload, &field_match, Column::is_all_null));
        }
    }
}

/// Debezium's transform can write a delete as a row with a flag, in place of a tombstone.
pub(super) fn unread_deletes(payload: &mut Payload, chunk: &Chunk) -> Option<String> {
    let record = chunk.records.iter().find(|record| record.value.range().is_some())?;
    payload.field_match(chunk, record)?.unread().any(|path| path.ends_with("__deleted")).then(|| {
        "the records mark deletes with __deleted, which the query does not read, so a deleted row stays unless a \
         tombstone follows; add __deleted TEXT to schema, and WHERE __deleted <> 'true' to the query"
            .to_owned()
    })
}

/// `key` reads the columns of `primary_key` from the Kafka key.
pub(super) fn unread_key(key: &mut Payload, chunk: &Chunk) -> Option<String> {
    let fields = key.field_match(chunk, chunk.records.first()?).filter(|fields| !fields.fills_nothing())?;
    let field = fields.unread().find(|path| !matches!(path.rsplit('.').next(), Some("schema" | "payload")))?;
    Some(format!(
        "the records' keys also have the field {}, so rows that differ only in it replace each other; add it to \
         primary_key",
        field.escape_debug()
    ))
}

/// Why a bad record lacks a value, if the names of its fields show that.
pub(super) fn explain_missing(payload: &mut Payload, chunk: &Chunk, record: &Record) -> Vec<String> {
    payload.field_match(chunk, record).map_or_else(Vec::new, |field_match| explain(payload, &field_match, |_| true))
}

fn explain(payload: &Payload, field_match: &FieldMatch, is_suspect: impl Fn(&Column) -> bool) -> Vec<String> {
    let lacking = Vec::from_iter(field_match.lacking(&payload.rows).into_iter().filter(|column| is_suspect(column)));
    if lacking.is_empty() {
        return Vec::new();
    }
    let (prefix, fields) = (payload.format.part.prefix(), &payload.format.fields);
    let is_column = |path: &str| fields.find(path).is_some();
    let has = |name: &str| field_match.unread().any(|path| path == name);
    let such_as = format!("columns such as {prefix}{} are null", payload.rows.children[0].path);
    if has("schema") && has("payload") && !is_column("payload") && field_match.fills_nothing() {
        return vec![format!(
            "{such_as}, because Kafka Connect wraps each record in `schema` and `payload`; list the columns as \
                 schema = \"payload STRUCT<...>\", or set schemas.enable=false on Connect's converter"
        )];
    }
    let misspelled = lacking.iter().filter_map(|column| {
        let field = field_match.spellings(column).find(|path| !is_column(path))?.escape_debug();
        Some(format!(
            "column {prefix}{} is null, because the records' field is {field}, and names must match in case and \
                 spelling; write it that way in schema",
            column.path
        ))
    });
    let misspelled = Vec::from_iter(misspelled);
    let has_only_unknown_fields = field_match.unread().next().is_some() && !field_match.unread().any(is_column);
    if !(misspelled.is_empty() && field_match.fills_nothing() && has_only_unknown_fields) {
        return misspelled;
    }
    vec![if has("op") && has("after") {
        format!(
            "{such_as}, because the records are Debezium's changes, which hold the row in `after`; set \
                 envelope = \"debezium\", or list the columns as schema = \"after STRUCT<...>\""
        )
    } else {
        format!(
            "{such_as}, because no field of the records matches the name of any column; check the topic, and \
                 give schema the records' own names, which `tranche init` shows for JSON"
        )
    }]
}

/// Earlier rules left out some of a schema's values, so a job that keeps them must not do so in silence.
fn outdated_columns(payload: &Payload) -> Vec<String> {
    let prefix = payload.format.part.prefix();
    let outdated = payload.format.newer_fields.iter().flatten().filter_map(|newer| {
        let (name, is_read) = (newer.name(), payload.rows.children.iter().any(|read| read.name() == newer.name()));
        let cause = match payload.format.fields.find(name) {
            None => "is missing",
            Some((_, kept)) if is_read && kept != newer && kept.data_type().is_nested() => "leaves out values",
            Some(_) => return None,
        };
        Some(format!(
            "column {prefix}{name} {cause}, because the job keeps the columns that it began with; to read all of \
                 it, list the columns in schema, this one as {}",
            type_to_sql(newer.data_type())
        ))
    });
    outdated.collect()
}

fn has_null_member(column: &Column) -> bool {
    let is_null = |child: &Column| column.kind == Kind::Struct && child.is_all_null();
    column.len() > 0 && column.children.iter().any(|child| is_null(child) || has_null_member(child))
}

/// A number in too fine a unit is out of range, and so a bad record. One in too coarse a unit falls in early 1970.
fn wrong_unit(column: &Column, prefix: &str) -> Option<String> {
    if column.kind != Kind::Timestamp || column.has_stated_time {
        return None;
    }
    let (unit, shift) = (column.epoch_unit, time::shift_to_micros(column.epoch_unit));
    // Zero is a null, or a writer's word for one.
    let mut numbers = (column.words().iter().filter(|&&micros| micros != 0))
        .map(|&micros| i128::from(micros) * 1000 / 10i128.pow((shift + 3) as u32));
    let (first, path) = (numbers.next()?, format!("{prefix}{}", column.path));
    match time::likely_unit(first) {
        Some(meant) if meant != unit => numbers.all(|number| time::likely_unit(number) != Some(unit)).then(|| {
            format!(
                "column {path} holds times in 1970, because its numbers look like {} and are read as {}; set \
                 epoch_unit = {{ {path:?} = \"{}\" }}",
                in_words(meant),
                in_words(unit),
                meant.name()
            )
        }),
        Some(_) => None,
        None => (is_date(first) && numbers.all(is_date)).then(|| {
            format!(
                "column {path} holds numbers that look like dates, such as 20240301, and are read as {} since 1970; \
                 declare it as TEXT, and parse it in SQL",
                in_words(unit)
            )
        }),
    }
}

fn is_date(number: i128) -> bool {
    time::parse_compact(itoa::Buffer::new().format(number).as_bytes()).is_some()
}

fn in_words(unit: EpochUnit) -> &'static str {
    match unit {
        EpochUnit::Seconds => "seconds",
        EpochUnit::Millis => "milliseconds",
        EpochUnit::Micros => "microseconds",
        EpochUnit::Nanos => "nanoseconds",
    }
}
