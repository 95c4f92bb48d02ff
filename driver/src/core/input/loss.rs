//! Input that is gone before the job has read it.

use std::time::Duration;

use tranche_common::{Error, Offset};

use super::partition::PartitionState;
use super::watch::{Availability, PartitionWatch};
use crate::core::checkpoint::{Checkpoint, Loss, LossCause, Position, Span};
use crate::core::outbox::Outbox;

/// A broker's metadata may lack a topic for a moment.
const MISSING_UNTIL_DELETED: Duration = Duration::from_secs(10);
const LOSSES_NAMED: usize = 5;

/// A loss that a poll suggests.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    /// Among the checkpoint's positions.
    pub index: usize,
    pub cause: LossCause,
    /// Where reading can go on.
    resume_at: Offset,
}

impl Gap {
    pub(super) fn find(index: usize, partition: PartitionState, polled_at: Duration) -> Option<Self> {
        let (position, log) = (partition.position(), partition.log());
        let gap = |cause, resume_at| Some(Self { index, cause, resume_at });
        let offsets = match *partition.availability() {
            Availability::Readable(offsets) => offsets,
            Availability::Missing { since } if polled_at >= since + MISSING_UNTIL_DELETED => {
                return gap(LossCause::Deleted, position.next);
            }
            _ => return None,
        };
        if position.topic_id.zip(log.topic_id).is_some_and(|(read, found)| read != found) {
            return gap(LossCause::Recreated, offsets.earliest);
        }
        let agrees_until = log.diverges_at.map_or(offsets.high_watermark, |end| end.min(offsets.high_watermark));
        if agrees_until < position.next {
            return gap(LossCause::Rewritten, agrees_until.max(offsets.earliest));
        }
        // What expires beyond the source's `end` was never going to be read.
        let resume_at = log.stop_at.map_or(offsets.earliest, |stop_at| stop_at.min(offsets.earliest));
        gap(LossCause::Expired, resume_at).filter(|_| position.next < resume_at)
    }

    /// Moves the partition's position past the gap, and records the loss.
    pub(super) fn skip(&self, watch: &mut PartitionWatch, checkpoint: &mut Checkpoint, out: &mut Outbox) {
        out.fault(format!("skipping lost input: {}", self.describe(checkpoint)));
        let Position { partition, next: from, max_event_time, committed_pieces, .. } =
            checkpoint.positions[self.index].clone();
        let until = match self.cause {
            LossCause::Expired => self.resume_at,
            LossCause::Recreated | LossCause::Rewritten => from,
            LossCause::Deleted | LossCause::Abandoned => from.plus(watch.lag(from)),
        };
        if matches!(self.cause, LossCause::Recreated | LossCause::Rewritten) {
            let fresh = Position::new(partition.clone(), watch.log().topic_id, self.resume_at);
            checkpoint.set_position(Position { max_event_time, ..fresh });
        } else {
            checkpoint.finish_range(self.index, (from, until), None);
        }
        watch.on_loss_skipped(self.cause);
        for (from, until) in without((from, until), &committed_pieces) {
            let partition = partition.clone();
            checkpoint.record_loss(Loss { time: out.wall(), partition, cause: self.cause, from, until });
        }
    }

    fn describe(&self, checkpoint: &Checkpoint) -> String {
        let Position { partition, next, .. } = &checkpoint.positions[self.index];
        let resume_at = self.resume_at;
        match self.cause {
            LossCause::Expired => format!("offsets [{next}, {resume_at}) of {partition} expired before they were read"),
            LossCause::Recreated => format!("{partition} was recreated after the job had read it to offset {next}"),
            LossCause::Rewritten => {
                format!("the log of {partition} was cut back to offset {resume_at}, and the job is at offset {next}")
            }
            LossCause::Deleted | LossCause::Abandoned => {
                format!("{partition} was deleted with the job at offset {next}")
            }
        }
    }
}

/// `gaps` is not empty.
pub fn lost_input_error(gaps: &[&Gap], checkpoint: &Checkpoint) -> Error {
    let named: Vec<String> = gaps.iter().take(LOSSES_NAMED).map(|gap| gap.describe(checkpoint)).collect();
    let others = gaps.len().checked_sub(LOSSES_NAMED + 1).map(|more| format!("; and {} more partitions", more + 1));
    let step = match gaps[0].cause {
        LossCause::Expired => "step over it with `tranche seek JOB.toml --to available --yes`",
        LossCause::Deleted => "remove the topic from the job, or create it and run `tranche seek`",
        _ => "choose where to go on with `tranche seek JOB.toml --to earliest --yes`, or another position",
    };
    Error::lost_input(format!("input is lost: {}{}", named.join("; "), others.unwrap_or_default()))
        .remedy(format!("{step}; or set on_data_loss = \"skip\" on the source"))
}

/// Whether `partition` belongs to a topic that was recreated with fewer partitions, so that its position means nothing.
/// `previous` is the partition that is sorted before it.
pub fn is_left_over(partition: PartitionState, previous: PartitionState) -> bool {
    let is_missing =
        |state: PartitionState| matches!(state.availability(), Availability::Missing { .. } | Availability::Ignored);
    let (old, new) = (partition.position(), previous.position());
    is_missing(partition)
        && !is_missing(previous)
        && old.topic_id.zip(new.topic_id).is_some_and(|(old, new)| old != new)
        && (&old.partition.source, &old.partition.topic) == (&new.partition.source, &new.partition.topic)
}

/// What is left of a lost span without the pieces that a settled batch committed, which are in order and begin after
/// the span does. An empty span stays, since it still records its cause.
fn without((mut from, until): Span, committed: &[Span]) -> Vec<Span> {
    let mut left = Vec::new();
    for piece in committed.iter().filter(|piece| piece.0 < until) {
        left.extend((from < piece.0).then_some((from, piece.0)));
        from = piece.1;
    }
    left.extend((from < until || left.is_empty()).then_some((from, until)));
    left
}
