use std::collections::HashMap;

use arrow::array::UInt32Array;
use arrow::compute::{take, take_arrays};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::batch::int64s;

/// `column` holds each of its first `distinct` values three times over.
fn assert_numbers(column: ArrayRef, distinct: usize) {
    let mut index = KeyIndex::new(&[Field::new("key", column.data_type().clone(), true)]).unwrap();
    for from in (0..column.len()).step_by(1000) {
        let piece = column.slice(from, 1000);
        let (groups, _) = index.intern(&[piece], 1000).unwrap();
        assert!(groups.iter().copied().eq((from..from + 1000).map(|row| row % distinct)));
    }
    let chosen = take(&column, &UInt32Array::from(vec![4001, 7, 0, 1, 7]), None).unwrap();
    assert_eq!(index.keys(&[4001, 7, 0, 1, 7]).unwrap(), [chosen]);
    assert_eq!(index.into_keys().unwrap(), [column.slice(0, distinct)]);
}

#[test]
fn keys_keep_their_numbers_as_the_table_grows_and_null_is_no_other_key() {
    let numbers = || (0..15_000).map(|row| row % 5000).map(|key| (key != 7).then_some(key));
    assert_numbers(Arc::new(numbers().collect::<Int64Array>()), 5000);
    let text = |key: i64| if key == 0 { String::new() } else { format!("{}{key}", "é".repeat(key as usize % 9)) };
    assert_numbers(Arc::new(numbers().map(|key| key.map(text)).collect::<StringViewArray>()), 5000);
}

#[test]
fn short_texts_keep_their_numbers_with_or_without_long_ones_beside_them() {
    for long_every in [5000, 500] {
        let text = |key: usize| format!("{key}{}", if key % long_every == 499 { "-and-a-long-tail" } else { "" });
        assert_numbers(Arc::new(StringViewArray::from_iter_values((0..15_000).map(|row| text(row % 5000)))), 5000);
    }
}

#[test]
fn keys_of_one_hash_are_told_apart_and_none_is_guessed_to_be_null() {
    for hash in [0, u64::MAX] {
        let mut table = NumberedKeys::<i64>::default();
        for key in 0..100 {
            if key == 2 {
                assert_eq!(table.null_number(), 2);
            } else {
                assert_eq!(table.find(hash, |held| held == key), None);
                assert_eq!(table.add(key, hash, |_, _| hash), key as usize);
            }
            let mut guesses = Vec::new();
            table.guess([hash].into_iter(), &mut guesses);
            assert_ne!(guesses, [2]);
        }
        assert!((0..100).all(|key| table.find(hash, |held| held == key) == (key != 2).then_some(key as usize)));
    }
}

#[test]
fn pairs_keep_their_numbers_as_keys_and_panes_multiply() {
    let mut dice = ChaCha8Rng::seed_from_u64(2);
    let mut index = KeyIndex::by_pane(&[Field::new("key", DataType::Int64, true)]).unwrap();
    let mut numbers = HashMap::new();
    for (panes, keys) in [(1, 3), (2, 3), (90, 3), (5, 900), (90, 30_000), (3, 300_000), (90, 50), (2, 900)] {
        let rows = Vec::from_iter((0..40_000).map(|_| (dice.random_range(0..panes), dice.random_range(0..keys))));
        let expected = Vec::from_iter(rows.iter().map(|&pair| {
            let next = numbers.len();
            *numbers.entry(pair).or_insert(next)
        }));
        let columns = [int64s(rows.iter().map(|row| row.0)), int64s(rows.iter().map(|row| row.1))];
        assert_eq!(index.intern(&columns, rows.len()).unwrap(), (&expected[..], numbers.len()));
    }
}

#[test]
fn a_long_key_is_charged_once_for_each_of_its_panes() {
    let mut index = KeyIndex::by_pane(&[Field::new("key", DataType::Utf8View, true)]).unwrap();
    let keys = StringViewArray::from_iter_values(std::iter::repeat_n("k".repeat(1000), 4000));
    index.intern(&[int64s((0..4000).map(|row| row % 2000)), Arc::new(keys)], 4000).unwrap();
    assert!((2_000_000..2_200_000).contains(&index.bytes()), "{}", index.bytes());
}

#[test]
fn each_pair_of_a_pane_and_a_key_has_one_number() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    let panes: ArrayRef = int64s((0..20_000).map(|row| (row / 2000 + dice.random_range(-2..1)) * 10));
    let numbers: Int64Array = (0..20_000).map(|_| Some(dice.random_range(0..700)).filter(|&key| key != 7)).collect();
    let text = |key: i64| format!("{}{key}", "é".repeat(key as usize % 9));
    let texts: StringViewArray = numbers.iter().map(|key| key.map(text)).collect();
    for column in [Arc::new(numbers) as ArrayRef, Arc::new(texts)] {
        let key = Field::new("key", column.data_type().clone(), true);
        let mut general = KeyIndex::new(&[Field::new("pane", DataType::Int64, false), key.clone()]).unwrap();
        let mut paned = KeyIndex::by_pane(&[key]).unwrap();
        assert!(matches!((&general.table, &paned.table), (KeyTable::General(_), KeyTable::Paned(_))));
        let mut groups = Vec::new();
        for from in (0..20_000).step_by(1000) {
            let piece = [panes.slice(from, 1000), column.slice(from, 1000)];
            let (own, len) = paned.intern(&piece, 1000).unwrap();
            assert_eq!(len, general.intern(&piece, 1000).unwrap().1);
            groups.extend_from_slice(own);
        }
        let whole = [panes.clone(), column];
        assert_eq!(paned.keys(&groups).unwrap(), whole);
        let groups = UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32));
        assert_eq!(take_arrays(&paned.into_keys().unwrap(), &groups, None).unwrap(), whole);
    }
}
