//! Weights: how many copies of a row arrive or, if negative, leave.
//!
//! No plan knows of them. An operator gives them as a last column, a stage's pipeline says which row each of its own
//! came from, and a port that wants them gets them as a last column again. So rows that only append pay nothing.
//!
//! Every operator that gives weights keeps two rules. A row leaves exactly as it came, in whatever order its input
//! arrived and whichever attempt ran. And each row that it gives is in its result before or after the batch.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::batch::assemble;
use crate::error::SqlResult;

/// The name of the column.
pub(crate) const WEIGHT: &str = "__weight";

pub(crate) fn weighted_schema(schema: &Schema) -> SchemaRef {
    let weight = Arc::new(Field::new(WEIGHT, DataType::Int64, true));
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain([weight]))))
}

pub(crate) fn with_weights(rows: &RecordBatch, weights: ArrayRef) -> SqlResult<RecordBatch> {
    assemble(&weighted_schema(rows.schema_ref()), rows.columns().iter().cloned().chain([weights]), rows.num_rows())
}

/// `rows` are weighted.
pub(crate) fn weights_of(rows: &RecordBatch) -> &Int64Array {
    rows.column(rows.num_columns() - 1).as_primitive()
}

/// Tells whether a row of `old` and one of `new` are the same in every bit.
pub(crate) fn sameness(old: &[ArrayRef], new: &[ArrayRef]) -> SqlResult<impl Fn(usize, usize) -> bool + use<>> {
    let comparators = old.iter().zip(new).map(|(old, new)| make_comparator(old, new, SortOptions::default()));
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    Ok(move |old, new| comparators.iter().all(|compare| compare(old, new) == Ordering::Equal))
}
