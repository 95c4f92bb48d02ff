//! What a lane gave in its last batch. If that batch comes again, as after a failed commit, the state in memory has
//! taken it in already. The lane then sends the same delta and output, and need not load the state as it was before.

use std::sync::Arc;

use tranche_columnar::trim;
use tranche_common::{BatchClock, LaneOrder, MemoryBudget, PlanDigest, Reservation, ShardSet, StageId};
use tranche_query::{Emitted, OutputRows, ShuffledRows};

/// Beyond this, a batch costs about as much as loading state for it.
const MOST_BYTES: u64 = 64 << 20;

pub struct LastRun {
    plan: (PlanDigest, BatchClock),
    destinations: Vec<(StageId, ShardSet)>,
    input: Arc<dyn ShuffledRows>,
    slices: Vec<Emitted>,
    reservation: Reservation,
    room: u64,
}

impl LastRun {
    /// Absent if `input`, which has `bytes`, is past the `most` that may be kept.
    pub fn begin(
        order: &LaneOrder,
        (input, bytes): (&Arc<dyn ShuffledRows>, u64),
        memory: &MemoryBudget,
        most: u64,
    ) -> Option<Self> {
        Some(Self {
            room: most.min(MOST_BYTES).checked_sub(bytes)?,
            plan: (order.digest, order.clock),
            destinations: order.destination_shards(),
            input: input.clone(),
            slices: Vec::new(),
            reservation: memory.reserve("a lane's last output"),
        })
    }

    /// Absent if there is no room for `slice`.
    pub fn with(mut self, slice: &Emitted) -> Option<Self> {
        let bytes = Some(self.reservation.bytes() + slice.bytes()).filter(|&bytes| bytes <= self.room)?;
        self.reservation.resize(bytes).ok()?;
        // A few rows of output may share the text of all the keys that were filtered out.
        let trimmed = |rows: &OutputRows| Some(OutputRows { batch: trim(&rows.batch).ok()?, ..rows.clone() });
        let output = slice.output.iter().map(trimmed).collect::<Option<_>>()?;
        self.slices.push(Emitted { output, ..slice.clone() });
        Some(self)
    }

    /// Whether `order` has the same plan, and asks for no rows that were dropped.
    pub fn serves(&self, order: &LaneOrder) -> bool {
        self.plan == (order.digest, order.clock)
            && order.destination_shards().iter().all(|destination| self.destinations.contains(destination))
    }

    /// The slices, addressed as `order` says. Absent if `input` has other rows, as when a retry has rejected more.
    pub fn into_slices(mut self, order: &LaneOrder, input: &dyn ShuffledRows) -> Option<Vec<Emitted>> {
        if self.input.digest()? != input.digest()? {
            return None;
        }
        let wanted = order.destination_shards();
        for slice in &mut self.slices {
            slice.parcels.retain_mut(|parcel| {
                let place = wanted.iter().position(|destination| *destination == self.destinations[parcel.destination]);
                place.inspect(|&place| parcel.destination = place).is_some()
            });
        }
        Some(self.slices)
    }
}
