//! The look: which partitions every source has, and how far each can be read.
//!
//! An ordinary look is one request to each leader. Metadata is refreshed beside it, and serves a later look.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::Mutex;
use tranche_common::job::{self, PerPartition, Schedule};
use tranche_common::{Error, Offset, Partition, Result};

use super::errand::{Errand, gather};
use super::leader::Leader;
use super::{Input, Subscribed};
use crate::core::{Checkpoint, Look, PartitionView, Site};
use crate::sites::Sites;
use crate::stored::Stored;
use crate::waits::Waits;

/// How long the slowest leader may keep the others' records waiting.
const GRACE: Duration = Duration::from_millis(250);
const THOROUGH_GRACE: Duration = Duration::from_secs(3);
const METADATA_INTERVAL: Duration = Duration::from_millis(900);
const TROUBLED_METADATA_INTERVAL: Duration = Duration::from_millis(200);
/// A pattern is matched against a whole cluster's metadata, so a large one is asked less often.
const PARTITIONS_PER_INTERVAL: usize = 2000;

pub(crate) struct Survey {
    sources: Vec<SourceSurvey>,
    sites: Sites,
    waits: Waits,
    retries: u32,
    backoff: Duration,
}

struct SourceSurvey {
    input: Input,
    pinned_end: Option<PerPartition<Offset>>,
    layout: Option<Layout>,
    metadata: Errand<Layout>,
    asked_at: Option<Instant>,
    /// By broker id.
    lines: BTreeMap<i32, Line>,
    leaderless: Vec<PartitionView>,
    has_trouble: bool,
}

#[derive(PartialEq)]
struct Layout {
    partitions: Vec<Subscribed>,
    sites: BTreeMap<i32, Arc<Site>>,
    missing: Option<String>,
    lifetime: Duration,
}

/// The line to one leader.
struct Line {
    leader: Arc<Mutex<Leader>>,
    errand: Errand<Vec<PartitionView>>,
    /// Its partitions, as they look while it does not answer.
    unanswered: Vec<PartitionView>,
}

impl Survey {
    pub fn new(inputs: &[Input], stored: &Stored, schedule: &Schedule, sites: Sites, waits: Waits) -> Self {
        let sources = inputs.iter().map(|input| SourceSurvey {
            input: input.clone(),
            pinned_end: stored.sources.get(&*input.name).and_then(|source| Some(source.end.clone()?.offsets)),
            layout: None,
            metadata: Errand::default(),
            asked_at: None,
            lines: BTreeMap::new(),
            leaderless: Vec::new(),
            has_trouble: false,
        });
        Self {
            sources: sources.collect(),
            sites,
            waits,
            retries: schedule.offset_retries,
            backoff: schedule.offset_backoff,
        }
    }

    /// With `positions` the look is thorough: it uses nothing cached, and checks their leader epochs.
    pub async fn look(&mut self, positions: Option<Arc<Checkpoint>>) -> Look {
        let is_thorough = positions.is_some();
        let is_blind = is_thorough || self.sources.iter().all(|source| source.layout.is_none());
        for source in &mut self.sources {
            source.ask_for_metadata(is_thorough, &self.sites);
        }
        if is_blind {
            gather(self.sources.iter_mut().map(|source| &mut source.metadata).collect(), THOROUGH_GRACE).await;
        }
        let mut errands = Vec::new();
        for source in &mut self.sources {
            source.adopt_metadata(is_thorough, &self.waits);
            for line in source.lines.values_mut() {
                if is_thorough {
                    line.errand.recall();
                }
                let (leader, positions, retries, backoff) =
                    (line.leader.clone(), positions.clone(), self.retries, self.backoff);
                line.errand.send(async move { leader.lock().await.look(positions.as_deref(), retries, backoff).await });
                errands.push(&mut line.errand);
            }
        }
        gather(errands, if is_blind { THOROUGH_GRACE } else { GRACE }).await;
        self.sources.iter_mut().map(|source| (source.input.name.clone(), source.answer())).collect()
    }
}

impl SourceSurvey {
    fn ask_for_metadata(&mut self, is_thorough: bool, sites: &Sites) {
        let lifetime = match &self.layout {
            Some(layout) if !self.has_trouble => layout.lifetime,
            _ => TROUBLED_METADATA_INTERVAL,
        };
        if is_thorough {
            self.metadata.recall();
        } else if self.asked_at.is_some_and(|at| at.elapsed() < lifetime) {
            return;
        }
        self.asked_at = Some(Instant::now());
        self.metadata.send(Layout::find(self.input.clone(), sites.clone()));
    }

    fn adopt_metadata(&mut self, is_thorough: bool, waits: &Waits) {
        let Some(layout) = self.metadata.take_answer() else {
            if is_thorough {
                self.layout = None;
                self.lines.clear();
            }
            return;
        };
        let wait = format!("a topic of source {}", self.input.name);
        match &layout.missing {
            Some(missing) => waits.begin(&wait, &format!("{missing} does not exist")),
            None => waits.end(&wait),
        }
        if self.layout.as_ref().is_none_or(|old| old.partitions != layout.partitions || old.sites != layout.sites) {
            self.draw_lines(&layout);
        }
        self.layout = Some(layout);
    }

    fn draw_lines(&mut self, layout: &Layout) {
        let mut led: BTreeMap<i32, Vec<Subscribed>> = BTreeMap::new();
        self.leaderless.clear();
        for subscribed in &layout.partitions {
            let Subscribed { partition, leader, .. } = subscribed;
            match leader {
                Some(broker) => led.entry(broker.id).or_default().push(subscribed.clone()),
                None => {
                    let cause = Error::outage(format!("{partition} has no leader"));
                    self.leaderless.push(subscribed.view(None, self.stop_at(partition), cause));
                }
            }
        }
        let mut old_lines = std::mem::take(&mut self.lines);
        for (id, partitions) in led {
            let view = |subscribed: &Subscribed| {
                let address = subscribed.leader.as_ref().map(|broker| format!(" at {}:{}", broker.host, broker.port));
                let cause = Error::outage(format!("broker {id}{} does not answer", address.unwrap_or_default()));
                subscribed.view(layout.sites.get(&id).cloned(), self.stop_at(&subscribed.partition), cause)
            };
            let unanswered: Vec<_> = partitions.iter().map(view).collect();
            let leader = Leader::new(self.input.cluster.clone(), &partitions, unanswered.clone(), self.end_time());
            // The errand remembers whether this broker is worth waiting for.
            let mut errand = old_lines.remove(&id).map(|line| line.errand).unwrap_or_default();
            errand.recall();
            self.lines.insert(id, Line { leader: Arc::new(Mutex::new(leader)), errand, unanswered });
        }
    }

    fn end_time(&self) -> Option<tranche_common::Timestamp> {
        match self.input.source.end {
            Some(job::Position::Time(time)) => Some(time),
            _ => None,
        }
    }

    /// A partition that came after the end was pinned has nothing before that end, unless the end is a time.
    fn stop_at(&self, partition: &Partition) -> Option<Offset> {
        let pinned = self.pinned_end.as_ref()?.get(&*partition.topic).and_then(|topic| topic.get(&partition.index));
        pinned.copied().or(self.end_time().is_none().then_some(Offset(0)))
    }

    fn answer(&mut self) -> Result<Vec<PartitionView>> {
        let refusal = self.metadata.failure().filter(|error| !error.kind.is_transient());
        if self.layout.is_none() || refusal.is_some() {
            let silence = || Error::outage(format!("{} does not answer", self.input.kafka()));
            return Err(self.metadata.failure().cloned().unwrap_or_else(silence));
        }
        let mut views = self.leaderless.clone();
        for line in self.lines.values_mut() {
            let unanswered = |errand: &Errand<_>, view: &PartitionView| match errand.failure() {
                Some(error) => PartitionView { offsets: Err(error.clone()), ..view.clone() },
                None => view.clone(),
            };
            match line.errand.take_answer() {
                Some(answered) => views.extend(answered),
                None => views.extend(line.unanswered.iter().map(|view| unanswered(&line.errand, view))),
            }
        }
        self.has_trouble = self.metadata.is_troubled() || views.iter().any(|view| view.offsets.is_err());
        // The remembered layout must not make a cluster that is wholly away look like one that lacks some leaders.
        if let Some(error) = self.metadata.failure().filter(|_| views.iter().all(|view| view.offsets.is_err())) {
            return Err(error.clone());
        }
        views.sort_by(|left, right| left.partition.cmp(&right.partition));
        Ok(views)
    }
}

impl Layout {
    async fn find(input: Input, sites: Sites) -> Result<Self> {
        let metadata = input.metadata().await?;
        let mut located = Vec::new();
        for broker in metadata.brokers.values() {
            located.push(sites.locate(&broker.host, broker.rack.clone()));
        }
        let located = join_all(located).await.into_iter().map(Arc::new);
        let size: usize = metadata.topics.values().map(|topic| topic.partitions.len()).sum();
        Ok(Self {
            partitions: input.subscribed(&metadata),
            sites: metadata.brokers.keys().copied().zip(located).collect(),
            missing: input.first_missing(&metadata),
            lifetime: METADATA_INTERVAL * (1 + size / PARTITIONS_PER_INTERVAL).min(30) as u32,
        })
    }
}
