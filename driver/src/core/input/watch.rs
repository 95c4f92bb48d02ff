//! What the driver knows of a partition beyond its position. None of it is journaled.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{EventTime, OnDataLoss, Subscription};
use tranche_common::{BatchId, Offset, TaskReport, Timestamp, TopicId};

use super::drift::RecentRecords;
use crate::core::checkpoint::{LossCause, Position};
use crate::core::cluster::ExecutorIndex;
use crate::core::event::{LogOffsets, Now, PartitionView, Site};
use crate::core::outbox::Outbox;
use crate::core::settings::{Settings, SourceSettings, for_partition};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Availability {
    /// The partition's cluster has not answered yet, or did not answer the last poll.
    #[default]
    Unknown,
    Readable(LogOffsets),
    Unreadable {
        since: Duration,
        why: String,
    },
    /// The cluster has stopped listing the partition.
    Missing {
        since: Duration,
    },
    /// The partition is not part of the job, or is missing and nothing waits for it.
    Ignored,
}

/// What the planner keeps for a partition from one batch to the next.
#[derive(Clone, Debug, Default)]
pub struct Scheduling {
    /// Records a second.
    pub cap: Option<u64>,
    pub accruing_since: Duration,
    pub last_served: BatchId,
    pub fixed_host: Option<Arc<Site>>,
    /// Where the partition was last placed. Forgotten when its leader moves.
    pub executor: Option<ExecutorIndex>,
}

/// What polls have shown of a partition's log.
#[derive(Debug, Default)]
pub struct ObservedLog {
    /// The last end offset that was seen.
    pub end: Option<Offset>,
    pub topic_id: Option<TopicId>,
    pub leader: Option<Arc<Site>>,
    /// Where the log parts from what the job has read, as the last poll that could tell found it.
    pub diverges_at: Option<Offset>,
    pub open_transaction: Option<String>,
    /// The source's `end`.
    pub stop_at: Option<Offset>,
    /// The end offset when the partition was first seen, if the job stops once it has caught up.
    pub target: Option<Offset>,
    /// Kafka's timestamp of the last record that the job read.
    pub last_record_time: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct PartitionWatch {
    /// Absent if the job does not read the partition.
    source: Option<Arc<SourceSettings>>,
    availability: Availability,
    log: ObservedLog,
    scheduling: Scheduling,
    recent: RecentRecords,
    /// Since when there has been nothing to read, or since this driver started.
    quiet_since: Duration,
    /// How long the partition had been quiet when this driver started, unless it has had records since.
    quiet_before: Duration,
}

impl PartitionWatch {
    pub fn new(position: &Position, settings: &Settings, now: Now) -> Self {
        let partition = &position.partition;
        let Some(source) = settings.source_of(partition) else {
            return Self { availability: Availability::Ignored, ..Self::default() };
        };
        let site = |host: &String| Arc::new(Site { host_names: vec![host.clone()], rack: None });
        let scheduling = Scheduling {
            cap: for_partition(&source.max_rates, partition).copied().or(settings.rate.max_per_partition),
            accruing_since: now.steady,
            fixed_host: for_partition(&source.hosts, partition).map(site),
            ..Scheduling::default()
        };
        Self {
            source: Some(source.clone()),
            scheduling,
            quiet_since: now.steady,
            quiet_before: position.quiet_since.map_or(Duration::ZERO, |since| now.wall.since(since)),
            ..Self::default()
        }
    }

    pub fn availability(&self) -> &Availability {
        &self.availability
    }

    pub fn log(&self) -> &ObservedLog {
        &self.log
    }

    pub(super) fn recent(&self) -> &RecentRecords {
        &self.recent
    }

    pub fn scheduling(&self) -> &Scheduling {
        &self.scheduling
    }

    pub fn scheduling_mut(&mut self) -> &mut Scheduling {
        &mut self.scheduling
    }

    pub fn is_subscribed(&self) -> bool {
        self.source.is_some()
    }

    pub fn event_time(&self) -> Option<&EventTime> {
        self.source.as_ref()?.event_time.as_ref()
    }

    pub fn skips_loss(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.on_data_loss == OnDataLoss::Skip)
    }

    /// How long there had been nothing to read at `instant`.
    pub fn quiet_for(&self, instant: Duration) -> Duration {
        self.quiet_before + instant.saturating_sub(self.quiet_since)
    }

    /// Offsets from `next` that are known to be waiting, whether or not they can be read now.
    pub fn lag(&self, next: Offset) -> u64 {
        let end = self.log.end.filter(|_| self.availability != Availability::Ignored);
        end.map_or(0, |end| next.distance_to(self.log.stop_at.map_or(end, |stop_at| end.min(stop_at))))
    }

    /// Nothing is waiting from `next`, not even behind an open transaction.
    pub fn is_exhausted(&self, next: Offset) -> bool {
        let has_ended = self.log.stop_at.is_some_and(|stop_at| next >= stop_at);
        has_ended || matches!(self.availability, Availability::Readable(offsets) if next >= offsets.high_watermark)
    }

    /// An earlier driver planned a task that ends at `until`.
    pub fn assume_end(&mut self, until: Offset) {
        self.log.end = self.log.end.max(Some(until));
    }

    pub fn observe(&mut self, view: PartitionView, position: &mut Position, sets_target: bool, out: &mut Outbox) {
        let log = &mut self.log;
        if log.leader != view.leader && view.leader.is_some() {
            self.scheduling.executor.take_if(|_| log.leader.is_some());
            log.leader = view.leader;
        }
        position.topic_id = position.topic_id.or(view.topic_id);
        (log.topic_id, log.open_transaction) = (view.topic_id, view.open_transaction);
        // Judged at once: the current epoch's end moves on, and a later position would seem to be past it.
        if let Some((epoch, end)) = view.epoch_end {
            let is_cut = position.leader_epoch == Some(epoch) && (Offset(0)..position.next).contains(&end);
            log.diverges_at = is_cut.then_some(end);
        }
        log.stop_at = view.stop_at.or(log.stop_at);
        match view.offsets {
            Ok(offsets) => {
                let high_watermark = offsets.high_watermark.max(offsets.end);
                self.availability = Availability::Readable(LogOffsets { high_watermark, ..offsets });
                log.end = Some(offsets.end);
                log.target = log.target.or(sets_target.then_some(offsets.end));
            }
            Err(error) => {
                let since = if let Availability::Unreadable { since, .. } = self.availability {
                    since
                } else {
                    out.fault(format!("{} cannot be read: {}", position.partition, error.message));
                    out.now()
                };
                self.availability = Availability::Unreadable { since, why: error.message };
            }
        }
        if !self.is_exhausted(position.next) {
            self.end_quiet_spell(out.now());
        }
    }

    /// A fetch has shown that the partition can be read up to `end`.
    pub fn raise_end(&mut self, end: Offset, now: Duration) {
        if let Availability::Readable(offsets) = &mut self.availability
            && end > offsets.end
        {
            (offsets.end, offsets.high_watermark) = (end, offsets.high_watermark.max(end));
            (self.log.end, self.log.open_transaction) = (Some(end), None);
            self.end_quiet_spell(now);
        }
    }

    /// A poll has not listed the partition.
    pub fn on_unlisted(&mut self, position: &Position, has_source_answered: bool, now: Duration) {
        let is_named =
            self.source.as_ref().is_some_and(|source| !matches!(source.subscription, Subscription::Pattern(_)));
        self.availability = match self.availability {
            Availability::Ignored => Availability::Ignored,
            _ if !has_source_answered => Availability::Unknown,
            Availability::Missing { since } => Availability::Missing { since },
            _ if is_named || self.lag(position.next) > 0 => Availability::Missing { since: now },
            _ => Availability::Ignored,
        };
    }

    pub fn on_read(&mut self, report: &TaskReport, now: Duration) {
        self.log.last_record_time = report.last_record_time.or(self.log.last_record_time);
        self.recent.add(report);
        self.end_quiet_spell(now);
    }

    pub fn on_loss_skipped(&mut self, cause: LossCause) {
        self.log.diverges_at = None;
        match cause {
            LossCause::Expired => {}
            LossCause::Recreated | LossCause::Rewritten => self.log.target = self.log.target.and(self.log.end),
            LossCause::Deleted | LossCause::Abandoned => self.availability = Availability::Ignored,
        }
    }

    fn end_quiet_spell(&mut self, now: Duration) {
        (self.quiet_since, self.quiet_before) = (now, Duration::ZERO);
    }
}
