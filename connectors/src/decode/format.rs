//! Works out the columns of a key or a value, from the job file, a schema file or a registry.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use prost_reflect::MessageDescriptor;
use tranche_common::job::{Encoding, EpochUnit, Format};
use tranche_common::{Error, Result};

use super::part::Part;
use super::subjects::{Rules, Subjects};
use super::writers::WriterSource;
use super::{avro, json_schema, protobuf};
use crate::parse_schema;
use crate::schema::TEXT;

pub(super) struct PayloadFormat {
    pub(super) part: Part,
    pub(super) fields: Fields,
    /// The job file lists the columns.
    pub(super) is_declared: bool,
    /// The payload is one bare value, and `fields` is the column `value` that holds it.
    pub(super) is_bare: bool,
    /// The columns that a new job would have, if this job's were made by earlier rules and differ.
    pub(super) newer_fields: Option<Fields>,
    pub(super) epoch_unit: EpochUnit,
    /// These two are by a column's path within the payload.
    pub(super) column_units: BTreeMap<String, EpochUnit>,
    pub(super) base64_scales: BTreeMap<String, i32>,
    pub(super) syntax: Syntax,
    /// Where the ids in records are looked up, if records carry any.
    pub(super) writers: Option<WriterSource>,
}

pub(super) enum Syntax {
    Plain,
    /// A big-endian integer of this many bytes.
    Integer(usize),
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

/// The type of a whole payload, and the one that the newest rules give it if that differs.
type Whole = (DataType, Option<DataType>);

impl PayloadFormat {
    pub(super) async fn resolve(encoding: &Encoding, subjects: &mut Subjects<'_>) -> Result<Self> {
        let declared =
            encoding.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.context("schema"))?;
        let declared = declared.map(|schema| (DataType::Struct(schema.fields().clone()), None));
        let ((whole, newer), syntax) = match (encoding.format, declared) {
            (Format::Text, _) => ((TEXT, None), Syntax::Plain),
            (Format::Bytes, _) => ((DataType::Binary, None), Syntax::Plain),
            (Format::Long, _) => ((DataType::Int64, None), Syntax::Integer(8)),
            (Format::Int, _) => ((DataType::Int32, None), Syntax::Integer(4)),
            (Format::Csv, Some(declared)) => (declared, Syntax::Csv { delimiter: encoding.delimiter.unwrap_or(b',') }),
            (Format::Csv, None) => {
                return Err(Error::bad_job("CSV needs a schema").remedy("list the columns in schema"));
            }
            (Format::Json, Some(declared)) => (declared, Syntax::Json),
            (Format::Json, None) => {
                let (found, rules) = subjects.require("JSON").await?;
                (derive(Some(rules), subjects, |rules| json_schema::columns(&found, rules))?, Syntax::Json)
            }
            (Format::Avro, declared) => resolve_avro(encoding, declared, subjects).await?,
            (Format::Protobuf, declared) => resolve_protobuf(encoding, declared, subjects).await?,
        };
        let is_bare = !matches!(whole, DataType::Struct(_));
        let fields = |whole| match whole {
            DataType::Struct(fields) => fields,
            bare => vec![Field::new("value", bare, !matches!(syntax, Syntax::Plain))].into(),
        };
        let (source, part) = (subjects.source, subjects.part);
        Ok(Self {
            part,
            fields: fields(whole),
            is_declared: encoding.schema.is_some(),
            is_bare,
            newer_fields: newer.map(fields),
            epoch_unit: source.epoch_unit,
            column_units: within(part, source.key.is_some(), &source.column_units),
            base64_scales: within(part, source.key.is_some(), &source.base64_scales),
            syntax,
            writers: subjects.writer_source(encoding.format),
        })
    }

    /// The type of the payload as one column, which is how a key appears.
    pub(super) fn whole_type(&self) -> DataType {
        if self.is_bare { self.fields[0].data_type().clone() } else { DataType::Struct(self.fields.clone()) }
    }
}

async fn resolve_avro(
    encoding: &Encoding,
    declared: Option<Whole>,
    subjects: &mut Subjects<'_>,
) -> Result<(Whole, Syntax)> {
    let (schema, rules) = match (&encoding.schema_file, &declared) {
        (Some(path), _) => (avro::Schema::from_file(path)?, None),
        (None, Some(declared)) if subjects.client.is_some() => {
            // Aliases and defaults still come from the subject, if there is one.
            let found = subjects.find(None).await?.filter(|(found, _)| found.schema_type == "AVRO");
            let pinned = found.map(|(found, _)| avro::Schema::from_registry(&found)).transpose()?.map(Arc::new);
            return Ok((declared.clone(), Syntax::Avro { pinned, is_always_framed: true }));
        }
        (None, _) => {
            let (found, rules) = subjects.require("AVRO").await?;
            (avro::Schema::from_registry(&found)?, Some(rules))
        }
    };
    // Unframed Avro can start with a zero byte too, so only the subject makes framing certain.
    let is_always_framed = encoding.schema_file.is_none() || subjects.find(schema.full_name()).await?.is_some();
    let whole = declared.map_or_else(|| derive(rules, subjects, |rules| schema.column_type(rules)), Ok)?;
    Ok((whole, Syntax::Avro { pinned: Some(Arc::new(schema)), is_always_framed }))
}

async fn resolve_protobuf(
    encoding: &Encoding,
    declared: Option<Whole>,
    subjects: &mut Subjects<'_>,
) -> Result<(Whole, Syntax)> {
    let name = encoding.message.as_deref();
    let (message, rules) = match (&encoding.schema_file, &declared) {
        (Some(path), _) => (protobuf::message_in_file(path, name)?, None),
        (None, Some(declared)) if name.is_none() && subjects.client.is_some() => {
            return Ok((declared.clone(), Syntax::Protobuf(None)));
        }
        (None, _) => {
            let (found, rules) = subjects.require("PROTOBUF").await?;
            (protobuf::message_in_registry(&found, name)?, Some(rules))
        }
    };
    let whole = declared.map_or_else(|| derive(rules, subjects, |rules| protobuf::columns(&message, rules)), Ok)?;
    Ok((whole, Syntax::Protobuf(Some(message))))
}

/// The columns of a schema, by the rules that its subject was pinned with. A schema file has no `pinned` rules.
fn derive(
    pinned: Option<Rules>,
    subjects: &mut Subjects<'_>,
    columns: impl Fn(Rules) -> Result<DataType>,
) -> Result<Whole> {
    let (first, second) = (columns(Rules::First), columns(Rules::Second));
    // No job can have begun with rules that refuse its schema.
    let Some(first) = first.ok().filter(|first| second.as_ref().ok() != Some(first)) else {
        return Ok((second?, None));
    };
    match pinned.map_or_else(|| subjects.rules_for_file(), Ok)? {
        Rules::First => Ok((first, second.ok())),
        Rules::Second => Ok((second?, None)),
    }
}

/// Those of a source's settings by column that are for `part`, by their paths within it.
fn within<T: Copy>(part: Part, has_key: bool, settings: &BTreeMap<String, T>) -> BTreeMap<String, T> {
    let own = settings.iter().filter_map(|(path, &setting)| {
        let in_key = path.strip_prefix(Part::Key.prefix()).filter(|_| has_key);
        (in_key.is_some() == (part == Part::Key)).then(|| (in_key.unwrap_or(path).to_owned(), setting))
    });
    own.collect()
}
