//! The output columns that steer a row, and those that make its value.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
pub(super) use tranche_common::change::DELETE;
use tranche_common::{Error, Result};

pub(super) const KEY: &str = "_key";
pub(super) const HEADERS: &str = "_headers";
pub(super) const TO_TOPIC: &str = "_to_topic";
pub(super) const TO_PARTITION: &str = "_to_partition";
pub(super) const TO_TIMESTAMP: &str = "_to_timestamp";

/// Steering columns that mean nothing to another sink. `_key` and `_headers` are data there, as they are in a source.
pub(super) const KAFKA_ONLY: [&str; 3] = [TO_TOPIC, TO_PARTITION, TO_TIMESTAMP];

/// The place of a steering column, if the query has it. A bare `NULL` fits any.
pub(super) fn steering(
    schema: &Schema,
    name: &str,
    wanted: &str,
    fits: impl Fn(&DataType) -> bool,
) -> Result<Option<usize>> {
    let Some((index, field)) = schema.column_with_name(name) else { return Ok(None) };
    let found = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    if found.is_null() || fits(found) {
        return Ok(Some(index));
    }
    Err(Error::bad_job(format!("the column `{name}` must be {wanted}, and the query gives {found}"))
        .remedy("cast it in the query, or rename it if it is not meant to steer the row"))
}

/// The places of all but the `steering` columns.
pub(super) fn value_columns(schema: &Schema, steering: &[&str]) -> Result<Vec<usize>> {
    let name = |index: usize| schema.field(index).name().as_str();
    let all = 0..schema.fields().len();
    if let Some(index) = all.clone().find(|&index| (0..index).any(|earlier| name(earlier) == name(index))) {
        return Err(
            Error::bad_job(format!("the query gives two columns named `{}`", name(index))).remedy("rename one with AS")
        );
    }
    let values: Vec<usize> = all.filter(|&index| !steering.contains(&name(index))).collect();
    if values.is_empty() {
        return Err(Error::bad_job("the query gives only columns that steer a row, and none to write")
            .remedy("select at least one other column"));
    }
    Ok(values)
}

pub(super) fn missing(setting: &str, name: &str, schema: &Schema) -> Error {
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    Error::bad_job(format!("the sink's {setting} names the column `{name}`, which the query does not give"))
        .remedy(format!("use one of: {}", names.join(", ")))
}

/// Where a BOOLEAN column is true, and not null.
pub(super) fn flags(column: &ArrayRef) -> Result<BooleanBuffer> {
    let column = cast(column, &DataType::Boolean).map_err(Error::bug)?;
    let values = column.as_boolean().values();
    Ok(column.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
}
