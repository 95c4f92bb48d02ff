//! `[table.NAME]`: a table to join against, read whole.
//!
//! Its columns always have types that [`crate::parse_schema`] can give. So [`crate::schema::to_sql`] can pin them,
//! and a later version that does not fit them is an error.

mod csv;
mod file;
mod json;
mod notation;
mod parquet;
mod points;
mod postgres;
mod tally;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use bytes::Bytes;
use tranche_common::job::{EpochUnit, Notation, Table, TableOrigin};
use tranche_common::{Error, Result, text, warn_once};

use crate::decode::column::Column;
use crate::limits::MAX_TABLE_BYTES;
use crate::parse_schema;
use crate::schema::type_to_sql;

const BATCH_ROWS: usize = 8192;

type Loaded = (SchemaRef, Vec<RecordBatch>);

pub async fn load(table: &Table) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let declared = table.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.context("schema"))?;
    let declared = declared.map(|schema| schema.fields().clone());
    match &table.origin {
        TableOrigin::Postgres { url, query } => postgres::load(url, query, declared).await,
        TableOrigin::File(location) => {
            let (bytes, name, notation) = (file::fetch(location).await?, location.to_string(), table.notation.clone());
            let parsed = tokio::task::spawn_blocking(move || parse(bytes, &name, declared, &notation)).await;
            let damaged = |_| Error::bad_job("the file is damaged").remedy("write it again");
            parsed.map_err(damaged).flatten().map_err(|error| error.context(location))
        }
    }
}

/// The content decides the format. The name settles only what the content leaves open.
fn parse(bytes: Bytes, name: &str, declared: Option<Fields>, notation: &Notation) -> Result<Loaded> {
    let refuse =
        |what: &str| Err(Error::bad_job(format!("it is {what}")).remedy("save the table as CSV, JSON or Parquet"));
    let is_named = |endings: &[&str]| endings.iter().any(|ending| name.to_lowercase().ends_with(ending));
    let allow_only = |format: &str, allowed: &[&str]| match notation.keys().find(|(key, _)| !allowed.contains(key)) {
        Some((key, _)) => {
            Err(Error::bad_job(format!("it is {format}, and `{key}` is only for CSV")).remedy("remove it"))
        }
        None => Ok(()),
    };
    match bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => return refuse("a spreadsheet or a ZIP archive"),
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => return refuse("compressed"),
        _ if is_named(&[".parquet"]) || bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1") => {
            allow_only("Parquet", &[])?;
            return parquet::load(bytes, name, declared);
        }
        _ => {}
    }
    let text = text::decode_as(&bytes, notation.encoding.unwrap_or(text::UTF_8)).map_err(|error| {
        Error::bad_job(format!("{}; the table's `encoding` says how it was saved", error.message))
            .remedy("save the file as UTF-8, or set `encoding`, like encoding = \"windows-1252\"")
    })?;
    let looks_like_json = text.trim_start().starts_with(['{', '[']) && !is_named(&[".csv", ".tsv"]);
    if looks_like_json || is_named(&[".json", ".jsonl", ".ndjson"]) {
        allow_only("JSON", &["encoding"])?;
        json::load(&text, name, declared)
    } else {
        csv::load(&text, declared, notation)
    }
}

/// Collects batches up to the size limit.
struct Batches {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The rows that are in no batch yet.
    rows: Column,
}

impl Batches {
    fn new(fields: Fields) -> Self {
        Self::renaming(fields.clone(), fields)
    }

    /// `read` is `fields` under the names that the file uses.
    fn renaming(read: Fields, fields: Fields) -> Self {
        let rows = Column::of_rows(read, EpochUnit::Millis);
        Self { schema: Schema::new(fields).into(), batches: Vec::new(), bytes: 0, rows }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes += batch.get_array_memory_size();
        self.batches.push(batch);
        if self.bytes > MAX_TABLE_BYTES { Err(too_large()) } else { Ok(()) }
    }

    /// Call it after each row that is added to `rows`.
    fn row_added(&mut self) -> Result<()> {
        if self.rows.len() < BATCH_ROWS { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let rows = self.rows.finish().map_err(|_| too_large())?;
        self.push(RecordBatch::try_new(self.schema.clone(), rows.as_struct().columns().to_vec()).map_err(Error::bug)?)
    }

    fn finish(mut self) -> Result<Loaded> {
        if self.rows.len() > 0 {
            self.flush()?;
        }
        Ok((self.schema, self.batches))
    }
}

fn too_large() -> Error {
    Error::bad_job(format!("the table is larger than the limit of {} MiB", MAX_TABLE_BYTES >> 20))
        .remedy("keep only the rows and columns that the query needs")
}

/// A DECIMAL rounds, as it does in a source. But its scale may have been pinned from an earlier version of the table.
fn warn_of_rounding(origin: &str, field: &Field) {
    warn_once(format!(
        "{origin}: column {:?} is read as {}, which rounds some of its values; give it more digits in the table's schema",
        field.name(),
        type_to_sql(field.data_type())
    ));
}

/// The place in `names` of each field: the same name, or failing that the same but for case.
fn places(fields: &Fields, names: &[&str]) -> Result<Vec<usize>> {
    let place = |name: &String| {
        let exact = names.iter().position(|other| other == name);
        exact.or_else(|| names.iter().position(|other| other.to_lowercase() == name.to_lowercase())).ok_or_else(|| {
            Error::bad_job(format!("it has no column {name:?}, only {:.300}", format!("{names:?}")))
                .remedy("make the table's columns and its schema agree")
        })
    };
    fields.iter().map(|field| place(field.name())).collect()
}

fn require_distinct(names: &[&str]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(**name)) {
        Some(name) => Err(Error::bad_job(format!("it has two columns named {name:?}")).remedy("rename one of them")),
        None => Ok(()),
    }
}

/// Of the byte at `at`, counting from 1.
fn line_number(text: &str, at: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..at]).count()
}
