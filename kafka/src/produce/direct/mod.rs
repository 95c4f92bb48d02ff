//! A producer on Tranche's own client. It works in its caller's task, so a caller that is ahead of the brokers
//! simply waits.

mod accumulator;
mod batch;
mod coordinator;
mod sender;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use kafka_protocol::messages::InitProducerIdRequest;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tranche_common::{Error, Result};

use self::accumulator::RecordAccumulator;
use self::batch::ProducerIdentity;
use self::coordinator::{Coordinator, INIT_VERSION};
use self::sender::{BatchSender, Until};
use super::errors::explain_transaction_timeout;
use super::options::ProducerOptions;
use super::producer::{ABORT_TIMEOUT, Producer};
use super::records::Records;
use super::retry::Retries;
use crate::wire::{Client, check, is_unreachable};

pub(super) struct DirectProducer {
    accumulator: RecordAccumulator,
    sender: BatchSender,
    /// Absent without a transactional id.
    coordinator: Option<Arc<Mutex<Coordinator>>>,
    /// Adds the last transaction's partitions to this one, while the lane fetches its input.
    adding: JoinSet<Result<()>>,
    transaction_timeout: Duration,
    began: Instant,
    is_reusable: bool,
    /// A broker could not be reached, so an abort would only wait.
    is_cut_off: bool,
}

impl DirectProducer {
    pub async fn open(client: &Client, options: &ProducerOptions, transactional_id: Option<&str>) -> Result<Self> {
        let (coordinator, identity) = match transactional_id {
            Some(id) => {
                let (coordinator, identity) = Coordinator::take_over(client.clone(), id, options).await?;
                (Some(Arc::new(Mutex::new(coordinator))), identity)
            }
            None => (None, Retries::new(options.delivery_timeout).run(|| new_identity(client)).await?),
        };
        Ok(Self {
            accumulator: RecordAccumulator::new(identity, coordinator.is_some(), options),
            sender: BatchSender::new(client.clone(), transactional_id, options),
            coordinator,
            adding: JoinSet::new(),
            transaction_timeout: options.transaction_timeout,
            began: Instant::now(),
            is_reusable: true,
            is_cut_off: false,
        })
    }

    async fn finish_adding(&mut self) -> Result<()> {
        self.adding.join_next().await.map_or(Ok(()), |added| added.map_err(Error::bug)?)
    }

    async fn deliver(&mut self, until: Until) -> Result<()> {
        self.finish_adding().await?;
        let to_add = self.accumulator.take_partitions_to_add();
        if let Some(coordinator) = &self.coordinator
            && !to_add.is_empty()
        {
            coordinator.lock().await.add_partitions(self.accumulator.identity(), &to_add).await?;
        }
        self.sender.send(&mut self.accumulator, until).await
    }

    /// Returns whether the coordinator answered every request. A transaction without partitions is unknown there.
    async fn end(&mut self, commits: bool) -> Result<bool> {
        let Some(coordinator) = &self.coordinator else { return Ok(true) };
        let mut coordinator = coordinator.lock().await;
        if self.accumulator.queues.iter().any(|queue| queue.is_added) {
            coordinator.end(self.accumulator.identity(), commits).await?;
        }
        Ok(!coordinator.has_lost_a_request)
    }

    fn explain(&mut self, error: Error) -> Error {
        self.is_cut_off = is_unreachable(&error);
        if self.coordinator.is_some() {
            explain_transaction_timeout(error, self.began, self.transaction_timeout)
        } else {
            error
        }
    }
}

async fn new_identity(client: &Client) -> Result<ProducerIdentity> {
    let request = |_| InitProducerIdRequest::default().with_transactional_id(None);
    let answer = client.call_any(INIT_VERSION, request).await?;
    check(answer.error_code, "asking for a producer id")?;
    Ok(ProducerIdentity { id: answer.producer_id.0, epoch: answer.producer_epoch })
}

#[async_trait]
impl Producer for DirectProducer {
    fn begin(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_reusable) {
            return Err(Error::bug("a Kafka producer was used again after a failure"));
        }
        self.began = Instant::now();
        self.accumulator.queues.iter_mut().for_each(|queue| (queue.is_added, queue.has_had_ack) = (false, false));
        if let Some(coordinator) = self.coordinator.clone() {
            let (identity, likely) = (self.accumulator.identity(), self.accumulator.take_partitions_to_add());
            if !likely.is_empty() {
                self.adding.spawn(async move { coordinator.lock().await.add_partitions(identity, &likely).await });
            }
        }
        self.accumulator.queues.iter_mut().for_each(|queue| queue.is_written = false);
        Ok(())
    }

    async fn send(&mut self, records: &Records) -> Result<()> {
        self.accumulator.push(records)?;
        if self.accumulator.has_unsent() {
            self.deliver(Until::Sent).await.map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.accumulator.seal_all()?;
        self.deliver(Until::Acknowledged).await.map_err(|error| self.explain(error))
    }

    async fn commit(&mut self) -> Result<()> {
        self.flush().await?;
        let is_all_answered = self.end(true).await.map_err(|error| self.explain(error))?;
        self.is_reusable = is_all_answered && !self.sender.has_lost_a_request;
        Ok(())
    }

    async fn abort(&mut self) {
        self.is_reusable = false;
        if self.is_cut_off {
            return;
        }
        let abort = async {
            self.finish_adding().await?;
            // Before Kafka 3.6, a batch that arrives after the abort opens a transaction that nobody will end.
            if self.coordinator.is_some() && self.sender.drain(&mut self.accumulator.queues).await {
                self.end(false).await?;
            }
            Ok::<_, Error>(())
        };
        if let Ok(Err(error)) = tokio::time::timeout(ABORT_TIMEOUT, abort).await {
            tracing::debug!(%error, "the transaction is left for the next attempt to end");
        }
    }

    fn is_reusable(&self) -> bool {
        self.is_reusable
    }
}
