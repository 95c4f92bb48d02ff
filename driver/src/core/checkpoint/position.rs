//! How far a job has come in one partition.

use serde::{Deserialize, Serialize};
use tranche_common::{LetteredOffsets, Offset, Partition, Timestamp, TopicId};

/// `[from, until)`.
pub type Span = (Offset, Offset);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub partition: Partition,
    pub topic_id: Option<TopicId>,
    /// Every offset below this is committed, or recorded as lost.
    pub next: Offset,
    /// Of the last record before `next`.
    pub leader_epoch: Option<i32>,
    pub max_event_time: Option<Timestamp>,
    /// Pieces of a split range, beyond `next`, that a settled batch had committed. Reading one again would double it.
    pub committed_ahead: Vec<Span>,
    /// The records whose dead letters a settled batch committed, although not its output.
    pub lettered: LetteredOffsets,
    /// The ranges of such a batch, where its markers did not list the records.
    pub dead_lettered: Vec<Span>,
    /// When the job last read from it, or first saw it. Only with an event time.
    pub quiet_since: Option<Timestamp>,
}

impl Position {
    pub fn new(partition: Partition, topic_id: Option<TopicId>, next: Offset) -> Self {
        Self {
            partition,
            topic_id,
            next,
            leader_epoch: None,
            max_event_time: None,
            committed_ahead: Vec::new(),
            lettered: LetteredOffsets::default(),
            dead_lettered: Vec::new(),
            quiet_since: None,
        }
    }

    /// Steps over everything below `offset`, and keeps what is known of the rest.
    pub fn skip_to(&mut self, offset: Offset) {
        self.finish((self.next, offset), None);
    }

    /// After a seek. Only one that goes back asks for what a settled batch has committed to be written again.
    #[must_use]
    pub fn moved_to(&self, mut new: Self) -> Self {
        if new.next >= self.next && new.topic_id == self.topic_id {
            new.committed_ahead.clone_from(&self.committed_ahead);
            new.lettered.clone_from(&self.lettered);
            new.dead_lettered.clone_from(&self.dead_lettered);
            new.skip_to(new.next);
        }
        new
    }

    /// Marks a range as done with. Ranges may come in any order.
    pub(crate) fn finish(&mut self, (from, until): Span, leader_epoch: Option<i32>) {
        if from > self.next {
            let place = self.committed_ahead.partition_point(|span| span.0 < from);
            self.committed_ahead.insert(place, (from, until));
            return;
        }
        if until > self.next {
            (self.next, self.leader_epoch) = (until, leader_epoch);
        }
        while self.committed_ahead.first().is_some_and(|span| span.0 <= self.next) {
            (self.next, self.leader_epoch) = (self.next.max(self.committed_ahead.remove(0).1), None);
        }
        self.lettered.forget_before(self.next);
        self.dead_lettered.retain(|span| span.1 > self.next);
    }

    /// Where the next range must end, so that it lies wholly inside or outside each span that settling left.
    pub(crate) fn next_boundary(&self) -> Option<Offset> {
        let spans = self.committed_ahead.iter().chain(&self.dead_lettered);
        spans.flat_map(|&(from, until)| [from, until]).filter(|&edge| edge > self.next).min()
    }

    pub(crate) fn is_dead_lettered(&self, offset: Offset) -> bool {
        self.dead_lettered.iter().any(|&(from, until)| (from..until).contains(&offset))
    }
}

/// Input that the job stepped over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub time: Timestamp,
    pub partition: Partition,
    pub cause: LossCause,
    pub from: Offset,
    /// Equal to `from` where nobody can tell how much was lost.
    pub until: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    Expired,
    Recreated,
    Rewritten,
    Deleted,
    /// Only some lanes of a shuffled batch wrote their output, and the others could not be run again.
    Abandoned,
}
