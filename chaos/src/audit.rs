//! Compares the output with what was fed.

use std::collections::BTreeMap;
use std::fmt;

use super::args::Workload;
use super::workload::{KEYS, OutputRow, PARTITIONS, WINDOW_RECORDS};

/// Counts of input records, except that the window job's `reordered` counts its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Audit {
    pub lost: u64,
    /// Surplus copies, and records that were never fed.
    pub doubled: u64,
    /// First copies that came after a later record of their partition, or after a row of a later batch. In a changelog,
    /// rows that were taken back when they were not there.
    pub reordered: u64,
    /// The lowest record whose row is short.
    pub first_lost: Option<u64>,
}

/// The records of one expected row: their count, and the total that they make.
#[derive(Clone, Copy, Default)]
struct Group {
    count: i64,
    total: i64,
}

impl Audit {
    /// The records `0..fed` went in, and `rows` came out in this order.
    pub fn of(workload: Workload, fed: u64, rows: &[OutputRow]) -> Self {
        let group_of = |number: u64| match workload {
            Workload::Copy | Workload::Join | Workload::LargeState | Workload::Changelog => number as usize,
            Workload::Window => (number / WINDOW_RECORDS * KEYS + number % KEYS) as usize,
        };
        let mut audit = Self::default();
        let rows = if workload == Workload::Changelog { &audit.add_up(rows)[..] } else { rows };
        let mut expected = vec![Group::default(); fed as usize];
        for number in 0..fed {
            let group = &mut expected[group_of(number)];
            *group = Group { count: group.count + 1, total: group.total + workload.share_of_total(number, fed) as i64 };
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
                    _ => (&mut latest[0], row.batch_time),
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

    /// The rows that a changelog leaves.
    fn add_up(&mut self, changes: &[OutputRow]) -> Vec<OutputRow> {
        let mut rows: BTreeMap<(i64, i64), Vec<OutputRow>> = BTreeMap::new();
        for &change in changes {
            let copies = rows.entry((change.id, change.total)).or_default();
            match change.diff {
                1 => copies.push(change),
                _ => self.reordered += u64::from(copies.pop().is_none()),
            }
        }
        rows.into_values().flatten().collect()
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
mod tests;
