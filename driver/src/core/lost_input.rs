//! Input that is gone before the job has read it, and `on_data_loss`.

use std::time::Duration;

use tranche_common::job::OnDataLoss;
use tranche_common::{Error, Offset, Result};

use super::inputs::{Sight, Watch};
use super::{Core, Loss, LossCause, Position, Span};

/// A broker's metadata may lack a topic for a moment.
const MISSING_UNTIL_DELETED: Duration = Duration::from_secs(10);
const LOSSES_NAMED: usize = 5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    /// Among the checkpoint's positions.
    pub index: usize,
    pub cause: LossCause,
    /// Where reading can go on.
    resume_at: Offset,
}

impl Core {
    /// What the last look suggests. Only a thorough look proves it.
    pub(super) fn gaps(&self) -> Vec<Gap> {
        let pairs = self.working.positions.iter().zip(&self.inputs.watches).enumerate();
        let gap = |(index, (position, watch))| {
            find_gap(position, watch, self.looks.answered.sent_at).map(|(cause, resume_at)| Gap {
                index,
                cause,
                resume_at,
            })
        };
        pairs.filter_map(gap).collect()
    }

    /// Steps over the gaps and records them, or, if a source forbids that, changes nothing.
    pub(super) fn step_over(&mut self, gaps: &[Gap]) -> Result<()> {
        let forbidden: Vec<&Gap> = gaps.iter().filter(|gap| !self.inputs.watches[gap.index].skips_loss()).collect();
        if !forbidden.is_empty() {
            return Err(self.lost_input_error(&forbidden));
        }
        for gap in gaps {
            self.unexplained_losses = 0;
            self.out.fault(format!("skipping lost input: {}", self.describe_gap(gap)));
            let (position, watch) = (&mut self.working.positions[gap.index], &mut self.inputs.watches[gap.index]);
            let (partition, from) = (position.partition.clone(), position.next);
            let (mut until, committed_ahead) = (from, position.committed_ahead.clone());
            watch.diverges_at = None;
            match gap.cause {
                LossCause::Expired => {
                    position.skip_to(gap.resume_at);
                    until = gap.resume_at;
                }
                LossCause::Recreated | LossCause::Rewritten => {
                    let fresh = Position::new(partition.clone(), watch.topic_id, gap.resume_at);
                    *position = Position { max_event_time: position.max_event_time, ..fresh };
                    watch.target = watch.target.and(watch.end);
                }
                LossCause::Deleted | LossCause::Abandoned => {
                    until = from.plus(watch.lag(position));
                    position.skip_to(until);
                    watch.sight = Sight::Ignored;
                }
            }
            for (from, until) in without((from, until), &committed_ahead) {
                let (time, partition) = (self.out.now.wall, partition.clone());
                self.working.record_loss(Loss { time, partition, cause: gap.cause, from, until });
            }
            self.journal.is_dirty = true;
        }
        Ok(())
    }

    /// A topic that was recreated with fewer partitions leaves positions that mean nothing any more.
    pub(super) fn forget_vanished_partitions(&mut self) {
        let is_missing = |watch: &Watch| matches!(watch.sight, Sight::Missing { .. } | Sight::Ignored);
        let mut index = 1;
        while index < self.working.positions.len() {
            let [before, position] = [index - 1, index].map(|index| &self.working.positions[index]);
            let is_same_topic = |(left, right): (&Position, &Position)| {
                (&left.partition.source, &left.partition.topic) == (&right.partition.source, &right.partition.topic)
            };
            let is_other_incarnation = before.topic_id.zip(position.topic_id).is_some_and(|(new, old)| new != old);
            if is_missing(&self.inputs.watches[index])
                && is_other_incarnation
                && is_same_topic((before, position))
                && !is_missing(&self.inputs.watches[index - 1])
            {
                self.working.positions.remove(index);
                self.inputs.watches.remove(index);
            } else {
                index += 1;
            }
        }
    }

    fn lost_input_error(&self, gaps: &[&Gap]) -> Error {
        let named: Vec<String> = gaps.iter().take(LOSSES_NAMED).map(|gap| self.describe_gap(gap)).collect();
        let others = gaps.len().checked_sub(LOSSES_NAMED + 1).map(|more| format!("; and {} more partitions", more + 1));
        let step = match gaps[0].cause {
            LossCause::Expired => "step over it with `tranche seek JOB.toml --to available --yes`",
            LossCause::Deleted => "remove the topic from the job, or create it and run `tranche seek`",
            _ => "choose where to go on with `tranche seek JOB.toml --to earliest --yes`, or another position",
        };
        Error::lost_input(format!("input is lost: {}{}", named.join("; "), others.unwrap_or_default()))
            .remedy(format!("{step}; or set on_data_loss = \"skip\" on the source"))
    }

    fn describe_gap(&self, gap: &Gap) -> String {
        let Position { partition, next, .. } = &self.working.positions[gap.index];
        let resume_at = gap.resume_at;
        match gap.cause {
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

impl Watch {
    pub fn skips_loss(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.on_data_loss == OnDataLoss::Skip)
    }
}

fn find_gap(position: &Position, watch: &Watch, looked_at: Duration) -> Option<(LossCause, Offset)> {
    let offsets = match watch.sight {
        Sight::Readable(offsets) => offsets,
        Sight::Missing { since } if looked_at >= since + MISSING_UNTIL_DELETED => {
            return Some((LossCause::Deleted, position.next));
        }
        _ => return None,
    };
    if position.topic_id.zip(watch.topic_id).is_some_and(|(read, found)| read != found) {
        return Some((LossCause::Recreated, offsets.earliest));
    }
    let agrees_until = watch.diverges_at.map_or(offsets.high_watermark, |end| end.min(offsets.high_watermark));
    if agrees_until < position.next {
        return Some((LossCause::Rewritten, agrees_until.max(offsets.earliest)));
    }
    // What expires beyond the source's `end` was never going to be read.
    let resume_at = watch.stop_at.map_or(offsets.earliest, |stop_at| stop_at.min(offsets.earliest));
    (position.next < resume_at).then_some((LossCause::Expired, resume_at))
}

/// What is left of a lost span without the pieces that a settled batch committed, which are in order and begin after it
/// does. An empty span stays, since it still records its cause.
fn without((mut from, until): Span, committed: &[Span]) -> Vec<Span> {
    let mut left = Vec::new();
    for piece in committed.iter().filter(|piece| piece.0 < until) {
        left.extend((from < piece.0).then_some((from, piece.0)));
        from = piece.1;
    }
    left.extend((from < until || left.is_empty()).then_some((from, until)));
    left
}
