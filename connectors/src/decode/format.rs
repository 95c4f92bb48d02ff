//! Works out the columns of a key or a value, from the job file, a schema file or a registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use prost_reflect::MessageDescriptor;
use tranche_common::job::{Encoding, EpochUnit, Format, Subscription};
use tranche_common::{Error, Result};

use super::writers::WriterSource;
use super::{avro, json_schema, protobuf};
use crate::parse_schema;
use crate::registry::{Registered, RegistryClient};
use crate::schema::TEXT;

pub(super) struct PayloadFormat {
    pub(super) fields: Fields,
    /// The payload is one bare value, and `fields` is the column `value` that holds it.
    pub(super) is_bare: bool,
    pub(super) epoch_unit: EpochUnit,
    pub(super) syntax: Syntax,
    /// Where the ids in records are looked up, if records carry any.
    pub(super) writers: Option<WriterSource>,
}

pub(super) enum Syntax {
    Plain,
    Json,
    Csv {
        delimiter: u8,
    },
    Avro {
        /// From the file or the subject. The job's own column list can stand in for the subject's.
        pinned: Option<Arc<avro::Schema>>,
        is_always_framed: bool,
    },
    Protobuf(Option<MessageDescriptor>),
}

impl PayloadFormat {
    pub(super) async fn resolve(
        encoding: &Encoding,
        epoch_unit: EpochUnit,
        subjects: &mut Subjects<'_>,
    ) -> Result<Self> {
        let declared =
            encoding.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.context("schema"))?;
        let declared = declared.map(|schema| DataType::Struct(schema.fields().clone()));
        let writers = subjects.writer_source(encoding.format);
        let (whole, syntax) = match (encoding.format, declared) {
            (Format::Text, _) => (TEXT, Syntax::Plain),
            (Format::Bytes, _) => (DataType::Binary, Syntax::Plain),
            (Format::Csv, Some(declared)) => (declared, Syntax::Csv { delimiter: encoding.delimiter.unwrap_or(b',') }),
            (Format::Csv, None) => {
                return Err(Error::bad_job("CSV needs a schema").remedy("list the columns in schema"));
            }
            (Format::Json, Some(declared)) => (declared, Syntax::Json),
            (Format::Json, None) => (json_schema::columns(&subjects.require("JSON").await?.schema)?, Syntax::Json),
            (Format::Avro, Some(declared)) if encoding.schema_file.is_none() && writers.is_some() => {
                // Aliases and defaults still come from the subject, if there is one.
                let found = subjects.find(None).await?.filter(|found| found.schema_type == "AVRO");
                let pinned = found.as_ref().map(avro::Schema::from_registry).transpose()?.map(Arc::new);
                (declared, Syntax::Avro { pinned, is_always_framed: true })
            }
            (Format::Avro, declared) => {
                let schema = match &encoding.schema_file {
                    Some(path) => avro::Schema::from_file(path)?,
                    None => avro::Schema::from_registry(&subjects.require("AVRO").await?)?,
                };
                // Unframed Avro can start with a zero byte too, so only the subject makes framing certain.
                let is_always_framed =
                    encoding.schema_file.is_none() || subjects.find(schema.full_name()).await?.is_some();
                (
                    declared.map_or_else(|| schema.column_type(), Ok)?,
                    Syntax::Avro { pinned: Some(Arc::new(schema)), is_always_framed },
                )
            }
            (Format::Protobuf, Some(declared))
                if encoding.schema_file.is_none() && encoding.message.is_none() && writers.is_some() =>
            {
                (declared, Syntax::Protobuf(None))
            }
            (Format::Protobuf, declared) => {
                let name = encoding.message.as_deref();
                let message = match &encoding.schema_file {
                    Some(path) => protobuf::message_in_file(path, name)?,
                    None => protobuf::message_in_registry(&subjects.require("PROTOBUF").await?, name)?,
                };
                (declared.map_or_else(|| protobuf::columns(&message), Ok)?, Syntax::Protobuf(Some(message)))
            }
        };
        let (fields, is_bare) = match whole {
            DataType::Struct(fields) => (fields, false),
            bare => (vec![Field::new("value", bare, !matches!(syntax, Syntax::Plain))].into(), true),
        };
        Ok(Self { fields, is_bare, epoch_unit, syntax, writers })
    }

    /// The type of the payload as one column, which is how a key appears.
    pub(super) fn whole_type(&self) -> DataType {
        if self.is_bare { self.fields[0].data_type().clone() } else { DataType::Struct(self.fields.clone()) }
    }
}

/// Finds the subject of a source's keys or values, and pins its schema.
pub(super) struct Subjects<'a> {
    pub(super) client: Option<Arc<RegistryClient>>,
    pub(super) pinned: &'a mut BTreeMap<String, String>,
    pub(super) subscription: &'a Subscription,
    /// `-key` or `-value`.
    pub(super) suffix: &'static str,
}

impl Subjects<'_> {
    fn writer_source(&self, format: Format) -> Option<WriterSource> {
        let schema_type = match format {
            Format::Json => "JSON",
            Format::Avro => "AVRO",
            Format::Protobuf => "PROTOBUF",
            Format::Text | Format::Bytes | Format::Csv => return None,
        };
        Some(WriterSource { client: self.client.clone()?, subject: self.usual_subject(), schema_type })
    }

    fn topics(&self) -> Vec<&String> {
        match self.subscription {
            Subscription::Topics(topics) => topics.iter().collect(),
            Subscription::Assign(partitions) => partitions.keys().collect(),
            Subscription::Pattern(_) => Vec::new(),
        }
    }

    fn usual_subject(&self) -> String {
        format!("{}{}", self.topics().first().map_or("TOPIC", |topic| topic), self.suffix)
    }

    /// Whether one of Confluent's three naming strategies gives `subject` for this source.
    fn is_ours(&self, subject: &str, record_name: Option<&str>) -> bool {
        let by_record = record_name.and_then(|name| subject.strip_suffix(name)?.strip_suffix('-'));
        let is_subscribed = |topic: &str| match self.subscription {
            Subscription::Pattern(pattern) => pattern.is_match(topic),
            _ => self.topics().iter().any(|ours| *ours == topic),
        };
        record_name == Some(subject) || subject.strip_suffix(self.suffix).or(by_record).is_some_and(is_subscribed)
    }

    async fn require(&mut self, schema_type: &str) -> Result<Registered> {
        if self.client.is_none() {
            return Err(Error::bad_job("there is no schema").remedy("set schema or schema_file, or add [registry]"));
        }
        match self.find(None).await? {
            Some(found) if found.schema_type == schema_type => Ok(found),
            Some(found) => {
                Err(Error::bad_job(format!("the topic's schema is {}, not {schema_type}", found.schema_type))
                    .remedy(format!("set format = \"{}\"", found.schema_type.to_lowercase())))
            }
            None => Err(Error::bad_job(format!("the schema registry has no subject {}", self.usual_subject()))
                .remedy("check the registry's url and the topic's name, or list the columns in schema")),
        }
    }

    async fn find(&mut self, record_name: Option<&str>) -> Result<Option<Registered>> {
        let Some(client) = self.client.clone() else { return Ok(None) };
        let mut candidates = Vec::from_iter(self.topics().iter().map(|topic| format!("{topic}{}", self.suffix)));
        if let Some(name) = record_name {
            candidates.extend(self.topics().iter().map(|topic| format!("{topic}-{name}")).chain([name.to_owned()]));
        }
        let mut known =
            candidates.iter().chain(self.pinned.keys().filter(|subject| self.is_ours(subject, record_name)));
        if let Some(pinned) = known.find_map(|subject| self.pinned.get(subject)) {
            let damaged = |error| Error::fatal(format!("the schema that the checkpoint pins is damaged: {error}"));
            return serde_json::from_str(pinned).map(Some).map_err(damaged);
        }
        if let Subscription::Pattern(_) = self.subscription {
            candidates = client.subjects().await?;
            candidates.retain(|subject| self.is_ours(subject, record_name));
            candidates.sort();
        }
        for subject in candidates {
            if let Some(found) = client.latest(&subject).await? {
                self.pinned.insert(subject, serde_json::to_string(&found).map_err(Error::bug)?);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
