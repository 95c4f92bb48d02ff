//! The result of a PostgreSQL query. The server writes each row as JSON, which covers every type that it has.

use std::pin::pin;

use arrow::datatypes::{DataType, Field, Fields};
use futures::TryStreamExt;
use tokio_postgres::types::{Kind, Type};
use tranche_common::job::Secret;
use tranche_common::{Error, Result};

use super::{Batches, Loaded, places, require_distinct};
use crate::decode::json::JsonReader;
use crate::schema::{TEXT, TIME, array_of, timestamp_type};

const SESSION: &str = "BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3";

pub(super) async fn load(url: &Secret, query: &str, declared: Option<Fields>) -> Result<Loaded> {
    let client = crate::sink::postgres::connect(url).await?;
    client.batch_execute(SESSION).await.map_err(failure)?;
    let query = query.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    let statement = client.prepare(query).await.map_err(failure)?;
    let columns = statement.columns();
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    require_distinct(&names)?;
    if columns.is_empty() {
        return Err(Error::bad_job("the table's query gives no columns").remedy("write a SELECT"));
    }
    let fields = declared.unwrap_or_else(|| {
        columns
            .iter()
            .map(|column| Field::new(column.name(), sql_type(column.type_(), column.type_modifier()), true))
            .collect()
    });
    let selected = fields.iter().zip(places(&fields, &names)?).map(|(field, place)| {
        let column = &columns[place];
        format!(
            "{} AS {}",
            as_json(&identifier(column.name()), column.type_(), field.data_type()),
            identifier(field.name())
        )
    });
    let selected = selected.collect::<Vec<_>>().join(", ");
    // The query has its own lines, in case it ends with a comment.
    let wrapped =
        format!("SELECT row_to_json(picked.*)::text FROM (SELECT {selected} FROM (\n{query}\n) AS given) AS picked");
    let mut rows = pin!(client.query_raw(&wrapped, std::iter::empty::<i32>()).await.map_err(failure)?);
    let mut batches = Batches::new(fields);
    let mut reader = JsonReader::new(&batches.rows);
    while let Some(row) = rows.try_next().await.map_err(failure)? {
        reader.read(row.try_get::<_, &str>(0).map_err(failure)?.as_bytes(), &mut batches.rows).map_err(|fault| {
            Error::bad_job(format!("a row of the table's query does not fit: {fault}"))
                .remedy("cast the column in the query, or give it another type in the table's schema")
        })?;
        batches.row_added()?;
    }
    batches.finish()
}

fn sql_type(stored: &Type, modifier: i32) -> DataType {
    match (stored.kind(), stored) {
        (Kind::Array(item), _) => array_of(sql_type(item, modifier)),
        (Kind::Domain(base), _) => sql_type(base, modifier),
        (_, &Type::BOOL) => DataType::Boolean,
        (_, &Type::INT2) => DataType::Int16,
        (_, &Type::INT4) => DataType::Int32,
        (_, &Type::INT8 | &Type::OID) => DataType::Int64,
        (_, &Type::FLOAT4) => DataType::Float32,
        (_, &Type::FLOAT8) => DataType::Float64,
        // The modifier is the precision and the scale in sixteen bits each, plus four. It is -1 if there are none.
        (_, &Type::NUMERIC) => match ((modifier - 4) >> 16, (modifier - 4) & 0xFFFF) {
            (precision @ 1..=38, scale) if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
            _ => DataType::Decimal128(38, 10),
        },
        (_, &Type::BYTEA) => DataType::Binary,
        (_, &Type::DATE) => DataType::Date32,
        (_, &Type::TIME) => TIME,
        (_, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => timestamp_type(),
        _ => TEXT,
    }
}

/// An expression whose JSON is what the decoder expects for `wanted`.
fn as_json(column: &str, stored: &Type, wanted: &DataType) -> String {
    let base64 = |value: &str| format!("translate(encode({value}, 'base64'), chr(10), '')");
    match (stored, wanted) {
        (&Type::BYTEA, DataType::Binary) => base64(column),
        (&Type::BYTEA_ARRAY, DataType::List(_)) => {
            format!(
                "CASE WHEN {column} IS NOT NULL THEN ARRAY(SELECT {} FROM unnest({column}) AS item) END",
                base64("item")
            )
        }
        // As text, a JSON string keeps its quotes, so the column is always JSON.
        (&Type::JSON | &Type::JSONB | &Type::BPCHAR, &TEXT) => format!("{column}::text"),
        _ => column.to_owned(),
    }
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn failure(error: tokio_postgres::Error) -> Error {
    // Lost connections, rollbacks, lack of resources, and shutdowns or cancellations.
    const PASSING_CLASSES: [&str; 4] = ["08", "40", "53", "57"];
    match error.as_db_error() {
        Some(refusal) if !PASSING_CLASSES.iter().any(|class| refusal.code().code().starts_with(class)) => {
            Error::bad_job(format!("PostgreSQL refuses the table's query: {}", refusal.message()))
                .remedy("correct the query, which must be one SELECT")
        }
        Some(refusal) => Error::outage(format!("PostgreSQL cannot run the table's query now: {}", refusal.message())),
        None => Error::outage(format!("the connection to PostgreSQL failed during the table's query: {error}")),
    }
}
