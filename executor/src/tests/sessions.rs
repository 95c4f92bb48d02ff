use tranche_common::ErrorKind;
use tranche_proto::from_executor::Message as Said;
use tranche_proto::to_executor::Message;
use tranche_proto::transport::Token;

use super::driver::json;
use super::memory_sink::Commit;
use super::*;

const ONE: &[&str] = &[r#"{"id":1}"#];

/// Starts a lane that stays in its transaction.
async fn stall(job: &TestJob, link: &Attachment, order: &LaneOrder) {
    job.output.state().commit = Commit::Waits;
    link.order(order);
    until("an open transaction", || job.output.state().open_transactions == 1).await;
}

async fn hangs_up(link: &mut Attachment) {
    link.wait(|_| None::<()>).await;
}

#[tokio::test]
async fn the_driver_is_found_among_dead_and_paused_ones_and_hears_heartbeats() {
    let (job, mut driver) = (TestJob::copying(ONE).await, Driver::start().await);
    let (paused, dead) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), tranche_testkit::free_address());
    let running = job.executor(&[&paused.local_addr().unwrap().to_string(), &dead, &driver.address]).await;
    let mut link = driver.accept().await;
    assert!(!running.monitor.is_ready());
    assert_eq!(link.assign(&job.assignment).await, None);
    assert!(running.monitor.is_ready());
    link.wait(|said| matches!(said, Said::Heartbeat(_)).then_some(())).await.unwrap();
}

#[tokio::test]
async fn a_silent_driver_is_left() {
    let (mut job, mut driver) = (TestJob::copying(ONE).await, Driver::start().await);
    let text = &mut job.assignment.spec.text;
    *text = text.replace(&format!("'{}s'", PATIENCE.as_secs()), "'1s'");
    let _running = job.executor(&[&driver.address]).await;
    let mut link = driver.accept().await;
    link.send(Message::Assignment(json(&job.assignment)));
    hangs_up(&mut link).await;
    assert_eq!(driver.accept().await.hello.incarnation, link.hello.incarnation);
}

#[tokio::test]
async fn lanes_abort_when_the_driver_goes_and_a_lower_epoch_is_refused() {
    let mut job = TestJob::copying(ONE).await;
    job.assignment.epoch = Epoch(2);
    let (mut driver, _running, link) = job.attached().await;
    stall(&job, &link, &job.order(1, 0, 1)).await;
    drop(link);
    until("the abort", || job.output.state().open_transactions == 0).await;
    job.output.state().commit = Commit::Succeeds;

    job.assignment.epoch = Epoch(1);
    let mut stale = driver.accept().await;
    stale.send(Message::Assignment(json(&job.assignment)));
    stale.order(&job.order(1, 0, 1));
    assert_eq!(stale.wait(|said| (!matches!(said, Said::Heartbeat(_))).then_some(said)).await, None);
    assert!(job.output.take_rows().is_empty());

    job.assignment.job_id = JobId(uuid::Uuid::new_v4());
    let mut of_next_job = driver.accept().await;
    assert_eq!(of_next_job.assign(&job.assignment).await, None);
    of_next_job.run(&job.order(1, 0, 1)).await.unwrap();
    assert_eq!(job.output.take_rows(), ["1"]);
}

#[tokio::test]
async fn a_cancelled_or_panicking_lane_aborts_and_reports_and_the_next_one_runs() {
    let job = TestJob::copying(ONE).await;
    let (_driver, _running, mut link) = job.attached().await;
    let first = job.order(1, 0, 1);
    stall(&job, &link, &first).await;
    link.send(Message::Cancel(json(&first.id)));
    assert_eq!(link.outcome(first.id).await.result.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(job.output.state().open_transactions, 0);

    job.output.state().commit = Commit::Panics;
    let error = link.run(&retry(&first)).await.unwrap_err();
    assert!(error.kind == ErrorKind::Bug && error.message.contains("on fire"), "{error}");
    assert_eq!(job.output.state().open_transactions, 0);

    job.output.state().commit = Commit::Succeeds;
    link.run(&retry(&retry(&first))).await.unwrap();
    assert_eq!(job.output.take_rows(), ["1"]);
}

#[tokio::test]
async fn a_leaving_executor_finishes_its_lanes() {
    let job = TestJob::copying(&[r#"{"id":1}"#, r#"{"id":2}"#]).await;
    let (_driver, running, mut link) = job.attached().await;
    link.run(&job.order(1, 0, 1)).await.unwrap();
    let order = job.order(2, 1, 2);
    stall(&job, &link, &order).await;
    running.shutdown.cancel();
    link.wait(|said| matches!(said, Said::Leaving(_)).then_some(())).await.unwrap();
    job.output.state().commit = Commit::Succeeds;
    assert_eq!(link.outcome(order.id).await.result.unwrap().output(OutputId::Sink).rows, 1);
    link.dismiss("it asked to leave", false);
    soon("the exit", running.ended).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_leaving_executor_gives_up_a_stuck_lane() {
    let job = TestJob::copying(ONE).await;
    let (_driver, running, link) = job.attached().await;
    stall(&job, &link, &job.order(1, 0, 1)).await;
    running.shutdown.cancel();
    soon("the exit", running.ended).await.unwrap().unwrap();
    assert_eq!(job.output.state().open_transactions, 0);
    assert!(job.output.take_rows().is_empty());
}

#[tokio::test]
async fn being_turned_away_ends_the_executor_with_the_reason() {
    let mut job = TestJob::copying(ONE).await;
    let reason = async |running: Running| soon("the exit", running.ended).await.unwrap().unwrap_err().message;

    let guarded = Driver::guarded(Security::new(Some(Token::new("secret")), None)).await;
    assert!(reason(job.executor(&[&guarded.address]).await).await.contains("TRANCHE_TOKEN"));

    let mut driver = Driver::start().await;
    let running = job.executor(&[&driver.address]).await;
    driver.accept().await.dismiss("its id is taken", true);
    assert!(reason(running).await.contains("its id is taken"));

    job.assignment.fingerprint += 1;
    for cause in ["plans the query differently", "no sink named output"] {
        let running = job.executor(&[&driver.address]).await;
        assert!(driver.accept().await.assign(&job.assignment).await.unwrap().message.contains(cause));
        assert!(reason(running).await.contains(cause));
        job.extensions.sinks.clear();
    }
}
