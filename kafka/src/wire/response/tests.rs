use kafka_protocol::messages::{ApiVersionsResponse, FetchResponse, MetadataResponse};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn a_count_past_the_end_is_an_error() {
    let mut plain = Bytes::from_static(&[0, 0, 0x7f, 0xff, 0xff, 0xff]);
    assert!(decode::<ApiVersionsResponse>(&mut plain, 0).is_err());
    let mut compact = Bytes::from_static(&[0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]);
    assert!(decode::<MetadataResponse>(&mut compact, 12).is_err());
}

#[test]
fn large_integers_that_are_not_counts_keep_their_values() {
    // No APIs, a throttle time, and one tagged field with a large tag and one byte.
    let mut bytes = Bytes::from_static(&[0, 0, 1, 0x7f, 0xff, 0xff, 0xff, 1, 0x80, 0x80, 0x80, 0x01, 1, 9]);
    let answer: ApiVersionsResponse = decode(&mut bytes, 3).unwrap();
    assert_eq!((answer.throttle_time_ms, &answer.unknown_tagged_fields[&(1 << 21)][..]), (i32::MAX, &[9][..]));
    assert!(bytes.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Small bytes lead deep into a message, and large ones make counts that no machine has room for.
    #[test]
    fn noise_never_aborts(bytes in vec(prop_oneof![6 => 0..3_u8, 1 => Just(0x7f_u8), 2 => Just(0xff_u8)], 0..200)) {
        let bytes = Bytes::from(bytes);
        for version in [4, 12] {
            if let Ok(answer) = decode::<MetadataResponse>(&mut bytes.clone(), version) {
                prop_assert!(answer.topics.capacity() <= bytes.len());
            }
            if let Ok(answer) = decode::<FetchResponse>(&mut bytes.clone(), version) {
                prop_assert!(answer.responses.capacity() <= bytes.len());
            }
        }
    }
}
