//! Polls which partitions every source has, and how far each can be read.
//!
//! An ordinary poll is one request to each leader. Metadata is refreshed in the background, and serves a later poll.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::Mutex;
use tranche_common::job::{self, PerPartition, Schedule};
use tranche_common::{Error, Offset, Partition, Result};

use super::leader::LeaderOffsets;
use super::request::{BackgroundRequest, wait_for_replies};
use super::source::{KafkaSource, SubscribedPartition};
use crate::core::{Checkpoint, PartitionView, PolledOffsets, Site};
use crate::shell::hosts::HostResolver;
use crate::shell::outages::Outages;
use crate::stored::Stored;

/// How long the slowest leader may keep the others' records waiting.
const GRACE: Duration = Duration::from_millis(250);
const THOROUGH_GRACE: Duration = Duration::from_secs(3);
const METADATA_INTERVAL: Duration = Duration::from_millis(900);
const UNHEALTHY_METADATA_INTERVAL: Duration = Duration::from_millis(200);
/// A pattern is matched against a whole cluster's metadata, so a large one is asked less often.
const PARTITIONS_PER_INTERVAL: usize = 2000;

pub(crate) struct OffsetPoller {
    sources: Vec<SourcePoller>,
    hosts: HostResolver,
    outages: Outages,
    retries: u32,
    backoff: Duration,
}

struct SourcePoller {
    source: KafkaSource,
    pinned_end: Option<PerPartition<Offset>>,
    metadata: Option<SourceMetadata>,
    metadata_request: BackgroundRequest<SourceMetadata>,
    asked_at: Option<Instant>,
    /// By broker id.
    leaders: BTreeMap<i32, LeaderPoller>,
    leaderless: Vec<PartitionView>,
    is_unhealthy: bool,
}

#[derive(PartialEq)]
struct SourceMetadata {
    partitions: Vec<SubscribedPartition>,
    sites: BTreeMap<i32, Arc<Site>>,
    missing: Option<String>,
    lifetime: Duration,
}

/// Polls the partitions that one broker leads.
struct LeaderPoller {
    offsets: Arc<Mutex<LeaderOffsets>>,
    request: BackgroundRequest<Vec<PartitionView>>,
    /// What is reported for the partitions while the broker does not answer.
    unanswered: Vec<PartitionView>,
}

impl OffsetPoller {
    pub fn new(
        sources: &[KafkaSource],
        stored: &Stored,
        schedule: &Schedule,
        hosts: HostResolver,
        outages: Outages,
    ) -> Self {
        let sources = sources.iter().map(|source| SourcePoller {
            source: source.clone(),
            pinned_end: stored.sources.get(&*source.name).and_then(|started| Some(started.end.clone()?.offsets)),
            metadata: None,
            metadata_request: BackgroundRequest::default(),
            asked_at: None,
            leaders: BTreeMap::new(),
            leaderless: Vec::new(),
            is_unhealthy: false,
        });
        Self {
            sources: sources.collect(),
            hosts,
            outages,
            retries: schedule.offset_retries,
            backoff: schedule.offset_backoff,
        }
    }

    /// With `positions` the poll is thorough: it uses nothing cached, and checks their leader epochs.
    pub async fn poll(&mut self, positions: Option<Arc<Checkpoint>>) -> PolledOffsets {
        let is_thorough = positions.is_some();
        let needs_metadata = is_thorough || self.sources.iter().all(|poller| poller.metadata.is_none());
        for poller in &mut self.sources {
            poller.ask_for_metadata(is_thorough, &self.hosts);
        }
        if needs_metadata {
            wait_for_replies(
                self.sources.iter_mut().map(|poller| &mut poller.metadata_request).collect(),
                THOROUGH_GRACE,
            )
            .await;
        }
        let mut requests = Vec::new();
        for poller in &mut self.sources {
            poller.adopt_metadata(is_thorough, &self.outages);
            for leader in poller.leaders.values_mut() {
                if is_thorough {
                    leader.request.cancel();
                }
                let (offsets, positions, retries, backoff) =
                    (leader.offsets.clone(), positions.clone(), self.retries, self.backoff);
                leader
                    .request
                    .send(async move { offsets.lock().await.poll(positions.as_deref(), retries, backoff).await });
                requests.push(&mut leader.request);
            }
        }
        wait_for_replies(requests, if needs_metadata { THOROUGH_GRACE } else { GRACE }).await;
        self.sources.iter_mut().map(|poller| (poller.source.name.clone(), poller.views())).collect()
    }
}

impl SourcePoller {
    fn ask_for_metadata(&mut self, is_thorough: bool, hosts: &HostResolver) {
        let lifetime = match &self.metadata {
            Some(metadata) if !self.is_unhealthy => metadata.lifetime,
            _ => UNHEALTHY_METADATA_INTERVAL,
        };
        if is_thorough {
            self.metadata_request.cancel();
        } else if self.asked_at.is_some_and(|at| at.elapsed() < lifetime) {
            return;
        }
        self.asked_at = Some(Instant::now());
        self.metadata_request.send(SourceMetadata::find(self.source.clone(), hosts.clone()));
    }

    fn adopt_metadata(&mut self, is_thorough: bool, outages: &Outages) {
        let Some(metadata) = self.metadata_request.take_reply() else {
            if is_thorough {
                self.metadata = None;
                self.leaders.clear();
            }
            return;
        };
        let wait = format!("a topic of source {}", self.source.name);
        match &metadata.missing {
            Some(missing) => outages.begin(&wait, &format!("{missing} does not exist")),
            None => outages.end(&wait),
        }
        if self.metadata.as_ref().is_none_or(|old| old.partitions != metadata.partitions || old.sites != metadata.sites)
        {
            self.group_by_leader(&metadata);
        }
        self.metadata = Some(metadata);
    }

    fn group_by_leader(&mut self, metadata: &SourceMetadata) {
        let mut led: BTreeMap<i32, Vec<SubscribedPartition>> = BTreeMap::new();
        self.leaderless.clear();
        for subscribed in &metadata.partitions {
            let SubscribedPartition { partition, leader, .. } = subscribed;
            match leader {
                Some(broker) => led.entry(broker.id).or_default().push(subscribed.clone()),
                None => {
                    let cause = Error::outage(format!("{partition} has no leader"));
                    self.leaderless.push(subscribed.view(None, self.stop_at(partition), cause));
                }
            }
        }
        let mut old_leaders = std::mem::take(&mut self.leaders);
        for (id, partitions) in led {
            let view = |subscribed: &SubscribedPartition| {
                let address = subscribed.leader.as_ref().map(|broker| format!(" at {}:{}", broker.host, broker.port));
                let cause = Error::outage(format!("broker {id}{} does not answer", address.unwrap_or_default()));
                subscribed.view(metadata.sites.get(&id).cloned(), self.stop_at(&subscribed.partition), cause)
            };
            let unanswered: Vec<_> = partitions.iter().map(view).collect();
            let offsets =
                LeaderOffsets::new(self.source.cluster.clone(), &partitions, unanswered.clone(), self.end_time());
            // The request remembers whether this broker is worth waiting for.
            let mut request = old_leaders.remove(&id).map(|leader| leader.request).unwrap_or_default();
            request.cancel();
            self.leaders.insert(id, LeaderPoller { offsets: Arc::new(Mutex::new(offsets)), request, unanswered });
        }
    }

    fn end_time(&self) -> Option<tranche_common::Timestamp> {
        match self.source.config.end {
            Some(job::Position::Time(time)) => Some(time),
            _ => None,
        }
    }

    /// A partition that came after the end was pinned has nothing before that end, unless the end is a time.
    fn stop_at(&self, partition: &Partition) -> Option<Offset> {
        let pinned = self.pinned_end.as_ref()?.get(&*partition.topic).and_then(|topic| topic.get(&partition.index));
        pinned.copied().or(self.end_time().is_none().then_some(Offset(0)))
    }

    fn views(&mut self) -> Result<Vec<PartitionView>> {
        let refusal = self.metadata_request.failure().filter(|error| !error.kind.is_transient());
        if self.metadata.is_none() || refusal.is_some() {
            let silence = || Error::outage(format!("{} does not answer", self.source.cluster_name()));
            return Err(self.metadata_request.failure().cloned().unwrap_or_else(silence));
        }
        let mut views = self.leaderless.clone();
        for leader in self.leaders.values_mut() {
            let unanswered = |request: &BackgroundRequest<_>, view: &PartitionView| match request.failure() {
                Some(error) => PartitionView { offsets: Err(error.clone()), ..view.clone() },
                None => view.clone(),
            };
            match leader.request.take_reply() {
                Some(answered) => views.extend(answered),
                None => views.extend(leader.unanswered.iter().map(|view| unanswered(&leader.request, view))),
            }
        }
        self.is_unhealthy = self.metadata_request.is_unhealthy() || views.iter().any(|view| view.offsets.is_err());
        // The remembered metadata must not make a cluster that is wholly away look like one that lacks some leaders.
        if let Some(error) = self.metadata_request.failure().filter(|_| views.iter().all(|view| view.offsets.is_err()))
        {
            return Err(error.clone());
        }
        views.sort_by(|left, right| left.partition.cmp(&right.partition));
        Ok(views)
    }
}

impl SourceMetadata {
    async fn find(source: KafkaSource, hosts: HostResolver) -> Result<Self> {
        let metadata = source.metadata().await?;
        let mut located = Vec::new();
        for broker in metadata.brokers.values() {
            located.push(hosts.locate(&broker.host, broker.rack.clone()));
        }
        let located = join_all(located).await.into_iter().map(Arc::new);
        let size: usize = metadata.topics.values().map(|topic| topic.partitions.len()).sum();
        let partitions = source.subscribed(&metadata);
        source.warn_of_missing_ids(&partitions);
        Ok(Self {
            partitions,
            sites: metadata.brokers.keys().copied().zip(located).collect(),
            missing: source.first_missing(&metadata),
            lifetime: METADATA_INTERVAL * (1 + size / PARTITIONS_PER_INTERVAL).min(30) as u32,
        })
    }
}
