//! A file's statistics for the log, from its Parquet footer. Readers skip files by them, so a doubtful one is left out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use arrow::compute::{SortOptions, cast, sort_limit};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, Int64Type, Schema, TimestampMicrosecondType};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde_json::Value;
use tranche_common::{Error, Result};

use crate::decode::time::MICROS_PER_DAY;
use crate::encode::RowEncoder;
use crate::schema::children;

/// Delta's own default.
const MAX_COLUMNS: usize = 32;
/// The years 1 to 9999, which every reader parses, less the last day, which rounding up could leave.
const READABLE_DAYS: std::ops::Range<i64> = -719_162..2_932_896;

#[derive(Clone, Copy, PartialEq)]
enum Statistic {
    Least,
    Greatest,
    Nulls,
}

pub(super) fn to_json(schema: &Schema, footer: &ParquetMetaData) -> Result<Value> {
    let mut parts = vec![("numRecords", one_number(footer.file_metadata().num_rows()))];
    for (name, statistic) in
        [("minValues", Statistic::Least), ("maxValues", Statistic::Greatest), ("nullCount", Statistic::Nulls)]
    {
        parts.extend(of_struct(statistic, schema.fields(), 0, footer).map(|values| (name, values)));
    }
    let row = RecordBatch::try_from_iter(parts).map_err(Error::bug)?;
    let mut json = Vec::new();
    RowEncoder::json(row.schema_ref())?.bind(&row)?.write(0, &mut json);
    String::from_utf8(json).map(Value::from).map_err(Error::bug)
}

/// One row. `leaf` is the place of the first of `fields` among the file's columns.
fn of_struct(statistic: Statistic, fields: &Fields, mut leaf: usize, footer: &ParquetMetaData) -> Option<ArrayRef> {
    let mut members = Vec::new();
    for field in fields {
        let value = match field.data_type() {
            _ if leaf >= MAX_COLUMNS => break,
            DataType::Struct(inner) => of_struct(statistic, inner, leaf, footer),
            DataType::List(_) | DataType::Map(..) => None,
            _ => of_column(statistic, field, leaf, footer),
        };
        members.extend(value.map(|value| (field.name().as_str(), value)));
        leaf += count_leaves(field.data_type());
    }
    if members.is_empty() { None } else { Some(Arc::new(StructArray::try_from(members).ok()?)) }
}

fn count_leaves(data_type: &DataType) -> usize {
    children(data_type).iter().map(|field| count_leaves(field.data_type())).sum::<usize>().max(1)
}

fn of_column(statistic: Statistic, field: &Field, leaf: usize, footer: &ParquetMetaData) -> Option<ArrayRef> {
    let groups = footer.row_groups();
    let converter = StatisticsConverter::from_column_index(leaf, field, footer.file_metadata().schema_descr()).ok()?;
    let nulls = converter.row_group_null_counts(groups).ok()?;
    let bounds = match statistic {
        Statistic::Nulls => return Some(one_number(nulls.values().iter().sum::<u64>() as i64)),
        Statistic::Least => converter.row_group_mins(groups).ok()?,
        Statistic::Greatest => converter.row_group_maxes(groups).ok()?,
    };
    let is_known = |group: usize| bounds.is_valid(group) || nulls.value(group) == groups[group].num_rows() as u64;
    let order = SortOptions { descending: statistic == Statistic::Greatest, nulls_first: false };
    let bound = sort_limit(&bounds, Some(order), Some(1)).ok()?;
    if bound.null_count() > 0 || !(0..groups.len()).all(is_known) {
        return None;
    }
    let as_integer = || Some(cast(&bound, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(0));
    match field.data_type() {
        DataType::Binary => None,
        DataType::Float32 | DataType::Float64 => {
            // Parquet's bounds leave NaN out, and Spark sorts it above every number.
            let has_no_nan = converter.row_group_nan_counts(groups).ok()?.iter().all(|count| count == Some(0));
            let is_finite = cast(&bound, &DataType::Float64).ok()?.as_primitive::<Float64Type>().value(0).is_finite();
            (has_no_nan && is_finite).then_some(bound)
        }
        DataType::Date32 => READABLE_DAYS.contains(&as_integer()?).then_some(bound),
        DataType::Timestamp(_, zone) if READABLE_DAYS.contains(&as_integer()?.div_euclid(MICROS_PER_DAY)) => {
            // The log holds milliseconds.
            let up = if statistic == Statistic::Greatest { 999 } else { 0 };
            let times = bound.as_primitive::<TimestampMicrosecondType>();
            let times = times.unary::<_, TimestampMicrosecondType>(|time| (time + up).div_euclid(1000) * 1000);
            match zone {
                Some(_) => Some(Arc::new(times.with_timezone_opt(zone.clone()))),
                // As text, it gets no `Z`.
                None => cast(&times, &DataType::Utf8).ok(),
            }
        }
        DataType::Timestamp(..) => None,
        _ => Some(bound),
    }
}

fn one_number(number: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![number]))
}
