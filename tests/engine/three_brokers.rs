//! Leaders on several hosts, which move and vanish.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use tranche_testkit::{KafkaOptions, output_of, properties};

use crate::event_time::{counting_minutes, counts, events};
use crate::lab::*;

/// One cluster, for one test at a time, with every broker up.
fn cluster() -> MutexGuard<'static, Kafka> {
    static CLUSTER: LazyLock<Mutex<Kafka>> = LazyLock::new(|| {
        let hosts = (1..=3).map(|broker| format!("127.0.0.1{broker}")).collect();
        let selector = ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
        Mutex::new(Kafka::start(KafkaOptions { hosts, settings: properties(&[selector]), ..KafkaOptions::default() }))
    });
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
        thread::sleep(Duration::from_secs(1));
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

/// The bytes that an executor has received from each of the brokers, as the kernel counts them.
#[cfg(target_os = "linux")]
fn received_from_brokers(executor: &Running) -> [u64; 3] {
    let sockets =
        output_of(std::process::Command::new("ss").args(["--tcp", "--info", "--processes", "--numeric", "--oneline"]));
    let own = || sockets.lines().filter(|line| line.contains(&format!("pid={},", executor.id())));
    let bytes = |line: &str| line.split(' ').find_map(|word| word.strip_prefix("bytes_received:")?.parse::<u64>().ok());
    [1, 2, 3].map(|broker| own().filter(|line| line.contains(&format!("127.0.0.1{broker}"))).filter_map(bytes).sum())
}

#[cfg(target_os = "linux")]
#[test]
fn an_executor_reads_from_the_follower_in_its_rack_and_from_the_leader_once_that_is_gone() {
    let kafka = cluster();
    let topic = kafka.topic_on(&[&[1, 2, 3]]);
    kafka.send(&topic, numbered(0..50_000));
    let job = Job::on(&kafka, &topic);
    let (mut executor, _driver) = (job.executor("e", &["--rack", "r2"]), job.driver(0, &[]));
    executor.wait_for("the first rows", |_| job.total("input_rows") == 50_000);
    let [leader, near, far] = received_from_brokers(&executor);
    assert!(near > 10 * (leader + far), "{leader}, {near}, {far}");

    kafka.kill_broker(2);
    kafka.send(&topic, numbered(50_000..50_100));
    executor.wait_for("the later rows", |_| job.total("input_rows") == 50_100);
    assert_once_in_order(&executor.rows(), 50_100, 1);
    assert!(job.tasks().iter().all(|task| task["attempts"] == 1));
    kafka.delete_topic(&topic);
}

#[test]
fn the_marker_topic_has_as_many_replicas_as_the_sinks_topic() {
    let kafka = cluster();
    let job = Job::on(&kafka, &kafka.topic(1)).writing(&kafka.topic_on(&[&[1, 2]]));
    kafka.send(&job.topic, numbered(0..3));
    job.run(&[]).succeeds();
    let found = kafka.admin().inner().fetch_metadata(Some(&format!("_tranche-{}", job.name)), Duration::from_secs(60));
    assert_eq!(found.unwrap().topics()[0].partitions()[0].replicas().len(), 2);
}

/// Runs `tranche chaos` with each set of flags at once, while brokers die in turn and their leaders move back.
fn chaos_while_brokers_fail(runs: &[&str], faults: u64, pause: Duration) {
    let kafka = cluster();
    let witness = kafka.topic_on(&[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    let start = |flags: &&str| {
        let common =
            format!("chaos --bootstrap {} --executors 2 --rate 100 --faults {faults} {flags}", kafka.bootstrap());
        Running::spawn(tranche(&[]).args(common.split(' ')))
    };
    let (mut runs, mut kills) = (Vec::from_iter(runs.iter().map(start)), 0);
    // Topics are made first, with every broker up.
    runs.iter_mut().for_each(|run| run.wait_for("its first fault", |run| run.output().contains(" ms")));
    while runs.iter_mut().any(Running::is_running) {
        let broker = kills % 3 + 1;
        kafka.kill_broker(broker);
        wait_for("the cluster to notice", || !kafka.live_brokers().contains(&broker));
        kafka.start_broker(broker);
        kafka.wait_until_in_sync();
        let election = ["--election-type", "preferred", "--all-topic-partitions"];
        wait_for("its leaders to move back", || {
            // It fails for a topic that is being deleted, and still moves the other leaders.
            kafka.java_tool("org.apache.kafka.tools.LeaderElectionCommand").args(election).output().unwrap();
            kafka.leaders(&witness).get(&(broker - 1)) == Some(&broker)
        });
        kills += 1;
        thread::sleep(pause);
    }
    for report in runs.into_iter().map(|run| run.finish().succeeds().stdout) {
        let verdict = report.lines().find(|line| line.contains(" lost")).unwrap();
        assert!(report.contains(&format!("{faults} faults")) && kills > 0, "{report}");
        println!("{faults} faults beside {kills} broker kills and elections: {verdict}");
    }
}

#[test]
fn chaos_is_clean_while_brokers_die_and_leaders_move() {
    chaos_while_brokers_fail(&["--job window --seed 1 --executor-timeout 2s"], 8, Duration::ZERO);
}

#[test]
#[ignore = "takes long: set TRANCHE_TEST_BINARY to a release build, and pass --ignored --nocapture"]
fn every_chaos_job_is_clean_while_brokers_die_and_leaders_move() {
    let runs = ["--job copy", "--job window", "--job join", "--job large-state", "--job changelog"];
    chaos_while_brokers_fail(&runs, 400, Duration::from_secs(45));
}
