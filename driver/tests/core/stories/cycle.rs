//! Batches when nothing goes wrong.

use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{Locality, Order};
use tranche_common::{Error, Offset, OutputId, SinkKind};
use tranche_driver::core::{Event, ExecutorEvent, Goal, Site};

use super::assert_story;
use super::script::Script;
use crate::support::{executor, partition, set_sink, sink, source, view};

#[test]
fn a_commit_shares_its_write_with_the_next_plan_and_an_idle_job_writes_nothing() {
    let mut script = Script::start(&[10, 20], |setup| setup.min_executors = 2);
    script.join("a");
    script.show_status();
    script.join("b");
    script.produce(0, 5);
    script.finish_batch();
    script.finish_batch();
    script.wait(60_000);
    script.show_status();
    script.produce(1, 1);
    assert_story!(script);
}

#[test]
fn missed_ticks_are_not_queued() {
    let mut script = Script::start(&[10], |setup| setup.settings.interval = Duration::from_secs(1));
    script.join("a");
    script.finish_batch();
    script.produce(0, 1);
    script.wait(4_500);
    script.produce(0, 1);
    script.finish_batch();
    script.produce(0, 1);
    script.finish_batch();
    script.wait(1_000);
    assert_story!(script);
}

#[test]
fn catching_up_ignores_what_arrives_after_the_start() {
    let mut script = Script::start(&[10], |setup| {
        setup.goal = Goal::CaughtUp;
        setup.settings.rate.max_batch_records = Some(6);
    });
    script.join("a");
    script.produce(0, 100);
    script.show_status();
    assert_eq!(script.status().remaining_records, Some(10));
    script.finish_batch();
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_job_stops_at_its_end_even_if_the_rest_has_expired() {
    let mut script = Script::start(&[3], |_| {});
    script.kafka[0].stop_at = Some(Offset(5));
    script.join("a");
    script.finish_batch();
    script.produce(0, 10);
    script.log(0).earliest = Offset(9);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_new_partition_is_read_from_its_beginning() {
    let mut script = Script::start(&[0], |_| {});
    script.join("a");
    script.say("p1 appears, holding [7, 9)");
    script.kafka.push(view(partition(1), 7, 9));
    script.wait(1_000);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn tasks_follow_their_leaders() {
    let on = |host: &str| Some(Arc::new(Site { host_names: vec![format!("host-{host}")], rack: None }));
    let mut script = Script::start(&[0, 0], |_| {});
    script.join("a");
    script.join("b");
    for leaders in [["b", "a"], ["a", "b"]] {
        script.say(format!("the leaders are beside {leaders:?}, and each partition gets 10 records"));
        for (index, leader) in leaders.into_iter().enumerate() {
            script.kafka[index].leader = on(leader);
            script.log(index).end.0 += 10;
        }
        script.wait(100);
        script.finish_batch();
    }
    assert_story!(script);
}

#[test]
fn fixed_hosts_hold_whatever_the_load() {
    let mut script = Script::start(&[10, 10, 10], |setup| {
        setup.min_executors = 2;
        setup.settings.schedule.locality = Locality::Fixed;
        source(setup).hosts.insert("t".to_owned(), (0..3).map(|index| (index, "host-b".to_owned())).collect());
    });
    script.join("a");
    script.join("b");
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_trickle_uses_one_slot_and_a_hot_range_uses_all() {
    let mut script = Script::start(&[10, 10], |setup| setup.settings.order = Order::None);
    script.join_as(executor("a", 3));
    script.produce(0, 1);
    script.produce(1, 1);
    script.finish_batch();
    script.produce(0, 90_000);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn splitting_that_would_break_order_is_refused() {
    assert_story!(Script::start(&[10], |setup| setup.settings.schedule.min_tasks = Some(4)));
}

#[test]
fn a_batch_ends_only_once_the_one_before_is_published() {
    let mut script = Script::start(&[10], |setup| set_sink(setup, OutputId::Sink, Some(sink(SinkKind::Staged))));
    script.join("a");
    script.produce(0, 5);
    script.sink_error = Some(Error::outage("the disk is full"));
    script.finish_batch();
    script.finish_batch();
    script.show_status();
    script.sink_error = None;
    script.wait(100);
    script.tell("SIGTERM", Event::StopRequested);
    assert_story!(script);
}

#[test]
fn sigterm_finishes_the_batch_and_plans_no_other() {
    let mut script = Script::start(&[10], |_| {});
    script.join("a");
    script.produce(0, 5);
    script.tell("SIGTERM", Event::StopRequested);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn sigterm_gives_up_on_a_batch_that_hangs() {
    let mut script = Script::start(&[10], |_| {});
    script.join("a");
    script.tell("SIGTERM", Event::StopRequested);
    script.wait(20_000);
    assert_story!(script);
}

#[test]
fn a_leaving_executor_finishes_its_lane_and_gets_no_other() {
    let mut script = Script::start(&[10, 10], |setup| setup.min_executors = 2);
    script.join("a");
    script.join("b");
    script.from("a", "is leaving", ExecutorEvent::Leaving);
    script.produce(0, 5);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_table_is_refreshed_only_when_a_batch_needs_it() {
    let mut script = Script::start(&[0], |setup| {
        setup.settings.tables.insert("names".to_owned(), Some(Duration::from_secs(10)));
    });
    script.join("a");
    script.wait(20_000);
    script.produce(0, 10);
    script.finish_batch();
    script.produce(0, 1);
    script.finish_batch();
    script.wait(60_000);
    script.produce(0, 1);
    assert_story!(script);
}
