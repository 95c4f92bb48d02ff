//! `[source.NAME]`.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::Regex;

use super::document::{Field, Section};
use super::{MAX_RECORDS, kafka, keys};
use crate::job::{
    Encoding, EpochUnit, EventTime, Format, KafkaSettings, Metadata, OnBadRecord, OnDataLoss, OnLate,
    PartitionPosition, PerPartition, Position, Source, Subscription, Tombstones,
};
use crate::{Offset, Result, Timestamp};

const FORMATS: &[(&str, Format)] = &[
    ("text", Format::Text),
    ("bytes", Format::Bytes),
    ("json", Format::Json),
    ("csv", Format::Csv),
    ("avro", Format::Avro),
    ("protobuf", Format::Protobuf),
];
const KEY_FORMATS: &[(&str, Format)] = &[("long", Format::Long), ("int", Format::Int)];
const METADATA: &[(&str, Metadata)] = &[
    ("topic", Metadata::Topic),
    ("partition", Metadata::Partition),
    ("offset", Metadata::Offset),
    ("timestamp", Metadata::Timestamp),
    ("timestamp_type", Metadata::TimestampType),
    ("key", Metadata::Key),
    ("headers", Metadata::Headers),
];
const EPOCH_UNITS: &[(&str, EpochUnit)] =
    &[("ms", EpochUnit::Millis), ("s", EpochUnit::Seconds), ("us", EpochUnit::Micros), ("ns", EpochUnit::Nanos)];

/// What the rest of the file offers a source.
pub(super) struct Surroundings<'a> {
    pub kafka: &'a KafkaSettings,
    pub has_registry: bool,
    pub has_dead_letter: bool,
    pub has_fixed_locality: bool,
}

pub(super) fn source(field: &Field<'_>, around: &Surroundings<'_>) -> Result<Source> {
    if !field.is_table() {
        return Err(field
            .key_error("a source needs a name")
            .remedy("head it [source.NAME], with the name that SQL uses"));
    }
    let section = field.section()?.allow(keys::SOURCE)?;
    let subscription = subscription(&section)?;
    let key_formats = [FORMATS, KEY_FORMATS].concat();
    let key = section.optional("key", |key| encoding(&key.section()?.allow(keys::KEY)?, &key_formats, around))?;
    let (epoch_unit, column_units) = match section.get("epoch_unit").filter(Field::is_table) {
        Some(units) => (EpochUnit::default(), per_column(&units, &|unit| unit.choice(EPOCH_UNITS))?),
        None => (section.choice("epoch_unit", EPOCH_UNITS)?, BTreeMap::new()),
    };
    let mut metadata = section.optional("metadata", |all| all.list(|one| one.choice(METADATA)))?.unwrap_or_default();
    metadata.extend(key.as_ref().map(|_| Metadata::Key));
    metadata.sort();
    metadata.dedup();
    let mut kafka = kafka::client_settings(&section, around.kafka)?;
    kafka.0.entry("isolation.level".to_owned()).or_insert_with(|| "read_committed".to_owned());
    if !around.has_fixed_locality {
        section.refuse(&["hosts"], "has no effect here", "set locality = \"fixed\" in [schedule]")?;
    }
    let source = Source {
        name: field.key.to_owned(),
        start: section.optional("start", |start| position(start, &subscription))?.unwrap_or(Position::Earliest),
        end: section.optional("end", |end| position(end, &subscription))?,
        value: encoding(&section, FORMATS, around)?,
        key,
        metadata,
        epoch_unit,
        column_units,
        base64_scales: section
            .optional("base64_scale", |scales| per_column(scales, &|scale| Ok(scale.count(0..=76)? as i32)))?
            .unwrap_or_default(),
        event_time: event_time(&section)?,
        on_bad_record: section.choice(
            "on_bad_record",
            &[("fail", OnBadRecord::Fail), ("skip", OnBadRecord::Skip), ("dead-letter", OnBadRecord::DeadLetter)],
        )?,
        on_late: section.choice("on_late", &[("drop", OnLate::Drop), ("dead-letter", OnLate::DeadLetter)])?,
        on_data_loss: section.choice("on_data_loss", &[("fail", OnDataLoss::Fail), ("skip", OnDataLoss::Skip)])?,
        tombstones: section.choice("tombstones", &[("skip", Tombstones::Skip), ("keep", Tombstones::Keep)])?,
        max_rates: section
            .optional("max_rates", |rates| per_partition(rates, &subscription, |rate| rate.integer(1..=MAX_RECORDS)))?
            .unwrap_or_default(),
        hosts: section.optional("hosts", |hosts| per_partition(hosts, &subscription, Field::text))?.unwrap_or_default(),
        subscription,
        kafka,
    };
    for (key, is_dead_letter) in [
        ("on_bad_record", source.on_bad_record == OnBadRecord::DeadLetter),
        ("on_late", source.on_late == OnLate::DeadLetter),
    ] {
        if is_dead_letter && !around.has_dead_letter {
            section.refuse(
                &[key],
                "needs somewhere to put dead letters",
                "add a [dead_letter] section, written like [sink]",
            )?;
        }
    }
    Ok(source)
}

fn subscription(section: &Section<'_>) -> Result<Subscription> {
    match (section.get("topics"), section.get("pattern"), section.get("assign")) {
        (Some(topics), None, None) => Ok(Subscription::Topics(topics.set(kafka::topic)?)),
        (None, Some(pattern), None) => {
            let text = pattern.text()?;
            let whole = Regex::new(&text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
                let cause = error.to_string();
                pattern
                    .error(format!("is not a regular expression: {}", cause.lines().last().unwrap_or_default()))
                    .remedy("write one that matches whole names, like 'orders\\..*'")
            })?;
            Ok(Subscription::Pattern(whole))
        }
        (None, None, Some(assign)) => {
            let topic = |topic: Field<'_>| {
                let partitions = topic.set(|partition| Ok(partition.count(0..=i32::MAX as u32)? as i32))?;
                Ok((kafka::checked_topic(topic.key.to_owned(), &topic)?, partitions))
            };
            let topics: BTreeMap<_, _> = assign.section()?.fields().map(topic).collect::<Result<_>>()?;
            if topics.is_empty() {
                return Err(assign.error("names no topic").remedy("write it like { orders = [0, 1] }"));
            }
            Ok(Subscription::Assign(topics))
        }
        _ => Err(section
            .error("a source needs exactly one of `topics`, `pattern` and `assign`")
            .remedy("write one, like topics = [\"orders\"]")),
    }
}

pub(super) fn position(field: &Field<'_>, subscription: &Subscription) -> Result<Position> {
    if field.is_table() {
        return Ok(Position::Table(per_partition(field, subscription, partition_position)?));
    }
    Position::from_word(&field.scalar()?).ok_or_else(|| field.error("is not a position").remedy(Position::FORMS))
}

impl Position {
    pub(super) const FORMS: &str = "write \"earliest\", \"latest\", \"group\", a time like \"2026-01-02T03:04:05Z\", \
         or a table like { orders = { 0 = 42, 1 = \"latest\" } }";

    pub(super) fn from_word(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            "group" => Some(Self::Group),
            _ => Some(Self::Time(Timestamp(chrono::DateTime::parse_from_rfc3339(text).ok()?.timestamp_micros()))),
        }
    }
}

fn partition_position(field: &Field<'_>) -> Result<PartitionPosition> {
    match field.scalar()?.as_str() {
        "earliest" => Ok(PartitionPosition::Earliest),
        "latest" => Ok(PartitionPosition::Latest),
        text => {
            text.parse().ok().filter(|&offset| offset >= 0).map(Offset).map(PartitionPosition::Offset).ok_or_else(
                || field.error("is not an offset").remedy("write a number from 0, \"earliest\" or \"latest\""),
            )
        }
    }
}

/// `{ topic = { partition = value } }`, of topics that the source reads.
fn per_partition<'a, T>(
    field: &Field<'a>,
    subscription: &Subscription,
    read: impl Fn(&Field<'a>) -> Result<T>,
) -> Result<PerPartition<T>> {
    let mut topics = BTreeMap::new();
    for topic in field.section()?.fields() {
        if !subscription.includes_topic(topic.key) {
            return Err(topic
                .key_error(format!("this source does not read the topic `{}`", topic.key))
                .remedy("name one of its topics, in quotes if the name has a dot"));
        }
        let mut partitions = BTreeMap::new();
        for partition in topic.section()?.fields() {
            let index = partition.key.parse().ok().filter(|&index| subscription.includes(topic.key, index));
            let index = index.ok_or_else(|| {
                partition
                    .key_error(format!("`{}` is not a partition that this source reads", partition.key))
                    .remedy("use partitions' numbers as keys, like { orders = { 0 = 42 } }")
            })?;
            partitions.insert(index, read(&partition)?);
        }
        topics.insert(topic.key.to_owned(), partitions);
    }
    Ok(topics)
}

/// `{ column = value }`. A member of a STRUCT is `a.b`, in quotes or not.
fn per_column<'a, T>(field: &Field<'a>, read: &impl Fn(&Field<'a>) -> Result<T>) -> Result<BTreeMap<String, T>> {
    if !field.is_table() {
        return Err(field.error("must name its columns").remedy("write it like { price = 2 }"));
    }
    let mut columns = BTreeMap::new();
    for column in field.section()?.fields() {
        if column.is_table() {
            let members = per_column(&column, read)?.into_iter();
            columns.extend(members.map(|(member, value)| (format!("{}.{member}", column.key), value)));
        } else {
            columns.insert(column.key.to_owned(), read(&column)?);
        }
    }
    Ok(columns)
}

fn encoding(section: &Section<'_>, formats: &[(&str, Format)], around: &Surroundings<'_>) -> Result<Encoding> {
    let format = section.choice("format", formats)?;
    let encoding = Encoding {
        format,
        schema: section.optional("schema", Field::text)?,
        schema_file: section.optional("schema_file", |file| file.local_path(&file.text()?))?,
        message: section.optional("message", Field::text)?,
        delimiter: section.optional("delimiter", delimiter)?,
    };
    if format != Format::Csv {
        section.refuse(&["delimiter"], "is only for CSV", "remove it, or set format = \"csv\"")?;
    }
    if format != Format::Protobuf {
        section.refuse(&["message"], "is only for Protobuf", "remove it, or set format = \"protobuf\"")?;
    }
    match format {
        Format::Text | Format::Bytes => section.refuse(
            &["schema", "schema_file"],
            "has no effect: text and bytes have one column, `value`",
            "set `format` to \"json\", \"csv\", \"avro\" or \"protobuf\"",
        )?,
        Format::Long | Format::Int => {
            section.refuse(&["schema", "schema_file"], "has no effect: this key is one number", "remove it")?;
        }
        Format::Json | Format::Csv => {
            section.refuse(&["schema_file"], "is only for Avro and Protobuf", "list the columns in `schema`")?;
            if format == Format::Csv || !around.has_registry {
                section.require("schema", "the columns, like schema = \"id BIGINT, name TEXT\"")?;
            }
        }
        Format::Avro | Format::Protobuf if !around.has_registry => {
            section.require("schema_file", "schema_file = \"PATH\", or a [registry] section")?;
        }
        Format::Avro | Format::Protobuf => {}
    }
    Ok(encoding)
}

fn delimiter(field: &Field<'_>) -> Result<u8> {
    match field.scalar()?.as_bytes() {
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err(field
            .error("must be one ASCII character, and no quote or line end")
            .remedy(r#"write it like ";" or "\t""#)),
    }
}

fn event_time(section: &Section<'_>) -> Result<Option<EventTime>> {
    let Some(column) = section.optional("event_time", Field::text)? else {
        let keys = ["lateness", "idle_after", "max_future", "on_late"];
        section.refuse(&keys, "has no effect without `event_time`", "add event_time = \"COLUMN\", or remove it")?;
        return Ok(None);
    };
    Ok(Some(EventTime {
        column,
        lateness: section.optional("lateness", Field::duration)?.unwrap_or_default(),
        idle_after: section.optional("idle_after", Field::duration)?.unwrap_or(Duration::from_secs(60)),
        max_future: section.optional("max_future", Field::duration)?.unwrap_or(Duration::from_secs(3600)),
    }))
}
