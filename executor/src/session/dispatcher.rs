//! Starts the lanes, compactions and file merges of one assignment. Dropping the dispatcher cancels them all.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use tokio_util::sync::CancellationToken;
use tranche_common::{
    BatchId, Compaction, CompactionOutcome, Epoch, Error, FileMerge, FileMergeOutcome, LaneAttempt, LaneOrder,
    LaneOutcome, Result, ShuffleEnd, StagedFile,
};
use tranche_proto::from_executor::Message;

use super::link::{LinkSender, encode};
use crate::job_context::JobContext;
use crate::lane::Lane;
use crate::output::{Diagnostics, WriterCache};
use crate::panics::catch_panic;
use crate::release::Releases;
use crate::state;

pub struct Dispatcher(Arc<Shared>);

struct Shared {
    context: Arc<JobContext>,
    epoch: Epoch,
    sender: LinkSender,
    /// The writers end with the assignment: a driver that has lost an executor gives its leases to others.
    writers: WriterCache,
    releases: Releases,
    lanes: DashMap<LaneAttempt, CancellationToken>,
    ended: CancellationToken,
}

impl Dispatcher {
    pub fn new(context: Arc<JobContext>, epoch: Epoch, sender: LinkSender) -> Self {
        let (writers, releases, lanes, ended) = Default::default();
        Self(Arc::new(Shared { context, epoch, sender, writers, releases, lanes, ended }))
    }

    pub fn start_lane(&self, order: LaneOrder) {
        let (shared, id) = (self.0.clone(), order.id);
        if id.epoch != shared.epoch {
            let result = Err(Error::fenced(format!("this executor works for epoch {}", shared.epoch)));
            return shared.report(&Diagnostics::default().into_outcome(id, result));
        }
        let cancelled = match shared.lanes.entry(id) {
            Entry::Vacant(entry) => entry.insert(shared.ended.child_token()).clone(),
            Entry::Occupied(_) => return,
        };
        let resources = &self.0.context.resources;
        resources.inboxes.note_order(id);
        resources.monitor.update(|status| status.open_lanes += 1);
        let run = async move {
            let announce_start = || shared.sender.send(Message::Started(encode(&id)));
            let lane = Lane {
                context: &shared.context,
                writers: &shared.writers,
                releases: &shared.releases,
                order: &order,
                announce_start: &announce_start,
            };
            let outcome = lane.run(&cancelled).await;
            shared.lanes.remove(&id);
            shared.context.resources.monitor.update(|status| status.open_lanes -= 1);
            shared.report(&outcome);
        };
        resources.tasks.spawn_on(run, &resources.compute);
    }

    pub fn release(&self, batch: BatchId) {
        self.0.releases.release(batch);
    }

    pub fn cancel_lane(&self, id: LaneAttempt) {
        if let Some(cancelled) = self.0.lanes.get(&id) {
            cancelled.cancel();
        }
    }

    pub fn end_shuffle(&self, end: ShuffleEnd) {
        self.0.context.resources.inboxes.end_shuffle(self.0.context.job_id, end);
    }

    /// A compaction runs on a thread of its own, and takes no slot.
    pub fn start_compaction(&self, order: Compaction) {
        let (shared, resources) = (self.0.clone(), &self.0.context.resources);
        let run = move || {
            let compact = shared.ended.run_until_cancelled(catch_panic(shared.compact(&order)));
            let result = shared.context.resources.compute.block_on(compact);
            let result = result.unwrap_or_else(|| Err(Error::fenced("the compaction was cancelled")));
            let outcome = CompactionOutcome { output_path: order.output_path, result };
            shared.sender.send(Message::Compacted(encode(&outcome)));
        };
        resources.tasks.spawn_blocking_on(run, &resources.compute);
    }

    /// A merge runs as a compaction does, once it is its turn.
    pub fn start_file_merge(&self, order: FileMerge) {
        let (shared, resources) = (self.0.clone(), &self.0.context.resources);
        let run = move || {
            let merge = shared.ended.run_until_cancelled(catch_panic(shared.merge_files(&order)));
            let result = shared.context.resources.compute.block_on(merge);
            let result = result.unwrap_or_else(|| Err(Error::fenced("the merge was cancelled")));
            let outcome = FileMergeOutcome { output: order.output, name: order.name, result };
            shared.sender.send(Message::FilesMerged(encode(&outcome)));
        };
        resources.tasks.spawn_blocking_on(run, &resources.compute);
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.0.ended.cancel();
    }
}

impl Shared {
    fn report(&self, outcome: &LaneOutcome) {
        self.context.resources.monitor.record(outcome);
        self.sender.send(Message::Outcome(encode(outcome)));
    }

    async fn merge_files(&self, order: &FileMerge) -> Result<StagedFile> {
        let JobContext { job_id, runtime, resources, .. } = &*self.context;
        let _turn = resources.file_merge_turns.acquire().await.map_err(Error::bug)?;
        let sink = runtime
            .sinks()
            .get(&order.output)
            .ok_or_else(|| Error::retry(format!("the job has no {}", order.output)))?;
        sink.merge_files(*job_id, order).await.map_err(|error| runtime.job().name_of(order.output).blame(error))
    }

    async fn compact(&self, order: &Compaction) -> Result<u64> {
        let JobContext { checkpoint, runtime, resources, .. } = &*self.context;
        let _turn = resources.compaction_turn.acquire().await.map_err(Error::bug)?;
        state::sweep_leftovers(&runtime.job().checkpoint, &order.output_path);
        let allowance = state::merge_allowance(&resources.memory, resources.monitor.status().state_bytes);
        let bytes = state::compact(checkpoint, runtime.query(), allowance, order).await?;
        resources.monitor.update(|status| status.compactions_total += 1);
        Ok(bytes)
    }
}
