//! Partial results as they leave a lane, for a shuffle or a checkpoint, and as they come back.
//!
//! Inside a lane each exact sum has a column for its carry. A batch leaves without those columns unless one of them
//! holds a value, so a release that knows no carries reads all that it can read correctly.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, RecordBatch, make_array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tranche_common::Error;

use crate::batch::assemble;
use crate::error::{SqlResult, carry};
use crate::meaning::type_name;

/// No other column's name ends so.
const CARRY: &str = " carry";

pub(crate) fn carry_field(meaning: &str) -> Field {
    Field::new(format!("{meaning}{CARRY}"), DataType::Int64, true)
}

pub(crate) fn is_carry(field: &Field) -> bool {
    field.name().ends_with(CARRY)
}

pub(super) fn without_carries(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().filter(|field| !is_carry(field)).cloned().collect::<Vec<_>>()))
}

pub(crate) fn to_stored(batch: &RecordBatch) -> SqlResult<RecordBatch> {
    let (carries, others): (Vec<usize>, Vec<usize>) =
        (0..batch.num_columns()).partition(|&place| is_carry(batch.schema_ref().field(place)));
    let are_empty = carries.iter().all(|&place| batch.column(place).null_count() == batch.num_rows());
    Ok(if are_empty && !carries.is_empty() { batch.project(&others)? } else { batch.clone() })
}

/// `working` is the schema with all carries.
pub(crate) fn from_stored(batch: RecordBatch, working: &SchemaRef) -> SqlResult<RecordBatch> {
    if batch.schema_ref() == working {
        return Ok(batch);
    }
    let has_carries = batch.num_columns() == working.fields().len();
    let is_stored = |field: &&FieldRef| has_carries || !is_carry(field);
    let (found, wanted) = (batch.schema_ref().fields(), working.fields().iter().filter(is_stored).collect::<Vec<_>>());
    let fits = |(found, wanted): (&FieldRef, &&FieldRef)| {
        found.name() == wanted.name() && found.data_type().equals_datatype(wanted.data_type())
    };
    if found.len() != wanted.len() || !found.iter().zip(&wanted).all(fits) {
        return Err(carry(misfit(found, wanted)));
    }
    let mut stored = batch.columns().iter();
    let column = |field: &FieldRef| match is_stored(&field).then(|| stored.next()).flatten() {
        Some(column) if column.data_type() == field.data_type() => Ok(column.clone()),
        Some(column) => renamed(column.to_data(), field.data_type()).map(make_array),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    };
    assemble(working, working.fields().iter().map(column).collect::<SqlResult<Vec<_>>>()?, batch.num_rows())
}

/// The names inside a partial result follow how the query was worded. A cast would match its fields by them.
fn renamed(data: ArrayData, wanted: &DataType) -> SqlResult<ArrayData> {
    let fields: &[FieldRef] = match wanted {
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => return Ok(data),
    };
    let children = data.child_data().iter().zip(fields).map(|(child, field)| renamed(child.clone(), field.data_type()));
    let children = children.collect::<SqlResult<_>>()?;
    Ok(data.into_builder().data_type(wanted.clone()).child_data(children).build()?)
}

fn misfit(found: &[FieldRef], wanted: Vec<&FieldRef>) -> Error {
    let listed = |fields: Vec<&FieldRef>| {
        let columns = fields.iter().map(|field| format!("{}: {}", field.name(), type_name(field.data_type())));
        columns.collect::<Vec<_>>().join(", ")
    };
    let (found, wanted) = (listed(found.iter().collect()), listed(wanted));
    Error::fatal(format!("a state file has the columns [{found}] and the query needs [{wanted}]"))
        .remedy("run the query and version that wrote it, or start with no state by --reset-state")
}
