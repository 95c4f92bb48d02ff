//! SIGTERM ends a process in bounded time, and leaves no transaction open.

use crate::lab::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Driver,
    Executor,
    All,
}

/// Sends SIGTERM while the lane's `step` is held back. Without `is_broker_paused` the broker then answers.
fn terminate_during(step: Request, is_broker_paused: bool, target: Target) {
    let (output, proxy) = (kafka().topic(1), Proxy::start());
    let job = Job::reading(&topic_of(2, 100)).writing(&output).connecting_to(&proxy.address).unthrottled();
    let job = job.with(json!({"sink": {"kafka": {"transaction.timeout.ms": "600000"}}}));
    proxy.hold(step);
    let (executor, mut driver) = (job.executor("e", &[]), job.driver(0, &[]));
    driver.wait_for("the lane to write", |_| proxy.waiting() > 0);
    if is_broker_paused {
        proxy.hold(Request::Any);
    }

    let (mut targets, bystanders) = match target {
        Target::Driver => (vec![driver], vec![executor]),
        Target::Executor => (vec![executor], vec![driver]),
        Target::All => (vec![driver, executor], vec![]),
    };
    for process in &mut targets {
        process.signal(Signal::SIGTERM);
        process.wait_for("the signal to be taken", |process| process.log().contains("stopping"));
    }
    if !is_broker_paused {
        proxy.deliver_all();
    }
    for process in targets {
        process.finish().succeeds();
    }
    drop(bystanders);
    proxy.deliver_all();

    let rows = rows_in(kafka(), &output);
    if !is_broker_paused {
        assert_eq!(rows.len(), 100, "the batch was not finished");
        assert!(target == Target::Executor || job.offsets() == [50, 50], "the batch was not committed");
    }
    job.run(&[]).succeeds();
    assert_once_in_order(&rows_in(kafka(), &output), 100, 2);
}

#[test]
fn sigterm_during_a_slow_batch_finishes_the_batch() {
    each([Target::Driver, Target::Executor, Target::All], |target| terminate_during(Request::Produce, false, target));
}

#[test]
fn sigterm_with_the_broker_paused_still_exits() {
    each([Target::Driver, Target::Executor, Target::All], |target| terminate_during(Request::EndTxn, true, target));
}

#[test]
fn sigterm_to_a_whole_run_leaves_the_output_level_with_the_offsets() {
    let (topic, output) = (kafka().topic(2), kafka().topic(1));
    let (job, _feeder) = (Job::reading(&topic).writing(&output), Feeder::start(kafka(), &topic));
    let mut process = job.start(&[]);
    job.advance(&mut process);
    process.stop();

    let offsets = job.offsets();
    assert_eq!(rows_in(kafka(), &output).len() as i64, offsets.iter().sum::<i64>());
    assert_eq!(kafka().group_offsets(&job.name, &topic).into_values().collect::<Vec<_>>(), offsets);
}

#[test]
fn an_executor_that_leaves_costs_no_retry() {
    let (topic, output) = (kafka().topic(4), kafka().topic(1));
    let (job, feeder) = (Job::reading(&topic).writing(&output), Feeder::start(kafka(), &topic));
    let mut executors = job.executors(2);
    let mut driver = job.driver(0, &["--min-executors", "2"]);
    driver.wait_for("a task on e1", |_| job.tasks().iter().any(|task| task["executor"] == "e1"));
    executors.pop().unwrap().stop();
    job.advance(&mut driver);

    let sent = feeder.finish();
    driver.wait_for("all of the input", |_| job.total("input_rows") == sent);
    assert!(job.tasks().iter().all(|task| task["attempts"] == 1));
    assert_once_in_order(&rows_in(kafka(), &output), sent, 4);
}
