//! Watermarks, shards and state files.

use std::time::Duration;

use tranche_common::job::EventTime;
use tranche_common::{Error, Offset, OutputId};
use tranche_driver::core::{Goal, Setup};

use super::assert_story;
use super::script::Script;
use crate::support::{START, partition, shape, source};

fn stateful(setup: &mut Setup) {
    setup.definition.shape = shape(2, true);
}

/// With 5 s of lateness, and partitions that are idle after 10 s.
pub fn windowed(setup: &mut Setup) {
    stateful(setup);
    setup.definition.shape.waits_for_watermark = true;
    let [lateness, idle_after, max_future] = [5, 10, 3_600].map(Duration::from_secs);
    let (column, follow_clock, max_drift) = ("ts".to_owned(), None, None);
    source(setup).event_time = Some(EventTime { column, lateness, idle_after, max_future, follow_clock, max_drift });
}

#[test]
fn an_empty_partition_holds_the_watermark_until_it_is_idle() {
    let mut script = Script::start(&[31, 0], windowed);
    script.next_due = Some(START.plus(Duration::from_secs(10)));
    script.join("a");
    script.finish_batch();
    script.show_status();
    script.wait(11_000);
    script.finish_batch();
    script.produce(1, 1);
    assert_story!(script);
}

#[test]
fn quiet_time_counts_across_runs_until_a_record_arrives() {
    let mut script = Script::start(&[31, 0, 0], windowed);
    script.join("a");
    script.finish_batch();
    let idle = |script: &Script| script.status().partitions.iter().map(|it| it.is_idle).collect::<Vec<_>>();
    script.wait(6_000);
    script.restart("", |_| {});
    assert_eq!(idle(&script), [false; 3]);
    script.wait(5_000);
    script.produce(2, 1);
    script.restart("", |_| {});
    assert_eq!(idle(&script), [true, true, false]);
}

#[test]
fn a_partition_that_cannot_be_read_to_its_end_is_never_idle() {
    let mut script = Script::start(&[31, 0, 0], windowed);
    script.join("a");
    script.kafka[1].offsets = Err(Error::outage("it has no leader"));
    script.log(2).high_watermark = Offset(3);
    script.finish_batch();
    script.wait(60_000);
    let status = script.status();
    assert_eq!(status.partitions.iter().map(|partition| partition.is_idle).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!((status.watermark, status.watermark_held_by), (None, Some(partition(1))));
    assert!(!script.has_orders());
}

#[test]
fn a_watermark_that_closes_nothing_waits_a_moment_for_data() {
    let mut script = Script::start(&[31], windowed);
    script.join("a");
    script.finish_batch();
    script.wait(2_000);
    script.finish_batch();
    script.wait(60_000);
    assert_story!(script);
}

#[test]
fn catching_up_emits_what_it_closes_and_draining_emits_the_rest() {
    let mut script = Script::start(&[31], |setup| {
        windowed(setup);
        setup.goal = Goal::CaughtUp;
    });
    script.join("a");
    script.finish_batch();
    script.finish_batch();
    script.produce(0, 4);
    script.restart("to drain", |setup| setup.goal = Goal::Drained);
    script.join("a");
    script.finish_batch();
    script.restart("to drain again", |_| {});
    script.restart("to run", |setup| setup.goal = Goal::Stopped);
    assert_story!(script);
}

#[test]
fn a_window_of_batch_time_starts_a_batch_when_it_is_due() {
    let mut script = Script::start(&[1], |setup| {
        stateful(setup);
        (setup.definition.shape.waits_for_watermark, setup.definition.shape.on_batch_time) = (true, true);
    });
    script.next_due = Some(START.plus(Duration::from_millis(7_250)));
    script.join("a");
    script.finish_batch();
    script.wait(8_000);
    script.next_due = None;
    script.finish_batch();
    script.wait(60_000);
    assert_story!(script);
}

#[test]
fn shards_move_between_batches() {
    let mut script = Script::start(&[10], stateful);
    for newcomer in ["a", "b", "c"] {
        script.join(newcomer);
        if newcomer != "a" {
            script.produce(0, 1);
        }
        script.finish_batch();
    }
    script.kill("a");
    script.produce(0, 1);
    assert_story!(script);
}

#[test]
fn a_new_driver_gives_executors_the_shards_that_they_hold() {
    let mut script = Script::start(&[10], |setup| {
        stateful(setup);
        setup.min_executors = 2;
    });
    script.join("a");
    script.join("b");
    script.finish_batch();
    script.produce(0, 1);
    script.restart("", |_| {});
    script.join("b");
    script.wait(100);
    script.join("a");
    script.restart("", |_| {});
    script.join("b");
    script.wait(1_000);
    assert_story!(script);
}

#[test]
fn a_snapshot_replaces_its_inputs_at_the_next_commit() {
    let mut script = Script::start(&[0], stateful);
    script.join("a");
    script.say("16 batches commit");
    script.is_muted = true;
    for _ in 0..16 {
        script.produce(0, 1);
        script.finish_batch();
    }
    script.is_muted = false;
    script.produce(0, 1);
    script.finish_compaction();
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_loser_is_deleted_only_after_its_batch_has_ended() {
    let mut script = Script::start(&[10], stateful);
    script.join("a");
    script.commit("1.0", OutputId::Sink);
    script.files = ["e1-b1-1.0#1", "e2-b1-1.0#1"].map(str::to_owned).to_vec();
    script.restart("", |_| {});
    script.join("b");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn state_that_does_not_fit_needs_a_reset() {
    let mut script = Script::start(&[10], stateful);
    script.join("a");
    script.finish_batch();
    script.files = vec!["e1-b1-1.0#1".to_owned()];
    script.restart("with --reset-state and the same query", |setup| setup.reset_state = true);
    script.restart("with other keys", |setup| {
        setup.reset_state = false;
        setup.definition.shape.stages[1].state.as_mut().unwrap().keys = vec!["other".to_owned()];
    });
    script.restart("with --reset-state", |setup| setup.reset_state = true);
    script.join("a");
    script.produce(0, 1);
    assert_story!(script);
}
