//! Readers and runners between batches. A lane takes one only with a slot, so each stage has one a slot at most.

use parking_lot::Mutex;
use tranche_common::{LaneAttempt, LaneId, StageId};

/// An attempt that fails gives nothing back.
pub struct Pool<T>(Mutex<Vec<(StageId, LaneId, T)>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    /// One of the lane's stage, and if possible its own, which is connected to the right brokers.
    pub fn take(&self, id: LaneAttempt) -> Option<T> {
        let mut idle = self.0.lock();
        let own = idle.iter().position(|&(stage, lane, _)| (stage, lane) == (id.stage, id.lane));
        let place = own.or_else(|| idle.iter().position(|&(stage, ..)| stage == id.stage))?;
        Some(idle.remove(place).2)
    }

    pub fn give_back(&self, id: LaneAttempt, item: T) {
        self.0.lock().push((id.stage, id.lane, item));
    }
}
