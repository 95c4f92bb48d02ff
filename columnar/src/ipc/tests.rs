use std::sync::Arc;

use arrow::array::{ArrayRef, ListBuilder, StringViewArray, StringViewBuilder};

use super::*;

#[test]
fn a_slice_of_views_is_written_without_its_neighbours() {
    let text = |row: usize| format!("{row:01000}");
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    (0..1000).for_each(|row| lists.append_value([Some(text(row)), None]));
    let flat: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..1000).map(text)));
    let batch = RecordBatch::try_from_iter([("flat", flat), ("nested", Arc::new(lists.finish()))]).unwrap();
    let slice = batch.slice(500, 2);

    let bytes = encode(&slice.schema(), std::slice::from_ref(&slice)).unwrap();

    assert!(bytes.len() < 8000, "{} bytes", bytes.len());
    assert_eq!(decode(bytes.clone()).unwrap(), [slice]);
    assert!(decode(bytes.slice(..bytes.len() / 2)).is_err());
}
