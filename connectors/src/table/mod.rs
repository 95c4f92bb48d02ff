//! `[table.NAME]`: a table to join against, read whole.
//!
//! Its columns always have types that [`crate::parse_schema`] can give. So [`crate::schema::to_sql`] can pin them,
//! and a later version that does not fit them is an error.

mod batches;
mod checks;
mod csv;
mod file;
mod json;
mod notation;
mod parquet;
mod points;
mod postgres;
mod tally;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, SchemaRef};
use bytes::Bytes;
use futures::future::BoxFuture;
use tranche_common::job::{JoinedTable, Notation, TableOrigin};
use tranche_common::{Error, Result, text};

use self::batches::Loaded;
use crate::schema::parse_schema;

pub fn load(table: &JoinedTable) -> BoxFuture<'_, Result<(SchemaRef, Vec<RecordBatch>)>> {
    Box::pin(read(table))
}

async fn read(table: &JoinedTable) -> Result<Loaded> {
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
