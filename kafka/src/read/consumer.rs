//! Makes a librdkafka consumer, which follows partitions for ever, read ranges. Every call blocks.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::sync::mpsc;
use tranche_common::{Error, Offset, Result};

use super::cursor::Cursor;
use super::events::{Event, EventQueue, Message};
use super::fetch_limit::FetchLimit;
use super::loss::STALL_LIMIT;
use crate::batch::CORRUPT_LOG;
use crate::native::{ErrorContext, native_error};
use crate::{Chunk, TopicPartition};

const POLL_WAIT: Duration = Duration::from_millis(50);
const WIDEN_AFTER: Duration = Duration::from_secs(2);

pub(super) enum Delivery {
    Chunk(Chunk),
    Done,
    /// With the ranges that are unfinished, which may turn out to be lost.
    Failed(Error, Vec<Cursor>),
    /// Nothing has come for these ranges for long, not even an error.
    Silent(Vec<VecDeque<Cursor>>),
}

pub(super) struct RangeConsumer<'a> {
    consumer: &'a BaseConsumer<ErrorContext>,
    limit: &'a mut FetchLimit,
    deliver: &'a mpsc::Sender<Delivery>,
    queues: Vec<VecDeque<Cursor>>,
    /// The place in `queues` of each partition that is unfinished.
    places: HashMap<TopicPartition, usize>,
    /// Messages come in runs from one partition. This is the place of the current run, whose records are in `chunk`.
    run: usize,
    chunk: Chunk,
    is_silent: bool,
}

impl<'a> RangeConsumer<'a> {
    pub fn new(
        consumer: &'a BaseConsumer<ErrorContext>,
        limit: &'a mut FetchLimit,
        queues: Vec<VecDeque<Cursor>>,
        deliver: &'a mpsc::Sender<Delivery>,
    ) -> Self {
        let places = queues.iter().enumerate().map(|(place, queue)| (queue[0].partition.clone(), place)).collect();
        Self { consumer, limit, deliver, queues, places, run: 0, chunk: Chunk::default(), is_silent: false }
    }

    /// Gives the ranges that are left for a consumer with another fetch limit.
    pub fn run(mut self) -> Vec<VecDeque<Cursor>> {
        let outcome = self.read_all();
        self.queues.retain(|queue| !queue.is_empty());
        let unfinished = Vec::from_iter(self.queues.iter().map(|queue| queue[0].clone()));
        // Unassigning fails only if the client is closing, or if assigning failed too.
        let _ = list(&unfinished).map(|list| self.consumer.incremental_unassign(&list));
        let end = match outcome {
            Ok(()) if self.is_silent => Delivery::Silent(self.queues),
            Ok(()) if !unfinished.is_empty() => return self.queues,
            Ok(()) => Delivery::Done,
            Err(error) => Delivery::Failed(error, unfinished),
        };
        let _ = self.deliver.blocking_send(end);
        Vec::new()
    }

    fn read_all(&mut self) -> Result<()> {
        let events = EventQueue::of(self.consumer).ok_or_else(|| Error::bug("the consumer has no queue"))?;
        self.consumer.context().take();
        self.consumer.incremental_assign(&list(self.queues.iter().map(|queue| &queue[0]))?).map_err(cannot_assign)?;
        let mut quiet_since = None;
        while !(self.places.is_empty() || (self.chunk.records.is_empty() && self.limit.is_stale())) {
            let has_advanced = match events.poll(POLL_WAIT) {
                Some(Event::Message(message)) => self.take(&message)?,
                Some(Event::Report { code, reason, place }) => self.handle_report(code, &reason, place)?,
                Some(Event::Other) | None => false,
            };
            if has_advanced {
                quiet_since = None;
                continue;
            }
            match quiet_since.get_or_insert_with(Instant::now).elapsed() {
                _ if self.deliver.is_closed() => return Err(cancelled()),
                quiet if quiet > STALL_LIMIT => return self.end_stalled(),
                quiet if quiet < WIDEN_AFTER => {}
                _ if self.chunk.records.is_empty() => self.limit.widen(),
                _ => self.flush()?,
            }
        }
        Ok(())
    }

    fn take(&mut self, message: &Message) -> Result<bool> {
        let is_in_run = self.queues[self.run].front().is_some_and(|Cursor { partition, .. }| {
            partition.index == message.partition() && partition.topic.as_bytes() == message.topic()
        });
        if !is_in_run
            && !self.switch_to(&TopicPartition::new(String::from_utf8_lossy(message.topic()), message.partition()))?
        {
            return Ok(false);
        }
        let (cursor, offset) = (&mut self.queues[self.run][0], message.offset());
        if offset < cursor.position {
            return Ok(false);
        }
        if offset < cursor.until {
            message.copy_to(&mut self.chunk);
        }
        (cursor.position, cursor.leader_epoch) = (offset.next(), message.leader_epoch());
        if cursor.position >= cursor.until {
            self.chunk.leader_epoch = cursor.leader_epoch;
            self.finish_task()?;
        } else if self.chunk.is_full() {
            self.flush()?;
        }
        Ok(true)
    }

    fn handle_report(
        &mut self,
        code: RDKafkaErrorCode,
        reason: &str,
        place: Option<(TopicPartition, Offset)>,
    ) -> Result<bool> {
        use RDKafkaErrorCode::*;
        match (code, place) {
            (PartitionEOF, Some((partition, end))) => {
                // The range ends in a gap, so the epoch at its end stays unknown.
                let is_finished = self.switch_to(&partition)? && end >= self.queues[self.run][0].until;
                if is_finished {
                    self.finish_task()?;
                }
                Ok(is_finished)
            }
            (GroupAuthorizationFailed, _) => Ok(false),
            (TopicAuthorizationFailed, Some((partition, _))) => Err(native_error(code, partition)),
            (TopicAuthorizationFailed, None) => {
                let topics = BTreeSet::from_iter(self.places.keys().map(|partition| &*partition.topic));
                Err(native_error(code, format_args!("reading {}", Vec::from_iter(topics).join(", "))))
            }
            // Going on after any of these would step over records.
            (BadMessage | BadCompression | NotImplemented | Fatal, _) => Err(Error::retry(reason)),
            (InvalidMessage, Some((partition, offset))) => {
                Err(Error::retry(format!("{partition} at offset {offset}: {reason}")).remedy(CORRUPT_LOG))
            }
            (_, Some((partition, _))) if self.places.contains_key(&partition) => {
                Err(Error::outage(format!("cannot read {partition}: {reason}")))
            }
            _ => {
                self.consumer.context().record(code, reason);
                self.consumer.context().take_fatal().map_or(Ok(false), Err)
            }
        }
    }

    /// Gives `false` for a partition that is not being read.
    fn switch_to(&mut self, partition: &TopicPartition) -> Result<bool> {
        let Some(&place) = self.places.get(partition) else { return Ok(false) };
        if place != self.run && !self.chunk.records.is_empty() {
            self.flush()?;
        }
        self.run = place;
        Ok(true)
    }

    fn flush(&mut self) -> Result<()> {
        let chunk = Chunk { task: self.queues[self.run][0].task, ..std::mem::take(&mut self.chunk) };
        self.limit.learn(&chunk);
        self.deliver.blocking_send(Delivery::Chunk(chunk)).map_err(|_| cancelled())
    }

    /// Unassigning also discards what librdkafka has fetched past the range.
    fn finish_task(&mut self) -> Result<()> {
        self.flush()?;
        let queue = &mut self.queues[self.run];
        let finished = queue.pop_front().expect("a run belongs to a task");
        self.consumer.incremental_unassign(&list([&finished])?).map_err(cannot_assign)?;
        match queue.front() {
            Some(next) => self.consumer.incremental_assign(&list([next])?).map_err(cannot_assign)?,
            None => drop(self.places.remove(&finished.partition)),
        }
        Ok(())
    }

    fn end_stalled(&mut self) -> Result<()> {
        let Some(why) = self.consumer.context().take() else {
            self.is_silent = true;
            return self.flush_if_any();
        };
        Err(self.queues.iter().find_map(VecDeque::front).map_or(why.clone(), |cursor| why.context(cursor.unread())))
    }

    fn flush_if_any(&mut self) -> Result<()> {
        if self.chunk.records.is_empty() { Ok(()) } else { self.flush() }
    }
}

fn list<'a>(cursors: impl IntoIterator<Item = &'a Cursor>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for Cursor { partition, position, .. } in cursors {
        let mut entry = list.add_partition(&partition.topic, partition.index);
        entry.set_offset(rdkafka::Offset::Offset(position.0)).map_err(cannot_assign)?;
    }
    Ok(list)
}

fn cannot_assign(error: KafkaError) -> Error {
    Error::retry(format!("librdkafka cannot change what it reads: {error}"))
}

fn cancelled() -> Error {
    Error::fenced("the ranges are no longer wanted")
}
