//! What the driver knows of each partition: its journaled position, and what Kafka last said of it.
//!
//! - There is one watch for each position of the checkpoint, at the same index. While a core runs, only this module
//!   adds, removes or moves a position. Others read the pair as a [`PartitionState`].
//! - Nothing but the positions is journaled, so a new driver learns the rest from its first poll.
//! - Only a thorough poll proves that input is lost, and no loss is stepped over without being recorded.

mod drift;
mod loss;
mod partition;
mod poller;
mod watch;
mod watermark;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Offset, Partition, Result, Task, TaskReport, Timestamp};

pub use self::drift::{DefaultDrift, DriftLimit};
pub use self::loss::Gap;
pub use self::partition::PartitionState;
pub use self::poller::{OffsetPoller, PollTicket};
use self::watch::PartitionWatch;
pub use self::watch::{Availability, Scheduling};
use self::watermark::Watermark;
use super::checkpoint::{Checkpoint, Position, WorkingCheckpoint};
use super::event::{Now, PolledOffsets};
use super::outbox::Outbox;
use super::settings::{Goal, Settings, Setup};
use super::warnings::is_ahead_of_clock;

#[derive(Debug)]
pub struct InputTracker {
    poller: OffsetPoller,
    watches: Vec<PartitionWatch>,
    /// Sources whose cluster has not answered the last poll, and why.
    unreachable: BTreeMap<Arc<str>, String>,
    /// New partitions whose first offset is not known yet.
    without_position: Vec<Partition>,
    last_answer: Option<Timestamp>,
    /// The least of the partitions' newest event times when this driver first knew of any.
    first_event_time: Option<Timestamp>,
    /// The job stops once it has caught up.
    sets_targets: bool,
    /// Batches in a row that a lane ended for lost input.
    unexplained_losses: u32,
}

impl InputTracker {
    pub fn new(setup: &Setup, now: Now) -> Self {
        let Setup { checkpoint, settings, .. } = setup;
        let mut watches: Vec<_> =
            checkpoint.positions.iter().map(|position| PartitionWatch::new(position, settings, now)).collect();
        for (_, task) in checkpoint.pending.iter().flat_map(|pending| pending.plan.tasks()) {
            if let Ok(index) = checkpoint.index_of(&task.partition, 0) {
                watches[index].assume_end(task.until);
            }
        }
        let unreachable = settings.sources.keys().map(|name| (name.as_str().into(), "no answer yet".to_owned()));
        let mut input = Self {
            poller: OffsetPoller::new(settings.interval),
            watches,
            unreachable: unreachable.collect(),
            without_position: Vec::new(),
            last_answer: None,
            sets_targets: setup.goal != Goal::Stopped,
            unexplained_losses: 0,
            first_event_time: None,
        };
        input.note_first_event_time(checkpoint);
        input
    }

    pub fn poller(&self) -> &OffsetPoller {
        &self.poller
    }

    pub fn poller_mut(&mut self) -> &mut OffsetPoller {
        &mut self.poller
    }

    /// `index` is among the checkpoint's positions.
    pub fn partition<'a>(&'a self, checkpoint: &'a Checkpoint, index: usize) -> PartitionState<'a> {
        PartitionState::new(&checkpoint.positions[index], &self.watches[index])
    }

    /// One for each of the checkpoint's positions.
    pub fn partitions<'a>(&'a self, checkpoint: &'a Checkpoint) -> impl Iterator<Item = PartitionState<'a>> {
        checkpoint.positions.iter().zip(&self.watches).map(|(position, watch)| PartitionState::new(position, watch))
    }

    /// The partitions that are part of the job.
    pub fn active<'a>(&'a self, checkpoint: &'a Checkpoint) -> impl Iterator<Item = PartitionState<'a>> {
        self.partitions(checkpoint).filter(|partition| partition.is_active())
    }

    pub fn scheduling_mut(&mut self, index: usize) -> &mut Scheduling {
        self.watches[index].scheduling_mut()
    }

    pub fn lag(&self, checkpoint: &Checkpoint) -> u64 {
        self.active(checkpoint).map(PartitionState::lag).sum()
    }

    /// Offsets left until the job stops by itself. Absent while that is unknown, or if it never does.
    pub fn remaining(&self, checkpoint: &Checkpoint) -> Option<u64> {
        let is_known = self.unreachable.is_empty() && self.without_position.is_empty();
        // A pattern that matches nothing yet has not reached any `end`.
        if !is_known || (!self.sets_targets && self.active(checkpoint).next().is_none()) {
            return None;
        }
        self.active(checkpoint).map(PartitionState::remaining).sum()
    }

    pub fn watermark<'a>(&'a self, checkpoint: &'a Checkpoint) -> Watermark<'a> {
        let committed = checkpoint.clock.watermark;
        Watermark::of(self.active(checkpoint), self.without_position.first(), committed, self.poller.polled_at())
    }

    pub fn drift_limit<'a>(&'a self, checkpoint: &'a Checkpoint) -> DriftLimit<'a> {
        DriftLimit::of(
            self.active(checkpoint),
            self.first_event_time,
            checkpoint.clock.watermark,
            self.poller.polled_at(),
        )
    }

    fn note_first_event_time(&mut self, checkpoint: &Checkpoint) {
        if self.first_event_time.is_none() {
            self.first_event_time = self.active(checkpoint).filter_map(|state| state.position().max_event_time).min();
        }
    }

    pub fn is_all_readable(&self) -> bool {
        self.watches
            .iter()
            .all(|watch| matches!(watch.availability(), Availability::Readable(_) | Availability::Ignored))
    }

    pub fn unreachable_sources(&self) -> &BTreeMap<Arc<str>, String> {
        &self.unreachable
    }

    /// When any source last answered.
    pub fn last_answer(&self) -> Option<Timestamp> {
        self.last_answer
    }

    /// Has the shell wake the core when there is more to read than the last poll showed.
    pub fn wait_for_data(&mut self, checkpoint: &Checkpoint, out: &mut Outbox) {
        let awaited = |(position, watch)| -> Option<(Partition, Offset)> {
            let state = PartitionState::new(position, watch);
            Some((state.position().partition.clone(), state.first_unseen()?))
        };
        self.poller.wait_for_data(|| checkpoint.positions.iter().zip(&self.watches).filter_map(awaited).collect(), out);
    }

    /// Takes `ends` from the fetch that woke the driver, in place of a poll.
    pub fn on_data_arrived(&mut self, ends: &[(Partition, Offset)], checkpoint: &Checkpoint, now: Duration) {
        // The watermark could pass an idle partition on another leader, which has had records at the same moment.
        let is_fair = || {
            self.watches.iter().all(|watch| watch.event_time().is_none())
                || ends.len() == self.active(checkpoint).count()
        };
        let has_ends = !ends.is_empty() && self.poller.is_wait_current() && is_fair();
        let mut hint = 0;
        for (partition, end) in ends.iter().filter(|_| has_ends) {
            if let Ok(index) = checkpoint.index_of(partition, hint) {
                self.watches[index].raise_end(*end, now);
                hint = index;
            }
        }
        self.poller.on_data_arrived(has_ends);
    }

    /// Fails if a source has an error that waiting will not cure.
    pub fn on_polled(
        &mut self,
        offsets: PolledOffsets,
        settings: &Settings,
        checkpoint: &mut WorkingCheckpoint,
        out: &mut Outbox,
    ) -> Result<()> {
        self.poller.on_answer();
        let lasting =
            offsets.values().find_map(|answer| answer.as_ref().err().filter(|error| !error.kind.is_transient()));
        let result = lasting.cloned().map_or(Ok(()), Err);
        if result.is_ok() {
            self.observe(offsets, settings, checkpoint.edit_lazily(), out);
        }
        self.date_quiet_spells(checkpoint, out.wall());
        result
    }

    /// Moves the position at `index` past a task that is committed.
    pub fn on_task_committed(
        &mut self,
        index: usize,
        task: &Task,
        report: &TaskReport,
        checkpoint: &mut Checkpoint,
        now: Now,
    ) {
        checkpoint.finish_range(index, (task.from, task.until), report.leader_epoch);
        let position = &mut checkpoint.positions[index];
        position.max_event_time = position.max_event_time.max(report.max_event_time);
        position.quiet_since = position.quiet_since.and(Some(now.wall));
        self.watches[index].on_read(report, now.steady);
    }

    pub fn on_batch_committed(&mut self, checkpoint: &Checkpoint) {
        self.note_first_event_time(checkpoint);
        self.unexplained_losses = 0;
    }

    /// Counts a lane's claim that its input is lost. False once that has come too often with no poll showing the loss.
    pub fn may_investigate_loss(&mut self, max_attempts: u32) -> bool {
        self.unexplained_losses += 1;
        self.unexplained_losses < max_attempts.max(2)
    }

    /// Steps over lost input, before a batch is planned. False while a loss awaits proof, and an error if a source
    /// forbids skipping it.
    pub fn resolve_losses(&mut self, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) -> Result<bool> {
        self.forget_vanished_partitions(checkpoint.edit_lazily());
        let gaps = self.gaps(checkpoint);
        if !gaps.is_empty() && !self.poller.was_thorough() {
            self.poller.confirm();
            return Ok(false);
        }
        self.skip(&gaps, checkpoint, out)?;
        Ok(true)
    }

    /// Steps over the losses that the last poll proves, and returns them.
    pub fn skip_proven_losses(&mut self, checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) -> Result<Vec<Gap>> {
        let gaps = if self.poller.was_thorough() { self.gaps(checkpoint) } else { Vec::new() };
        self.skip(&gaps, checkpoint, out)?;
        Ok(gaps)
    }

    fn gaps(&self, checkpoint: &Checkpoint) -> Vec<Gap> {
        let partitions = self.partitions(checkpoint).enumerate();
        partitions.filter_map(|(index, partition)| Gap::find(index, partition, self.poller.polled_at())).collect()
    }

    /// Changes nothing if a source forbids skipping.
    fn skip(&mut self, gaps: &[Gap], checkpoint: &mut WorkingCheckpoint, out: &mut Outbox) -> Result<()> {
        let forbidden: Vec<&Gap> = gaps.iter().filter(|gap| !self.watches[gap.index].skips_loss()).collect();
        if !forbidden.is_empty() {
            return Err(loss::lost_input_error(&forbidden, checkpoint));
        }
        for gap in gaps {
            self.unexplained_losses = 0;
            gap.skip(&mut self.watches[gap.index], checkpoint.edit(), out);
        }
        Ok(())
    }

    /// Partitions that are new get a position at their beginning.
    fn observe(&mut self, offsets: PolledOffsets, settings: &Settings, checkpoint: &mut Checkpoint, out: &mut Outbox) {
        self.without_position.clear();
        let mut is_listed = vec![false; self.watches.len()];
        let mut newcomers = Vec::new();
        let mut hint = 0;
        for (source, answer) in offsets {
            let views = match answer {
                Ok(views) => views,
                Err(error) => {
                    out.fault(format!("source {source} does not answer: {}", error.message));
                    self.unreachable.insert(source, error.message);
                    continue;
                }
            };
            self.unreachable.remove(&source);
            self.last_answer = Some(out.wall());
            for view in views {
                match (checkpoint.index_of(&view.partition, hint), &view.offsets) {
                    (Ok(index), _) => {
                        (hint, is_listed[index]) = (index, true);
                        if self.watches[index].is_subscribed() {
                            self.watches[index].observe(view, &mut checkpoint.positions[index], self.sets_targets, out);
                        }
                    }
                    (Err(_), Err(_)) => self.without_position.push(view.partition),
                    (Err(_), Ok(offsets)) => {
                        let mut position = Position::new(view.partition.clone(), view.topic_id, offsets.earliest);
                        let mut watch = PartitionWatch::new(&position, settings, out.clocks());
                        if watch.is_subscribed() {
                            tracing::info!(partition = %view.partition, "found a new partition");
                            watch.observe(view, &mut position, self.sets_targets, out);
                            newcomers.push((position, watch));
                        }
                    }
                }
            }
        }
        for ((watch, position), is_listed) in self.watches.iter_mut().zip(&checkpoint.positions).zip(is_listed) {
            if !is_listed {
                watch.on_unlisted(position, !self.unreachable.contains_key(&position.partition.source), out.now());
            }
        }
        if !newcomers.is_empty() {
            newcomers.extend(checkpoint.positions.drain(..).zip(self.watches.drain(..)));
            newcomers.sort_by(|left, right| left.0.partition.cmp(&right.0.partition));
            (checkpoint.positions, self.watches) = newcomers.into_iter().unzip();
        }
    }

    /// Notes the time on each position that lacks one, so that quiet time counts across runs.
    fn date_quiet_spells(&self, checkpoint: &mut WorkingCheckpoint, now: Timestamp) {
        // Open windows may wait for a quiet partition, and the next batch may be some runs away.
        let has_windows = checkpoint.definition.shape.waits_for_watermark && !checkpoint.state.is_empty();
        for (index, watch) in self.watches.iter().enumerate() {
            let since = checkpoint.positions[index].quiet_since;
            if watch.event_time().is_some() && since.is_none_or(|since| is_ahead_of_clock(since, now)) {
                let checkpoint = if has_windows { checkpoint.edit() } else { checkpoint.edit_lazily() };
                checkpoint.positions[index].quiet_since = Some(now);
            }
        }
    }

    fn forget_vanished_partitions(&mut self, checkpoint: &mut Checkpoint) {
        let mut index = 1;
        while index < self.watches.len() {
            if loss::is_left_over(self.partition(checkpoint, index), self.partition(checkpoint, index - 1)) {
                checkpoint.remove_position(index);
                self.watches.remove(index);
            } else {
                index += 1;
            }
        }
    }
}
