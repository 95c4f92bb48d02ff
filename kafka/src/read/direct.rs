//! The reader that sends Fetch requests itself.
//!
//! The reader holds one response that is being decoded, and at most [`MAX_FETCHES`] more that are on their way,
//! whatever the number of partitions and the size of their ranges.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::messages::fetch_response::PartitionData;
use tranche_common::{Error, Result, Task};

use super::cursor::Cursor;
use super::followers::Followers;
use super::partition::{Fetched, PartitionRead, ReadStep, ResponseSpace};
use super::reader::RangeReader;
use super::sizing::FetchSizes;
use super::{cursor, loss};
use crate::Chunk;
use crate::batch::Decompressor;
use crate::lookup::Lookup;
use crate::metadata::present;
use crate::wire::{Address, Client, Fetch, PartitionFetch};

/// Each fetch goes to a different broker.
const MAX_FETCHES: usize = 4;

pub(crate) struct DirectReader {
    client: Client,
    lookup: Arc<dyn Lookup>,
    partitions: Vec<PartitionRead>,
    /// The ranges that name a topic id, which an old broker does not check.
    with_ids: Vec<Cursor>,
    /// The brokers of the fetches in `in_flight` and `arrived`.
    busy: Vec<Address>,
    in_flight: FuturesUnordered<BoxFuture<'static, Response>>,
    arrived: VecDeque<Response>,
    decoding: VecDeque<Fetched>,
    /// Tasks that have ended in a gap. Each gets an empty chunk, since the epoch of its last records may not reach its end.
    gaps: Vec<usize>,
    sizes: FetchSizes,
    followers: Followers,
    decompressor: Decompressor,
}

struct Response {
    fetch: Fetch,
    /// The place in `partitions` of each answer.
    places: Vec<usize>,
    answers: Result<Vec<Option<PartitionData>>>,
}

#[async_trait]
impl RangeReader for DirectReader {
    fn start(&mut self, tasks: &[Task]) {
        self.resume(cursor::queues(tasks));
    }

    async fn next(&mut self, chunk: &mut Chunk) -> Result<bool> {
        loop {
            // Polling sends each new request, and drains the sockets while records are being decoded.
            while let Poll::Ready(Some(response)) = futures::poll!(self.in_flight.next()) {
                self.arrived.push_back(response);
            }
            if let Some(task) = self.gaps.pop() {
                chunk.reset(task);
                return Ok(true);
            }
            if let Some(Fetched { cursor, segment }) = self.decoding.front_mut() {
                chunk.reset(cursor.task);
                if segment.fill(chunk, &mut self.decompressor).map_err(|error| error.context(&cursor.partition))? {
                    self.decoding.pop_front();
                }
                return Ok(true);
            }
            if let Some(response) = self.arrived.pop_front() {
                self.accept(response)?;
            } else if self.partitions.iter().all(|partition| partition.step == ReadStep::Done) {
                self.decompressor.shrink();
                if !self.with_ids.is_empty() && self.client.fetches_by_name() {
                    loss::confirm_topics(&*self.lookup, &std::mem::take(&mut self.with_ids)).await?;
                }
                return Ok(false);
            }
            self.check_loss().await?;
            self.check_silence().await?;
            self.route().await?;
            self.send_fetches();
            if self.decoding.is_empty() && self.arrived.is_empty() && self.gaps.is_empty() {
                self.wait().await;
            }
        }
    }
}

impl DirectReader {
    pub fn new(client: Client, lookup: Arc<dyn Lookup>, rack: Option<&str>) -> Self {
        Self {
            decompressor: Decompressor::new(client.config().max_response_bytes),
            client,
            lookup,
            partitions: Vec::new(),
            with_ids: Vec::new(),
            busy: Vec::new(),
            in_flight: FuturesUnordered::new(),
            arrived: VecDeque::new(),
            decoding: VecDeque::new(),
            gaps: Vec::new(),
            sizes: FetchSizes::new(),
            followers: Followers::new(rack),
        }
    }

    /// Like [`RangeReader::start`], for ranges that may have been begun.
    pub(super) fn resume(&mut self, queues: Vec<VecDeque<Cursor>>) {
        let now = Instant::now();
        self.with_ids = queues.iter().flatten().filter(|cursor| cursor.topic_id.is_some()).cloned().collect();
        self.partitions = queues.into_iter().map(|cursors| PartitionRead::new(cursors, now)).collect();
        self.busy.clear();
        self.in_flight.clear();
        self.arrived.clear();
        self.decoding.clear();
        self.gaps.clear();
    }

    fn accept(&mut self, Response { fetch, places, answers }: Response) -> Result<()> {
        self.busy.retain(|busy| *busy != fetch.broker);
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) => return self.fail_broker(&fetch.broker, &error),
        };
        let mut used = 0;
        for ((&place, wanted), data) in places.iter().zip(&fetch.requested).zip(answers) {
            let space = match used {
                _ if place == places[0] => ResponseSpace::Unlimited,
                _ if used + wanted.max_bytes <= fetch.max_bytes => ResponseSpace::Asked(wanted.max_bytes),
                _ => ResponseSpace::Reduced,
            };
            let bytes = data.as_ref().and_then(|data| data.records.as_ref()).map_or(0, |records| records.len());
            used += bytes;
            let partition = &mut self.partitions[place];
            let is_sound =
                data.as_ref().is_some_and(|data| data.error_code == 0 && data.diverging_epoch.end_offset < 0);
            let chosen = data.as_ref().and_then(|data| present(data.preferred_read_replica.0));
            if partition.follower.is_some() && (!is_sound || used == 0 || chosen.is_some()) {
                self.followers.shun();
                partition.reroute();
            } else if let Some(id) = chosen.filter(|_| is_sound && bytes == 0) {
                self.followers.choose(&wanted.partition, self.client.broker(id));
                match fetch.rack {
                    Some(_) => partition.reroute(),
                    // This leader needs no rack to name a follower, so it would name one that fails for ever.
                    None => partition.fail(
                        Error::outage(format!("{} is served only by broker {id}", wanted.partition)),
                        ReadStep::Route,
                    )?,
                }
            } else if let Some(fetched) = partition.answered(data, space, self.client.config().read_committed)? {
                self.sizes.learn(&fetched.cursor.partition, &fetched.segment.extent());
                self.decoding.push_back(fetched);
            } else if partition.has_failed() {
                self.client.forget(&wanted.partition.topic);
            }
        }
        Ok(())
    }

    /// The broker's other partitions would only fail in the same way, one time-out after another.
    fn fail_broker(&mut self, broker: &Address, error: &Error) -> Result<()> {
        for partition in self.partitions.iter_mut().filter(|partition| partition.broker() == Some(broker)) {
            self.client.forget(&partition.cursor().partition.topic);
            if partition.follower.is_some() {
                self.followers.shun();
                partition.reroute();
            } else {
                partition.fail(error.clone(), ReadStep::Route)?;
            }
        }
        Ok(())
    }

    /// The places of the partitions that are at a step which `is_at` picks, and whose pause is over.
    fn due(&self, is_at: fn(&ReadStep) -> bool) -> Vec<usize> {
        let now = Instant::now();
        let is_due =
            |partition: &PartitionRead| is_at(&partition.step) && partition.due().is_some_and(|due| due <= now);
        (0..self.partitions.len()).filter(|&place| is_due(&self.partitions[place])).collect()
    }

    async fn check_loss(&mut self) -> Result<()> {
        let places = self.due(|step| matches!(step, ReadStep::CheckLoss(_)));
        if places.is_empty() {
            return Ok(());
        }
        let cursors: Vec<_> = places.iter().map(|&place| self.partitions[place].cursor().clone()).collect();
        let checks = loss::check_loss(&*self.lookup, &cursors).await;
        places.into_iter().zip(checks).try_for_each(|(place, check)| self.partitions[place].loss_checked(check))
    }

    async fn check_silence(&mut self) -> Result<()> {
        for place in self.due(|step| matches!(step, ReadStep::CheckSilence(_))) {
            let partition = &mut self.partitions[place];
            let topic = self.lookup.topic_config(&partition.cursor().partition.topic).await;
            self.gaps.extend(partition.silence_checked(topic)?);
        }
        Ok(())
    }

    async fn route(&mut self) -> Result<()> {
        let places = self.due(|step| matches!(step, ReadStep::Route(_)));
        let names: Vec<_> = places.iter().map(|&place| self.partitions[place].cursor().partition.clone()).collect();
        let routes = self.client.routes(&names).await;
        for ((place, name), route) in places.into_iter().zip(&names).zip(routes) {
            self.partitions[place].follower = self.followers.of(name);
            self.partitions[place].routed(route)?;
        }
        Ok(())
    }

    /// Makes a request for each broker that has partitions waiting and no request out.
    fn send_fetches(&mut self) {
        while self.busy.len() < MAX_FETCHES {
            let waiting = self.partitions.iter().filter(|partition| matches!(partition.step, ReadStep::Fetch(_)));
            let idle = waiting.filter_map(PartitionRead::broker).find(|broker| !self.busy.contains(broker));
            let Some(broker) = idle.cloned() else { return };
            self.busy.push(broker.clone());
            let (places, fetch) = self.plan_fetch(broker);
            let client = self.client.clone();
            let response = async move { Response { answers: fetch.send(&client).await, fetch, places } };
            self.in_flight.push(response.boxed());
        }
    }

    /// Takes the broker's partitions in order for as long as they are expected to fit. The first always advances.
    fn plan_fetch(&mut self, broker: Address) -> (Vec<usize>, Fetch) {
        let (config, count) = (self.client.config(), self.partitions.len());
        let (mut places, mut requested, mut expected) = (Vec::new(), Vec::new(), 0);
        for (place, partition) in self.partitions.iter_mut().enumerate() {
            let ReadStep::Fetch(route) = &partition.step else { continue };
            if partition.broker() != Some(&broker) {
                continue;
            }
            let cursor = partition.cursor();
            let offsets = cursor.position.distance_to(cursor.until);
            let size =
                self.sizes.of(&cursor.partition, offsets, count, partition.too_small, config.partition_fetch_bytes);
            expected += size.expected;
            if expected > config.fetch_bytes && !requested.is_empty() {
                break;
            }
            places.push(place);
            requested.push(PartitionFetch {
                partition: cursor.partition.clone(),
                topic_id: route.topic_id,
                leader_epoch: route.leader_epoch,
                position: cursor.position,
                last_epoch: cursor.leader_epoch,
                max_bytes: size.limit,
            });
            partition.step = ReadStep::InFlight(route.clone());
        }
        // A range's records exist already, so a broker waits only to catch up, or for a remote store.
        let waits = places.iter().map(|&place| self.partitions[place].fetch_wait(config.fetch_wait));
        let (rack, max_wait) = (self.followers.rack(), waits.max().unwrap_or_default());
        (places, Fetch { broker, rack, requested, max_bytes: config.fetch_bytes, max_wait })
    }

    /// Until a response arrives, or a partition's pause is over.
    async fn wait(&mut self) {
        let due = self.partitions.iter().filter_map(PartitionRead::due).min();
        let pause = futures::future::OptionFuture::from(due.map(|due| tokio::time::sleep_until(due.into())));
        tokio::select! {
            Some(response) = self.in_flight.next() => self.arrived.push_back(response),
            Some(()) = pause => {}
            else => {}
        }
    }
}
