mod faulty_store;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use tempfile::TempDir;
use tranche_common::store::Location;
use tranche_common::{Epoch, ErrorKind, JobId, Result};
use tranche_testkit::S3;
use uuid::Uuid;

use self::faulty_store::{FaultyStore, PutFault};
use super::cleanup::STATES_KEPT;
use super::entry::{FOLDER, path_of};
use super::*;
use crate::shell::outages::Outages;

fn in_memory() -> (Journal, Arc<FaultyStore>) {
    let store = Arc::new(FaultyStore::default());
    (Journal::new(store.clone(), Location::Local("/memory".into()), Outages::default()), store)
}

fn in_folder() -> (Journal, TempDir) {
    let folder = TempDir::new().unwrap();
    (Journal::open(&Location::Local(folder.path().to_owned()), Outages::default()).unwrap(), folder)
}

fn on_s3() -> Journal {
    let s3 = S3::shared();
    let location = Location::parse(&s3.location(), "/".as_ref()).unwrap();
    let Location::Remote(url) = &location else { panic!("{location} is no URL") };
    let settings = s3.env().into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value));
    let (bucket, prefix) = object_store::parse_url_opts(url, settings).unwrap();
    Journal::new(Arc::new(PrefixStore::new(bucket, prefix)), location, Outages::default())
}

fn file(folder: &TempDir, number: u64) -> PathBuf {
    folder.path().join(path_of(number).as_ref())
}

async fn tail(journal: &Journal) -> JournalTail<u64> {
    journal.read().await.unwrap().unwrap()
}

async fn claim(journal: &Journal, tail: JournalTail<u64>) -> Option<(JournalWriter, u64)> {
    let owner = tail.owner.successor(Some("somewhere:7077".to_owned()));
    JournalWriter::claim(journal, tail, owner).await.unwrap()
}

async fn take_over(journal: &Journal) -> JournalWriter {
    claim(journal, tail(journal).await).await.unwrap().0
}

/// A job whose state has counted up to `last`. State N is in entry N + 2, and entry 2 is the epoch entry.
async fn started(journal: &Journal, last: u64) -> JournalWriter {
    assert!(journal.create(JobId(Uuid::new_v4()), &0).await.unwrap());
    let mut writer = take_over(journal).await;
    for state in 1..=last {
        writer.append(&state).await.unwrap();
    }
    writer
}

async fn files_and_bytes(journal: &Journal) -> (u64, u64) {
    let files: Vec<_> = journal.store().list(None).try_collect().await.unwrap();
    (files.len() as u64, files.iter().map(|file| file.size).sum())
}

/// What every kind of store must do.
async fn check_takeover(journal: &Journal) {
    assert!(journal.read::<u64>().await.unwrap().is_none());
    let mut old = started(journal, 3).await;
    assert!(!journal.create(JobId(Uuid::new_v4()), &0).await.unwrap());
    old.leadership().confirm().await.unwrap();

    let stale = tail(journal).await;
    old.append(&4).await.unwrap();
    let (mut new, state) = claim(journal, stale).await.unwrap();
    assert_eq!((state, new.leadership().owner().epoch), (4, Epoch(2)));
    assert_eq!(tail(journal).await.state, 4);

    for state in 5..=5 + STATES_KEPT {
        new.append(&state).await.unwrap();
    }
    new.close().await;
    assert_eq!(old.leadership().confirm().await.unwrap_err().kind, ErrorKind::Replaced);
    assert_eq!(old.append(&99).await.unwrap_err().kind, ErrorKind::Replaced);
    assert_eq!(tail(journal).await.state, 5 + STATES_KEPT);
    let (epoch_entries, probe) = (2, 1);
    assert_eq!(files_and_bytes(journal).await.0, STATES_KEPT + epoch_entries + probe);

    let rivals = futures::future::join_all((0..3).map(|_| tail(journal))).await;
    let claims = futures::future::join_all(rivals.into_iter().map(|tail| claim(journal, tail))).await;
    assert_eq!(claims.iter().flatten().count(), 1);
}

/// The driver's batches take half as long as its writes.
async fn check_busy_driver(journal: &Journal, entries: u64) {
    let mut writer = started(journal, 0).await;
    let durable = Arc::new(AtomicU64::new(0));
    let written = durable.clone();
    let driver = tokio::spawn(async move {
        loop {
            let began = std::time::Instant::now();
            writer.append(&(written.load(Ordering::SeqCst) + 1)).await?;
            written.fetch_add(1, Ordering::SeqCst);
            tokio::time::sleep(began.elapsed() / 2).await;
        }
    });
    while let before = durable.load(Ordering::SeqCst)
        && before < entries
    {
        assert!(tail(journal).await.state >= before);
    }
    let inherited = loop {
        if let Some((_, state)) = claim(journal, tail(journal).await).await {
            break state;
        }
    };
    let ending: Result<()> = driver.await.unwrap();
    assert_eq!(ending.unwrap_err().kind, ErrorKind::Replaced);
    assert_eq!(inherited, durable.load(Ordering::SeqCst));
}

#[tokio::test]
async fn a_takeover_in_a_folder() {
    let (journal, _folder) = in_folder();
    check_takeover(&journal).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_takeover_on_s3() {
    check_takeover(&on_s3()).await;
    check_busy_driver(&on_s3(), 2 * STATES_KEPT).await;
}

#[tokio::test]
async fn reading_a_job_that_never_started_creates_nothing() {
    let folder = TempDir::new().unwrap();
    let journal = Journal::open(&Location::Local(folder.path().join("checkpoint")), Outages::default()).unwrap();
    assert!(journal.read::<u64>().await.unwrap().is_none());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_idle_driver_notices_its_successor() {
    let (journal, _) = in_memory();
    let old = started(&journal, 1).await;
    take_over(&journal).await;
    let error = old.leadership().ended().await;
    assert!(error.kind == ErrorKind::Replaced && error.message.contains("somewhere:7077"), "{error}");
}

#[tokio::test]
async fn a_store_without_create_if_absent_is_refused_before_any_entry() {
    let (journal, store) = in_memory();
    store.ignores_create_if_absent.store(true, Ordering::Relaxed);
    let error = journal.create(JobId::default(), &0).await.unwrap_err();
    assert!(error.message.contains("create-if-absent"), "{error}");
    assert!(journal.read::<u64>().await.unwrap().is_none());
}

#[tokio::test]
async fn failed_writes_are_waited_out_and_our_own_are_recognised() {
    use PutFault::{ClientRetry, DiskFull, LostReply};
    for faults in [&[DiskFull, DiskFull][..], &[LostReply], &[ClientRetry], &[LostReply, DiskFull]] {
        let (journal, store) = in_memory();
        started(&journal, 1).await;
        store.put_faults.lock().extend(faults);
        let mut writer = take_over(&journal).await;
        store.put_faults.lock().extend(faults);
        writer.append(&2).await.unwrap();
        assert!(store.put_faults.lock().is_empty(), "{faults:?} did not fire");
        let tail = tail(&journal).await;
        assert_eq!((tail.state, tail.newest, tail.owner.epoch), (2, 5, Epoch(2)), "{faults:?}");
    }
}

#[tokio::test]
async fn a_slow_claim_that_lands_in_a_freed_number_loses() {
    for is_listing_torn in [false, true] {
        let (journal, store) = in_memory();
        let mut live = started(&journal, 1).await;
        let stale = tail(&journal).await;
        for state in 2..30 {
            live.append(&state).await.unwrap();
        }
        let freed = stale.newest + 1;
        while journal.entry_bytes(freed).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        *store.hides_after.lock() = is_listing_torn.then(|| path_of(freed));
        assert!(claim(&journal, stale).await.is_none());
        assert!(journal.entry_bytes(freed).await.unwrap().is_some() && store.hides_after.lock().is_none());
        live.append(&30).await.unwrap();
        assert_eq!(tail(&journal).await.state, 30);
    }
}

#[tokio::test]
async fn a_torn_listing_is_not_taken_for_loss() {
    let (journal, store) = in_memory();
    started(&journal, 30).await.close().await;
    *store.hides_after.lock() = Some(path_of(2));
    assert_eq!(tail(&journal).await.state, 30);
    assert!(store.hides_after.lock().is_none());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn readers_and_a_claim_are_right_while_a_driver_writes_and_cleans_up() {
    let (journal, _folder) = in_folder();
    check_busy_driver(&journal, 200).await;
}

#[tokio::test]
async fn size_and_requests_are_the_same_after_200_and_20_000_entries() {
    let mut costs = Vec::new();
    for entries in [200, 20_000] {
        let (journal, store) = in_memory();
        let mut writer = started(&journal, 0).await;
        let take_counts = || (store.puts.swap(0, Ordering::Relaxed), store.reads.swap(0, Ordering::Relaxed));
        take_counts();
        for state in 0..entries {
            writer.append(&state).await.unwrap();
            tokio::task::yield_now().await;
        }
        assert_eq!(take_counts(), (entries, 0), "an append is one write and nothing else");
        writer.close().await;
        take_over(&journal).await;
        costs.push((take_counts(), files_and_bytes(&journal).await));
    }
    let [(few_requests, (few_files, few_bytes)), (requests, (files, bytes))] = costs[..] else { unreachable!() };
    assert_eq!((requests, files), (few_requests, few_files));
    assert!(bytes < few_bytes + few_bytes / 10, "{few_bytes} bytes grew to {bytes}");
}

#[tokio::test]
async fn a_successor_deletes_what_its_predecessor_could_not() {
    let (journal, store) = in_memory();
    store.refuses_deletes.store(true, Ordering::Relaxed);
    started(&journal, 50).await.close().await;
    assert!(files_and_bytes(&journal).await.0 > 50);
    store.refuses_deletes.store(false, Ordering::Relaxed);
    let mut writer = take_over(&journal).await;
    writer.append(&51).await.unwrap();
    writer.close().await;
    assert_eq!(files_and_bytes(&journal).await.0, STATES_KEPT + 3);
}

#[tokio::test]
async fn every_cut_and_every_flipped_byte_of_the_newest_entry_names_the_file() {
    let (journal, folder) = in_folder();
    started(&journal, 3).await;
    let newest = file(&folder, 5);
    let whole = std::fs::read(&newest).unwrap();
    let cuts = (0..whole.len()).map(|length| whole[..length].to_vec());
    let flips = (0..whole.len()).flat_map(|at| [0x01, 0x20].map(|bit| (at, bit))).map(|(at, bit)| {
        let mut flipped = whole.clone();
        flipped[at] ^= bit;
        flipped
    });
    for damaged in cuts.chain(flips).chain([std::fs::read(file(&folder, 4)).unwrap()]) {
        std::fs::write(&newest, &damaged).unwrap();
        let error = journal.read::<u64>().await.unwrap_err();
        assert!(error.kind == ErrorKind::Fatal && error.message.contains(newest.to_str().unwrap()), "{error}");
    }
}

#[tokio::test]
async fn a_later_format_asks_for_a_later_release() {
    let (journal, folder) = in_folder();
    started(&journal, 0).await;
    std::fs::write(file(&folder, 3), "tranche-journal 99 of some other kind\n").unwrap();
    assert!(journal.read::<u64>().await.unwrap_err().message.contains("format 99"));
}

#[tokio::test]
async fn harm_to_older_entries_and_stray_files_changes_nothing() {
    let (journal, folder) = in_folder();
    started(&journal, 5).await.close().await;
    std::fs::remove_file(file(&folder, 6)).unwrap();
    std::fs::write(file(&folder, 5), "rubbish").unwrap();
    let stray = |suffix: &str| PathBuf::from(format!("{}{suffix}", file(&folder, 8).display()));
    for suffix in ["#1", ".tmp", "~"] {
        std::fs::write(stray(suffix), "half an entry").unwrap();
    }
    take_over(&journal).await;
    let (writer, state) = claim(&journal, tail(&journal).await).await.unwrap();
    writer.close().await;
    assert_eq!(state, 5);
    assert!(!stray("#1").exists() && stray(".tmp").exists());
}

#[tokio::test]
async fn lost_state_is_never_a_fresh_start() {
    let (journal, folder) = in_folder();
    started(&journal, 2).await.close().await;
    take_over(&journal).await.close().await;
    std::fs::remove_file(file(&folder, 4)).unwrap();
    let error = journal.read::<u64>().await.unwrap_err();
    assert!(error.message.contains(file(&folder, 4).to_str().unwrap()) && error.message.contains("missing"), "{error}");

    journal.store().put(&Path::from("state/1/delta"), "rows".into()).await.unwrap();
    std::fs::remove_dir_all(folder.path().join(FOLDER)).unwrap();
    assert!(journal.read::<u64>().await.unwrap_err().message.contains("no journal"));
}

impl super::entry::State for u64 {
    fn format(&self) -> u32 {
        1
    }
}
