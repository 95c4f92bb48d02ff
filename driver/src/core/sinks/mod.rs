//! Requests to the committers of the job's outputs.
//!
//! - Each output has one request out at a time, in order, and a request is repeated while its sink is away.
//! - Every writer that the checkpoint names is fenced, and its marker checked, before a lane may use it.
//! - Staged files leave the checkpoint only once they are published, or their loss is recorded.
//! - A sweep spares every file that the journal names or is about to, so it can only delete losers.

mod markers;
mod merges;
mod period;
mod queue;
mod vanished;

use std::collections::BTreeMap;

use tranche_common::{Epoch, Error, FileMergeOutcome, Marker, OutputId, Result, SinkKind, Sweep, WriterId};

pub use self::markers::sink_is_ahead;
pub use self::period::Haste;
use self::period::Period;
use self::queue::SinkQueue;
pub use self::vanished::vanished_error;
use super::checkpoint::{Checkpoint, OutputRecord, WorkingCheckpoint};
use super::cluster::{Cluster, ExecutorIndex};
use super::event::{SinkReply, SinkRequest};
use super::outbox::Outbox;
use super::settings::{Goal, Setup};

/// For each output, the markers that stood after its writers were voided.
pub type StandingMarkers = BTreeMap<OutputId, BTreeMap<WriterId, Marker>>;

#[derive(Debug)]
pub struct Sinks {
    queues: BTreeMap<OutputId, SinkQueue>,
    /// One for each staged sink.
    periods: BTreeMap<OutputId, Period>,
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
        let sinks = || setup.definition.outputs.iter().map(|(&output, sink)| (output, sink.kind));
        let queue =
            |(output, kind)| (output, SinkQueue::new(output, setup.definition.name_of(output), kind, is_new_job));
        let publishing = |output| setup.settings.outputs.get(&output)?.publishing;
        let staged = sinks().filter(|(_, kind)| *kind == SinkKind::Staged);
        Self {
            queues: sinks().map(queue).collect(),
            periods: staged.map(|(output, _)| (output, Period::new(output, setup.epoch, publishing(output)))).collect(),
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

    /// Has waiting files merged, and hands over to be published those whose time has come.
    pub fn step_periods(
        &mut self,
        haste: Haste,
        checkpoint: &mut WorkingCheckpoint,
        cluster: &Cluster,
        out: &mut Outbox,
    ) {
        self.periods.values_mut().for_each(|period| period.step(haste, checkpoint, cluster, out));
    }

    /// Input waits while this holds, so that the journal stays small.
    pub fn is_merging_behind(&self) -> bool {
        self.periods.values().any(Period::is_behind)
    }

    pub fn on_files_merged(&mut self, outcome: FileMergeOutcome, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) {
        if let Some(period) = self.periods.get_mut(&outcome.output) {
            period.on_merged(outcome, checkpoint, out);
        }
    }

    pub fn on_executor_gone(&mut self, executor: ExecutorIndex) {
        self.periods.values_mut().for_each(|period| period.on_executor_gone(executor));
    }

    /// Publishes what the journal's `durable` entry has decided on, and deletes what it no longer needs. If
    /// `has_ended_a_batch`, that includes losers.
    pub fn on_durable(&mut self, durable: &Checkpoint, working: &Checkpoint, has_ended_a_batch: bool) {
        let sweeps = has_ended_a_batch && std::mem::take(&mut self.may_have_losers);
        for (output, period) in &mut self.periods {
            let queue = self.queues.get_mut(output).expect("every sink has a queue");
            let (record, next) = (durable.output(*output), working.output(*output));
            // Files of a sink that has been replaced are only in the durable entry.
            if !next.to_publish.is_empty() {
                queue.publish(record.batch_to_publish(durable.batch), &record.to_publish);
            }
            let superseded = period.take_superseded(record);
            if !superseded.is_empty() {
                queue.push(SinkRequest::Delete(superseded));
            }
            if sweeps {
                let named = [record, next].into_iter().flat_map(OutputRecord::unpublished);
                let kept = named.map(|file| file.name()).chain(period.names_being_written()).map(str::to_owned);
                queue.push(SinkRequest::Sweep(Sweep { epoch: self.epoch, ended: durable.batch, kept: kept.collect() }));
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
            SinkRequest::Publish { files, .. } if reply.vanished.is_empty() => {
                // If all the files of a period were lost, those of the next may have taken their place.
                if checkpoint.output(output).to_publish.first().is_none_or(|file| files.contains(file)) {
                    checkpoint.edit_lazily().output_mut(output).note_published();
                }
            }
            SinkRequest::Publish { batch, .. } if self.may_give_up_files => {
                vanished::record_loss(checkpoint.edit(), output, batch, &reply.vanished, out);
                // The rest is published only once the loss is journaled, since a receipt would then hide it.
                let files = checkpoint.output(output).to_publish.clone();
                queue.push_front_once_journaled(SinkRequest::Publish { batch, files });
            }
            SinkRequest::Publish { batch, .. } => {
                queue.clear();
                return Err(vanished_error(checkpoint.definition.name_of(output), batch, &reply.vanished));
            }
            SinkRequest::Sweep(_) | SinkRequest::Delete(_) => {}
        }
        Ok(())
    }

    pub fn is_opening(&self) -> bool {
        self.queues.values().any(SinkQueue::is_opening)
    }

    pub fn is_idle(&self) -> bool {
        self.queues.values().all(SinkQueue::is_empty)
    }

    pub fn outage(&self, output: OutputId) -> Option<&Error> {
        self.queues.get(&output)?.outage()
    }
}
