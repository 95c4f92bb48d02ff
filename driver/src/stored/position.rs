//! A partition's position as the journal holds it. This type is frozen: see [`tranche_common::stored`].

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tranche_common::stored::{Form, JsonText, Partition, RejectedOffsets};
use tranche_common::{Offset, Timestamp, TopicId};

use crate::core;

/// The text of a list of [`Position`], byte for byte.
pub(super) fn spell(positions: &[core::Position], ahead: &core::AheadRecord) -> Box<RawValue> {
    let stored = |at: &core::Position| Position::of(at, ahead.partitions.get(&at.partition));
    let mut text = JsonText::for_partitions(positions.len());
    text.list(positions, |text, at| {
        let core::Position { partition, topic_id, next, leader_epoch, max_event_time, committed_pieces, quiet_since } =
            at;
        if !committed_pieces.is_empty() || ahead.partitions.contains_key(partition) {
            return text.value("", &stored(at));
        }
        text.open_partition(partition, *topic_id);
        text.value(r#","next":"#, next);
        text.optional(r#","leader_epoch":"#, *leader_epoch);
        text.optional(r#","max_event_time":"#, *max_event_time);
        text.optional(r#","quiet_since":"#, *quiet_since);
        text.push("}");
    });
    // SAFETY: each object that is opened is closed, and all values are serde_json's.
    let text = unsafe { text.finish() };
    debug_assert_eq!(
        Some(text.get()),
        serde_json::to_string(&Vec::from_iter(positions.iter().map(stored))).ok().as_deref()
    );
    text
}

#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    partition: Partition,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    topic_id: Option<TopicId>,
    next: Offset,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leader_epoch: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_event_time: Option<Timestamp>,
    /// The key `committed_ahead` holds ranges whose results are committed. It is not a
    /// [`tranche_common::CommittedAhead`], which is about dead letters.
    #[serde(rename = "committed_ahead", default, skip_serializing_if = "Vec::is_empty")]
    committed_pieces: Vec<(Offset, Offset)>,
    #[serde(rename = "dead_lettered", default, skip_serializing_if = "Vec::is_empty")]
    ranges: Vec<(Offset, Offset)>,
    #[serde(rename = "lettered", default, skip_serializing_if = "RejectedOffsets::is_empty")]
    rejected: RejectedOffsets,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quiet_since: Option<Timestamp>,
}

impl Position {
    fn of(working: &core::Position, ahead: Option<&core::AheadInPartition>) -> Self {
        let core::Position { partition, topic_id, next, leader_epoch, max_event_time, committed_pieces, quiet_since } =
            working.clone();
        let core::AheadInPartition { rejected, ranges } = ahead.cloned().unwrap_or_default();
        let (partition, rejected) = (Form::of(&partition), Form::of(&rejected));
        Self {
            partition,
            topic_id,
            next,
            leader_epoch,
            max_event_time,
            committed_pieces,
            ranges,
            rejected,
            quiet_since,
        }
    }

    pub(super) fn restore(self, ahead: &mut core::AheadRecord) -> core::Position {
        let Self {
            partition,
            topic_id,
            next,
            leader_epoch,
            max_event_time,
            committed_pieces,
            ranges,
            rejected,
            quiet_since,
        } = self;
        let partition: tranche_common::Partition = partition.restore();
        let in_partition = core::AheadInPartition { rejected: rejected.restore(), ranges };
        if in_partition != core::AheadInPartition::default() {
            ahead.partitions.insert(partition.clone(), in_partition);
        }
        core::Position { partition, topic_id, next, leader_epoch, max_event_time, committed_pieces, quiet_since }
    }
}
