//! Logged rows as `tranche state` shows them, for an operator that keeps rows and not results.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::layout::KeyedLayout;
use crate::batch::assemble;
use crate::error::SqlResult;
use crate::meaning::type_name;

const SIDE: &str = "side";

/// The keys and values of all `logs`. If there are several, a first column has the name of each row's.
pub(crate) fn shown_schema(logs: &[(&str, &KeyedLayout)]) -> SchemaRef {
    let mut fields = Vec::from_iter((logs.len() > 1).then(|| Field::new(SIDE, DataType::Utf8View, true)));
    for field in logs.iter().flat_map(|(_, log)| shown_fields(log)) {
        if !fields.contains(&field) {
            fields.push(field);
        }
    }
    Arc::new(Schema::new(fields))
}

/// No rows, unless `logged` is in one of `logs`.
pub(crate) fn shown_rows(logs: &[(&str, &KeyedLayout)], logged: &RecordBatch) -> SqlResult<RecordBatch> {
    let (schema, rows) = (shown_schema(logs), logged.num_rows());
    let Some((name, log)) = logs.iter().find(|(_, log)| log.leads(logged)) else {
        return Ok(RecordBatch::new_empty(schema));
    };
    let (own, stored) = (Vec::from_iter(shown_fields(log)), log.rows(logged));
    let columns = schema.fields().iter().enumerate().map(|(place, field)| -> ArrayRef {
        match own.iter().zip(stored.keys.iter().chain(stored.values)).find(|(own, _)| **own == **field) {
            _ if place == 0 && logs.len() > 1 => Arc::new(StringViewArray::from_iter_values(vec![name; rows])),
            Some((_, column)) => column.clone(),
            None => new_null_array(field.data_type(), rows),
        }
    });
    assemble(&schema, columns, rows)
}

/// A stored name is a meaning and a type.
fn shown_fields(log: &KeyedLayout) -> impl Iterator<Item = Field> + '_ {
    log.key_and_value_names().map(|(name, field)| {
        let name = name.strip_suffix(&format!(" {}", type_name(field.data_type()))).unwrap_or(name);
        Field::new(name, field.data_type().clone(), true)
    })
}
