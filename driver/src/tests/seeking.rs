use tranche_common::Result;
use tranche_common::job::Position;
use tranche_testkit::Kafka;

use super::support::{TestJob, assert_says, records};
use crate::{CheckOptions, Seek, SeekOptions, SeekTarget, check, seek};

async fn seek_to(job: &TestJob, to: SeekTarget, apply: bool, reset_state: bool) -> Result<Seek> {
    let options = SeekOptions { to, source: None, reset_state, apply, security: Default::default() };
    seek(job.spec(), &job.planner(), options).await
}

fn moves(seek: &Seek) -> Vec<(Option<i64>, Option<i64>)> {
    seek.moves.iter().map(|step| (step.from.map(|from| from.0), step.to.map(|to| to.0))).collect()
}

const EARLIEST: SeekTarget = SeekTarget::Position(Position::Earliest);

#[tokio::test(flavor = "multi_thread")]
async fn seek_refuses_a_running_job_and_shows_before_it_moves() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(10));
    let job = TestJob::reading(&topic, "");
    assert_says(&seek_to(&job, EARLIEST, true, false).await.unwrap_err(), 1, &["has not started"]);
    let driver = job.start(|_| {}).await.ready().await;
    job.reach(&[10]).await;
    assert_says(&seek_to(&job, EARLIEST, true, false).await.unwrap_err(), 1, &["running", &driver.address]);
    driver.stop().await;

    for (apply, offset) in [(false, 10), (true, 0)] {
        let seek = seek_to(&job, EARLIEST, apply, false).await.unwrap();
        assert_eq!((moves(&seek), seek.is_applied), (vec![(Some(10), Some(0))], apply));
        assert_eq!(job.offsets().await, [offset]);
    }
    job.catch_up().await.unwrap();
    assert_eq!(job.progress().iter().map(|batch| batch.input_rows).sum::<u64>(), 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stateful_job_moves_only_with_reset_state() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(10));
    let mut job = TestJob::reading(&topic, "");
    job.sql = "SELECT count(*) FROM t GROUP BY value";
    job.catch_up().await.unwrap();
    assert_says(&seek_to(&job, EARLIEST, true, false).await.unwrap_err(), 2, &["--reset-state"]);
    assert_eq!(job.offsets().await, [10]);
    assert!(seek_to(&job, EARLIEST, true, true).await.unwrap().resets_state);
    assert_eq!(job.offsets().await, [0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn available_steps_over_what_has_expired_and_no_more() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.send(&topic, records(10));
    let job = TestJob::reading(&topic, "");
    job.catch_up().await.unwrap();
    kafka.send(&topic, records(10));
    kafka.delete_records(&topic, 0, 8);
    kafka.delete_records(&topic, 1, 2);
    assert_says(&job.catch_up().await.unwrap_err(), 3, &["[5, 8)"]);
    let notes = check(job.spec(), &job.planner(), CheckOptions::default()).await.unwrap().notes;
    assert_eq!(notes.iter().filter(|note| note.contains("expired")).count(), 1, "{notes:?}");

    seek_to(&job, SeekTarget::Available, true, false).await.unwrap();
    assert_eq!(job.offsets().await, [8, 5]);
    let driver = job.start(|_| {}).await.ready().await;
    job.reach(&[10, 10]).await;
    assert_eq!(driver.monitor.status().totals.lost_records, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_comes_back_with_fewer_partitions_is_noticed_and_can_be_sought() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.send(&topic, records(10));
    let job = TestJob::reading(&topic, "");
    job.catch_up().await.unwrap();
    for target in [SeekTarget::Available, EARLIEST] {
        kafka.delete_topic(&topic);
        kafka.create_topic(&topic, 1, &[]);
        kafka.send(&topic, records(20));
        assert_says(&job.catch_up().await.unwrap_err(), 3, &["seek"]);
        seek_to(&job, target, true, false).await.unwrap();
        assert_eq!(job.offsets().await, [0]);
        job.catch_up().await.unwrap();
        assert_eq!(job.offsets().await, [20]);
    }
}
