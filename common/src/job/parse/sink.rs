//! `[sink]` and `[dead_letter]`.

use super::document::{Field, Section};
use super::{kafka, keys, location};
use crate::Result;
use crate::job::{
    ConsoleFormat, FileFormat, Guarantee, KafkaSettings, KafkaSink, KafkaSinkFormat, Mode, Order, Secret, Sink,
};

/// What the rest of the file asks of a sink.
pub(super) struct Surroundings<'a> {
    pub kafka: &'a KafkaSettings,
    pub default_marker_topic: String,
    pub mode: Mode,
    pub order: Order,
    pub has_registry: bool,
}

type Parser = fn(Section<'_>, &Surroundings<'_>) -> Result<Sink>;

const TYPES: &[(&str, Parser)] = &[
    ("console", console),
    ("discard", discard),
    ("kafka", to_kafka),
    ("postgres", postgres),
    ("files", files),
    ("delta", delta),
    ("custom", custom),
];

pub(super) fn sink(field: &Field<'_>, around: &Surroundings<'_>) -> Result<Sink> {
    let section = field.section()?;
    let parse = match section.get("type") {
        Some(kind) => kind.choice(TYPES)?,
        None if section.fields().all(|field| keys::CONSOLE_SINK.contains(&field.key)) => console,
        None => section.require("type", "the kind of sink, like type = \"kafka\"")?.choice(TYPES)?,
    };
    parse(section, around)
}

fn console(section: Section<'_>, _: &Surroundings<'_>) -> Result<Sink> {
    let formats = [("table", ConsoleFormat::Table), ("json", ConsoleFormat::Json)];
    Ok(Sink::Console { format: section.allow(keys::CONSOLE_SINK)?.choice("format", &formats)? })
}

fn discard(section: Section<'_>, _: &Surroundings<'_>) -> Result<Sink> {
    section.allow(keys::DISCARD_SINK).map(|_| Sink::Discard)
}

fn to_kafka(section: Section<'_>, around: &Surroundings<'_>) -> Result<Sink> {
    let section = section.allow(keys::KAFKA_SINK)?;
    let topic = section.optional("topic", kafka::topic)?;
    let format = match section.choice("format", &["json", "text", "bytes", "avro"].map(|name| (name, name)))? {
        "avro" => avro_format(&section, topic.as_deref(), around)?,
        name => {
            section.refuse(&["subject"], "is only for Avro", "remove it, or set format = \"avro\"")?;
            match name {
                "text" => KafkaSinkFormat::Text,
                "bytes" => KafkaSinkFormat::Bytes,
                _ => KafkaSinkFormat::Json,
            }
        }
    };
    let guarantees = [("exactly-once", Guarantee::ExactlyOnce), ("at-least-once", Guarantee::AtLeastOnce)];
    let guarantee = section.choice("guarantee", &guarantees)?;
    let marker_topic = section.optional("marker_topic", kafka::topic)?.unwrap_or(around.default_marker_topic.clone());
    if topic.as_ref() == Some(&marker_topic) {
        section.refuse(
            &["marker_topic", "topic"],
            "would mix markers with output",
            "give the markers a topic of their own",
        )?;
    }
    let key = section.optional("key", Field::text)?;
    let kafka = kafka::client_settings(&section, around.kafka)?;
    Ok(Sink::Kafka(KafkaSink { topic, format, key, guarantee, marker_topic, kafka }))
}

fn avro_format(section: &Section<'_>, topic: Option<&str>, around: &Surroundings<'_>) -> Result<KafkaSinkFormat> {
    if !around.has_registry {
        section.refuse(
            &["format"],
            "is Avro, which registers its schema",
            "add a [registry] section with its `url`",
        )?;
    }
    let subject = match topic {
        Some(topic) if section.get("subject").is_none() => format!("{topic}-value"),
        _ => section.require("subject", "the registry's subject, like subject = \"orders-value\"")?.text()?,
    };
    Ok(KafkaSinkFormat::Avro { subject })
}

fn postgres(section: Section<'_>, around: &Surroundings<'_>) -> Result<Sink> {
    let section = section.allow(keys::POSTGRES_SINK)?;
    if matches!(around.mode, Mode::Update | Mode::Complete) {
        section
            .require("key", "key = [\"COLUMN\"]: this mode replaces rows, so the table needs columns to upsert on")?;
    }
    if around.order == Order::None {
        let why = "lets the last row of a key win, but order = \"none\" leaves no last row";
        section.refuse(&["key"], why, "set `order` to \"partition\" or \"key\"")?;
    }
    Ok(Sink::Postgres {
        url: Secret::new(section.require("url", "url = \"postgres://USER:${PASSWORD}@HOST/DATABASE\"")?.text()?),
        table: section.require("table", "table = \"NAME\"")?.text()?,
        key: section.optional("key", |key| key.set(Field::text))?.unwrap_or_default(),
    })
}

fn files(section: Section<'_>, around: &Surroundings<'_>) -> Result<Sink> {
    let section = section.allow(keys::FILES_SINK)?;
    let formats = [("parquet", FileFormat::Parquet), ("json", FileFormat::Json), ("csv", FileFormat::Csv)];
    let (path, partition_by) = folder_of_files(&section, around)?;
    Ok(Sink::Files { path, format: section.choice("format", &formats)?, partition_by })
}

fn delta(section: Section<'_>, around: &Surroundings<'_>) -> Result<Sink> {
    let (path, partition_by) = folder_of_files(&section.allow(keys::DELTA_SINK)?, around)?;
    Ok(Sink::Delta { path, partition_by })
}

fn folder_of_files(section: &Section<'_>, around: &Surroundings<'_>) -> Result<(crate::store::Location, Vec<String>)> {
    if matches!(around.mode, Mode::Update | Mode::Complete) {
        let remedy = "use mode \"append\" or \"per-batch\", or a kafka or postgres sink";
        section.refuse(&["type"], "can only add rows, but this `mode` replaces them", remedy)?;
    }
    let columns = |columns: &Field<'_>| {
        if columns.list(Field::text)?.is_empty() { Ok(Vec::new()) } else { columns.set(Field::text) }
    };
    let path = location(&section.require("path", "path = \"FOLDER\"")?)?;
    Ok((path, section.optional("partition_by", columns)?.unwrap_or_default()))
}

fn custom(section: Section<'_>, _: &Surroundings<'_>) -> Result<Sink> {
    let section = section.allow(keys::CUSTOM_SINK)?;
    let options = section.optional("options", |options| {
        options.section()?.fields().map(|option| Ok((option.key.to_owned(), Secret::new(option.scalar()?)))).collect()
    })?;
    let name = section.require("name", "the name under which the program registers the sink")?.text()?;
    Ok(Sink::Custom { name, options: options.unwrap_or_default() })
}
