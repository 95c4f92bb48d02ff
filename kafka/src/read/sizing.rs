//! How many bytes to ask for. A fetch is limited in bytes and a range in offsets, and whatever a broker sends past the
//! range, or of a batch that the limit cuts, is thrown away.

use std::collections::HashMap;

use crate::TopicPartition;
use crate::batch::Extent;

/// What all the partitions of a lane may ask for between them, however small their ranges.
const SHARED_FLOOR: usize = 1 << 20;
const PARTITION_FLOOR: (usize, usize) = (4 << 10, 64 << 10);
/// The sizes are only hints, so they are dropped if ever this many partitions have passed through.
const MAX_REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
struct Density {
    bytes: u64,
    offsets: u64,
    largest_batch: u64,
}

pub(super) struct FetchSizes {
    by_partition: HashMap<TopicPartition, Density>,
    /// The best guess for a partition that has not been seen.
    latest: Density,
}

/// What a fetch will likely bring of one partition, and the most that it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FetchSize {
    pub expected: usize,
    pub limit: usize,
}

impl FetchSizes {
    pub fn new() -> Self {
        Self { by_partition: HashMap::new(), latest: Density { bytes: 128, offsets: 1, largest_batch: 1 } }
    }

    pub fn learn(&mut self, partition: &TopicPartition, extent: &Extent) {
        if self.by_partition.len() >= MAX_REMEMBERED {
            self.by_partition.clear();
        }
        let (bytes, largest_batch) = (extent.bytes as u64, extent.largest_batch as u64);
        self.latest = Density { bytes, offsets: extent.offsets.max(1), largest_batch: largest_batch.max(1) };
        self.by_partition.insert(partition.clone(), self.latest);
    }

    /// The size of a fetch for `offsets` of one of a lane's `partitions`, whose next batch is known not to fit in
    /// `too_small` bytes.
    pub fn of(
        &self,
        partition: &TopicPartition,
        offsets: u64,
        partitions: usize,
        too_small: usize,
        ceiling: usize,
    ) -> FetchSize {
        let Density { bytes, offsets: per, largest_batch } = *self.by_partition.get(partition).unwrap_or(&self.latest);
        // Batches of one producer are much alike, so a whole number of them and a little more cuts the least.
        let batches = (offsets.saturating_mul(bytes) / per).div_ceil(largest_batch).min(ceiling as u64 / largest_batch);
        let expected = ((batches.max(1) * largest_batch) as usize).max(too_small.saturating_mul(4));
        let floor = (SHARED_FLOOR / partitions.max(1)).clamp(PARTITION_FLOOR.0, PARTITION_FLOOR.1);
        let limit = (expected + expected / 32).max(floor).min(ceiling);
        FetchSize { expected: expected.min(limit), limit }
    }
}

#[cfg(test)]
mod tests;
