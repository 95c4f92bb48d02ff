//! The keys of a Kafka sink.

use arrow::datatypes::Schema;
use tranche_common::job::{Field, KafkaSettings, Mode, Registry, Section, SinkScope, read_client_settings, read_topic};
use tranche_common::{Error, OutputId, Result};

use crate::encode::RowEncoder;

pub(super) const KEYS: &[&str] = &["type", "topic", "format", "subject", "key", "guarantee", "marker_topic", "kafka"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct KafkaSinkSettings {
    /// Absent if the query's `_to_topic` names the topic of every row.
    pub topic: Option<String>,
    pub format: ValueFormat,
    /// The columns whose values become the record's key: one as text, several as a JSON object.
    pub key: Vec<String>,
    pub guarantee: Guarantee,
    pub marker_topic: String,
    /// `[kafka]` with this sink's overrides.
    pub kafka: KafkaSettings,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ValueFormat {
    Json,
    Text,
    Bytes,
    Avro { subject: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
}

impl KafkaSinkSettings {
    pub fn parse(section: &Section<'_>, scope: &SinkScope<'_>) -> Result<Self> {
        let topic = section.optional("topic", read_topic)?;
        let format = ValueFormat::parse(section, topic.as_deref(), scope)?;
        let guarantees = [("exactly-once", Guarantee::ExactlyOnce), ("at-least-once", Guarantee::AtLeastOnce)];
        let guarantee = section.choice("guarantee", &guarantees)?;
        let marker_topic = section.optional("marker_topic", read_topic)?.unwrap_or_else(|| default_marker_topic(scope));
        if topic.as_ref() == Some(&marker_topic) {
            section.refuse(
                &["marker_topic", "topic"],
                "would mix markers with output",
                "give the markers a topic of their own",
            )?;
        }
        let key =
            section.optional("key", |key| if key.is_list() { key.set(Field::text) } else { Ok(vec![key.text()?]) })?;
        let key = key.unwrap_or_default();
        if scope.mode == Mode::Changelog && key.is_empty() && guarantee == Guarantee::AtLeastOnce {
            let why = "may repeat a row with its _diff, and the changelog would then add up wrongly for good";
            section.refuse(&["guarantee"], why, "remove it, or give the sink a `key`")?;
        }
        let kafka = read_client_settings(section, scope.kafka)?;
        Ok(Self { topic, format, key, guarantee, marker_topic, kafka })
    }
}

fn default_marker_topic(scope: &SinkScope<'_>) -> String {
    let suffix = match scope.output {
        OutputId::Sink => "",
        OutputId::DeadLetter => "-dead-letter",
        OutputId::Named(name) => &format!("-output-{}", name.as_str()),
    };
    format!("_tranche-{}{suffix}", scope.job_name)
}

impl ValueFormat {
    fn parse(section: &Section<'_>, topic: Option<&str>, scope: &SinkScope<'_>) -> Result<Self> {
        let format = match section.choice("format", &["json", "text", "bytes", "avro"].map(|name| (name, name)))? {
            "avro" => return Self::parse_avro(section, topic, scope),
            "text" => Self::Text,
            "bytes" => Self::Bytes,
            _ => Self::Json,
        };
        section.refuse(&["subject"], "is only for Avro", "remove it, or set format = \"avro\"")?;
        Ok(format)
    }

    fn parse_avro(section: &Section<'_>, topic: Option<&str>, scope: &SinkScope<'_>) -> Result<Self> {
        if !scope.has_registry {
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
        Ok(Self::Avro { subject })
    }

    pub fn encoder(&self, schema: &Schema, registry: Option<&Registry>) -> Result<RowEncoder> {
        match (self, registry) {
            (Self::Json, _) => RowEncoder::json(schema),
            (Self::Text, _) => RowEncoder::text(schema),
            (Self::Bytes, _) => RowEncoder::bytes(schema),
            (Self::Avro { subject }, Some(registry)) => RowEncoder::avro(schema, subject, registry),
            (Self::Avro { .. }, None) => {
                Err(Error::bad_job("an Avro sink registers its schema").remedy("add [registry] with its `url`"))
            }
        }
    }
}

#[cfg(test)]
mod tests;
