//! A source's table: its value's columns, then its metadata, then `_tombstone` or what its envelope hides from SQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use futures::future::BoxFuture;
use tranche_common::job::{self, Changes, Encoding, Envelope, Metadata, Source, Tombstones};
use tranche_common::{Error, Result, change};

use super::column::Column;
use super::debezium::{self, Debezium};
use super::decoder::{ColumnSource, Decoder};
use super::event_time::EventTime;
use super::format::json;
use super::part::Part;
use super::payload::{Payload, ResolvedPayload};
use super::payload_format::PayloadFormat;
use super::subjects::Subjects;
use super::{envelope, metadata};
use crate::registry::RegistryClient;
use crate::schema::{fields_to_sql, timestamp_type, type_to_sql};

/// Clones are cheap, and share what they have fetched from the registry.
#[derive(Clone)]
pub struct SourceFormat {
    schema: SchemaRef,
    /// By column of `schema`.
    outputs: Arc<[ColumnSource]>,
    value: Arc<ResolvedPayload>,
    /// Debezium's has the primary key.
    key: Option<Arc<ResolvedPayload>>,
    /// The columns of a row, which are those of the value unless an envelope is around it.
    row: Fields,
    changes: Option<Changes>,
    /// With the place of its column, and then of each member that leads to it.
    event_time: Option<(Vec<usize>, job::EventTime)>,
}

/// Why a source's columns could not be worked out.
#[derive(Debug)]
pub struct ResolveError {
    /// The key of `[source.NAME]` whose line goes with a `BadJob`.
    pub key: &'static str,
    pub error: Error,
}

impl From<ResolveError> for Error {
    fn from(failure: ResolveError) -> Self {
        failure.error
    }
}

impl SourceFormat {
    /// Reads schema files. Asks the registry only for a subject that it needs and `pinned` lacks, and pins the answer.
    /// If the job `is_resumed`, `pinned` is its checkpoint's, and a schema file gives the columns that it always has.
    pub fn resolve<'a>(
        source: &'a Source,
        registry: Option<&'a job::Registry>,
        pinned: &'a mut BTreeMap<String, String>,
        is_resumed: bool,
    ) -> BoxFuture<'a, Result<Self, ResolveError>> {
        let at = move |key| {
            move |error: Error| ResolveError { key, error: error.context(format!("source {}", source.name)) }
        };
        let at_schema = at(if source.value.schema_file.is_some() { "schema_file" } else { "schema" });
        Box::pin(async move {
            let client = registry.map(RegistryClient::new).transpose().map_err(at_schema)?.map(Arc::new);
            let (written, changes) = (envelope::as_written(source).map_err(at_schema)?, source.changes.clone());
            let mut subjects = Subjects { client, pinned, source: &written, part: Part::Value, is_resumed };
            let value = resolve_part(&written.value, &mut subjects).await.map_err(at_schema)?;
            let row = envelope::row_fields(changes.as_ref(), &value.format.fields).map_err(at_schema)?;
            subjects.part = Part::Key;
            let key = match &source.key {
                Some(encoding) => Some(resolve_part(encoding, &mut subjects).await),
                None => None,
            };
            let mut key = key.transpose().map_err(|error| at("key")(error.context("key")))?;
            let mut columns = columns(source, &row, key.as_ref().map(|key| &*key.format)).map_err(at_schema)?;
            if let Some(changes) = &changes {
                envelope::check_primary_key(changes, &columns).map_err(at("primary_key"))?;
                envelope::warn_of_missed_rows(source, changes);
                envelope::add_hidden(changes, &mut columns);
                if changes.envelope == Envelope::Debezium {
                    key = resolve_primary_key(&row, &changes.primary_key, &mut subjects)
                        .await
                        .map_err(at("primary_key"))?;
                }
            }
            let (fields, outputs): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
            let schema = Arc::new(Schema::new(fields));
            let find = |settings: &job::EventTime| {
                Ok((find_event_time(&schema, &outputs, &settings.column)?, settings.clone()))
            };
            let event_time = source.event_time.as_ref().map(find).transpose().map_err(at("event_time"))?;
            Ok(Self { schema, outputs: outputs.into(), value, key, row, changes, event_time })
        })
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub(crate) fn row(&self) -> &Fields {
        &self.row
    }

    /// An index into [`Self::schema`].
    pub fn event_time_column(&self) -> Option<usize> {
        self.event_time.as_ref().map(|(path, _)| path[0])
    }

    /// Builds `columns`, which are indices into [`Self::schema`], in that order.
    ///
    /// The event time and NOT NULL columns are checked whether or not they are listed. The planner trusts NOT NULL
    /// and drops `x IS NOT NULL` from a query, so nothing else would keep such a row out.
    pub fn decoder(&self, columns: &[usize]) -> Decoder {
        let event_column = self.event_time_column().map(|column| self.outputs[column]);
        let is_decoded = |&field: &usize| {
            let is_it = |source: ColumnSource| source == ColumnSource::Value(field);
            columns.iter().any(|&column| is_it(self.outputs[column]))
                || event_column.is_some_and(is_it)
                || !self.row[field].is_nullable()
        };
        let decoded: Vec<usize> = (0..self.row.len()).filter(is_decoded).collect();
        let among_decoded = |source: ColumnSource| match source {
            ColumnSource::Value(field) => decoded.binary_search(&field).ok(),
            _ => None,
        };
        let outputs = columns.iter().map(|&column| self.outputs[column]);
        let outputs: Vec<ColumnSource> =
            outputs.map(|source| among_decoded(source).map_or(source, ColumnSource::Value)).collect();
        let schema = Arc::new(self.schema.project(columns).expect("the columns are in the schema"));
        let event_time = self.event_time.as_ref().map(|(path, settings)| EventTime {
            name: settings.column.clone(),
            column: event_column.and_then(among_decoded),
            members: path[1..].into(),
            max_future: settings.max_future,
        });
        let envelope = self.changes.as_ref().map(|changes| (changes.envelope, changes.primary_key.clone()));
        if let Some((Envelope::Debezium, primary_key)) = envelope {
            let key = self.key.as_deref().map(Payload::of_every_column);
            return self.of_envelopes(&decoded, Debezium { schema, outputs, primary_key, key, event_time });
        }
        let key = self.key.as_deref().filter(|_| outputs.contains(&ColumnSource::DecodedKey));
        let (value, key) = (Payload::new(&self.value, &decoded), key.map(Payload::of_every_column));
        let decoder =
            Decoder::new(schema, outputs, value, key, self.outputs.contains(&ColumnSource::Tombstone), event_time);
        if envelope.is_some_and(|(envelope, _)| envelope == Envelope::Upsert) { decoder.of_upserts() } else { decoder }
    }

    /// `decoded` are among the columns of a row.
    fn of_envelopes(&self, decoded: &[usize], debezium: Debezium) -> Decoder {
        let event_column = self.event_time_column();
        let with = |is_wanted: &dyn Fn(usize) -> bool| -> Fields {
            let is_read = |&field: &usize| is_wanted(field) || debezium.primary_key.contains(self.row[field].name());
            (0..self.row.len()).filter(is_read).map(|field| self.row[field].clone()).collect()
        };
        let fields =
            debezium::envelope(&with(&|field| Some(field) == event_column), &with(&|field| decoded.contains(&field)));
        let (outputs, schema) =
            ((0..fields.len()).map(ColumnSource::Value).collect(), Arc::new(Schema::new(fields.clone())));
        Decoder::new(schema, outputs, Payload::of_fields(&self.value, &[], fields), None, true, None)
            .of_envelopes(debezium)
    }
}

/// Absent if Debezium's keys are in Avro that only a registry could describe.
async fn resolve_primary_key(
    row: &Fields,
    names: &[String],
    subjects: &mut Subjects<'_>,
) -> Result<Option<Arc<ResolvedPayload>>> {
    let format = subjects.source.value.format;
    if format != json::NAME && subjects.client.is_none() {
        return Ok(None);
    }
    let fields =
        row.iter().filter(|field| names.contains(field.name())).map(|field| Field::clone(field).with_nullable(false));
    let encoding = Encoding { format, schema: Some(fields_to_sql(&fields.collect())), ..Encoding::default() };
    Ok(Some(Arc::new(ResolvedPayload::new(&encoding, subjects).await?)))
}

async fn resolve_part(encoding: &Encoding, subjects: &mut Subjects<'_>) -> Result<Arc<ResolvedPayload>> {
    let resolved = ResolvedPayload::new(encoding, subjects).await?;
    let (mut payload, format) = (Payload::of_every_column(&resolved), &resolved.format);
    let units = format.column_units.keys();
    require_columns(&mut payload, ("epoch_unit", units), ("a TIMESTAMP or TIME column", Column::is_time))?;
    let scales = format.base64_scales.keys();
    let takes_scale = |column: &Column| format.spec.has_base64_decimals && column.is_number();
    require_columns(&mut payload, ("base64_scale", scales), ("a numeric column of JSON", takes_scale))?;
    // A job that has run with such a column may go on.
    let is_debezium = subjects.source.changes.as_ref().is_some_and(|changes| changes.envelope == Envelope::Debezium);
    if format.is_declared && !subjects.is_resumed && !is_debezium {
        require_fields(&payload)?;
    }
    Ok(Arc::new(resolved))
}

/// Each of the `paths` that the job's `key` names must be a column that `fits`.
fn require_columns<'a>(
    payload: &mut Payload,
    (key, mut paths): (&str, impl Iterator<Item = &'a String>),
    (kind, fits): (&str, impl Fn(&Column) -> bool),
) -> Result<()> {
    let (prefix, mut fitting) = (payload.format.part.prefix(), Vec::new());
    payload.rows.each_leaf(&mut |column| fitting.extend(fits(column).then(|| column.path.clone())));
    let Some(unknown) = paths.find(|path| !fitting.contains(path)) else { return Ok(()) };
    let remedy = match Vec::from_iter(fitting.iter().map(|path| format!("{prefix}{path}"))) {
        fitting if fitting.is_empty() => "declare it as one in schema".to_owned(),
        fitting => format!("name one, in the same case: {}", fitting.join(", ")),
    };
    Err(Error::bad_job(format!("{key} names \"{prefix}{unknown}\", which is not {kind}")).remedy(remedy))
}

/// Where a schema file describes every record, a column that it lacks could only ever be null.
fn require_fields(payload: &Payload) -> Result<()> {
    let Some(field_match) = payload.field_match_of_file() else { return Ok(()) };
    let Some(&column) = field_match.lacking(&payload.rows).first() else { return Ok(()) };
    let remedy = match field_match.spellings(column).next() {
        Some(field) => format!("write it as the file does: {field}"),
        None => "correct the name, or leave the column out".to_owned(),
    };
    Err(Error::bad_job(format!("schema lists {}, but schema_file has no such field", column.path)).remedy(remedy))
}

fn columns(source: &Source, row: &Fields, key: Option<&PayloadFormat>) -> Result<Vec<(Field, ColumnSource)>> {
    let keeps_tombstones = source.tombstones == Tombstones::Keep;
    let mut parts = source.metadata.clone();
    if key.is_some() && !parts.contains(&Metadata::Key) {
        parts.push(Metadata::Key);
        parts.sort();
    }
    let mut added = Vec::from_iter(parts.into_iter().map(|part| match (part, key) {
        (Metadata::Key, Some(key)) => (Field::new("_key", key.whole_type(), true), ColumnSource::DecodedKey),
        _ => (metadata::field(part), ColumnSource::Metadata(part)),
    }));
    if keeps_tombstones {
        added.push((Field::new("_tombstone", DataType::Boolean, false), ColumnSource::Tombstone));
    }
    if let Some((field, _)) = added.iter().find(|(field, _)| row.find(field.name()).is_some()) {
        return Err(Error::bad_job(format!(
            "{} is both a column of the value and one that Tranche adds",
            field.name()
        ))
        .remedy("leave it out of schema, or out of metadata"));
    }
    let has_deletes =
        keeps_tombstones || source.changes.as_ref().is_some_and(|changes| changes.envelope != Envelope::Diff);
    let own = row.iter().enumerate().map(|(index, field)| {
        (Field::clone(field).with_nullable(field.is_nullable() || has_deletes), ColumnSource::Value(index))
    });
    Ok(own.chain(added).collect())
}

/// A column's name goes before a path that reads the same.
fn find_path<'a>(fields: &'a Fields, name: &str) -> Option<(Vec<usize>, &'a FieldRef)> {
    if let Some((column, field)) = fields.find(name) {
        return Some((vec![column], field));
    }
    let (mut path, mut members, mut found) = (Vec::new(), Some(fields), None);
    for step in name.split('.') {
        let (place, field) = members?.find(step)?;
        path.push(place);
        (members, found) =
            (if let DataType::Struct(members) = field.data_type() { Some(members) } else { None }, Some(field));
    }
    Some((path, found?))
}

/// The names and paths of all that could be the event time.
fn times_in(fields: &Fields) -> Vec<String> {
    let times =
        fields.iter().filter(|field| !change::is_hidden(field.name())).flat_map(|field| match field.data_type() {
            DataType::Struct(members) => {
                times_in(members).iter().map(|path| format!("{}.{path}", field.name())).collect()
            }
            other => Vec::from_iter((*other == timestamp_type()).then(|| field.name().clone())),
        });
    times.collect()
}

fn find_event_time(schema: &Schema, outputs: &[ColumnSource], name: &str) -> Result<Vec<usize>> {
    let Some((path, field)) = find_path(schema.fields(), name) else {
        let remedy = match times_in(schema.fields()) {
            _ if name == "_change_time" => "add \"change_time\" to the source's metadata".to_owned(),
            _ if name == "_timestamp" => "add \"timestamp\" to the source's metadata".to_owned(),
            times if times.is_empty() => "add it to schema as a TIMESTAMP".to_owned(),
            times => format!("name a TIMESTAMP column, in the same case: {}", times.join(", ")),
        };
        return Err(Error::bad_job(format!("event_time names {name:?}, which is not a column")).remedy(remedy));
    };
    if field.data_type() != &timestamp_type() {
        let found = type_to_sql(field.data_type());
        return Err(Error::bad_job(format!("event_time names {name:?}, which is {found} and not TIMESTAMP"))
            .remedy("declare it as TIMESTAMP in schema; epoch_unit says what a number in it means"));
    }
    if outputs[path[0]] == ColumnSource::DecodedKey {
        return Err(Error::bad_job("event_time cannot be the key").remedy("use a column of the value, or _timestamp"));
    }
    Ok(path)
}
