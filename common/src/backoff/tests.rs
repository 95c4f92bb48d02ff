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

#[test]
fn a_wait_in_proportion_is_an_eighth_of_the_time_waited_within_the_bounds() {
    for (waited, whole) in [(0, 10), (80, 10), (800, 100), (16_000, 2000), (u64::MAX, 2000)] {
        let (waited, whole) = (Duration::from_millis(waited), Duration::from_millis(whole));
        let waits: BTreeSet<_> = (0..100).map(|_| BACKOFF.wait_in_proportion(waited)).collect();
        assert!(waits.iter().all(|wait| (whole / 2..=whole).contains(wait)), "{waited:?}: {waits:?}");
        assert!(waits.len() > 90, "{waited:?}: {waits:?}");
    }
}
