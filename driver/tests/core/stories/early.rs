//! Work that does not wait for the journal, or for a poll.

use tranche_common::{Offset, OutputId, SinkKind};
use tranche_driver::core::{Event, OutputSettings, Setup};

use super::assert_story;
use super::script::Script;
use super::state::windowed;
use crate::support::{partition, set_sink, sink};

/// A job that has run one batch, and whose journal is slow from now on.
fn with_slow_journal(change: impl FnOnce(&mut Setup)) -> Script {
    let mut script = Script::start(&[10], change);
    script.join("a");
    script.finish_batch();
    script.wait(100);
    script.holds_journal = true;
    script
}

fn at_least_once(setup: &mut Setup) {
    set_sink(setup, OutputId::Sink, Some(sink(SinkKind::AtLeastOnce)));
    setup.settings.outputs.insert(OutputId::Sink, OutputSettings { takes_any_repeat: true, ..Default::default() });
}

#[test]
fn an_order_leaves_with_its_plan_and_is_released_once_that_is_durable() {
    let mut script = with_slow_journal(|_| {});
    script.produce(0, 5);
    script.wait(30);
    script.finish_write();
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn early_lanes_do_not_wait_out_an_outage_of_the_journal() {
    let mut script = with_slow_journal(|_| {});
    script.produce(0, 5);
    script.wait(10_000);
    script.finish_write();
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_plan_that_never_became_durable_is_made_anew() {
    let mut script = with_slow_journal(|_| {});
    script.produce(0, 5);
    script.produce(0, 5);
    script.holds_journal = false;
    script.restart("", |_| {});
    script.join("a");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn an_at_least_once_job_runs_ahead_of_the_journal_for_a_second() {
    let mut script = with_slow_journal(at_least_once);
    for _ in 0..3 {
        script.produce(0, 1);
        script.finish_batch();
        script.wait(400);
    }
    script.produce(0, 1);
    assert!(!script.has_orders());
    script.finish_write();
    script.finish_batch();
    script.holds_journal = false;
    script.tell("SIGTERM", Event::StopRequested);
    assert_story!(script);
}

#[test]
fn a_wake_up_is_planned_from_unless_a_watermark_needs_every_leader() {
    for has_event_time in [false, true] {
        let mut script = Script::start(&[0, 0], if has_event_time { windowed } else { |_: &mut Setup| {} });
        script.join("a");
        script.tell("p0 alone wakes the driver", Event::DataArrived(vec![(partition(0), Offset(5))]));
        assert_eq!(script.has_orders(), !has_event_time);
    }
}
