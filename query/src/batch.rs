//! Small operations on Arrow batches.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array, new_empty_array,
};
use arrow::compute::{CastOptions, cast_with_options, concat_batches, take_arrays};
use arrow::datatypes::{DataType, Field, Fields, Float32Type, Float64Type, Schema, SchemaRef, TimeUnit};
use datafusion::physical_expr::PhysicalExpr;
use tranche_columnar::{batch_bytes, detach_views};

use crate::error::SqlResult;

/// Rows in a batch that goes to the sink or through expressions.
pub(crate) const BATCH_ROWS: usize = 8192;
/// Rows in a batch of keys and partial aggregates.
pub(crate) const STATE_BATCH_ROWS: usize = 65_536;

/// Small batches are joined up to this size, however few their rows.
const COALESCED_BYTES: usize = 1 << 20;

/// SQL's TIMESTAMP.
pub(crate) fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn all_nullable(fields: &Fields) -> SchemaRef {
    let fields = fields.iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<Field>>()))
}

pub(crate) fn conform(array: ArrayRef, wanted: &DataType) -> SqlResult<ArrayRef> {
    if array.data_type() == wanted {
        return Ok(array);
    }
    Ok(cast_with_options(&array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// A batch of `schema`, which may have no columns. Kernels name nested fields as they please, so types are conformed.
pub(crate) fn assemble(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = ArrayRef>,
    rows: usize,
) -> SqlResult<RecordBatch> {
    let columns = columns.into_iter().zip(schema.fields()).map(|(column, field)| conform(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<SqlResult<_>>()?, &options)?)
}

pub(crate) fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> SqlResult<RecordBatch> {
    assemble(batch.schema_ref(), take_arrays(batch.columns(), rows, None)?, rows.len())
}

pub(crate) fn evaluate_all(exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> SqlResult<Vec<ArrayRef>> {
    exprs.iter().map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
}

pub(crate) fn holds(predicate: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> SqlResult<BooleanArray> {
    Ok(conform(predicate.evaluate(batch)?.into_array(batch.num_rows())?, &DataType::Boolean)?.as_boolean().clone())
}

pub(crate) fn slices(batch: &RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> + '_ {
    (0..batch.num_rows()).step_by(rows).map(move |from| batch.slice(from, rows.min(batch.num_rows() - from)))
}

/// Copies `rows` into batches of at most `batch_rows` that refer to no other bytes, so they are fit to send or keep.
pub(crate) fn copy_out(batch: &RecordBatch, rows: &[u32], batch_rows: usize) -> SqlResult<Vec<RecordBatch>> {
    let copy = |rows: &[u32]| {
        let taken = take_arrays(batch.columns(), &UInt32Array::from(rows.to_vec()), None)?;
        let columns = taken.into_iter().map(detach_views).collect::<Result<Vec<_>, _>>()?;
        assemble(batch.schema_ref(), columns, rows.len())
    };
    rows.chunks(batch_rows).map(copy).collect()
}

pub(crate) fn copy_all(batch: &RecordBatch, batch_rows: usize) -> SqlResult<Vec<RecordBatch>> {
    copy_out(batch, &(0..batch.num_rows() as u32).collect::<Vec<_>>(), batch_rows)
}

/// Copies that refer to no other bytes.
pub(crate) fn detach(columns: &[ArrayRef]) -> SqlResult<Vec<ArrayRef>> {
    let every_row = UInt32Array::from_iter_values(0..columns.first().map_or(0, |column| column.len() as u32));
    Ok(take_arrays(columns, &every_row, None)?.into_iter().map(detach_views).collect::<Result<_, _>>()?)
}

/// Joins runs of small batches of one channel, keeping the order of rows.
pub(crate) fn coalesce(
    parcels: impl Iterator<Item = SqlResult<(u32, RecordBatch)>>,
) -> impl Iterator<Item = SqlResult<(u32, RecordBatch)>> {
    let mut parcels = parcels.peekable();
    std::iter::from_fn(move || {
        Some(parcels.next()?.and_then(|(channel, first)| {
            let (mut rows, mut bytes, mut run) = (first.num_rows(), 0, vec![first]);
            while let Some(Ok((_, next))) = parcels.next_if(|next| {
                let fits =
                    |(other, next): &(u32, RecordBatch)| *other == channel && rows + next.num_rows() <= BATCH_ROWS;
                next.as_ref().is_ok_and(fits) && {
                    bytes += batch_bytes(&run[run.len() - 1]);
                    bytes < COALESCED_BYTES
                }
            }) {
                rows += next.num_rows();
                run.push(next);
            }
            Ok((channel, if run.len() == 1 { run.remove(0) } else { concat_batches(run[0].schema_ref(), &run)? }))
        }))
    })
}

/// SQL counts the two zeros as one value, and all NaNs as one; hashes and row encodings see bits.
pub(crate) fn canonical_key(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|value| if value.is_nan() { f32::NAN } else { value + 0.0 }))
        }
        DataType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }))
        }
        _ => array.clone(),
    }
}

pub(crate) fn int64s(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub(crate) fn repeated(value: i64, rows: usize) -> ArrayRef {
    Arc::new(Int64Array::from_value(value, rows))
}

pub(crate) fn empty_columns(fields: &[Field]) -> Vec<ArrayRef> {
    fields.iter().map(|field| new_empty_array(field.data_type())).collect()
}
