//! Columns of Delta's type `timestamp_ntz`. They get the same instants in UTC, in files that name no zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields};
use serde_json::Value;

use crate::schema::children;

pub(super) const TYPE_NAME: &str = "timestamp_ntz";

/// `stored`, less the zone of each timestamp that has none in `found`, which is the table's struct.
pub(super) fn fit_fields(stored: &Fields, found: &Value) -> Fields {
    let columns = found["fields"].as_array().map(Vec::as_slice).unwrap_or_default();
    let fit_named = |field: &FieldRef| match columns.iter().find(|column| column["name"] == **field.name()) {
        Some(column) => fit(field, &column["type"]),
        None => field.clone(),
    };
    stored.iter().map(fit_named).collect()
}

fn fit(field: &FieldRef, found: &Value) -> FieldRef {
    let with_type = |field: &FieldRef, fitted| Arc::new(field.as_ref().clone().with_data_type(fitted));
    let fitted = match field.data_type() {
        DataType::Timestamp(unit, _) if found == TYPE_NAME => DataType::Timestamp(*unit, None),
        DataType::Struct(fields) => DataType::Struct(fit_fields(fields, found)),
        DataType::List(item) => DataType::List(fit(item, &found["elementType"])),
        DataType::Map(entries, is_sorted) => {
            let DataType::Struct(entry) = entries.data_type() else { return field.clone() };
            let entry = [fit(&entry[0], &found["keyType"]), fit(&entry[1], &found["valueType"])];
            DataType::Map(with_type(entries, DataType::Struct(entry.into())), *is_sorted)
        }
        _ => return field.clone(),
    };
    with_type(field, fitted)
}

pub(super) fn has_timestamp(fields: &Fields) -> bool {
    let mut types = fields.iter().map(|field| field.data_type());
    types.any(|stored| matches!(stored, DataType::Timestamp(..)) || has_timestamp(&children(stored)))
}
