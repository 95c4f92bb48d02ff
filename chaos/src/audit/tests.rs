use super::*;

fn audit_copy(fed: u64, ids: impl IntoIterator<Item = i64>) -> String {
    let rows: Vec<OutputRow> =
        ids.into_iter().map(|id| OutputRow { id, count: 1, total: id, batch_time: 0, diff: 1 }).collect();
    Audit::of(Workload::Copy, fed, &rows).to_string()
}

#[test]
fn copies_may_interleave_across_partitions_only() {
    assert_eq!(audit_copy(24, (0..12).rev().chain(12..24)), "0 lost, 0 doubled, 0 reordered");
    assert_eq!(audit_copy(13, (1..13).chain([0])), "0 lost, 0 doubled, 1 reordered");
}

#[test]
fn missing_repeated_and_invented_copies_are_counted() {
    assert_eq!(audit_copy(5, [0, 1, 4]), "2 lost, 0 doubled, 0 reordered");
    assert_eq!(
        Audit::of(Workload::Copy, 2, &[OutputRow { id: 0, count: 1, total: 0, batch_time: 0, diff: 1 }]).first_lost,
        Some(1)
    );
    assert_eq!(audit_copy(13, (0..13).chain([0, 0])), "0 lost, 2 doubled, 0 reordered");
    assert_eq!(audit_copy(2, [0, 1, 2, -1]), "0 lost, 2 doubled, 0 reordered");
}

#[test]
fn windows_are_checked_by_count_sum_and_batch() {
    let full = (0..10).map(|key| OutputRow { id: key, count: 5, total: 5 * key + 100, batch_time: 1, diff: 1 });
    let right: Vec<OutputRow> =
        full.chain([OutputRow { id: 50, count: 1, total: 50, batch_time: 2, diff: 1 }]).collect();
    let audit_after = |damage: fn(&mut Vec<OutputRow>)| {
        let mut rows = right.clone();
        damage(&mut rows);
        Audit::of(Workload::Window, 51, &rows).to_string()
    };
    assert_eq!(audit_after(|_| ()), "0 lost, 0 doubled, 0 reordered");
    assert_eq!(audit_after(|rows| rows[3].count -= 2), "2 lost, 0 doubled, 0 reordered");
    assert_eq!(audit_after(|rows| rows.push(rows[0])), "0 lost, 5 doubled, 0 reordered");
    assert_eq!(audit_after(|rows| rows[3].total += 10), "1 lost, 1 doubled, 0 reordered");
    assert_eq!(audit_after(|rows| rows.swap(9, 10)), "0 lost, 0 doubled, 1 reordered");
}

#[test]
fn a_changelog_is_added_up_and_may_take_back_only_what_is_there() {
    // Record 0 is a delete, so the team is record 1 alone: its sum and its least. Record 0 adds the next id.
    let audit = |changes: &[(i64, i64, i64)]| {
        let rows = changes.iter().map(|&(id, total, diff)| OutputRow { id, count: 1, total, batch_time: 0, diff });
        Audit::of(Workload::Changelog, 2, &Vec::from_iter(rows)).to_string()
    };
    assert_eq!(audit(&[(0, 0, 1), (0, 0, -1), (0, 3, 1), (1, 2, 1)]), "0 lost, 0 doubled, 0 reordered");
    assert_eq!(audit(&[(0, 0, 1), (0, 3, 1), (1, 2, 1)]), "0 lost, 1 doubled, 0 reordered");
    assert_eq!(audit(&[(0, 0, -1), (0, 3, 1), (1, 2, 1)]), "0 lost, 0 doubled, 1 reordered");
}
