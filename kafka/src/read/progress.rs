//! One partition in the direct reader: its cursors, its leader, and what each answer does to them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tranche_common::{Error, Offset, Result};

use super::cursor::Cursor;
use super::loss::{self, DOUBT_LIMIT, Finding, STALL_LIMIT};
use crate::batch::{AbortedTransaction, Segment};
use crate::metadata::present;
use crate::wire::{Route, broker_error};

const BACKOFF: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));

pub(super) struct Progress {
    /// The first is being read. Empty once the partition is done.
    pub cursors: VecDeque<Cursor>,
    pub step: Step,
    /// A limit that the next batch did not fit in, or zero.
    pub too_small: usize,
    trouble: Option<Trouble>,
}

/// What the partition needs next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// To have its leader looked up, no sooner than this.
    Route(Instant),
    /// To be examined for loss, no sooner than this.
    Examine(Instant),
    Fetch(Route),
    Answer(Route),
    Done,
}

/// How much a partition could have got of a response.
#[derive(Clone, Copy, Debug)]
pub(super) enum Room {
    /// None before it got records, so its next batch would have been sent whatever its size.
    Unlimited,
    /// As much as it asked for.
    Asked(usize),
    /// Those before it left less than that.
    Squeezed,
}

/// Failures since the partition last advanced.
struct Trouble {
    since: Instant,
    count: u32,
    doubted_since: Option<Instant>,
}

/// Records that are ready to be decoded.
pub(super) struct Fetched {
    pub cursor: Cursor,
    pub segment: Segment,
}

impl Progress {
    pub fn new(cursors: VecDeque<Cursor>, now: Instant) -> Self {
        Self { cursors, step: Step::Route(now), too_small: 0, trouble: None }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursors[0]
    }

    pub fn due(&self) -> Option<Instant> {
        match self.step {
            Step::Route(due) | Step::Examine(due) => Some(due),
            _ => None,
        }
    }

    pub fn routed(&mut self, route: Result<Route>) -> Result<()> {
        let cursor = self.cursor();
        match route {
            Ok(route) if cursor.topic_id.zip(route.topic_id).is_some_and(|(planned, found)| planned != found) => {
                self.fail(Error::outage(format!("topic {} has another id", cursor.partition.topic)), Step::Examine)
            }
            Ok(route) => {
                self.step = Step::Fetch(route);
                Ok(())
            }
            Err(error) => self.fail(error, Step::Examine),
        }
    }

    pub fn examined(&mut self, finding: Finding) -> Result<()> {
        let trouble = self.trouble.as_mut().expect("only a partition in trouble is examined");
        let doubted_since = trouble.doubted_since.take().unwrap_or_else(Instant::now);
        match finding {
            Finding::Certain(error) => return Err(error),
            Finding::Likely(error) if doubted_since.elapsed() > DOUBT_LIMIT => return Err(error),
            Finding::Likely(_) => trouble.doubted_since = Some(doubted_since),
            Finding::Unknown(_) => {}
            // A broker that has no record of an epoch says that the offset is out of range.
            Finding::Intact => self.cursors[0].leader_epoch = None,
        }
        self.step = Step::Route(Instant::now());
        Ok(())
    }

    /// Takes this partition's part of a response.
    pub fn answered(
        &mut self,
        data: Option<PartitionData>,
        room: Room,
        read_committed: bool,
    ) -> Result<Option<Fetched>> {
        let Step::Answer(route) = std::mem::replace(&mut self.step, Step::Done) else {
            return Err(Error::bug("a fetch was answered that was not sent"));
        };
        let cursor = self.cursor().clone();
        let Some(data) = data else {
            self.fail(
                Error::outage(format!("the leader of {} left it out of its answer", cursor.partition)),
                Step::Route,
            )?;
            return Ok(None);
        };
        if let Some(error) = ResponseError::try_from_code(data.error_code) {
            use ResponseError::{InconsistentTopicId, OffsetOutOfRange, UnknownTopicId, UnknownTopicOrPartition};
            let failure = broker_error(data.error_code, &cursor.partition);
            match error {
                OffsetOutOfRange | UnknownTopicId | UnknownTopicOrPartition | InconsistentTopicId => {
                    self.fail(failure, Step::Examine)?;
                }
                _ => self.fail(failure, Step::Route)?,
            }
            return Ok(None);
        }
        self.step = Step::Fetch(route);
        if let Some(fork) = present(data.diverging_epoch.end_offset).map(Offset) {
            if fork < cursor.position {
                return Err(loss::rewritten(&cursor, fork));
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
        match room {
            Room::Asked(limit) if end > cursor.position => self.too_small = limit,
            Room::Squeezed if end > cursor.position => {}
            _ => {
                let Cursor { partition, position, until, .. } = cursor;
                let is_held = data.high_watermark >= until.0 && end < until;
                let why = if is_held { "a transaction is still open" } else { "the broker sends nothing" };
                let failure = Error::outage(format!("cannot read offsets [{position}, {until}) of {partition}: {why}"));
                self.fail(failure, if data.high_watermark < until.0 { Step::Examine } else { Step::Route })?;
            }
        }
        Ok(None)
    }

    fn advance(&mut self, segment: &Segment) {
        (self.too_small, self.trouble) = (0, None);
        let (cursor, extent) = (&mut self.cursors[0], segment.extent());
        (cursor.position, cursor.leader_epoch) = (extent.next_offset, extent.leader_epoch);
        if cursor.position >= cursor.until {
            self.cursors.pop_front();
            self.step = if self.cursors.is_empty() { Step::Done } else { Step::Route(Instant::now()) };
        }
    }

    /// Goes on with `then` after a pause, or gives the error back if waiting has not helped or cannot.
    pub fn fail(&mut self, error: Error, then: fn(Instant) -> Step) -> Result<()> {
        let now = Instant::now();
        let trouble = self.trouble.get_or_insert(Trouble { since: now, count: 0, doubted_since: None });
        trouble.count += 1;
        // The count matters because a reader does nothing while its caller is busy.
        if !error.kind.is_transient() || (now - trouble.since > STALL_LIMIT && trouble.count > 2) {
            return Err(error);
        }
        tracing::debug!(error = error.message, "a fetch will be tried again");
        self.step = then(now + (BACKOFF.0 * (1 << (trouble.count - 1).min(8))).min(BACKOFF.1));
        Ok(())
    }

    /// Whether the last thing that happened to it was a failure, after which its leader may be another.
    pub fn has_failed(&self) -> bool {
        self.trouble.is_some() && self.due().is_some()
    }
}
