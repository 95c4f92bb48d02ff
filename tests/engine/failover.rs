//! Drivers and executors die or freeze at the worst moments, and the output still holds each record once.

use std::collections::BTreeSet;

use crate::lab::*;

/// A job that copies `count` records to Kafka in one batch, through a proxy that is set to catch `request`.
struct Trap {
    job: Job,
    output: String,
    proxy: Proxy,
}

impl Trap {
    fn set(request: Request, partitions: i32, count: i64) -> Self {
        let (output, proxy) = (kafka().topic(1), Proxy::start());
        let job = Job::reading(&topic_of(partitions, count)).writing(&output).connecting_to(&proxy.address);
        proxy.hold(request);
        // So long that only the job itself can have ended a transaction.
        let job = job.unthrottled().with(json!({"sink": {"kafka": {"transaction.timeout.ms": "600000"}}}));
        Self { job, output, proxy }
    }

    fn rows(&self) -> Vec<Value> {
        rows_in(kafka(), &self.output)
    }
}

#[test]
fn a_driver_killed_between_the_sinks_commit_and_the_journals_repeats_nothing() {
    let trap = Trap::set(Request::EndTxn, 6, 600);
    let executors = trap.job.executors(3);
    let mut driver = trap.job.driver(0, &["--min-executors", "3"]);
    driver.wait_for("every lane to commit", |_| trap.proxy.waiting() == 3);
    driver.signal(Signal::SIGSTOP);
    trap.proxy.deliver_all();
    assert_eq!(trap.rows().len(), 600);
    drop((driver, executors));
    assert_eq!(trap.job.offsets(), [0; 6], "the journal has the commit, so the fault came too late");

    kafka().send(&trap.job.topic, numbered(600..900));
    trap.job.run(&["--slots", "1"]).succeeds();
    assert_once_in_order(&trap.rows(), 900, 6);
    assert_eq!(kafka().read_uncommitted(&trap.output).len(), 900, "a lane that had committed wrote again");
}

#[test]
fn a_driver_paused_before_its_commit_and_replaced_changes_nothing_and_exits_4() {
    let mut trap = Trap::set(Request::EndTxn, 2, 100);
    trap.job = trap.job.impatient();
    let _executors = trap.job.executors(1);
    let mut old = trap.job.driver(0, &[]);
    old.wait_for("the lane to commit", |_| trap.proxy.waiting() > 0);
    old.signal(Signal::SIGSTOP);
    trap.proxy.deliver_all();

    kafka().send(&trap.job.topic, numbered(100..200));
    trap.job.driver(1, &["--until-caught-up"]).finish().succeeds();
    let (checkpoint, batches) = (files_in(&trap.job.checkpoint()), trap.job.batches());
    assert!(batches.iter().all(|batch| batch["epoch"] == 2), "{batches:?}");

    old.signal(Signal::SIGCONT);
    old.finish().exits(4);
    assert!(files_in(&trap.job.checkpoint()) == checkpoint, "the old driver changed the checkpoint");
    assert_eq!(trap.job.batches(), batches);
    assert_eq!(sorted(kafka().group_offsets(&trap.job.name, &trap.job.topic).into_values()), [100, 100]);
    assert_once_in_order(&trap.rows(), 200, 2);
}

#[test]
fn an_executor_paused_mid_write_and_resumed_around_its_reruns_commit_shows_nothing() {
    #[derive(Debug, PartialEq)]
    enum Wakes {
        BeforeTheCommit,
        AfterTheCommit,
    }
    let cases =
        [Request::Produce, Request::EndTxn].map(|step| [(step, Wakes::BeforeTheCommit), (step, Wakes::AfterTheCommit)]);
    for cases in cases {
        each(cases, |(step, wakes)| {
            let mut trap = Trap::set(step, 1, 100);
            trap.job = trap.job.impatient();
            let (job, proxy) = (&trap.job, &trap.proxy);
            let mut sleeper = job.executor("sleeper", &[]);
            let mut driver = job.driver(0, &[]);
            driver.wait_for("the first attempt to write", |_| proxy.waiting() > 0);
            sleeper.signal(Signal::SIGSTOP);
            proxy.stop_holding();
            let stale_requests = proxy.waiting();

            if wakes == Wakes::BeforeTheCommit {
                proxy.hold(Request::EndTxn);
            }
            let _stand_in = job.executor("stand-in", &[]);
            driver.wait_for("the rerun", |_| proxy.waiting() > stale_requests || job.total("output_rows") > 0);
            (0..stale_requests).for_each(|_| proxy.deliver_one());
            sleeper.signal(Signal::SIGCONT);
            sleeper.wait_for_status("the first attempt to fail", |status| number(&status["lanes_failed_total"]) > 0);
            if wakes == Wakes::BeforeTheCommit {
                assert!(kafka().read_all(&trap.output).is_empty(), "the stale request ended the rerun's transaction");
                proxy.deliver_all();
            }

            kafka().send(&job.topic, numbered(100..150));
            driver.wait_for("the next batch", |_| job.total("output_rows") >= 150);
            assert!(number(&job.tasks()[0]["attempts"]) > 1);
            assert_once_in_order(&trap.rows(), 150, 1);
        });
    }
}

#[test]
fn a_restart_after_the_broker_timed_out_the_open_transaction_is_exact() {
    let mut trap = Trap::set(Request::EndTxn, 1, 100);
    trap.job.change(json!({"sink": {"kafka": {"transaction.timeout.ms": "3000"}}}));
    let mut process = trap.job.start(&[]);
    process.wait_for("the lane to commit", |_| trap.proxy.waiting() > 0);
    process.kill();
    trap.proxy.lose_all();
    assert!(trap.rows().is_empty(), "the broker did not abort the transaction");
    assert!(kafka().read_uncommitted(&trap.output).len() >= 100);

    trap.job.change(json!({"sink": {"kafka": null}}));
    trap.job.run(&[]).succeeds();
    assert_once_in_order(&trap.rows(), 100, 1);
}

#[test]
fn a_batch_that_never_fits_the_transaction_timeout_says_so() {
    let mut trap = Trap::set(Request::EndTxn, 1, 100);
    trap.job.change(json!({"sink": {"kafka": {"transaction.timeout.ms": "1000"}}, "schedule": {"max_attempts": 2}}));
    let mut process = trap.job.start(&[]);
    wait_for("the job to give up", || {
        if trap.proxy.waiting() > 0 {
            kafka().wait_for_transactions(&trap.output);
            trap.proxy.deliver_one();
        }
        !process.is_running()
    });
    process.finish().exits(1).says(&["transaction.timeout.ms"]);
    assert!(trap.rows().is_empty());
}

#[test]
fn four_executors_killed_mid_transaction_and_two_restarted_unblock_readers_with_few_ids() {
    let trap = Trap::set(Request::EndTxn, 8, 800);
    let executors = trap.job.executors(4);
    let mut driver = trap.job.driver(0, &["--min-executors", "4"]);
    driver.wait_for("every lane to commit", |_| trap.proxy.waiting() == 4);
    drop((driver, executors));
    trap.proxy.lose_all();
    assert_eq!(kafka().read_uncommitted(&trap.output).len(), 800);

    // Another application's record is stuck behind the open transactions, until a driver starts.
    kafka().send(&trap.output, numbered([-1]));
    assert!(kafka().read_all(&trap.output).is_empty());
    let mut driver = trap.job.driver(0, &["--min-executors", "2"]);
    assert_eq!(ids(&trap.rows()), [-1]);

    let _executors = ["new-0", "new-1"].map(|id| trap.job.executor(id, &[]));
    kafka().send(&trap.job.topic, numbered(800..1600));
    driver.wait_for("all of the input", |_| trap.job.total("input_rows") == 1600);
    assert_once_in_order(&trap.rows()[1..], 1600, 8);

    let prefix = format!("tranche-{}-", trap.job.name);
    let keys = kafka().read_uncommitted("__transaction_state").into_iter().filter_map(|message| message.key);
    let transactional_ids: BTreeSet<Vec<u8>> = keys.filter(|key| contains(key, &prefix)).collect();
    assert_eq!(transactional_ids.len(), 4);
}

#[test]
fn a_waiting_driver_leaves_a_live_one_alone_unless_told_to_take_over() {
    let (topic, output) = (kafka().topic(4), kafka().topic(1));
    let (job, feeder) = (Job::reading(&topic).writing(&output), Feeder::start(kafka(), &topic));
    let _executors = job.executors(2);
    let mut first = job.driver(0, &[]);
    job.advance(&mut first);
    let mut second = job.driver(1, &[]);
    second.wait_for_status("the second driver to wait", |status| status["health"] == "standby");
    job.advance(&mut first);
    assert!(second.get("/readyz").is_none() && second.get("/healthz").is_some());
    assert!(job.batches().iter().all(|batch| batch["epoch"] == 1));

    first.kill();
    job.advance(&mut second);
    let mut third = job.driver(0, &["--take-over"]);
    second.finish().exits(4);
    job.advance(&mut third);

    let sent = feeder.finish();
    third.wait_for_status("the job to catch up", |status| {
        status["partitions"].as_array().unwrap().iter().all(|partition| partition["position"] == sent / 4)
    });
    assert_eq!(job.batches().last().unwrap()["epoch"], 3);
    assert_once_in_order(&rows_in(kafka(), &output), sent, 4);
}

#[test]
fn with_no_executor_left_the_driver_waits_and_says_so() {
    let output = kafka().topic(1);
    let job = Job::reading(&topic_of(2, 10)).writing(&output);
    let executors = job.executors(2);
    let mut driver = job.driver(0, &[]);
    driver.wait_for("the first records", |_| job.total("input_rows") == 10);
    drop(executors);
    kafka().send(&job.topic, numbered(10..20));
    driver.wait_for_status("the driver to say what it lacks", |status| {
        status["health"] == "waiting" && status["summary"].as_str().unwrap().contains("executor")
    });

    let _late = job.executor("late", &[]);
    driver.wait_for("the rest", |_| job.total("input_rows") == 20);
    assert_once_in_order(&rows_in(kafka(), &output), 20, 2);
}

#[test]
fn a_driver_whose_executors_all_died_mid_transaction_unblocks_readers() {
    let trap = Trap::set(Request::EndTxn, 1, 100);
    let (executor, mut driver) = (trap.job.executor("e", &[]), trap.job.driver(0, &[]));
    driver.wait_for("the lane to commit", |_| trap.proxy.waiting() > 0);
    kafka().send(&trap.output, numbered([-1]));
    assert!(kafka().read_all(&trap.output).is_empty(), "no transaction is open");
    drop(executor);
    trap.proxy.lose_all();
    assert_eq!(ids(&trap.rows()), [-1]);

    let _late = trap.job.executor("late", &[]);
    driver.wait_for("the batch", |_| trap.job.total("input_rows") == 100);
    assert_once_in_order(&trap.rows()[1..], 100, 1);
}

#[test]
fn an_unfinished_batch_ends_under_the_sql_that_it_began_with() {
    let mut trap = Trap::set(Request::EndTxn, 1, 10);
    let mut process = trap.job.start(&[]);
    process.wait_for("the lane to commit", |_| trap.proxy.waiting() > 0);
    process.kill();
    trap.proxy.lose_all();

    kafka().send(&trap.job.topic, numbered(10..20));
    trap.job.change(json!({"sql": "SELECT id + 1000 AS id FROM t"}));
    trap.job.run(&[]).succeeds();
    assert_eq!(ids(&trap.rows()), sorted((0..10).chain(1010..1020)));
}
