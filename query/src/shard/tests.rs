use std::sync::Arc;

use arrow::array::{
    BooleanArray, Decimal128Array, DictionaryArray, Int32Builder, Int64Array, ListArray, MapBuilder, StringArray,
    StringBuilder, StringViewArray, StructArray,
};
use arrow::datatypes::{Field, Int32Type, Int64Type, i256};
use datafusion::common::ScalarValue;

use super::*;

fn shards(keys: &[ArrayRef]) -> Vec<u32> {
    shards_of(keys, keys[0].len(), 128).unwrap()
}

/// The numbers come from the reference implementation of XXH3, through Python's `xxhash`. If this test fails, every
/// existing checkpoint has its keys in the wrong shards.
#[test]
fn the_hash_never_changes() {
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(0), Some(1), Some(-1), None]));
    let words: ArrayRef = Arc::new(StringArray::from(vec![Some(""), Some("a"), None, Some("größer als zwölf")]));
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![false, true]));
    let decimals: ArrayRef = Arc::new(Decimal128Array::from(vec![12_345, -1]));
    let lists = [Some(vec![]), Some(vec![Some(1), None]), None];
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
    assert_eq!(shards(&[numbers.clone(), words.clone()]), [26, 91, 45, 108]);
    assert_eq!(shards(&[numbers]), [99, 23, 40, 38]);
    assert_eq!(shards(&[words]), [22, 115, 38, 36]);
    assert_eq!(shards(&[flags]), [98, 112]);
    assert_eq!(shards(&[decimals]), [75, 57]);
    assert_eq!(shards(&[lists]), [99, 65, 38]);
    assert_eq!(shard_of_bytes(b"k1", 128), 64);
}

#[test]
fn a_value_has_one_shard_however_arrow_holds_it() {
    let words = [Some("skipped"), Some("a"), None, Some("longer than twelve bytes")];
    let expected = shards(&[Arc::new(StringArray::from_iter(&words[1..]))]);
    assert_eq!(shards(&[Arc::new(StringViewArray::from_iter(words).slice(1, 3))]), expected);
    assert_eq!(shards(&[Arc::new(DictionaryArray::<Int32Type>::from_iter(words).slice(1, 3))]), expected);

    let null_struct = |hidden: i64| -> ArrayRef {
        let fields = vec![Field::new("n", DataType::Int64, true)];
        Arc::new(StructArray::new(
            fields.into(),
            vec![Arc::new(Int64Array::from(vec![hidden]))],
            Some(vec![false].into()),
        ))
    };
    assert_eq!(shards(&[null_struct(1)]), shards(&[null_struct(2)]));
    let numbers = Int64Array::from(vec![5, 6, 7]);
    assert_eq!(shards(&[Arc::new(numbers.slice(1, 2))]), shards(&[Arc::new(numbers)])[1..]);
}

/// From the same source as those above. Each is of the value's little-endian bytes, as the Arrow format lays them out.
#[test]
fn the_bytes_of_each_type_never_change() {
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    map.keys().append_value("a");
    map.values().append_value(7);
    map.append(true).unwrap();
    let members: [(&str, ArrayRef); 2] =
        [("n", Arc::new(Int64Array::from(vec![7]))), ("k", Arc::new(StringViewArray::from(vec!["a"])))];
    let scalars = [
        ScalarValue::Int32(Some(-7)),
        ScalarValue::Float64(Some(1.5)),
        ScalarValue::TimestampMicrosecond(Some(1_700_000_000_000_000), Some("UTC".into())),
        ScalarValue::Date32(Some(19_783)),
        ScalarValue::new_interval_mdn(1, 2, 3),
        ScalarValue::Decimal256(Some(i256::from(-2)), 50, 2),
        ScalarValue::Binary(Some(vec![0, 255])),
        ScalarValue::Struct(Arc::new(StructArray::try_from(members.to_vec()).unwrap())),
        ScalarValue::Map(Arc::new(map.finish())),
    ];
    assert_eq!(scalars.map(|value| shards(&[value.to_array().unwrap()])[0]), [73, 18, 102, 94, 77, 76, 84, 89, 68]);
}
