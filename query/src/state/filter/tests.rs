use xxhash_rust::xxh3::xxh3_64;

use super::*;

#[test]
fn a_filter_passes_all_its_keys_and_few_others() {
    let hashes = |numbers: std::ops::Range<u64>| Vec::from_iter(numbers.map(|n| xxh3_64(&n.to_le_bytes()) >> 16));
    let filter = filter_of(&hashes(0..3000));
    assert!(hashes(0..3000).into_iter().all(|hash| may_hold(&filter, hash)));
    let passed = hashes(3000..103_000).into_iter().filter(|&hash| may_hold(&filter, hash)).count();
    assert!(passed < 2500, "{passed}");
}

#[test]
fn the_stored_form_stays() {
    let (first, second) = (1 | 2 << 6 | 3 << 12 | 63 << 18, 0x8000 << 24 | 8);
    let filter = filter_of(&[first, second, first, first, first, first, first]);
    assert_eq!(filter, [14, 0, 0, 0, 0, 0, 0, 128, 1, 1, 0, 0, 0, 0, 0, 0]);
}
