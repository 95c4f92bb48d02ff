//! Executors, brokers and stores fail under one driver.

use tranche_common::{Error, Offset, OutputId, SinkKind};
use tranche_driver::core::{Setup, Standing};

use super::assert_story;
use super::script::Script;
use crate::support::{set_sink, shape, sink};

fn on_two_executors(change: impl FnOnce(&mut Setup)) -> Script {
    let mut script = Script::start(&[10, 10], |setup| {
        setup.min_executors = 2;
        change(setup);
    });
    script.join("a");
    script.join("b");
    script
}

fn standings(script: &Script) -> Vec<Standing> {
    script.status().executors.iter().map(|executor| executor.standing).collect()
}

#[test]
fn only_the_lost_lane_runs_again() {
    let mut script = on_two_executors(|_| {});
    script.finish("0.0");
    script.kill("b");
    script.kill("a");
    script.show_status();
    script.join("c");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_silent_executor_is_dismissed_and_its_late_report_ignored() {
    let mut script = on_two_executors(|_| {});
    script.finish("0.0");
    script.silence("b");
    script.wait(3_000);
    script.join("b");
    script.finish("0.1#1");
    script.finish("0.1#2");
    assert_story!(script);
}

#[test]
fn only_plain_failures_spend_attempts() {
    let mut script = on_two_executors(|setup| setup.settings.schedule.max_attempts = 2);
    script.fail("0.0", Error::fenced("fenced"));
    for _ in 0..2 {
        script.fail("0.0", Error::outage("the broker is away"));
        script.wait(100);
    }
    script.show_status();
    for _ in 0..2 {
        script.fail("0.0", Error::retry("it broke"));
        script.wait(100);
    }
    assert_story!(script);
}

#[test]
fn a_bad_record_stops_the_job_and_commits_nothing() {
    let mut script = on_two_executors(|_| {});
    script.fail("0.1", Error::bad_record("topic t partition 1 offset 3 is not JSON"));
    assert_story!(script);
}

#[test]
fn a_lane_that_keeps_killing_executors_stops_the_job() {
    let mut script = Script::start(&[10], |setup| setup.settings.schedule.max_attempts = 2);
    script.join("idle");
    script.kill("idle");
    for attempt in 2..=4 {
        script.join("a");
        script.begin(&format!("0.0#{attempt}"));
        script.kill("a");
    }
    assert_story!(script);
}

#[test]
fn an_executor_that_keeps_failing_is_set_aside_for_a_while() {
    let mut script = on_two_executors(|_| {});
    for _ in 0..2 {
        script.fail("0.1", Error::outage("no route to the broker"));
        script.wait(100);
        script.produce(0, 1);
        script.produce(1, 1);
        script.finish_batch();
    }
    script.wait(10_000);
    script.produce(0, 1);
    script.produce(1, 1);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn an_executor_that_alone_stalls_a_batch_is_set_aside_at_once_and_for_longer() {
    let mut script = on_two_executors(|_| {});
    for aside_millis in [120_000, 240_000] {
        script.finish("0.0");
        script.wait(30_000);
        script.fail("0.1", Error::outage("no route to the broker"));
        script.wait(100);
        script.finish_batch();
        script.wait(aside_millis - 100);
        assert_eq!(standings(&script), [Standing::Active, Standing::SetAside]);
        script.wait(100);
        // Both partitions grow before the next poll, so the next batch has a lane on each executor.
        script.log(0).end.0 += 5;
        script.produce(1, 5);
    }
}

#[test]
fn nobody_is_set_aside_for_one_outage_that_hit_everybody() {
    for is_kafka_away in [true, false] {
        let mut script = on_two_executors(|_| {});
        script.kafka_error = is_kafka_away.then(|| Error::outage("no broker answers"));
        script.wait(30_000);
        script.fail("0.1", Error::outage("timed out"));
        if !is_kafka_away {
            script.fail("0.0", Error::outage("timed out"));
        }
        script.kafka_error = None;
        script.wait(2_000);
        script.finish_batch();
        assert_eq!((script.progress.len(), standings(&script)), (1, vec![Standing::Active; 2]));
    }
}

#[test]
fn with_no_executor_left_the_driver_ends_their_transactions() {
    let mut script = on_two_executors(|_| {});
    script.kill("a");
    script.wait(2_000);
    script.kill("b");
    script.wait(5_000);
    script.join("c");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_straggler_is_raced_where_the_loser_stays_unseen() {
    let mut script = on_two_executors(|setup| set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Staged))));
    script.finish("0.0");
    script.wait(1_500);
    script.finish("0.1#2");
    script.finish("0.1#1");
    assert_story!(script);
}

#[test]
fn a_straggler_with_a_transaction_is_not_raced() {
    let mut script = on_two_executors(|_| {});
    script.finish("0.0");
    script.wait(30_000);
    assert_story!(script);
}

#[test]
fn a_lost_shard_lane_is_fed_again() {
    let mut script = on_two_executors(|setup| setup.definition.shape = shape(2, true));
    script.finish("0.0");
    script.kill("b");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn lanes_that_cannot_reach_each_other_gather_on_one_executor() {
    let mut script = on_two_executors(|setup| setup.definition.shape = shape(2, false));
    for _ in 0..3 {
        script.fail("0.0", Error::outage("cannot push rows"));
        script.wait(100);
    }
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_partition_with_no_leader_holds_up_no_other() {
    let mut script = on_two_executors(|_| {});
    script.say("p1 loses its leader");
    let log = std::mem::replace(&mut script.kafka[1].offsets, Err(Error::outage("it has no leader")));
    script.finish("0.0");
    script.produce(0, 5);
    script.wait(7_000);
    script.finish_batch();
    script.show_status();
    script.say("p1 has a leader again");
    script.kafka[1].offsets = log;
    script.wait(1_000);
    assert_story!(script);
}

#[test]
fn status_names_an_open_transaction_and_an_outage() {
    let mut script = Script::start(&[0], |_| {});
    script.join("a");
    script.log(0).high_watermark = Offset(3);
    script.kafka[0].open_transaction = Some("producer 7, open for 40s".to_owned());
    script.wait(1_000);
    script.show_status();
    script.kafka_error = Some(Error::outage("no broker answers"));
    script.wait(1_000);
    script.show_status();
    assert_story!(script);
}

#[test]
fn nothing_runs_until_its_plan_is_durable() {
    let mut script = Script::start(&[10], |_| {});
    script.journal_error = Some(Error::outage("the store timed out"));
    script.join("a");
    script.wait(50);
    script.show_status();
    script.journal_error = None;
    script.wait(50);
    assert_story!(script);
}

#[test]
fn a_replaced_driver_changes_nothing() {
    let mut script = Script::start(&[10], |setup| set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Staged))));
    script.join("a");
    script.journal_error = Some(Error::replaced("epoch 2 has begun"));
    script.finish_batch();
    assert_story!(script);
}
