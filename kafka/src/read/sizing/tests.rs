use super::*;

const CEILING: usize = 4 << 20;

#[test]
fn a_fetch_is_the_size_of_its_range_in_whole_batches() {
    let (partition, mut sizes) = (TopicPartition::new("t", 0), FetchSizes::new());
    assert_eq!(sizes.of(&partition, 7, 1, 0, CEILING).limit, 64 << 10);
    assert_eq!(sizes.of(&partition, 7, 1000, 0, CEILING).limit, 4 << 10);
    sizes.learn(&partition, &Extent { bytes: 1_800_000, offsets: 18_000, largest_batch: 900_000, ..Extent::default() });
    assert_eq!(sizes.of(&partition, 7, 1, 0, CEILING), FetchSize { expected: 900_000, limit: 928_125 });
    assert_eq!(sizes.of(&partition, u64::MAX, 1, 0, CEILING).expected, 3_600_000);
    assert_eq!(sizes.of(&partition, 7, 1, 0, 1000), FetchSize { expected: 1000, limit: 1000 });
}

#[test]
fn a_partition_that_gets_nothing_asks_for_more() {
    let after = |too_small| FetchSizes::new().of(&TopicPartition::new("t", 0), 1, 1, too_small, CEILING).expected;
    assert_eq!([0, 64 << 10, 2 << 20].map(after), [128, 256 << 10, CEILING]);
}
