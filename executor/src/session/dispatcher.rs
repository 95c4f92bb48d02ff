//! The lanes and compactions of one assignment. Dropping it cancels them all.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use tokio_util::sync::CancellationToken;
use tranche_common::{
    Compaction, CompactionOutcome, Epoch, Error, LaneAttempt, LaneOrder, LaneOutcome, Phases, Result,
};
use tranche_proto::from_executor::Message;

use super::link::{Sender, encode};
use crate::lane::{self, Lane, Writers};
use crate::state;
use crate::workshop::Workshop;

pub struct Work(Arc<Shared>);

struct Shared {
    workshop: Arc<Workshop>,
    epoch: Epoch,
    sender: Sender,
    /// They end with the assignment: a driver that has lost an executor gives its leases to others.
    writers: Writers,
    lanes: DashMap<LaneAttempt, CancellationToken>,
    ended: CancellationToken,
}

impl Work {
    pub fn new(workshop: Arc<Workshop>, epoch: Epoch, sender: Sender) -> Self {
        let (writers, lanes, ended) = Default::default();
        Self(Arc::new(Shared { workshop, epoch, sender, writers, lanes, ended }))
    }

    pub fn start_lane(&self, order: LaneOrder) {
        let (shared, id) = (self.0.clone(), order.id);
        if id.epoch != shared.epoch {
            let result = Err(Error::fenced(format!("this executor works for epoch {}", shared.epoch)));
            return shared.report(&LaneOutcome {
                id,
                result,
                phases: Phases::default(),
                bad_records: Vec::new(),
                warnings: Vec::new(),
            });
        }
        let cancelled = match shared.lanes.entry(id) {
            Entry::Vacant(entry) => entry.insert(shared.ended.child_token()).clone(),
            Entry::Occupied(_) => return,
        };
        let facilities = &self.0.workshop.facilities;
        facilities.inboxes.note_order(id);
        facilities.monitor.update(|status| status.open_lanes += 1);
        let run = async move {
            let announce = || shared.sender.send(Message::Started(encode(&id)));
            let lane =
                Lane { workshop: &shared.workshop, writers: &shared.writers, order: &order, announce: &announce };
            let outcome = lane.run(&cancelled).await;
            shared.lanes.remove(&id);
            shared.workshop.facilities.monitor.update(|status| status.open_lanes -= 1);
            shared.report(&outcome);
        };
        facilities.tasks.spawn_on(run, &facilities.compute);
    }

    pub fn cancel_lane(&self, id: LaneAttempt) {
        if let Some(cancelled) = self.0.lanes.get(&id) {
            cancelled.cancel();
        }
    }

    /// It runs on a thread of its own, and takes no slot.
    pub fn start_compaction(&self, order: Compaction) {
        let (shared, facilities) = (self.0.clone(), &self.0.workshop.facilities);
        let run = move || {
            let compact = shared.ended.run_until_cancelled(lane::catch_panic(shared.compact(&order)));
            let result = shared.workshop.facilities.compute.block_on(compact);
            let result = result.unwrap_or_else(|| Err(Error::fenced("the compaction was cancelled")));
            let outcome = CompactionOutcome { output_path: order.output_path, result };
            shared.sender.send(Message::Compacted(encode(&outcome)));
        };
        facilities.tasks.spawn_blocking_on(run, &facilities.compute);
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.0.ended.cancel();
    }
}

impl Shared {
    fn report(&self, outcome: &LaneOutcome) {
        self.workshop.facilities.monitor.record(outcome);
        self.sender.send(Message::Outcome(encode(outcome)));
    }

    async fn compact(&self, order: &Compaction) -> Result<u64> {
        let Workshop { checkpoint, pipeline, facilities, .. } = &*self.workshop;
        let _turn = facilities.merging.acquire().await.map_err(Error::bug)?;
        state::sweep_leftovers(&pipeline.job().checkpoint, &order.output_path);
        let allowance = state::merge_allowance(&facilities.memory, facilities.monitor.status().state_bytes);
        let bytes = state::compact(checkpoint, pipeline.query(), &facilities.memory, allowance, order).await?;
        facilities.monitor.update(|status| status.compactions_total += 1);
        Ok(bytes)
    }
}
