//! Lanes after a shuffle that get no rows, from some senders or from all.

use tranche_common::{Error, OutputId};

use super::assert_story;
use super::script::Script;
use crate::support::shape;

/// A batch of two partitions is running on two executors.
fn shuffling() -> Script {
    let mut script = Script::start(&[10, 10], |setup| {
        setup.definition.shape = shape(2, true);
        setup.min_executors = 2;
    });
    script.join("a");
    script.join("b");
    script
}

#[test]
fn only_a_lane_that_was_skipped_is_told_when_its_senders_are_done() {
    let mut script = shuffling();
    script.finish_skipping("0.0", &[1]);
    script.finish("0.1");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_new_attempt_of_a_receiver_is_counted_anew() {
    let mut script = shuffling();
    script.finish_skipping("0.0", &[0, 1]);
    script.fail("1.1", Error::fenced("shut out"));
    script.finish_skipping("0.1#1", &[0, 1]);
    script.finish_skipping("0.1#2", &[1]);
    script.finish("0.0#2");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_driver_expects_no_marker_of_an_empty_lane() {
    let mut script = shuffling();
    script.finish_skipping("0.0", &[1]);
    script.finish_skipping("0.1", &[1]);
    script.finish("1.0");
    script.finish_empty("1.1");
    script.restart("", |_| {});
    script.show_status();
    assert_story!(script);
}

#[test]
fn an_empty_lane_runs_again_after_a_crash() {
    let mut script = shuffling();
    script.finish_skipping("0.0", &[1]);
    script.finish_skipping("0.1", &[1]);
    script.finish_empty("1.1");
    script.commit("1.0", OutputId::Sink);
    script.restart("", |_| {});
    script.join("a");
    script.finish_batch();
    assert_story!(script);
}
