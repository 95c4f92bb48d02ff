//! The Arrow types that SQL's types stand for.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

/// TEXT. Most strings in events are short enough to live in their view.
pub const TEXT: DataType = DataType::Utf8View;

/// TIME.
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);

pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Kafka's headers: in order, and a key may repeat.
pub fn headers_type() -> DataType {
    let header = vec![Field::new("key", TEXT, true), Field::new("value", DataType::Binary, true)];
    array_of(DataType::Struct(header.into()))
}

pub(crate) fn array_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry.into()), false)), false)
}

/// The fields directly inside a type: a struct's members, an array's item, or a map's key and value.
pub(crate) fn children(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(item) => [item.clone()].into(),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => Fields::empty(),
    }
}
