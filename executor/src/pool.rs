//! Readers and runners between batches. A lane takes one only with a slot, so each stage has one a slot at most.

use parking_lot::Mutex;
use tranche_common::LaneKey;

/// An attempt that fails gives nothing back.
pub struct RunnerPool<T>(Mutex<Vec<(LaneKey, T)>>);

impl<T> Default for RunnerPool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> RunnerPool<T> {
    /// A runner of the lane's stage: if possible the lane's own, which is connected to the right brokers.
    pub fn take(&self, key: LaneKey) -> Option<T> {
        let mut idle = self.0.lock();
        let own = idle.iter().position(|(last_user, _)| *last_user == key);
        let place = own.or_else(|| idle.iter().position(|(last_user, _)| last_user.stage == key.stage))?;
        Some(idle.remove(place).1)
    }

    pub fn give_back(&self, key: LaneKey, runner: T) {
        self.0.lock().push((key, runner));
    }
}
