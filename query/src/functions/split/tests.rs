use super::*;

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
    let texts: Vec<_> = short.into_iter().chain(long.iter().map(|text| Some(text.as_str()))).collect();
    let lists = split(&StringViewArray::from_iter(texts.clone()).slice(1, texts.len() - 1), b' ').unwrap();
    lists.to_data().validate_full().unwrap();
    for (text, list) in texts[1..].iter().zip(lists.as_list::<i32>().iter()) {
        let expected = text.map(|text| text.split(' ').filter(|_| !text.is_empty()).collect::<Vec<_>>());
        assert_eq!(list.as_ref().map(|list| list.as_string_view().iter().flatten().collect()), expected);
    }
}
