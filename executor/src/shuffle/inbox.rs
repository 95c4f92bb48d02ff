//! Where deliveries wait for the attempt that they are addressed to.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tranche_common::{BatchId, Epoch, Error, JobId, LaneAttempt, LaneKey, MemoryBudget, Result, ShuffleEnd};

use super::delivery::{Delivery, ShuffleInput, ShuffleMemory};

/// All of an executor's inboxes.
pub struct Inboxes {
    memory: ShuffleMemory,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    /// The job and epoch that the executor works for. Rows of any other are refused.
    accepted: Option<(JobId, Epoch)>,
    /// The batch of the newest order. Earlier batches are over.
    batch: BatchId,
    /// A closed inbox stays until its batch is over, so that late rows do not open it again.
    inboxes: HashMap<LaneAttempt, Arc<Inbox>>,
}

#[derive(Default)]
pub struct Inbox {
    deliveries: Mutex<BTreeMap<LaneKey, Delivery>>,
    /// How many deliveries are due, if not one from every upstream lane.
    senders: OnceLock<usize>,
    arrival: Notify,
    closed: CancellationToken,
}

/// A lane's hold on its inbox. Dropping the guard frees what has arrived, and whatever arrives later is thrown away.
pub struct InboxGuard(Arc<Inbox>);

impl Inboxes {
    /// Rows that do not fit `memory` go to `folder`.
    pub fn new(memory: MemoryBudget, folder: Arc<Path>) -> Self {
        Self { memory: ShuffleMemory::new(memory, folder), registry: Mutex::default() }
    }

    /// Closes every inbox, and from now on takes rows only of the `accepted` job and epoch.
    pub fn reset(&self, accepted: Option<(JobId, Epoch)>) {
        let old = std::mem::replace(&mut *self.registry.lock(), Registry { accepted, ..Registry::default() });
        old.inboxes.values().for_each(|inbox| inbox.close());
    }

    /// Frees the inboxes that an order for `id` shows to be of no more use.
    pub fn note_order(&self, id: LaneAttempt) {
        let mut registry = self.registry.lock();
        registry.batch = registry.batch.max(id.batch);
        registry.inboxes.extract_if(|other, _| other.batch < id.batch).for_each(|(_, inbox)| inbox.close());
    }

    pub fn claim(&self, job_id: JobId, id: LaneAttempt) -> Result<InboxGuard> {
        self.find(job_id, id).map(InboxGuard)
    }

    pub fn end_shuffle(&self, job_id: JobId, end: ShuffleEnd) {
        self.find(job_id, end.receiver).iter().for_each(|inbox| inbox.expect(end.senders));
    }

    pub(super) fn find(&self, job_id: JobId, id: LaneAttempt) -> Result<Arc<Inbox>> {
        let mut registry = self.registry.lock();
        if registry.accepted != Some((job_id, id.epoch)) {
            return Err(Error::outage(format!("the executor does not work for epoch {} of this job", id.epoch)));
        }
        if id.batch < registry.batch {
            let inbox = Inbox::default();
            inbox.close();
            return Ok(Arc::new(inbox));
        }
        Ok(registry.inboxes.entry(id).or_default().clone())
    }

    pub(super) fn new_delivery(&self) -> Delivery {
        Delivery::new(&self.memory)
    }
}

impl Inbox {
    /// Keeps the first complete attempt of each lane.
    pub fn deliver(&self, from: LaneKey, delivery: Delivery) {
        let mut deliveries = self.deliveries.lock();
        if !self.closed.is_cancelled() {
            deliveries.entry(from).or_insert(delivery);
            self.arrival.notify_one();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    fn close(&self) {
        self.closed.cancel();
        self.deliveries.lock().clear();
    }

    /// Only so many of the upstream lanes have sent anything.
    fn expect(&self, senders: usize) {
        self.senders.get_or_init(|| senders);
        self.arrival.notify_one();
    }

    fn take_if_complete(&self, upstream: usize) -> Option<ShuffleInput> {
        let mut deliveries = self.deliveries.lock();
        let is_complete = deliveries.len() >= self.senders.get().map_or(upstream, |&senders| senders);
        is_complete.then(|| ShuffleInput::new(std::mem::take(&mut *deliveries).into_values()))
    }
}

impl InboxGuard {
    /// Waits for a delivery from each of the `upstream` lanes, or from as many as the driver says have sent one. There
    /// is no time limit: the driver reruns or cancels.
    pub async fn receive(self, upstream: usize) -> Result<ShuffleInput> {
        loop {
            if let Some(received) = self.0.take_if_complete(upstream) {
                return Ok(received);
            }
            if self.0.closed.run_until_cancelled(self.0.arrival.notified()).await.is_none() {
                return Err(Error::fenced("the batch ended while the lane waited for its rows"));
            }
        }
    }
}

impl Drop for InboxGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}
