//! A Parquet file.

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use tranche_common::{Error, Result};

use super::{BATCH_ROWS, Batches, Loaded, places, require_distinct};
use crate::schema::{TEXT, TIME, array_of, children, map_of, timestamp_type};

pub(super) fn load(bytes: Bytes, declared: Option<Fields>) -> Result<Loaded> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Error::bad_job(format!("it is not a whole Parquet file: {error}")).remedy("write the file again")
    };
    // The writer's Arrow schema would only add layouts, such as dictionaries, that are cast away again.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder =
        ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).map_err(|error| unreadable(&error))?;
    let stored = builder.schema().fields().clone();
    let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
    require_distinct(&names)?;
    let fields = declared.unwrap_or_else(|| sql_fields(&stored));
    let places = places(&fields, &names)?;
    let mut batches = Batches::new(fields.clone());
    let misfit = |why: String| Error::bad_job(why).remedy("make the table's columns and its schema agree");
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    for batch in builder.with_batch_size(BATCH_ROWS).build().map_err(|error| unreadable(&error))? {
        let batch = batch.map_err(|error| unreadable(&error))?;
        let columns = fields.iter().zip(&places).map(|(field, &place)| {
            cast_with_options(batch.column(place), field.data_type(), &strict)
                .map_err(|error| misfit(format!("column {}: {error}", field.name())))
        });
        let batch = RecordBatch::try_new(batches.schema.clone(), columns.collect::<Result<_>>()?);
        batches.push(batch.map_err(|error| misfit(error.to_string()))?)?;
    }
    batches.finish()
}

fn sql_fields(fields: &Fields) -> Fields {
    fields.iter().map(|field| Field::new(field.name(), sql_type(field.data_type()), true)).collect()
}

fn sql_type(stored: &DataType) -> DataType {
    let child = |index: usize| sql_type(children(stored)[index].data_type());
    match stored {
        DataType::Float16 => DataType::Float32,
        DataType::Boolean | DataType::Date32 | DataType::Decimal128(..) => stored.clone(),
        _ if stored.is_integer() || stored.is_floating() => stored.clone(),
        DataType::Binary | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::Time32(_) | DataType::Time64(_) => TIME,
        DataType::Timestamp(..) => timestamp_type(),
        DataType::Struct(fields) => DataType::Struct(sql_fields(fields)),
        DataType::List(_) => array_of(child(0)),
        DataType::Map(..) => map_of(child(0), child(1)),
        _ => TEXT,
    }
}
