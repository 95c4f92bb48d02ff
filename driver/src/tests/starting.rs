use std::collections::BTreeMap;

use tranche_common::{JobId, Offset, Timestamp};
use tranche_testkit::{Kafka, Record};

use super::support::{TestJob, assert_says, records};
use crate::{CheckOptions, RunUntil, check, start_at};

fn rows(job: &TestJob) -> u64 {
    job.progress().iter().map(|batch| batch.input_rows).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_start_is_a_number_in_the_journal_before_the_job_is_ready() {
    let kafka = Kafka::shared();
    let (topic, producer, now) = (kafka.topic(2), kafka.producer(&[]), Timestamp::now().millis());
    for n in 0..10 {
        let timestamp = Some(now - 10_000 + 1000 * n);
        producer.queue(&topic, Record { partition: Some(0), value: Some(b"x"), timestamp, ..Record::default() });
    }
    producer.flush();
    kafka.delete_records(&topic, 0, 2);
    let starts = [
        ("'earliest'".to_owned(), [2, 0]),
        ("'latest'".to_owned(), [10, 0]),
        ("'group'".to_owned(), [7, 0]),
        (format!("'{}'", Timestamp::from_millis(now - 6500)), [4, 0]),
        (format!("{{ {topic} = {{ 0 = 5, 1 = 'latest' }} }}"), [5, 0]),
    ];
    for (start, expected) in starts {
        let job = TestJob::reading(&topic, &format!("start = {start}"));
        kafka.commit_group_offsets(&job.name, &topic, &[7, 0]);
        let driver = job.start(|options| options.min_executors = 2).await.ready().await;
        assert_eq!(job.offsets().await, expected, "start = {start}");
        driver.kill().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_first_start_says_why_and_leaves_nothing() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.send(&topic, records(10));
    kafka.delete_records(&topic, 0, 3);
    let table = |entries: &str| TestJob::reading(&topic, &format!("start = {{ {topic} = {{ {entries} }} }}"));
    let mut reused_sink = TestJob::reading(&topic, "");
    reused_sink.earlier_job_in_sink = Some(JobId::default());
    let cases = [
        (TestJob::reading("no-such-topic", ""), 2, "topic no-such-topic does not exist"),
        (TestJob::new(kafka, format!("assign = {{ {topic} = [0, 2] }}")), 2, "partition 2 does not exist"),
        (TestJob::reading(&topic, "start = 'group'"), 2, "has no offsets"),
        (table("0 = 4"), 2, "partition 1"),
        (table("0 = 4, 1 = 0, 2 = 0"), 2, "partition 2"),
        (table("0 = 6, 1 = 0"), 2, "ends at 5"),
        (table("0 = 1, 1 = 0"), 3, "[1, 3)"),
        (reused_sink, 2, "--new"),
    ];
    for (job, status, words) in cases {
        assert_says(&job.catch_up().await.unwrap_err(), status, &[words]);
        assert!(!job.path("checkpoint").exists(), "{words}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_checkpoint_needs_new_every_time() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(5));
    let job = TestJob::reading(&topic, "");
    job.catch_up().await.unwrap();
    super::takeover::wait_for_mirror(&job, &topic, 5).await;
    std::fs::remove_dir_all(job.path("checkpoint")).unwrap();
    for _ in 0..2 {
        assert_says(&job.catch_up().await.unwrap_err(), 2, &[&job.name, "--new"]);
    }
    job.start(|options| (options.new, options.until) = (true, RunUntil::CaughtUp)).await.end().await.unwrap();
    assert_eq!(rows(&job), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_stays_where_it_was_until_the_job_file_changes() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(5));
    let mut job = TestJob::reading(&topic, "end = 'latest'");
    job.start(|options| options.min_executors = 2).await.ready().await.kill().await;
    kafka.send(&topic, records(5));
    job.start(|_| {}).await.end().await.unwrap();
    assert_eq!(job.offsets().await, [5]);

    job.source = format!("topics = ['{topic}']\nend = {{ {topic} = {{ 0 = 8 }} }}");
    job.start(|_| {}).await.end().await.unwrap();
    assert_eq!((job.offsets().await, rows(&job)), (vec![8], 8));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_in_the_future_is_the_first_record_of_that_time() {
    let kafka = Kafka::shared();
    let (topic, end) = (kafka.topic(1), Timestamp::now().millis() + 600_000);
    kafka.send(&topic, records(3));
    let job = TestJob::reading(&topic, &format!("end = '{}'", Timestamp::from_millis(end)));
    let driver = job.start(|_| {}).await.ready().await;
    job.reach(&[3]).await;
    let producer = kafka.producer(&[]);
    for timestamp in [end - 1, end, end - 1] {
        producer.queue(&topic, Record { value: Some(b"x"), timestamp: Some(timestamp), ..Record::default() });
    }
    producer.flush();
    driver.end().await.unwrap();
    assert_eq!(job.offsets().await, [4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_is_added_later_begins_at_its_own_start() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(5));
    let mut job = TestJob::reading(&topic, "");
    job.catch_up().await.unwrap();
    job.rest = format!("[source.u]\ntopics = ['{topic}']\nstart = {{ {topic} = {{ 0 = 3 }} }}");
    job.catch_up().await.unwrap();
    assert_eq!(rows(&job), 5 + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_writes_nothing_and_start_at_writes_once() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    kafka.send(&topic, records(10));
    let job = TestJob::reading(&topic, "start = 'latest'");
    check(job.spec(), &job.planner(), CheckOptions::default()).await.unwrap();
    assert!(!job.path("checkpoint").exists());

    let import = async |topic: &str| {
        let positions = BTreeMap::from([(topic.to_owned(), BTreeMap::from([(1, Offset(4))]))]);
        start_at(job.spec(), &job.planner(), positions, false).await
    };
    assert_says(&import("another").await.unwrap_err(), 2, &["another"]);
    import(&topic).await.unwrap();
    assert_eq!(job.offsets().await, [0, 4]);
    assert_says(&import(&topic).await.unwrap_err(), 2, &["already started"]);
    job.catch_up().await.unwrap();
    assert_eq!(rows(&job), 6);
}
