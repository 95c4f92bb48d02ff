use super::*;

#[test]
fn lists_are_read_as_librdkafka_reads_them() {
    let addresses = Address::parse_list("a, SASL_SSL://b.example:1,[::1]:2 [::2],").unwrap();
    let shown: Vec<_> = addresses.iter().map(Address::to_string).collect();
    assert_eq!(shown, ["a:9092", "b.example:1", "[::1]:2", "[::2]:9092"]);
}

#[test]
fn a_malformed_entry_is_refused_without_being_shown() {
    for list in ["", " , ", "a:0", "a:65536", ":9092", "[::1", "kafka://me:hunter2@a:9092"] {
        assert!(!Address::parse_list(list).unwrap_err().to_string().contains("hunter2"));
    }
}
