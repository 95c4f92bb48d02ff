//! The leases on lanes' writers. An executor keeps a writer open, and skips fencing, only while its lease stays the same.

use std::collections::BTreeMap;

use tranche_common::{LaneAttempt, LaneKey, Lease};

use super::executor::ExecutorIndex;

#[derive(Debug, Default)]
pub struct Leases {
    /// Lanes whose last attempt succeeded, so that its writers are still open.
    held: BTreeMap<LaneKey, (ExecutorIndex, Lease)>,
    last: Lease,
}

impl Leases {
    /// The lease for an attempt. The lane holds none until [`Self::keep`], so any other attempt gets a new one.
    pub fn take(&mut self, attempt: LaneAttempt, executor: ExecutorIndex) -> Lease {
        match self.held.remove(&attempt.key()) {
            Some((holder, lease)) if holder == executor => lease,
            _ => {
                self.last = self.last.next();
                self.last
            }
        }
    }

    pub fn keep(&mut self, attempt: LaneAttempt, executor: ExecutorIndex, lease: Lease) {
        self.held.insert(attempt.key(), (executor, lease));
    }

    pub fn revoke_all(&mut self) {
        self.held.clear();
    }

    pub(super) fn revoke_all_of(&mut self, executor: ExecutorIndex) {
        self.held.retain(|_, (holder, _)| *holder != executor);
    }
}
