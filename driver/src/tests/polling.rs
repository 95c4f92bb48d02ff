use tranche_testkit::{Kafka, unique_name};

use super::support::{TestJob, records, until};

#[tokio::test(flavor = "multi_thread")]
async fn topics_and_partitions_that_come_later_are_read_from_their_beginning() {
    let (kafka, prefix) = (Kafka::shared(), unique_name("p"));
    let job = TestJob::new(kafka, format!("pattern = '{prefix}-.*'\nstart = 'latest'"));
    let _driver = job.start(|_| {}).await.ready().await;
    let topic = format!("{prefix}-a");
    kafka.create_topic(&format!("not-{topic}"), 1, &[]);
    kafka.create_topic(&topic, 1, &[]);
    kafka.send(&topic, records(2));
    job.reach(&[2]).await;
    kafka.add_partitions(&topic, 2);
    kafka.send(&topic, records(6));
    job.reach(&[5, 3]).await;
    until("the progress file", async || job.progress().iter().map(|batch| batch.input_rows).sum::<u64>() == 8).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn status_names_an_open_transaction_while_the_other_partition_flows() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let producer = kafka.producer(&[("transactional.id", &topic), ("transaction.timeout.ms", "600000")]);
    producer.begin();
    producer.send(&topic, 0, records(3));
    kafka.send_to(&topic, 1, records(4));
    let job = TestJob::reading(&topic, "");
    let driver = job.start(|_| {}).await.ready().await;
    job.reach(&[0, 4]).await;
    let named = || driver.monitor.status().partitions[0].open_transaction.clone();
    until("its name", async || named().is_some_and(|name| name.starts_with("producer "))).await;
    producer.commit();
    job.reach(&[4, 4]).await;
    until("its name to go", async || named().is_none()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_leader_holds_up_only_its_own_partition_and_no_paused_broker_holds_up_a_stop() {
    let kafka = Kafka::three();
    let topic = kafka.topic_on(&[&[1], &[2], &[3]]);
    kafka.send(&topic, records(3));
    let job = TestJob::new(&kafka, format!("topics = ['{topic}']"));
    let driver = job.start(|_| {}).await.ready().await;
    job.reach(&[1, 1, 1]).await;
    let producer = kafka.producer(&[("enable.idempotence", "false")]);
    producer.send(&topic, 0, records(1));
    job.reach(&[2, 1, 1]).await;

    kafka.pause_broker(3);
    until("the report", async || driver.monitor.status().partitions[2].unavailable.is_some()).await;
    producer.send(&topic, 0, records(1));
    job.reach(&[3, 1, 1]).await;
    kafka.resume_broker(3);
    kafka.send_to(&topic, 2, records(1));
    job.reach(&[3, 1, 2]).await;

    (1..=3).for_each(|broker| kafka.pause_broker(broker));
    until("the outage", async || driver.monitor.status().health == crate::Health::Waiting).await;
    driver.stop().await;
}
