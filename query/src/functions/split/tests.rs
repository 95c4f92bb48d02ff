use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Tries the plain cut, and the one that this CPU gets.
fn assert_splits(texts: &[Option<&str>], delimiter: u8) {
    let column = StringViewArray::from_iter(texts.iter().copied()).slice(1, texts.len() - 1);
    for lists in [split(&column, delimiter), split_with(&column, |text, pieces| plain::cut(text, delimiter, pieces))] {
        let lists = lists.unwrap();
        lists.to_data().validate_full().unwrap();
        assert_eq!(lists.len(), column.len());
        for (text, list) in column.iter().zip(lists.as_list::<i32>().iter()) {
            let expected = text.map(|text| Vec::from_iter(text.split(delimiter as char).filter(|_| !text.is_empty())));
            assert_eq!(list.as_ref().map(|list| list.as_string_view().iter().flatten().collect()), expected);
        }
    }
}

#[test]
fn pieces_are_valid_and_equal_those_of_the_standard_library() {
    let long: Vec<String> = (50..140).map(|length| "ab c  à! defgh ".chars().cycle().take(length).collect()).collect();
    let short = [
        Some("left out by the slice"),
        None,
        Some(""),
        Some(" "),
        Some("a b"),
        Some("twelve_bytes thirteen_byte  größe 日本語のテキストです x"),
        Some(" one_piece_that_is_longer_than_sixteen_bytes "),
    ];
    assert_splits(&Vec::from_iter(short.into_iter().chain(long.iter().map(|text| Some(text.as_str())))), b' ');
}

#[test]
fn pieces_of_any_length_may_end_anywhere_in_a_stretch() {
    let mut dice = ChaCha8Rng::seed_from_u64(1);
    // What lies beyond a text is read as zeros, which must not pass for that delimiter.
    for delimiter in [b' ', 0] {
        for longest in [0, 1, 5, 12, 13, 70, 200] {
            let mut text = |length: usize| {
                let mut text = String::new();
                while text.len() < length {
                    text.extend((0..dice.random_range(0..=longest)).map(|_| dice.random_range('a'..='z')));
                    text.push(delimiter as char);
                }
                text[..length].to_owned()
            };
            let texts = Vec::from_iter((0..2000).map(|row| text(row % 200)));
            assert_splits(&Vec::from_iter(texts.iter().map(|text| Some(text.as_str()))), delimiter);
        }
    }
}
