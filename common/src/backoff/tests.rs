use std::collections::BTreeSet;

use super::*;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));

#[test]
fn waits_double_up_to_the_longest_and_are_cut_by_half_at_most() {
    for (failures, whole) in [(0, 10), (1, 10), (2, 20), (5, 160), (9, 2000), (u32::MAX, 2000)] {
        let whole = Duration::from_millis(whole);
        let waits: BTreeSet<_> = (0..100).map(|seed| BACKOFF.seeded_wait(failures, seed)).collect();
        assert!(waits.iter().all(|wait| (whole / 2..=whole).contains(wait)), "{failures}: {waits:?}");
        assert!(waits.len() > 90, "{failures}: {waits:?}");
    }
}
