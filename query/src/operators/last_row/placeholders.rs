//! PostgreSQL leaves a large value that an update did not change out of its log, and Debezium writes a text in its place.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type};

use crate::batch::conform;

pub(super) const PLACEHOLDER: &str = "__debezium_unavailable_value";
/// In an `hstore`, and in an array of UUIDs.
const AS_JSON: &str = r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;
const AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The rows that have the placeholder. Absent if none has.
pub(super) fn find(column: &ArrayRef) -> Option<BooleanBuffer> {
    let is_one = |text: &str| text.len() >= PLACEHOLDER.len() && [PLACEHOLDER, AS_JSON].contains(&text);
    let test =
        |has: &dyn Fn(usize) -> bool| BooleanBuffer::collect_bool(column.len(), |row| column.is_valid(row) && has(row));
    let found = match column.data_type() {
        DataType::Utf8View => {
            test(&|row| is_one(column.as_string_view().value(row)) || is_array(column.as_string_view().value(row)))
        }
        DataType::Binary => test(&|row| column.as_binary::<i32>().value(row) == PLACEHOLDER.as_bytes()),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            test(&|row| {
                [1, PLACEHOLDER.len()].contains(&(lists.value_length(row) as usize)) && are_its_items(&lists.value(row))
            })
        }
        DataType::Map(..) => {
            test(&|row| column.as_map().value_length(row) == 1 && find(column.as_map().value(row).column(0)).is_some())
        }
        _ => return None,
    };
    (found.count_set_bits() > 0).then_some(found)
}

/// An array of text has it as its one item, and one of numbers has its bytes.
fn are_its_items(items: &ArrayRef) -> bool {
    if items.len() == 1 {
        return find(items).is_some() || items.as_string_view_opt().is_some_and(|texts| texts.value(0) == AS_UUID);
    }
    let numbers = conform(items.clone(), &DataType::Int64).ok().filter(|_| items.data_type().is_numeric());
    numbers.is_some_and(|numbers| {
        numbers.as_primitive::<Int64Type>().iter().eq(PLACEHOLDER.bytes().map(|byte| Some(byte.into())))
    })
}

/// An array that was declared as TEXT.
fn is_array(text: &str) -> bool {
    let Some(items) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else { return false };
    [PLACEHOLDER, AS_UUID].contains(&items.trim_matches('"'))
        || items.split(',').map(|item| item.parse().ok()).eq(PLACEHOLDER.bytes().map(Some))
}
