use tranche_common::{QueryShape, SinkKind, StageId, Task, Topology};

use super::*;

fn partition() -> Partition {
    Partition { source: "s".into(), topic: "t".into(), index: 0 }
}

fn at(next: i64) -> Position {
    Position::new(partition(), None, Offset(next))
}

/// At offset 10, with dead letters committed for offsets 12 and 17 and for all of `[20, 30)`.
fn with_letters_ahead() -> Checkpoint {
    let shape = QueryShape {
        fingerprint: 0,
        stages: Vec::new(),
        topology: Topology::chain(1),
        waits_for_watermark: false,
        on_batch_time: false,
        keeps_order: false,
        parts: BTreeMap::new(),
    };
    let outputs = BTreeMap::from([(OutputId::DeadLetter, SinkIdentity { kind: SinkKind::Transactional, digest: 0 })]);
    let definition = Definition { sql: String::new(), shape, pinned_schemas: BTreeMap::new(), settings: None, outputs };
    let mut checkpoint = Checkpoint::first(JobId::default(), 1, definition, vec![at(10)]);
    checkpoint.note_ahead(OutputId::DeadLetter, |ahead| {
        let ahead = ahead.partitions.entry(partition()).or_default();
        [12, 17].into_iter().for_each(|offset| ahead.rejected.bad.insert(Offset(offset)));
        ahead.ranges.push((Offset(20), Offset(30)));
    });
    checkpoint
}

/// What a lane that reads `[20, 30)` is told: the rejected offsets, and whether its task is committed.
fn told(checkpoint: &Checkpoint) -> Option<(Vec<i64>, bool)> {
    let (from, until) = (Offset(20), Offset(30));
    let task = Task { partition: partition(), topic_id: None, from, until, leader_epoch: None, sequence: 0 };
    let key = LaneKey { stage: StageId(0), lane: LaneId(0) };
    let ahead = checkpoint.committed_ahead(key, &LaneInput::Tasks(vec![task])).remove(&OutputId::DeadLetter)?;
    let runs = ahead.rejections.records.values().flat_map(|offsets| offsets.bad.runs());
    Some((runs.map(|(from, _)| from.0).collect(), !ahead.tasks.is_empty()))
}

#[test]
fn what_is_committed_ahead_is_forgotten_as_the_position_passes_it() {
    let mut checkpoint = with_letters_ahead();
    assert_eq!(checkpoint.next_boundary(&checkpoint.positions[0]), Some(Offset(20)));
    checkpoint.finish_range(0, (Offset(10), Offset(15)), None);
    assert_eq!(told(&checkpoint), Some((vec![17], true)));
    checkpoint.finish_range(0, (Offset(15), Offset(30)), None);
    assert_eq!(checkpoint.output(OutputId::DeadLetter).ahead, AheadRecord::default());
}

#[test]
fn only_a_seek_that_goes_on_keeps_what_is_committed_ahead() {
    let after_seek = |positions| {
        let mut checkpoint = with_letters_ahead();
        checkpoint.move_positions(|_| true, positions);
        told(&checkpoint)
    };
    assert_eq!(after_seek(vec![at(10)]), Some((vec![12, 17], true)));
    assert_eq!(after_seek(vec![at(15)]), Some((vec![17], true)));
    assert_eq!(after_seek(vec![at(9)]), None);
    assert_eq!(after_seek(Vec::new()), None);
}

#[test]
fn rejections_outlast_their_sink() {
    let mut checkpoint = with_letters_ahead();
    checkpoint.output_mut(OutputId::DeadLetter).forget_sink();
    Arc::make_mut(&mut checkpoint.definition).outputs.clear();
    assert_eq!(told(&checkpoint), Some((vec![12, 17], false)));
}
