//! The reader that sends Fetch requests itself.
//!
//! The reader holds one response that is being decoded, and at most [`MAX_FETCHES`] more that are on their way,
//! whatever the number of partitions and the size of their ranges.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::messages::fetch_response::PartitionData;
use tranche_common::{Result, Task};

use super::partition::{Fetched, PartitionRead, ReadStep, ResponseSpace};
use super::reader::RangeReader;
use super::sizing::FetchSizes;
use super::{cursor, loss};
use crate::Chunk;
use crate::batch::Decompressor;
use crate::lookup::Lookup;
use crate::wire::{Address, Client, Fetch, PartitionFetch};

/// Each fetch goes to a different broker.
const MAX_FETCHES: usize = 4;
/// A range's records exist already, so a broker waits only while it catches up after an election.
const BROKER_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct DirectReader {
    client: Client,
    lookup: Arc<dyn Lookup>,
    partitions: Vec<PartitionRead>,
    /// The brokers of the fetches in `in_flight` and `arrived`.
    busy: Vec<Address>,
    in_flight: FuturesUnordered<BoxFuture<'static, Response>>,
    arrived: VecDeque<Response>,
    decoding: VecDeque<Fetched>,
    sizes: FetchSizes,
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
        let now = Instant::now();
        self.partitions = cursor::queues(tasks).into_iter().map(|cursors| PartitionRead::new(cursors, now)).collect();
        self.busy.clear();
        self.in_flight.clear();
        self.arrived.clear();
        self.decoding.clear();
    }

    async fn next(&mut self, chunk: &mut Chunk) -> Result<bool> {
        loop {
            // Polling sends each new request, and drains the sockets while records are being decoded.
            while let Poll::Ready(Some(response)) = futures::poll!(self.in_flight.next()) {
                self.arrived.push_back(response);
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
                return Ok(false);
            }
            self.check_loss().await?;
            self.route().await?;
            self.send_fetches();
            if self.decoding.is_empty() && self.arrived.is_empty() {
                self.wait().await;
            }
        }
    }
}

impl DirectReader {
    pub fn new(client: Client, lookup: Arc<dyn Lookup>) -> Self {
        Self {
            decompressor: Decompressor::new(client.config().max_response_bytes),
            client,
            lookup,
            partitions: Vec::new(),
            busy: Vec::new(),
            in_flight: FuturesUnordered::new(),
            arrived: VecDeque::new(),
            decoding: VecDeque::new(),
            sizes: FetchSizes::new(),
        }
    }

    fn accept(&mut self, Response { fetch, places, answers }: Response) -> Result<()> {
        self.busy.retain(|busy| *busy != fetch.leader);
        match answers {
            Ok(answers) => {
                let mut used = 0;
                for ((&place, wanted), data) in places.iter().zip(&fetch.requested).zip(answers) {
                    let space = match used {
                        0 => ResponseSpace::Unlimited,
                        _ if used + wanted.max_bytes <= fetch.max_bytes => ResponseSpace::Asked(wanted.max_bytes),
                        _ => ResponseSpace::Reduced,
                    };
                    used += data.as_ref().and_then(|data| data.records.as_ref()).map_or(0, |records| records.len());
                    let fetched = self.partitions[place].answered(data, space, self.client.config().read_committed)?;
                    if let Some(fetched) = fetched {
                        self.sizes.learn(&fetched.cursor.partition, &fetched.segment.extent());
                        self.decoding.push_back(fetched);
                    }
                }
            }
            Err(error) => {
                // The leader's other partitions would only fail in the same way, one time-out after another.
                for partition in &mut self.partitions {
                    if let ReadStep::Fetch(route) | ReadStep::InFlight(route) = &partition.step
                        && route.leader == fetch.leader
                    {
                        partition.fail(error.clone(), ReadStep::Route)?;
                    }
                }
            }
        }
        for partition in places.iter().map(|&place| &self.partitions[place]).filter(|partition| partition.has_failed())
        {
            self.client.forget(&partition.cursor().partition.topic);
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

    async fn route(&mut self) -> Result<()> {
        let places = self.due(|step| matches!(step, ReadStep::Route(_)));
        let names: Vec<_> = places.iter().map(|&place| self.partitions[place].cursor().partition.clone()).collect();
        let routes = self.client.routes(&names).await;
        places.into_iter().zip(routes).try_for_each(|(place, route)| self.partitions[place].routed(route))
    }

    /// Makes a request for each broker that has partitions waiting and no request out.
    fn send_fetches(&mut self) {
        while self.busy.len() < MAX_FETCHES {
            let idle_leader = self.partitions.iter().find_map(|partition| match &partition.step {
                ReadStep::Fetch(route) if !self.busy.contains(&route.leader) => Some(route.leader.clone()),
                _ => None,
            });
            let Some(leader) = idle_leader else { return };
            self.busy.push(leader.clone());
            let (places, fetch) = self.plan_fetch(leader);
            let client = self.client.clone();
            let response = async move { Response { answers: fetch.send(&client).await, fetch, places } };
            self.in_flight.push(response.boxed());
        }
    }

    /// Takes the leader's partitions in order for as long as they are expected to fit. The first always advances.
    fn plan_fetch(&mut self, leader: Address) -> (Vec<usize>, Fetch) {
        let (config, count) = (self.client.config(), self.partitions.len());
        let (mut places, mut requested, mut expected) = (Vec::new(), Vec::new(), 0);
        for (place, partition) in self.partitions.iter_mut().enumerate() {
            let ReadStep::Fetch(route) = &partition.step else { continue };
            if route.leader != leader {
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
        (places, Fetch { leader, requested, max_bytes: config.fetch_bytes, max_wait: BROKER_WAIT })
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
