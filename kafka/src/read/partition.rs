//! One partition in the direct reader: its cursors, its leader, and what each answer does to them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tranche_common::{Backoff, Error, ErrorKind, Offset, Result};

use super::cursor::Cursor;
use super::loss::{self, LOSS_CONFIRMATION_TIME, LossCheck, STALL_LIMIT};
use super::silence::Silence;
use crate::batch::{AbortedTransaction, Segment};
use crate::metadata::{Config, present};
use crate::wire::{Address, Route, fetch_error, is_unreachable};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
const SILENCE_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct PartitionRead {
    /// The first cursor is being read. Empty once the partition is done.
    pub cursors: VecDeque<Cursor>,
    pub step: ReadStep,
    /// A limit that the next batch did not fit in, or zero.
    pub too_small: usize,
    /// Present while `step` leads to a follower, and not to the leader.
    pub follower: Option<Address>,
    failures: Option<Failures>,
    silence: Option<Silence>,
}

/// What the partition needs next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ReadStep {
    /// To have its leader looked up, no sooner than this.
    Route(Instant),
    /// To be checked for loss, no sooner than this.
    CheckLoss(Instant),
    /// To have its silence explained, no sooner than this.
    CheckSilence(Instant),
    Fetch(Route),
    InFlight(Route),
    Done,
}

/// How much a partition could have got of a response.
#[derive(Clone, Copy, Debug)]
pub(super) enum ResponseSpace {
    /// It came first, so its next batch would have been sent whatever its size. An earlier partition that got nothing may
    /// still have had room set aside, for a remote read.
    Unlimited,
    /// As much as was asked for.
    Asked(usize),
    /// Earlier partitions left less than was asked for.
    Reduced,
}

/// Failures since the partition last advanced.
struct Failures {
    since: Instant,
    count: u32,
    suspected_since: Option<Instant>,
}

/// Records that are ready to be decoded.
pub(super) struct Fetched {
    pub cursor: Cursor,
    pub segment: Segment,
}

impl PartitionRead {
    pub fn new(cursors: VecDeque<Cursor>, now: Instant) -> Self {
        Self { cursors, step: ReadStep::Route(now), too_small: 0, follower: None, failures: None, silence: None }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursors[0]
    }

    pub fn due(&self) -> Option<Instant> {
        match self.step {
            ReadStep::Route(due) | ReadStep::CheckLoss(due) | ReadStep::CheckSilence(due) => Some(due),
            _ => None,
        }
    }

    /// The broker that a fetch is due for, or on its way to.
    pub fn broker(&self) -> Option<&Address> {
        let (ReadStep::Fetch(route) | ReadStep::InFlight(route)) = &self.step else { return None };
        Some(self.follower.as_ref().unwrap_or(&route.leader))
    }

    pub fn fetch_wait(&self, usual: Duration) -> Duration {
        self.silence.as_ref().map_or(usual, |silence| silence.wait(usual))
    }

    /// Starts over from the look-up of the leader, with no failure counted.
    pub fn reroute(&mut self) {
        self.step = ReadStep::Route(Instant::now());
    }

    /// Gives the task, if it has ended in a gap.
    pub fn silence_checked(&mut self, topic: Result<Config>) -> Result<Option<usize>> {
        let (silence, task) = (self.silence.as_ref().expect("only a silent partition is examined"), self.cursor().task);
        match topic {
            Ok(topic) if silence.is_gap(self.cursor(), &topic)? => {
                self.finish_range();
                return Ok(Some(task));
            }
            Ok(_) => self.reroute(),
            Err(error) => self.fail(error, ReadStep::Route)?,
        }
        Ok(None)
    }

    pub fn routed(&mut self, route: Result<Route>) -> Result<()> {
        let cursor = self.cursor();
        match route {
            Ok(route) if cursor.topic_id.zip(route.topic_id).is_some_and(|(planned, found)| planned != found) => self
                .fail(Error::outage(format!("topic {} has another id", cursor.partition.topic)), ReadStep::CheckLoss),
            Ok(route) => {
                self.step = ReadStep::Fetch(route);
                Ok(())
            }
            Err(error) => self.fail(error, ReadStep::CheckLoss),
        }
    }

    pub fn loss_checked(&mut self, check: LossCheck) -> Result<()> {
        let failures = self.failures.as_mut().expect("only a partition in trouble is examined");
        let suspected_since = failures.suspected_since.take().unwrap_or_else(Instant::now);
        match check {
            LossCheck::Certain(error) => return Err(error),
            LossCheck::Likely(error) if suspected_since.elapsed() > LOSS_CONFIRMATION_TIME => return Err(error),
            LossCheck::Likely(_) => failures.suspected_since = Some(suspected_since),
            LossCheck::Unknown(_) => {}
            // A broker that has no record of an epoch says that the offset is out of range.
            LossCheck::Intact => self.cursors[0].leader_epoch = None,
        }
        self.step = ReadStep::Route(Instant::now());
        Ok(())
    }

    /// Takes this partition's part of a response.
    pub fn answered(
        &mut self,
        data: Option<PartitionData>,
        space: ResponseSpace,
        read_committed: bool,
    ) -> Result<Option<Fetched>> {
        let ReadStep::InFlight(route) = std::mem::replace(&mut self.step, ReadStep::Done) else {
            return Err(Error::bug("a fetch was answered that was not sent"));
        };
        let cursor = self.cursor().clone();
        let Some(data) = data else {
            self.fail(
                Error::outage(format!("the leader of {} left it out of its answer", cursor.partition)),
                ReadStep::Route,
            )?;
            return Ok(None);
        };
        if let Some(error) = ResponseError::try_from_code(data.error_code) {
            use ResponseError::{InconsistentTopicId, OffsetOutOfRange, UnknownTopicId, UnknownTopicOrPartition};
            let Cursor { partition, position, .. } = &cursor;
            let failure = fetch_error(data.error_code, format_args!("{partition} at offset {position}"));
            match error {
                _ if failure.kind == ErrorKind::Retry => return Err(failure),
                OffsetOutOfRange | UnknownTopicId | UnknownTopicOrPartition | InconsistentTopicId => {
                    self.fail(failure, ReadStep::CheckLoss)?;
                }
                _ => self.fail(failure, ReadStep::Route)?,
            }
            return Ok(None);
        }
        self.step = ReadStep::Fetch(route);
        if let Some(diverged_at) = present(data.diverging_epoch.end_offset).map(Offset) {
            if diverged_at < cursor.position {
                return Err(loss::rewritten(&cursor, diverged_at));
            }
            // This leader never saw the epoch, but it has every record up to the position.
            self.cursors[0].leader_epoch = None;
            return Ok(None);
        }

        let aborted = data.aborted_transactions.iter().flatten().filter(|_| read_committed).map(|aborted| {
            AbortedTransaction { producer_id: aborted.producer_id.0, first_offset: Offset(aborted.first_offset) }
        });
        let segment = Segment::new(data.records.unwrap_or_default(), cursor.position..cursor.until, aborted.collect());
        if let Some(segment) = segment.map_err(|error| error.context(&cursor.partition))? {
            self.advance(&segment);
            return Ok(Some(Fetched { cursor, segment }));
        }
        let end = Offset(if read_committed { data.last_stable_offset } else { data.high_watermark });
        match space {
            ResponseSpace::Asked(limit) if end > cursor.position => self.too_small = limit,
            ResponseSpace::Reduced if end > cursor.position => {}
            _ if end >= cursor.until => {
                let silence = self.silence.get_or_insert_with(Silence::new);
                silence.count_answer();
                let next = if silence.is_suspicious() { ReadStep::CheckSilence } else { ReadStep::Route };
                (self.step, self.failures) = (next(Instant::now() + SILENCE_PAUSE), None);
            }
            _ => {
                let (why, next): (_, fn(_) -> _) = match data.high_watermark >= cursor.until.0 {
                    true => ("a transaction is still open", ReadStep::Route),
                    false => ("the broker sends nothing", ReadStep::CheckLoss),
                };
                self.fail(Error::outage(format!("{}: {why}", cursor.unread())), next)?;
            }
        }
        Ok(None)
    }

    fn advance(&mut self, segment: &Segment) {
        (self.too_small, self.failures, self.silence) = (0, None, None);
        let (cursor, extent) = (&mut self.cursors[0], segment.extent());
        (cursor.position, cursor.leader_epoch) = (extent.next_offset, extent.leader_epoch);
        if cursor.position >= cursor.until {
            self.finish_range();
        }
    }

    fn finish_range(&mut self) {
        self.cursors.pop_front();
        self.silence = None;
        self.step = if self.cursors.is_empty() { ReadStep::Done } else { ReadStep::Route(Instant::now()) };
    }

    /// Goes on with `then` after a pause, or gives the error back if waiting has not helped or cannot.
    pub fn fail(&mut self, error: Error, then: fn(Instant) -> ReadStep) -> Result<()> {
        let now = Instant::now();
        self.silence = None;
        let failures = self.failures.get_or_insert(Failures { since: now, count: 0, suspected_since: None });
        failures.count += 1;
        // The count matters because a reader does nothing while its caller is busy.
        let has_stalled = now - failures.since > STALL_LIMIT && failures.count > 2;
        if !error.kind.is_transient() || has_stalled || is_unreachable(&error) {
            return Err(error);
        }
        tracing::debug!(error = error.message, "a fetch will be tried again");
        self.step = then(now + BACKOFF.wait(failures.count));
        Ok(())
    }

    /// Whether the partition's last step failed, after which its leader may have changed.
    pub fn has_failed(&self) -> bool {
        self.failures.is_some() && self.due().is_some()
    }
}
