//! The records and rows that have a committed dead letter. A rejection is a decision: a later attempt leaves them out
//! of its results, whatever it would make of them itself, and does not write their letters again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Offset, Partition, stored};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "stored::Rejections", into = "stored::Rejections")]
pub struct Rejections {
    pub records: BTreeMap<Partition, RejectedOffsets>,
    /// A row after a shuffle has no record, so it goes by a hash of its JSON, or else of why it failed. With repeats.
    /// What one of several outputs has refused is here too, by a hash of that output and the record or row.
    pub rows: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RejectedOffsets {
    pub bad: OffsetSet,
    /// These need no leaving out, since the watermark never falls.
    pub late: OffsetSet,
}

/// Half-open runs that neither touch nor overlap, by their starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetSet(BTreeMap<Offset, Offset>);

impl Rejections {
    pub fn of_partition(&mut self, partition: &Partition) -> &mut RejectedOffsets {
        self.records.entry(partition.clone()).or_default()
    }

    pub fn extend(&mut self, other: &Self) {
        other.records.iter().for_each(|(partition, offsets)| self.of_partition(partition).extend(offsets));
        self.rows.extend(&other.rows);
    }
}

impl RejectedOffsets {
    pub fn is_empty(&self) -> bool {
        self.bad.0.is_empty() && self.late.0.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        other.bad.runs().for_each(|(from, until)| self.bad.insert_run(from, until));
        other.late.runs().for_each(|(from, until)| self.late.insert_run(from, until));
    }

    /// Forgets the runs that end at or before `offset`.
    pub fn forget_before(&mut self, offset: Offset) {
        self.bad.0.retain(|_, until| *until > offset);
        self.late.0.retain(|_, until| *until > offset);
    }
}

impl OffsetSet {
    pub fn contains(&self, offset: Offset) -> bool {
        self.0.range(..=offset).next_back().is_some_and(|(_, &until)| offset < until)
    }

    pub fn insert(&mut self, offset: Offset) {
        self.insert_run(offset, offset.next());
    }

    pub fn insert_run(&mut self, mut from: Offset, mut until: Offset) {
        while let Some((&start, &end)) = self.0.range(..=until).next_back().filter(|(_, end)| **end >= from) {
            self.0.remove(&start);
            (from, until) = (from.min(start), until.max(end));
        }
        self.0.insert(from, until);
    }

    pub fn runs(&self) -> impl Iterator<Item = (Offset, Offset)> + '_ {
        self.0.iter().map(|(&from, &until)| (from, until))
    }
}

#[cfg(test)]
mod tests;
