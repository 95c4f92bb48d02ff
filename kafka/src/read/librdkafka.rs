//! The reader that goes through librdkafka. Its consumer lives, blocks and is dropped on a thread of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use rdkafka::consumer::BaseConsumer;
use tokio::sync::mpsc;
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result, Task};

use super::consumer::{Delivery, RangeConsumer};
use super::cursor::{self, Cursor};
use super::direct::DirectReader;
use super::fetch_limit::FetchLimit;
use super::loss;
use super::reader::RangeReader;
use super::silence::is_compacted_locally;
use crate::Chunk;
use crate::lookup::Lookup;
use crate::native::{self, DropInBackground, ErrorContext};

/// The ranges to read, and where their records go. Closing the channel cancels the rest.
type ReadRequest = (Vec<VecDeque<Cursor>>, mpsc::Sender<Delivery>);

pub(crate) struct RdkafkaReader {
    settings: KafkaSettings,
    lookup: Arc<dyn Lookup>,
    /// What the records of a fetch may take.
    memory: u64,
    /// The thread ends when this sender is dropped.
    requests: Option<std::sync::mpsc::Sender<ReadRequest>>,
    unsent: Vec<VecDeque<Cursor>>,
    /// The ranges that name a topic id or a leader epoch, which librdkafka would not check.
    checked: Vec<Cursor>,
    deliveries: Option<mpsc::Receiver<Delivery>>,
    /// librdkafka does not show why nothing comes, so this reader finishes such ranges, if the settings allow.
    direct: Option<DirectReader>,
    is_handed_over: bool,
}

#[async_trait]
impl RangeReader for RdkafkaReader {
    fn start(&mut self, tasks: &[Task]) {
        (self.deliveries, self.is_handed_over) = (None, false);
        self.unsent = cursor::queues(tasks);
        let cursors = self.unsent.iter().flatten();
        self.checked =
            cursors.filter(|cursor| cursor.topic_id.is_some() || cursor.leader_epoch.is_some()).cloned().collect();
    }

    async fn next(&mut self, chunk: &mut Chunk) -> Result<bool> {
        if let Some(direct) = self.direct.as_mut().filter(|_| self.is_handed_over) {
            return direct.next(chunk).await;
        }
        if !self.unsent.is_empty() {
            self.send_request().await?;
        }
        let Some(deliveries) = &mut self.deliveries else { return Ok(false) };
        match deliveries.recv().await {
            Some(Delivery::Chunk(delivered)) => {
                *chunk = delivered;
                Ok(true)
            }
            Some(Delivery::Done) => {
                if !self.checked.is_empty() {
                    loss::confirm_topics(&*self.lookup, &self.checked).await?;
                }
                self.deliveries = None;
                Ok(false)
            }
            Some(Delivery::Failed(error, cursors)) => {
                if error.kind.is_transient() {
                    loss::confirm(&*self.lookup, &cursors).await?;
                }
                Err(error)
            }
            Some(Delivery::Silent(queues)) => {
                let Some(direct) = &mut self.direct else { return Err(self.explain_silence(&queues).await?) };
                direct.resume(queues);
                self.is_handed_over = true;
                direct.next(chunk).await
            }
            None => {
                self.requests = None;
                Err(Error::retry("the rdkafka reader stopped before the end of its ranges"))
            }
        }
    }
}

impl RdkafkaReader {
    pub fn new(settings: KafkaSettings, lookup: Arc<dyn Lookup>, memory: u64, direct: Option<DirectReader>) -> Self {
        let (unsent, checked) = (Vec::new(), Vec::new());
        Self {
            settings,
            lookup,
            memory,
            requests: None,
            unsent,
            checked,
            deliveries: None,
            direct,
            is_handed_over: false,
        }
    }

    /// A quota's throttle looks the same from here, so even a compacted range is never taken to have ended.
    async fn explain_silence(&mut self, queues: &[VecDeque<Cursor>]) -> Result<Error> {
        let cursors = Vec::from_iter(queues.iter().map(|queue| queue[0].clone()));
        loss::confirm(&*self.lookup, &cursors).await?;
        let message = format!("{}: the broker sends nothing", cursors[0].unread());
        Ok(match is_compacted_locally(&self.lookup.topic_config(&cursors[0].partition.topic).await?) {
            true => Error::retry(message)
                .remedy("if compaction has removed these offsets, step over them with `tranche seek`"),
            false => Error::outage(message).remedy("for a remote store, raise fetch.wait.max.ms"),
        })
    }

    async fn send_request(&mut self) -> Result<()> {
        if !self.checked.is_empty() {
            loss::confirm(&*self.lookup, &self.checked).await?;
        }
        let requests = self.requests.take().map_or_else(|| self.spawn(), Ok)?;
        let (deliver, deliveries) = mpsc::channel(2);
        // If the thread is gone, the channel closes with this request, and `next` says so.
        let _ = requests.send((std::mem::take(&mut self.unsent), deliver));
        (self.requests, self.deliveries) = (Some(requests), Some(deliveries));
        Ok(())
    }

    fn spawn(&self) -> Result<std::sync::mpsc::Sender<ReadRequest>> {
        let mut config = native::consumer_config(&self.settings);
        // librdkafka assigns partitions only within a group. The consumer never joins the group, or commits to it.
        config.set("group.id", "tranche-reader");
        let (requests, inbox) = std::sync::mpsc::channel::<ReadRequest>();
        let mut limit = FetchLimit::new(&self.settings, self.memory);
        let serve = move || {
            let mut connect = |limit: &mut FetchLimit| -> Result<DropInBackground<BaseConsumer<ErrorContext>>> {
                config.set("fetch.max.bytes", limit.renew().to_string());
                native::create(&config, ErrorContext::default()).map(DropInBackground::new)
            };
            let mut consumer = connect(&mut limit);
            for (mut queues, deliver) in inbox {
                while !queues.is_empty() {
                    if limit.is_stale() {
                        consumer = connect(&mut limit);
                    }
                    queues = match &consumer {
                        Ok(consumer) => RangeConsumer::new(consumer, &mut limit, queues, &deliver).run(),
                        Err(error) => {
                            let _ = deliver.blocking_send(Delivery::Failed(error.clone(), Vec::new()));
                            Vec::new()
                        }
                    };
                }
            }
        };
        let thread = std::thread::Builder::new().name("kafka-reader".into()).spawn(serve);
        thread
            .map(|_| requests)
            .map_err(|error| Error::retry(format!("cannot start the rdkafka reader's thread: {error}")))
    }
}
