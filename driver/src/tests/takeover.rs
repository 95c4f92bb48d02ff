use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tranche_common::{Epoch, ErrorKind};
use tranche_testkit::{Kafka, free_address};

use super::support::{TestJob, assert_says, records, until};
use crate::shell::journal::{Journal, JournalWriter};
use crate::shell::outages::Outages;
use crate::stored::Stored;
use crate::{CheckOptions, Health, RunUntil, check};

/// On a new cluster the group may not be there yet when a short job ends, so this runs the job until it is.
pub async fn wait_for_mirror(job: &TestJob, topic: &str, offset: i64) {
    let driver = job.start(|_| {}).await.ready().await;
    until("the mirror", async || Kafka::shared().group_offsets(&job.name, topic).get(&0) == Some(&offset)).await;
    driver.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_driver_takes_over_only_when_the_active_one_is_gone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let job = TestJob::reading(&topic, "");
    let first = job.start(|_| {}).await.ready().await;
    let second = job.start(|_| {}).await;
    until("standby", async || second.monitor.status().health == Health::Standby).await;
    kafka.send(&topic, records(3));
    until("a batch", async || !job.progress().is_empty()).await;
    job.reach(&[3]).await;
    assert!(!second.monitor.is_ready());

    first.stop().await;
    let second = second.ready().await;
    kafka.send(&topic, records(3));
    job.reach(&[6]).await;
    second.stop().await;
    let progress = job.progress();
    assert!(progress.iter().zip(1..).all(|(record, batch)| record.batch.0 == batch));
    let rows_in = |epoch| progress.iter().filter(|it| it.epoch == Epoch(epoch)).map(|it| it.input_rows).sum::<u64>();
    assert_eq!((rows_in(1), rows_in(2)), (3, 3));
    assert_eq!(kafka.group_offsets(&job.name, &topic)[&0], 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn take_over_replaces_an_idle_driver_but_a_job_that_does_not_fit_leaves_it_alone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let mut job = TestJob::reading(&topic, "");
    let old = job.start(|_| {}).await.ready().await;
    job.reach(&[3]).await;

    job.sql = "SELECT count(*) FROM t GROUP BY value";
    let refused = job.start(|options| options.take_over = true).await.end().await;
    assert_says(&refused.unwrap_err(), 2, &["--reset-state"]);
    assert_says(
        &check(job.spec(), &job.planner(), CheckOptions::default()).await.err().unwrap(),
        2,
        &["--reset-state"],
    );

    let new = job.start(|options| (options.take_over, options.reset_state) = (true, true)).await.ready().await;
    assert_eq!(new.monitor.status().epoch, Epoch(2));
    assert_says(&old.end().await.unwrap_err(), 4, &[&new.address]);
    new.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_that_restarts_on_its_own_address_does_not_wait_for_itself() {
    let mut job = TestJob::reading(&Kafka::shared().topic(1), "");
    job.rest = "[schedule]\nexecutor_timeout = '10m'".to_owned();
    let address = free_address();
    job.start_on(&address, |_| {}).await.ready().await.kill().await;
    until("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    assert_eq!(job.start_on(&address, |_| {}).await.ready().await.monitor.status().epoch, Epoch(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_driver_is_replaced_after_the_timeout() {
    let mut job = TestJob::reading(&Kafka::shared().topic(1), "");
    job.rest = "[schedule]\nexecutor_timeout = '1s'".to_owned();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertise = silent.local_addr().unwrap().to_string();
    let old = job.start(|options| options.advertise = advertise).await.ready().await;
    let began = std::time::Instant::now();
    let _new = job.start(|_| {}).await.ready().await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(old.end().await.unwrap_err().kind, ErrorKind::Replaced);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_driver_changes_nothing() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let job = TestJob::reading(&topic, "");
    job.catch_up().await.unwrap();
    wait_for_mirror(&job, &topic, 3).await;
    let old = job.start(|_| {}).await.ready().await;
    let progress = job.progress();

    let journal = Journal::open(&job.parsed().checkpoint, Outages::default()).unwrap();
    let tail = journal.read::<Stored>().await.unwrap().unwrap();
    let owner = tail.owner.successor(None);
    let (successor, _) = JournalWriter::claim(&journal, tail, owner).await.unwrap().unwrap();
    kafka.send(&topic, records(3));
    assert_eq!(old.end().await.unwrap_err().kind, ErrorKind::Replaced);
    successor.leadership().confirm().await.unwrap();
    assert_eq!((job.offsets().await, job.progress()), (vec![3], progress));
    assert_eq!(kafka.group_offsets(&job.name, &topic)[&0], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_successor_writes_the_progress_line_that_a_killed_driver_owed() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let mut job = TestJob::reading(&topic, "");
    job.rest = "[rate]\nmax_batch_records = 1".to_owned();
    job.catch_up().await.unwrap();
    let whole = std::fs::read_to_string(job.path("progress")).unwrap();
    std::fs::write(job.path("progress"), whole.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    for _ in 0..2 {
        job.catch_up().await.unwrap();
        let lines: Vec<_> = job.progress().iter().map(|line| (line.batch.0, line.tasks[0].until.0)).collect();
        assert_eq!(lines, [(1, 1), (2, 2), (3, 3)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_has_lost_its_end_is_refused_even_without_markers() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(4));
    let mut job = TestJob::reading(&topic, "");
    job.rest = "[rate]\nmax_batch_records = 1".to_owned();
    job.catch_up().await.unwrap();
    wait_for_mirror(&job, &topic, 4).await;
    // Entry 1 alone is a job that no driver has run yet.
    for last_kept in [3, 1] {
        for file in std::fs::read_dir(job.path("checkpoint/journal")).unwrap().flatten() {
            if file.file_name().to_str().unwrap().parse::<u64>().is_ok_and(|number| number > last_kept) {
                std::fs::remove_file(file.path()).unwrap();
            }
        }
        assert!(job.offsets().await < vec![2]);
        let refused = job.start(|options| options.until = RunUntil::CaughtUp).await.end().await;
        assert_says(&refused.unwrap_err(), 1, &["rolled back", "batch 4"]);
        assert_eq!(job.progress().len(), 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_has_not_changed_is_stored_once() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let mut job = TestJob::reading(&topic, "");
    job.rest = "[table.names]\npath = 'names.csv'\nrefresh = '100ms'".to_owned();
    let driver = job.start(|_| {}).await.ready().await;
    for sent in 1..=3 {
        kafka.send(&topic, records(1));
        job.reach(&[sent]).await;
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
    driver.stop().await;
    let store = job.parsed().checkpoint.open().unwrap();
    let versions: Vec<_> = futures::TryStreamExt::try_collect(store.list(Some(&"tables".into()))).await.unwrap();
    let [version] = &versions[..] else { panic!("{versions:?}") };
    assert_eq!(
        std::fs::read_to_string(job.path("checkpoint").join(version.location.as_ref())).unwrap(),
        "the rows of names"
    );
}
