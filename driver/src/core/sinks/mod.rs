//! Requests to the committers of the job's outputs.
//!
//! - Each output has one request out at a time, in order, and a request is repeated while its sink is away.
//! - Every writer that the checkpoint names is fenced, and its marker checked, before a lane may use it.
//! - Staged files leave the checkpoint only once they are published, or their loss is recorded.
//! - A sweep follows the publishing of the batch that it names, so it can only delete losers.

mod markers;
mod queue;
mod vanished;

use std::collections::BTreeMap;

use tranche_common::{BatchId, Epoch, Error, Marker, OutputId, Result, SinkKind, WriterId};

pub use self::markers::sink_is_ahead;
use self::queue::SinkQueue;
pub use self::vanished::vanished_error;
use super::checkpoint::{Checkpoint, WorkingCheckpoint};
use super::event::{SinkReply, SinkRequest};
use super::outbox::Outbox;
use super::settings::{Goal, Setup};

/// For each output, the markers that stood after its writers were voided.
pub type StandingMarkers = BTreeMap<OutputId, BTreeMap<WriterId, Marker>>;

#[derive(Debug)]
pub struct Sinks {
    queues: BTreeMap<OutputId, SinkQueue>,
    standing: StandingMarkers,
    epoch: Epoch,
    /// Attempts that did not win may have left staged files since the last sweep.
    may_have_losers: bool,
    /// Only `seek` goes on without staged files that have vanished.
    may_give_up_files: bool,
}

impl Sinks {
    pub fn new(setup: &Setup) -> Self {
        let is_new_job = setup.has_created_job && setup.epoch == Epoch(1);
        let sinks = setup.definition.outputs.iter();
        Self {
            queues: sinks.map(|(&output, sink)| (output, SinkQueue::new(output, sink.kind, is_new_job))).collect(),
            standing: StandingMarkers::new(),
            epoch: setup.epoch,
            may_have_losers: setup.epoch > Epoch(1),
            may_give_up_files: setup.goal == Goal::Settled,
        }
    }

    /// Prepares, fences and checks the writers that the checkpoint names and this driver has not yet.
    pub fn open(&mut self, checkpoint: &Checkpoint) {
        for (&output, queue) in &mut self.queues {
            queue.open(checkpoint.output(output).writers.len() as u32);
        }
    }

    /// Ends every transaction that the job may have open.
    pub fn fence_all(&mut self) {
        self.queues.values_mut().for_each(SinkQueue::fence_all);
    }

    /// Voids every writer of the pending batch. See [`Self::take_standing_markers`].
    pub fn void_pending(&mut self, checkpoint: &Checkpoint) {
        let Some(plan) = checkpoint.pending.as_ref().map(|pending| &pending.plan) else { return };
        self.open(checkpoint);
        let marker = Marker { job_id: checkpoint.job_id, batch: plan.batch, digest: plan.digest(), report: None };
        for (&output, queue) in self.queues.iter_mut().filter(|(_, queue)| queue.kind() == SinkKind::Transactional) {
            let writers = checkpoint.definition.writers(plan, output).map(|(writer, _)| writer).collect();
            queue.push(SinkRequest::Void { writers, marker: Box::new(marker.clone()) });
        }
    }

    /// Complete once the sinks are idle.
    pub fn take_standing_markers(&mut self) -> StandingMarkers {
        std::mem::take(&mut self.standing)
    }

    pub fn expect_losers(&mut self) {
        self.may_have_losers = true;
    }

    /// Publishes the files of `batch`, which the journal's durable entry has ended, and then sweeps if need be.
    pub fn publish(&mut self, batch: BatchId, checkpoint: &Checkpoint) {
        let sweeps = std::mem::take(&mut self.may_have_losers);
        for (&output, queue) in &mut self.queues {
            let files = &checkpoint.output(output).to_publish;
            if !files.is_empty() {
                queue.push(SinkRequest::Publish { batch, files: files.clone() });
            }
            if sweeps && queue.kind() == SinkKind::Staged {
                queue.push(SinkRequest::Sweep { epoch: self.epoch, published: batch });
            }
        }
    }

    /// `is_journaled` if the working checkpoint has no change that must yet become durable.
    pub fn send_due(&mut self, is_journaled: bool, out: &mut Outbox) {
        self.queues.values_mut().for_each(|queue| queue.send_due(is_journaled, out));
    }

    /// Fails if the driver cannot go on with this sink.
    pub fn on_answer(
        &mut self,
        output: OutputId,
        result: Result<SinkReply>,
        checkpoint: &mut WorkingCheckpoint,
        out: &mut Outbox,
    ) -> Result<()> {
        let Some(queue) = self.queues.get_mut(&output) else { return Ok(()) };
        let Some((request, reply)) = queue.on_answer(result, out)? else { return Ok(()) };
        match request {
            SinkRequest::Open { fence, .. } => markers::check(checkpoint, output, &fence, &reply)?,
            SinkRequest::Void { .. } => {
                self.standing.insert(output, reply.markers);
            }
            SinkRequest::Publish { .. } if reply.vanished.is_empty() => {
                checkpoint.edit_lazily().output_mut(output).to_publish.clear();
            }
            SinkRequest::Publish { batch, .. } if self.may_give_up_files => {
                vanished::record_loss(checkpoint.edit(), output, batch, &reply.vanished, out);
                // The rest is published only once the loss is journaled, since a receipt would then hide it.
                let files = checkpoint.output(output).to_publish.clone();
                queue.push_front_once_journaled(SinkRequest::Publish { batch, files });
            }
            SinkRequest::Publish { batch, .. } => {
                queue.clear();
                return Err(vanished_error(output, batch, &reply.vanished));
            }
            SinkRequest::Sweep { .. } => {}
        }
        Ok(())
    }

    pub fn is_opening(&self) -> bool {
        self.queues.values().any(SinkQueue::is_opening)
    }

    pub fn is_idle(&self) -> bool {
        self.queues.values().all(SinkQueue::is_empty)
    }

    pub fn outage(&self) -> Option<(OutputId, &Error)> {
        self.queues.iter().find_map(|(&output, queue)| Some((output, queue.outage()?)))
    }
}
