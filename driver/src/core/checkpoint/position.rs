//! How far a job has come in one partition.

use serde::{Deserialize, Serialize};
use tranche_common::{Offset, Partition, Timestamp, TopicId};

/// `[from, until)`.
pub type Span = (Offset, Offset);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub partition: Partition,
    pub topic_id: Option<TopicId>,
    /// Every offset below this is committed, or recorded as lost.
    pub next: Offset,
    /// The leader epoch of the last record before `next`.
    pub leader_epoch: Option<i32>,
    pub max_event_time: Option<Timestamp>,
    /// Pieces of a split range, beyond `next`, that a settled batch had committed. Reading one again would double it.
    pub committed_pieces: Vec<Span>,
    /// When the job last read from the partition, or first saw it. Only with an event time.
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
            committed_pieces: Vec::new(),
            quiet_since: None,
        }
    }

    /// Steps over everything below `offset`, and keeps what is known of the rest.
    pub fn skip_to(&mut self, offset: Offset) {
        self.finish((self.next, offset), None);
    }

    /// Whether a seek to `new` keeps what settled batches committed. Only a seek that goes back, or to another topic,
    /// asks for that to be written again.
    pub(super) fn is_continued_by(&self, new: &Self) -> bool {
        new.next >= self.next && new.topic_id == self.topic_id
    }

    /// Marks a range as done with. Ranges may come in any order.
    pub(super) fn finish(&mut self, (from, until): Span, leader_epoch: Option<i32>) {
        if from > self.next {
            let place = self.committed_pieces.partition_point(|span| span.0 < from);
            self.committed_pieces.insert(place, (from, until));
            return;
        }
        if until > self.next {
            (self.next, self.leader_epoch) = (until, leader_epoch);
        }
        while self.committed_pieces.first().is_some_and(|span| span.0 <= self.next) {
            (self.next, self.leader_epoch) = (self.next.max(self.committed_pieces.remove(0).1), None);
        }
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
    /// A batch wrote only part of its output, and the rest could not be run again.
    Abandoned,
}
