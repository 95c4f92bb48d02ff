use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tranche_common::{Epoch, ErrorKind};
use tranche_testkit::{Kafka, free_address};

use super::rig::{Rig, assert_says, records, until};
use crate::journal::Journal;
use crate::stored::Stored;
use crate::waits::Waits;
use crate::{CheckOptions, Health, RunUntil, check};

/// On a new cluster the group may not be there yet when a short job ends, so this runs the job until it is.
pub async fn wait_for_mirror(rig: &Rig, topic: &str, offset: i64) {
    let driver = rig.start(|_| {}).await.ready().await;
    until("the mirror", async || Kafka::shared().group_offsets(&rig.name, topic).get(&0) == Some(&offset)).await;
    driver.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_driver_takes_over_only_when_the_active_one_is_gone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let rig = Rig::reading(&topic, "");
    let first = rig.start(|_| {}).await.ready().await;
    let second = rig.start(|_| {}).await;
    until("standby", async || second.monitor.status().health == Health::Standby).await;
    kafka.send(&topic, records(3));
    until("a batch", async || !rig.progress().is_empty()).await;
    rig.reach(&[3]).await;
    assert!(!second.monitor.is_ready());

    first.stop().await;
    let second = second.ready().await;
    kafka.send(&topic, records(3));
    rig.reach(&[6]).await;
    second.stop().await;
    let progress = rig.progress();
    assert!(progress.iter().zip(1..).all(|(record, batch)| record.batch.0 == batch));
    let rows_in = |epoch| progress.iter().filter(|it| it.epoch == Epoch(epoch)).map(|it| it.input_rows).sum::<u64>();
    assert_eq!((rows_in(1), rows_in(2)), (3, 3));
    assert_eq!(kafka.group_offsets(&rig.name, &topic)[&0], 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn take_over_replaces_an_idle_driver_but_a_job_that_does_not_fit_leaves_it_alone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let mut rig = Rig::reading(&topic, "");
    let old = rig.start(|_| {}).await.ready().await;
    rig.reach(&[3]).await;

    rig.sql = "SELECT count(*) FROM t GROUP BY value";
    let refused = rig.start(|options| options.take_over = true).await.end().await;
    assert_says(&refused.unwrap_err(), 2, &["--reset-state"]);
    assert_says(
        &check(rig.spec(), &rig.planner(), CheckOptions::default()).await.err().unwrap(),
        2,
        &["--reset-state"],
    );

    let new = rig.start(|options| (options.take_over, options.reset_state) = (true, true)).await.ready().await;
    assert_eq!(new.monitor.status().epoch, Epoch(2));
    assert_says(&old.end().await.unwrap_err(), 4, &[&new.address]);
    new.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_that_restarts_on_its_own_address_does_not_wait_for_itself() {
    let mut rig = Rig::reading(&Kafka::shared().topic(1), "");
    rig.rest = "[schedule]\nexecutor_timeout = '10m'".to_owned();
    let address = free_address();
    rig.start_on(&address, |_| {}).await.ready().await.kill().await;
    until("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    assert_eq!(rig.start_on(&address, |_| {}).await.ready().await.monitor.status().epoch, Epoch(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_driver_is_replaced_after_the_timeout() {
    let mut rig = Rig::reading(&Kafka::shared().topic(1), "");
    rig.rest = "[schedule]\nexecutor_timeout = '1s'".to_owned();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let advertise = silent.local_addr().unwrap().to_string();
    let old = rig.start(|options| options.advertise = advertise).await.ready().await;
    let began = std::time::Instant::now();
    let _new = rig.start(|_| {}).await.ready().await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(old.end().await.unwrap_err().kind, ErrorKind::Replaced);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_driver_changes_nothing() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let rig = Rig::reading(&topic, "");
    rig.catch_up().await.unwrap();
    wait_for_mirror(&rig, &topic, 3).await;
    let old = rig.start(|_| {}).await.ready().await;
    let progress = rig.progress();

    let journal = Journal::open(&rig.job().checkpoint, Waits::default()).unwrap();
    let tail = journal.read::<Stored>().await.unwrap().unwrap();
    let reign = tail.reign.successor(None);
    let (successor, _) = journal.claim(tail, reign).await.unwrap().unwrap();
    kafka.send(&topic, records(3));
    assert_eq!(old.end().await.unwrap_err().kind, ErrorKind::Replaced);
    successor.tenure().confirm().await.unwrap();
    assert_eq!((rig.offsets().await, rig.progress()), (vec![3], progress));
    assert_eq!(kafka.group_offsets(&rig.name, &topic)[&0], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_successor_writes_the_progress_line_that_a_killed_driver_owed() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(3));
    let mut rig = Rig::reading(&topic, "");
    rig.rest = "[rate]\nmax_batch_records = 1".to_owned();
    rig.catch_up().await.unwrap();
    let whole = std::fs::read_to_string(rig.path("progress")).unwrap();
    std::fs::write(rig.path("progress"), whole.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    for _ in 0..2 {
        rig.catch_up().await.unwrap();
        let lines: Vec<_> = rig.progress().iter().map(|line| (line.batch.0, line.tasks[0].until.0)).collect();
        assert_eq!(lines, [(1, 1), (2, 2), (3, 3)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_has_lost_its_end_is_refused_even_without_markers() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    kafka.send(&topic, records(4));
    let mut rig = Rig::reading(&topic, "");
    rig.rest = "[rate]\nmax_batch_records = 1".to_owned();
    rig.catch_up().await.unwrap();
    wait_for_mirror(&rig, &topic, 4).await;
    // Entry 1 alone is a job that no driver has run yet.
    for last_kept in [3, 1] {
        for file in std::fs::read_dir(rig.path("checkpoint/journal")).unwrap().flatten() {
            if file.file_name().to_str().unwrap().parse::<u64>().is_ok_and(|number| number > last_kept) {
                std::fs::remove_file(file.path()).unwrap();
            }
        }
        assert!(rig.offsets().await < vec![2]);
        let refused = rig.start(|options| options.until = RunUntil::CaughtUp).await.end().await;
        assert_says(&refused.unwrap_err(), 1, &["rolled back", "batch 4"]);
        assert_eq!(rig.progress().len(), 4);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_has_not_changed_is_stored_once() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    let mut rig = Rig::reading(&topic, "");
    rig.rest = "[table.names]\npath = 'names.csv'\nrefresh = '100ms'".to_owned();
    let driver = rig.start(|_| {}).await.ready().await;
    for sent in 1..=3 {
        kafka.send(&topic, records(1));
        rig.reach(&[sent]).await;
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
    driver.stop().await;
    let store = rig.job().checkpoint.open().unwrap();
    let versions: Vec<_> = futures::TryStreamExt::try_collect(store.list(Some(&"tables".into()))).await.unwrap();
    let [version] = &versions[..] else { panic!("{versions:?}") };
    assert_eq!(
        std::fs::read_to_string(rig.path("checkpoint").join(version.location.as_ref())).unwrap(),
        "the rows of names"
    );
}
