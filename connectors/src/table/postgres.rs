//! The result of a PostgreSQL query. The server writes each row as JSON, which covers every type that it has.

use std::pin::pin;

use arrow::datatypes::{DataType, Field, Fields};
use futures::TryStreamExt;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Column};
use tranche_common::job::Secret;
use tranche_common::{Error, Result};

use super::batches::{Batches, Loaded};
use super::checks::{places, require_distinct, warn_of_rounding};
use crate::decode::format::json::JsonReader;
use crate::schema::{TEXT, TIME, array_of, children, timestamp_type};

const SESSION: &str = "BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3";
const MAX_DIGITS: u8 = 38;
/// The least scale of a `numeric` that states no precision, so that later versions of the table have room for more
/// digits than the first.
const LEAST_SCALE: i8 = 10;

pub(super) async fn load(url: &Secret, query: &str, declared: Option<Fields>) -> Result<Loaded> {
    let client = crate::postgres::connect(url).await?;
    client.batch_execute(SESSION).await.map_err(failure)?;
    let query = query.trim_end_matches(|last: char| last == ';' || last.is_whitespace());
    let statement = client.prepare(query).await.map_err(failure)?;
    let columns = statement.columns();
    let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
    require_distinct(&names)?;
    if columns.is_empty() {
        return Err(Error::bad_job("the table's query gives no columns").remedy("write a SELECT"));
    }
    let Some(fields) = declared else { return infer(&client, query, columns).await };
    let (loaded, digits) = read(&client, query, columns, fields.clone()).await?;
    for (field, digits) in fields.iter().zip(digits) {
        if scale(field.data_type()).is_some_and(|scale| digits > scale) {
            warn_of_rounding("a table's PostgreSQL query", field);
        }
    }
    Ok(loaded)
}

/// Only its values show what scale a plain `numeric` needs. If the least does not do, the query is run again.
async fn infer(client: &Client, query: &str, columns: &[Column]) -> Result<Loaded> {
    let field = |(column, digits): (&Column, &i32)| {
        let scale = i8::try_from(*digits).ok().filter(|&scale| scale <= MAX_DIGITS as i8).ok_or_else(|| {
            Error::bad_job(format!(
                "column {:?} has {digits} digits after the point, too many for a DECIMAL",
                column.name()
            ))
            .remedy("round it in the query, or give it a type in the table's schema")
        })?;
        Ok(Field::new(column.name(), sql_type(column.type_(), column.type_modifier(), scale.max(LEAST_SCALE)), true))
    };
    let fields_for = |digits: &[i32]| columns.iter().zip(digits).map(field).collect::<Result<Vec<_>>>();
    let first = fields_for(&vec![0; columns.len()])?;
    let (loaded, digits) = read(client, query, columns, first.clone().into()).await?;
    match fields_for(&digits)? {
        fields if fields == first => Ok(loaded),
        fields => Ok(read(client, query, columns, fields.into()).await?.0),
    }
}

/// Also gives, for each field that is read from `numeric`, the most digits that a value has after its point.
async fn read(client: &Client, query: &str, columns: &[Column], fields: Fields) -> Result<(Loaded, Vec<i32>)> {
    let names: Vec<_> = columns.iter().map(Column::name).collect();
    let (mut selected, mut counts) = (Vec::new(), Vec::new());
    for (field, place) in fields.iter().zip(places(&fields, &names)?) {
        let (given, stored) = (identifier(names[place]), columns[place].type_());
        let name = identifier(field.name());
        selected.push(format!("{} AS {name}", as_json(&given, stored, field.data_type())));
        counts.push(digits_after_point(&name, stored));
    }
    let (selected, counts) = (selected.join(", "), counts.join(", "));
    // The query has its own lines, in case it ends with a comment.
    let wrapped = format!(
        "SELECT row_to_json(picked.*)::text, ARRAY[{counts}] FROM (SELECT {selected} FROM (\n{query}\n) AS given) AS picked"
    );
    let mut rows = pin!(client.query_raw(&wrapped, std::iter::empty::<i32>()).await.map_err(failure)?);
    let mut digits = vec![0; fields.len()];
    let mut batches = Batches::new(fields);
    let mut reader = JsonReader::new(&batches.rows);
    while let Some(row) = rows.try_next().await.map_err(failure)? {
        reader.read(row.try_get::<_, &str>(0).map_err(failure)?.as_bytes(), &mut batches.rows).map_err(|fault| {
            Error::bad_job(format!("a row of the table's query does not fit: {fault}"))
                .remedy("cast the column in the query, or give it another type in the table's schema")
        })?;
        batches.row_added()?;
        for (most, count) in digits.iter_mut().zip(row.try_get::<_, Vec<Option<i32>>>(1).map_err(failure)?) {
            *most = count.unwrap_or(0).max(*most);
        }
    }
    Ok((batches.finish()?, digits))
}

fn digits_after_point(column: &str, stored: &Type) -> String {
    let count = |value: &str| format!("length(rtrim(split_part({value}::text, '.', 2), '0'))");
    match stored.kind() {
        Kind::Array(item) if is_numeric(item) => {
            format!("(SELECT max({}) FROM unnest({column}) AS item)", count("item"))
        }
        _ if is_numeric(stored) => count(column),
        _ => "0".to_owned(),
    }
}

fn is_numeric(stored: &Type) -> bool {
    *stored == Type::NUMERIC || matches!(stored.kind(), Kind::Domain(base) if is_numeric(base))
}

fn scale(data_type: &DataType) -> Option<i32> {
    match data_type {
        DataType::Decimal128(_, scale) => Some((*scale).into()),
        _ => scale(children(data_type).first()?.data_type()),
    }
}

/// `free_scale` is for a `numeric` whose own does not fit a DECIMAL.
fn sql_type(stored: &Type, modifier: i32, free_scale: i8) -> DataType {
    match (stored.kind(), stored) {
        (Kind::Array(item), _) => array_of(sql_type(item, modifier, free_scale)),
        (Kind::Domain(base), _) => sql_type(base, modifier, free_scale),
        (_, &Type::BOOL) => DataType::Boolean,
        (_, &Type::INT2) => DataType::Int16,
        (_, &Type::INT4) => DataType::Int32,
        (_, &Type::INT8 | &Type::OID) => DataType::Int64,
        (_, &Type::FLOAT4) => DataType::Float32,
        (_, &Type::FLOAT8) => DataType::Float64,
        // The modifier is the precision and the scale in sixteen bits each, plus four. It is -1 if there are none.
        (_, &Type::NUMERIC) => match ((modifier - 4) >> 16, (modifier - 4) & 0xFFFF) {
            (precision @ 1..=38, scale) if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
            _ => DataType::Decimal128(MAX_DIGITS, free_scale),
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
