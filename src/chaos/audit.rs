//! Compares the output with what was fed.

use std::fmt;

use super::args::Workload;
use super::workload::{KEYS, PARTITIONS, Row, WINDOW_RECORDS};

/// Counts of input records, except that the window job's `reordered` counts its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Audit {
    pub lost: u64,
    /// Surplus copies, and records that were never fed.
    pub doubled: u64,
    /// First copies that came after a later record of their partition, or after a row of a later batch.
    pub reordered: u64,
    /// The lowest record whose row is short.
    pub first_lost: Option<u64>,
}

/// The records of one expected row: their count, and the sum of their numbers.
#[derive(Clone, Copy, Default)]
struct Group {
    count: i64,
    total: i64,
}

impl Audit {
    /// The records `0..fed` went in, and `rows` came out in this order.
    pub fn of(workload: Workload, fed: u64, rows: &[Row]) -> Self {
        let group_of = |number: u64| match workload {
            Workload::Copy => number as usize,
            Workload::Window => (number / WINDOW_RECORDS * KEYS + number % KEYS) as usize,
        };
        let mut audit = Self::default();
        let mut expected = vec![Group::default(); fed as usize];
        for number in 0..fed {
            let group = &mut expected[group_of(number)];
            *group = Group { count: group.count + 1, total: group.total + number as i64 };
        }

        let mut found = vec![Group::default(); expected.len()];
        let mut latest = [i64::MIN; PARTITIONS as usize];
        for row in rows {
            let Some(number) = u64::try_from(row.id).ok().filter(|number| *number < fed) else {
                audit.doubled += row.count.unsigned_abs().max(1);
                continue;
            };
            let group = &mut found[group_of(number)];
            if group.count == 0 {
                let (latest, place) = match workload {
                    Workload::Copy => (&mut latest[(number % PARTITIONS) as usize], row.id),
                    Workload::Window => (&mut latest[0], row.batch_time),
                };
                audit.reordered += u64::from(place < *latest);
                *latest = place.max(*latest);
            }
            *group =
                Group { count: group.count.saturating_add(row.count), total: group.total.saturating_add(row.total) };
        }

        audit.first_lost = (0..fed).find(|&number| found[group_of(number)].count < expected[group_of(number)].count);
        for (expected, found) in expected.iter().zip(found) {
            // The right count with the wrong sum means that one record stood in for another.
            let swapped = u64::from(found.count == expected.count && found.total != expected.total);
            audit.lost += u64::try_from(expected.count.saturating_sub(found.count)).unwrap_or(0) + swapped;
            audit.doubled += u64::try_from(found.count.saturating_sub(expected.count)).unwrap_or(0) + swapped;
        }
        audit
    }

    pub fn is_clean(self) -> bool {
        self == Self::default()
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} lost, {} doubled, {} reordered", self.lost, self.doubled, self.reordered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit_copy(fed: u64, ids: impl IntoIterator<Item = i64>) -> String {
        let rows: Vec<Row> = ids.into_iter().map(|id| Row { id, count: 1, total: id, batch_time: 0 }).collect();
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
            Audit::of(Workload::Copy, 2, &[Row { id: 0, count: 1, total: 0, batch_time: 0 }]).first_lost,
            Some(1)
        );
        assert_eq!(audit_copy(13, (0..13).chain([0, 0])), "0 lost, 2 doubled, 0 reordered");
        assert_eq!(audit_copy(2, [0, 1, 2, -1]), "0 lost, 2 doubled, 0 reordered");
    }

    #[test]
    fn windows_are_checked_by_count_sum_and_batch() {
        let full = (0..10).map(|key| Row { id: key, count: 5, total: 5 * key + 100, batch_time: 1 });
        let right: Vec<Row> = full.chain([Row { id: 50, count: 1, total: 50, batch_time: 2 }]).collect();
        let audit_after = |damage: fn(&mut Vec<Row>)| {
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
}
