//! What the driver knows of each partition beyond its position. None of it is journaled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::Subscription;
use tranche_common::{BatchId, Offset, Partition, Timestamp, TopicId};

use super::outbox::Outbox;
use super::roster::Seat;
use super::settings::for_partition;
use super::{Checkpoint, LogOffsets, Look, Now, PartitionView, Position, Settings, Site, SourceSettings};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Sight {
    /// Its cluster has not answered yet, or did not answer the last look.
    #[default]
    Unknown,
    Readable(LogOffsets),
    Unreadable {
        since: Duration,
        why: String,
    },
    /// Its cluster no longer lists it.
    Missing {
        since: Duration,
    },
    /// It is not part of the job, or is missing and nothing waits for it.
    Ignored,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Watch {
    pub source: Option<Arc<SourceSettings>>,
    pub sight: Sight,
    /// The last end offset that was seen.
    pub end: Option<Offset>,
    pub topic_id: Option<TopicId>,
    pub leader: Option<Arc<Site>>,
    /// Where the log parts from what the job has read, as the last look that could tell found it.
    pub diverges_at: Option<Offset>,
    pub open_transaction: Option<String>,
    /// The source's `end`.
    pub stop_at: Option<Offset>,
    /// Its end when first seen, if the job stops once it has caught up.
    pub target: Option<Offset>,
    /// Since when it has had nothing to read, or since this driver started.
    pub quiet_since: Duration,
    /// How long it had been quiet when this driver started, unless it has had records since.
    pub quiet_before: Duration,
    pub last_record_time: Option<Timestamp>,
    /// Records a second.
    pub cap: Option<u64>,
    pub accruing_since: Duration,
    pub last_served: BatchId,
    pub fixed_host: Option<Arc<Site>>,
    /// The executor that it was last placed on.
    pub home: Option<Seat>,
    looks_seen: u64,
}

#[derive(Debug, Default)]
pub(super) struct Inputs {
    /// In step with the checkpoint's positions.
    pub watches: Vec<Watch>,
    /// Sources whose cluster has not answered the last look, and why.
    pub unreachable: BTreeMap<Arc<str>, String>,
    /// New partitions whose first offset is not known yet, so that they have no position.
    pub unborn: Vec<Partition>,
    pub last_answer: Option<Timestamp>,
    sets_targets: bool,
    looks: u64,
}

impl Watch {
    fn new(partition: &Partition, settings: &Settings, now: Duration) -> Self {
        let Some(source) = settings.source_of(partition) else {
            return Self { sight: Sight::Ignored, ..Self::default() };
        };
        let site = |host: &String| Arc::new(Site { host_names: vec![host.clone()], rack: None });
        Self {
            source: Some(source.clone()),
            quiet_since: now,
            cap: for_partition(&source.max_rates, partition).copied().or(settings.rate.max_per_partition),
            accruing_since: now,
            fixed_host: for_partition(&source.hosts, partition).map(site),
            ..Self::default()
        }
    }

    /// It has had records.
    pub fn stir(&mut self, now: Duration) {
        (self.quiet_since, self.quiet_before) = (now, Duration::ZERO);
    }

    /// Where reading stops for good, if it does.
    pub fn bound(&self) -> Option<Offset> {
        self.stop_at.into_iter().chain(self.target).min()
    }

    /// Offsets known to be waiting, whether or not they can be read now.
    pub fn lag(&self, position: &Position) -> u64 {
        let end = self.end.filter(|_| self.sight != Sight::Ignored);
        end.map_or(0, |end| position.next.distance_to(self.stop_at.map_or(end, |stop_at| end.min(stop_at))))
    }

    /// Offsets that a batch could take now.
    pub fn readable(&self, position: &Position) -> u64 {
        let Sight::Readable(offsets) = self.sight else { return 0 };
        position.next.distance_to(self.bound().map_or(offsets.end, |bound| bound.min(offsets.end)))
    }

    /// Nothing is waiting, not even behind an open transaction.
    pub fn is_read_out(&self, position: &Position) -> bool {
        let has_ended = self.stop_at.is_some_and(|stop_at| position.next >= stop_at);
        has_ended || matches!(self.sight, Sight::Readable(offsets) if position.next >= offsets.high_watermark)
    }

    fn see(&mut self, view: PartitionView, position: &mut Position, sets_target: bool, out: &mut Outbox) {
        if self.leader != view.leader && view.leader.is_some() {
            self.home = self.home.filter(|_| self.leader.is_none());
            self.leader = view.leader;
        }
        position.topic_id = position.topic_id.or(view.topic_id);
        (self.topic_id, self.open_transaction) = (view.topic_id, view.open_transaction);
        // Judged now: the current epoch's end moves on, and a later position would seem to be past it.
        if let Some((epoch, end)) = view.epoch_end {
            let is_cut = position.leader_epoch == Some(epoch) && (Offset(0)..position.next).contains(&end);
            self.diverges_at = is_cut.then_some(end);
        }
        self.stop_at = view.stop_at.or(self.stop_at);
        match view.offsets {
            Ok(offsets) => {
                let high_watermark = offsets.high_watermark.max(offsets.end);
                self.sight = Sight::Readable(LogOffsets { high_watermark, ..offsets });
                self.end = Some(offsets.end);
                self.target = self.target.or(sets_target.then_some(offsets.end));
            }
            Err(error) => {
                let since = if let Sight::Unreadable { since, .. } = self.sight {
                    since
                } else {
                    out.fault(format!("{} cannot be read: {}", position.partition, error.message));
                    out.now.steady
                };
                self.sight = Sight::Unreadable { since, why: error.message };
            }
        }
        if !self.is_read_out(position) {
            self.stir(out.now.steady);
        }
    }

    fn miss(&mut self, position: &Position, now: Duration) {
        let is_listed =
            self.source.as_ref().is_some_and(|source| !matches!(source.subscription, Subscription::Pattern(_)));
        self.sight = match self.sight {
            Sight::Ignored => Sight::Ignored,
            Sight::Missing { since } => Sight::Missing { since },
            _ if is_listed || self.lag(position) > 0 => Sight::Missing { since: now },
            _ => Sight::Ignored,
        };
    }
}

impl Inputs {
    pub fn new(checkpoint: &Checkpoint, settings: &Settings, sets_targets: bool, now: Now) -> Self {
        let watch = |position: &Position| Watch {
            quiet_before: position.quiet_since.map_or(Duration::ZERO, |since| now.wall.since(since)),
            ..Watch::new(&position.partition, settings, now.steady)
        };
        let mut watches: Vec<Watch> = checkpoint.positions.iter().map(watch).collect();
        for (_, task) in checkpoint.pending.iter().flat_map(|pending| pending.plan.tasks()) {
            if let Ok(index) = checkpoint.index_of(&task.partition, 0) {
                watches[index].end = watches[index].end.max(Some(task.until));
            }
        }
        let unreachable = settings.sources.keys().map(|name| (name.as_str().into(), "no answer yet".to_owned()));
        Self { watches, unreachable: unreachable.collect(), sets_targets, ..Self::default() }
    }

    /// Takes in a look. Partitions that are new get a position at their beginning.
    pub fn observe(&mut self, look: Look, checkpoint: &mut Checkpoint, settings: &Settings, out: &mut Outbox) {
        self.looks += 1;
        self.unborn.clear();
        let mut newcomers = Vec::new();
        let mut hint = 0;
        for (source, answer) in look {
            let views = match answer {
                Ok(views) => views,
                Err(error) => {
                    out.fault(format!("source {source} does not answer: {}", error.message));
                    self.unreachable.insert(source, error.message);
                    continue;
                }
            };
            self.unreachable.remove(&source);
            self.last_answer = Some(out.now.wall);
            for view in views {
                match (checkpoint.index_of(&view.partition, hint), &view.offsets) {
                    (Ok(index), _) => {
                        hint = index;
                        let watch = &mut self.watches[index];
                        if watch.source.is_some() {
                            watch.looks_seen = self.looks;
                            watch.see(view, &mut checkpoint.positions[index], self.sets_targets, out);
                        }
                    }
                    (Err(_), Err(_)) => self.unborn.push(view.partition),
                    (Err(_), Ok(offsets)) => {
                        let mut position = Position::new(view.partition.clone(), view.topic_id, offsets.earliest);
                        let mut watch = Watch::new(&view.partition, settings, out.now.steady);
                        if watch.source.is_some() {
                            tracing::info!(partition = %view.partition, "found a new partition");
                            watch.looks_seen = self.looks;
                            watch.see(view, &mut position, self.sets_targets, out);
                            newcomers.push((position, watch));
                        }
                    }
                }
            }
        }
        for (watch, position) in self.watches.iter_mut().zip(&checkpoint.positions) {
            if watch.looks_seen == self.looks || watch.sight == Sight::Ignored {
                continue;
            }
            if self.unreachable.contains_key(&position.partition.source) {
                watch.sight = Sight::Unknown;
            } else {
                watch.miss(position, out.now.steady);
            }
        }
        if !newcomers.is_empty() {
            newcomers.extend(checkpoint.positions.drain(..).zip(self.watches.drain(..)));
            newcomers.sort_by(|left, right| left.0.partition.cmp(&right.0.partition));
            (checkpoint.positions, self.watches) = newcomers.into_iter().unzip();
        }
    }

    /// The partitions that are part of the job.
    pub fn active<'a>(&'a self, checkpoint: &'a Checkpoint) -> impl Iterator<Item = (&'a Position, &'a Watch)> {
        checkpoint.positions.iter().zip(&self.watches).filter(|(_, watch)| watch.sight != Sight::Ignored)
    }

    pub fn lag(&self, checkpoint: &Checkpoint) -> u64 {
        self.active(checkpoint).map(|(position, watch)| watch.lag(position)).sum()
    }

    /// Offsets left until the job stops by itself. Absent while that is unknown, or if it never does.
    pub fn remaining(&self, checkpoint: &Checkpoint) -> Option<u64> {
        let is_known = self.unreachable.is_empty() && self.unborn.is_empty();
        // A pattern that matches nothing yet has not reached any `end`.
        if !is_known || (!self.sets_targets && self.active(checkpoint).next().is_none()) {
            return None;
        }
        self.active(checkpoint).map(|(position, watch)| Some(position.next.distance_to(watch.bound()?))).sum()
    }

    pub fn is_all_readable(&self) -> bool {
        self.watches.iter().all(|watch| matches!(watch.sight, Sight::Readable(_) | Sight::Ignored))
    }

    /// The first offset of each partition that the last look did not show.
    pub fn ends(&self, checkpoint: &Checkpoint) -> Vec<(Partition, Offset)> {
        let end_of = |(position, watch): (&Position, &Watch)| {
            let Sight::Readable(offsets) = watch.sight else { return None };
            let end = offsets.end.max(position.next);
            watch.bound().is_none_or(|bound| end < bound).then(|| (position.partition.clone(), end))
        };
        self.active(checkpoint).filter_map(end_of).collect()
    }
}
