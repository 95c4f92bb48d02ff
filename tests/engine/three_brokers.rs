//! Leaders on several hosts, which move and vanish.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::event_time::{counting_minutes, counts, events};
use crate::lab::*;

/// One cluster, for one test at a time, with every broker up.
fn cluster() -> MutexGuard<'static, Kafka> {
    static CLUSTER: LazyLock<Mutex<Kafka>> = LazyLock::new(|| Mutex::new(Kafka::three()));
    let kafka = CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
    (1..=3).for_each(|broker| kafka.start_broker(broker));
    kafka.wait_until_in_sync();
    kafka
}

#[test]
fn tasks_run_on_their_leaders_host_or_else_in_its_rack() {
    let kafka = cluster();
    let topic = kafka.topic_on(&[&[2], &[3], &[1], &[1], &[2], &[3]]);
    kafka.send(&topic, numbered(0..600));
    for locality in ["host", "rack"] {
        let job = Job::on(&kafka, &topic).discarding().unthrottled();
        let _executors = [1, 2, 3].map(|broker| {
            let host = format!("127.0.0.{}{broker}", if locality == "host" { 1 } else { 5 });
            job.executor(&format!("e{broker}"), &["--host", &host, "--rack", &format!("r{broker}")])
        });
        job.driver(0, &["--min-executors", "3", "--until-caught-up"]).finish().succeeds();

        let leaders = kafka.leaders(&topic);
        for task in job.tasks() {
            let beside_leader = format!("e{}", leaders[&(number(&task["partition"]) as i32)]);
            assert!(task["executor"] == beside_leader && task["locality"] == locality, "{task}");
        }
        job.assert_ranges_tile(&[100; 6]);
    }
    kafka.delete_topic(&topic);
}

#[test]
fn a_partition_with_no_leader_is_reported_holds_the_watermark_and_catches_up() {
    let kafka = cluster();
    let topic = kafka.topic_on(&[&[1], &[2]]);
    let jobs = READERS.map(|reader| {
        counting_minutes(Job::on(&kafka, &topic)).with_reader(reader).with_source(json!({"idle_after": "300ms"}))
    });
    each(0..jobs.len(), |index| drop(jobs[index].run(&[]).succeeds()));
    kafka.send_to(&topic, 1, events([1, 2, 150_000]));
    kafka.kill_broker(2);
    wait_for("partition 1 to lose its leader", || !kafka.leaders(&topic).contains_key(&1));

    let mut processes = jobs.each_ref().map(|job| job.start(&[]));
    kafka.send_to(&topic, 0, events([0, 150_000]));
    for process in &mut processes {
        process.wait_for_status("partition 0 to flow", |status| status["totals"]["input_rows"] == 2);
        std::thread::sleep(Duration::from_secs(1));
        let status = process.wait_for_status("a report", |status| status["partitions"][1]["unavailable"].is_string());
        assert_eq!(status["partitions"][1]["is_idle"], false);
        assert!(process.rows().is_empty(), "a window closed without partition 1");
    }

    kafka.start_broker(2);
    for mut process in processes {
        process.wait_for("the window", |process| !process.rows().is_empty());
        assert_eq!(counts(&process.stop().rows()), [(0, 3)]);
    }
    kafka.delete_topic(&topic);
}

#[test]
fn each_broker_dies_in_turn_under_a_running_job() {
    let kafka = cluster();
    let topic = kafka.topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    let outputs = READERS.map(|_| kafka.topic_with(1, &[("min.insync.replicas", "2")]));
    let jobs = [0, 1].map(|index| {
        Job::on(&kafka, &topic).with_reader(READERS[index]).writing(&outputs[index]).with(json!({"interval": "200ms"}))
    });
    let feeder = Feeder::start(&kafka, &topic);
    let mut processes = jobs.each_ref().map(|job| job.start(&[]));
    let mut advance = || jobs.iter().zip(&mut processes).for_each(|(job, process)| job.advance(process));

    advance();
    for broker in 1..=3 {
        kafka.kill_broker(broker);
        wait_for("its leaders to move", || {
            kafka.leaders(&topic).values().filter(|leader| **leader != broker).count() == 3
        });
        advance();
        kafka.start_broker(broker);
        kafka.wait_until_in_sync();
    }

    let sent = feeder.finish();
    for ((job, process), output) in jobs.iter().zip(&mut processes).zip(&outputs) {
        process.wait_for("all of the input", |_| job.total("input_rows") >= sent);
        assert_once_in_order(&rows_in(&kafka, output), sent, 3);
    }
}
