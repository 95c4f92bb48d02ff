//! A Parquet file.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use tranche_common::job::EpochUnit;
use tranche_common::{Error, Result};

use super::batches::{BATCH_ROWS, Batches, Loaded};
use super::checks::{places, require_distinct, warn_of_rounding};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeResult;
use crate::decode::time;
use crate::encode::RowEncoder;
use crate::schema::{TEXT, TIME, array_of, children, map_of, timestamp_type};

pub(super) fn load(bytes: Bytes, origin: &str, declared: Option<Fields>) -> Result<Loaded> {
    let builder = open(bytes).map_err(unreadable)?;
    let stored = builder.schema().fields().clone();
    let names: Vec<_> = stored.iter().map(|field| field.name().as_str()).collect();
    require_distinct(&names)?;
    let fields = declared.unwrap_or_else(|| sql_fields(&stored));
    places(&fields, &names)?;
    let mut batches = Batches::new(fields.clone());
    for batch in builder.with_batch_size(BATCH_ROWS).build().map_err(unreadable)? {
        let columns = convert_members(&batch.map_err(unreadable)?.into(), &fields, origin)?;
        batches.push(RecordBatch::try_new(batches.schema.clone(), columns).map_err(misfit)?)?;
    }
    batches.finish()
}

fn open(bytes: Bytes) -> parquet::errors::Result<ParquetRecordBatchReaderBuilder<Bytes>> {
    // The writer's Arrow schema would only add layouts, such as dictionaries, that are cast away again.
    let found = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let mut leaves = found.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields: Fields = found.schema().fields().iter().map(|field| int96_as_micros(field, &mut leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    let metadata = ArrowReaderMetadata::try_new(found.metadata().clone(), options)?;
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata))
}

/// The reader's own choice is nanoseconds, which wrap around outside the years 1677 to 2262.
fn int96_as_micros(field: &FieldRef, leaves: &mut dyn Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(|one| int96_as_micros(one, leaves)).collect()),
        DataType::List(item) => DataType::List(int96_as_micros(item, leaves)),
        DataType::Map(entries, is_sorted) => DataType::Map(int96_as_micros(entries, leaves), *is_sorted),
        _ if leaves.next() == Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Field::clone(field).with_data_type(data_type).into()
}

fn convert_members(stored: &StructArray, fields: &Fields, origin: &str) -> Result<Vec<ArrayRef>> {
    let members = fields.iter().zip(places(fields, &stored.column_names())?).map(|(field, place)| {
        convert(stored.column(place), field, origin).map_err(|error| error.context(format!("column {}", field.name())))
    });
    members.collect()
}

/// Arrow's cast is used only where it loses nothing: it would turn 1.5 into the integer 1, and 7 into true.
fn convert(stored: &ArrayRef, field: &Field, origin: &str) -> Result<ArrayRef> {
    let (from, to, nulls) = (stored.data_type(), field.data_type(), stored.nulls().cloned());
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    Ok(match (from, to) {
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let members = convert_members(stored.as_struct(), fields, origin)?;
            Arc::new(StructArray::try_new(fields.clone(), members, nulls).map_err(misfit)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = stored.as_list::<i32>();
            let items = convert(list.values(), item, origin)?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, nulls).map_err(misfit)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let (map, parts) = (stored.as_map(), children(to));
            let pair = vec![convert(map.keys(), &parts[0], origin)?, convert(map.values(), &parts[1], origin)?];
            let entries = StructArray::try_new(parts, pair, None).map_err(misfit)?;
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, false).map_err(misfit)?)
        }
        _ if sql_type(from) == *to
            || from.is_null()
            || (*to == TEXT && !from.is_nested())
            || (is_bytes(from) && is_bytes(to))
            || (from.is_temporal() && to.is_integer())
            || (matches!(from, DataType::Timestamp(..)) && *to == TIME)
            || (*from == DataType::Boolean && (to.is_integer() || to.is_floating())) =>
        {
            cast_with_options(stored, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(misfit)?
        }
        _ => convert_as_text(stored, field, origin)?,
    })
}

/// By the rules for a field of CSV, except that a number stays one.
fn convert_as_text(stored: &ArrayRef, field: &Field, origin: &str) -> Result<ArrayRef> {
    let batch = RecordBatch::try_from_iter([("value", stored.clone())]).map_err(Error::bug)?;
    let values = RowEncoder::text(&batch.schema())?.bind(&batch)?;
    let is_number = stored.data_type().is_numeric();
    let unit = if is_number { EpochUnit::Micros } else { EpochUnit::Millis };
    let mut rows = Column::of_rows(vec![field.clone().with_nullable(true)].into(), unit);
    let (column, mut text, mut digits) = (&mut rows.children[0], Vec::new(), 0);
    for row in 0..stored.len() {
        text.clear();
        values.write(row, &mut text);
        let text = String::from_utf8_lossy(&text);
        digits = digits.max(text.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len()));
        let pushed = match text.trim() {
            "" => column.push_absent(),
            number if is_number => push_number(column, number),
            _ => column.push_text(&text),
        };
        pushed.map_err(misfit)?;
    }
    if matches!(*field.data_type(), DataType::Decimal128(_, scale) if digits > scale as usize) {
        warn_of_rounding(origin, field);
    }
    column.finish().map_err(misfit)
}

/// Counts are in Parquet's own units: days under DATE, and microseconds under TIME and TIMESTAMP.
fn push_number(column: &mut Column, number: &str) -> DecodeResult {
    let is_in_another_unit = || {
        let unit = number.parse().ok().and_then(|count: f64| time::likely_unit(count as i128));
        unit.is_some_and(|unit| unit != EpochUnit::Micros) || time::parse_compact(number.as_bytes()).is_some()
    };
    match column.kind {
        Kind::Timestamp if is_in_another_unit() => Err(column.mismatch(number).hint(
            "a number counts microseconds here, so declare the column as BIGINT and convert it in SQL, as with \
             to_timestamp_millis",
        )),
        // As a count of days, 20240301 would be past the year 9999.
        Kind::Date if time::parse_compact(number.as_bytes()).is_some() => column.push_text(number),
        Kind::Date | Kind::Boolean | Kind::Time | Kind::Timestamp => column.push_number(number.as_bytes()),
        _ => column.push_text(number),
    }
}

fn unreadable(error: impl Display) -> Error {
    Error::bad_job(format!("it is not a whole Parquet file: {error}")).remedy("write the file again")
}

fn misfit(why: impl Display) -> Error {
    Error::bad_job(why).remedy("make the table's columns and its schema agree")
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
