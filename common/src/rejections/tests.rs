use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn offsets_come_back_from_their_stored_form(runs in prop::collection::vec((0..60_i64, 1..5_i64), 0..20)) {
        let partition = Partition { source: "s".into(), topic: "t".into(), index: 0 };
        let (mut rejections, mut expected) = (Rejections::default(), BTreeSet::new());
        rejections.of_partition(&partition);
        for (from, length) in runs {
            rejections.of_partition(&partition).bad.insert_run(Offset(from), Offset(from + length));
            expected.extend(from..from + length);
        }
        let read: Rejections = serde_json::from_str(&serde_json::to_string(&rejections).unwrap()).unwrap();
        let found: BTreeSet<i64> = (0..70).filter(|&at| read.records[&partition].bad.contains(Offset(at))).collect();
        prop_assert_eq!((read, found), (rejections, expected));
    }
}
