//! One suite over every transactional sink: a writer dies or stalls at each step of its commit.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tranche_common::{BatchId, ErrorKind, JobId, Marker, OutputId, SinkKind, Verdict, WriterId};
use tranche_connectors::sink::{LaneWriter, Origin, SinkConnector};
use tranche_testkit::{Kafka, Postgres, unique_name};

use crate::fixture::{ATTEMPT, JOB, JobFile, KnownKind, WRITER, batch, commit, integers, marker};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Kafka,
    Rdkafka,
    Postgres,
    PostgresUpsert,
}

/// A fresh topic or table, and a job that writes to it.
struct Subject {
    kind: Kind,
    place: String,
    job: JobFile,
}

impl Subject {
    fn new(kind: Kind) -> Self {
        let (place, mut job) = match kind {
            Kind::Kafka | Kind::Rdkafka => {
                let topic = Kafka::shared().topic(2);
                let job = crate::kafka::job(&format!("topic = '{topic}'\nkey = 'id'\nkafka.'batch.size' = '1000'"));
                (topic, job)
            }
            Kind::Postgres | Kind::PostgresUpsert => {
                let table = unique_name("t");
                let job = crate::postgres::job(&table, if kind == Kind::Postgres { "" } else { "key = ['id']" });
                (table, job)
            }
        };
        if kind == Kind::Rdkafka {
            job.top = "[schedule]\nreader = 'rdkafka'".to_owned();
        }
        Self { kind, place, job }
    }

    /// Each call is another process.
    async fn sink(&self) -> Arc<dyn SinkConnector> {
        self.job.start(rows(0..0).schema()).await.unwrap()
    }

    async fn open(&self) -> Box<dyn LaneWriter> {
        self.sink().await.open(JOB, WRITER).await.unwrap()
    }

    #[track_caller]
    fn assert_holds(&self, expected: Range<i64>, story: &str) {
        let mut found: Vec<i64> = if matches!(self.kind, Kind::Kafka | Kind::Rdkafka) {
            Kafka::shared().wait_for_transactions(&self.place);
            Kafka::shared().read_all(&self.place).iter().map(|message| message.json()["id"].as_i64().unwrap()).collect()
        } else {
            let found = Postgres::shared().query(&format!("SELECT id FROM {}", self.place));
            found.iter().map(|row| row[0].parse().unwrap()).collect()
        };
        found.sort_unstable();
        assert!(found.iter().copied().eq(expected.clone()), "{story}: {} rows, and not {expected:?}", found.len());
    }
}

/// More rows than fit a buffer, so that they reach the server before their commit.
const LANE: i64 = 1000;

fn rows(ids: Range<i64>) -> RecordBatch {
    batch([("id", integers(ids))])
}

fn rows_of(batch: u64) -> RecordBatch {
    rows((batch as i64 - 1) * LANE..batch as i64 * LANE)
}

/// What an executor does with a lane that is sent out again. Returns whether it had to write.
async fn retry(subject: &Subject, batch: u64) -> bool {
    let (mut writer, wanted) = (subject.open().await, marker(batch));
    match Marker::verdict(writer.marker(), JOB, wanted.batch, wanted.digest) {
        Verdict::Write => commit(&mut *writer, &rows_of(batch), &wanted).await.map(|()| true).unwrap(),
        Verdict::Done(report) => {
            assert_eq!(Some(report), wanted.report.as_ref());
            false
        }
        other => panic!("batch {batch}: {other:?}"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum WriterPhase {
    Opened,
    Begun,
    Written,
    Committed,
}

async fn run_until(
    writer: &mut dyn LaneWriter,
    steps: impl std::ops::RangeBounds<WriterPhase>,
    batch: u64,
) -> tranche_common::Result<()> {
    if steps.contains(&WriterPhase::Begun) {
        writer.begin(ATTEMPT).await?;
    }
    if steps.contains(&WriterPhase::Written) {
        assert_eq!(writer.write(&rows_of(batch), Origin::Mixed).await?, []);
    }
    if steps.contains(&WriterPhase::Committed) {
        writer.commit(&marker(batch)).await?;
    }
    Ok(())
}

async fn a_writer_that_dies_at_any_step_leaves_each_row_once(kind: Kind) {
    let subject = Subject::new(kind);
    for (batch, step) in
        (1..).zip([WriterPhase::Opened, WriterPhase::Begun, WriterPhase::Written, WriterPhase::Committed])
    {
        run_until(&mut *subject.open().await, ..=step, batch).await.unwrap();
        assert_eq!(retry(&subject, batch).await, step != WriterPhase::Committed, "{step:?}");
    }
    subject.assert_holds(0..4 * LANE, "after every step");
}

/// The commit is cut off after ever more of its waits, until it is not cut off at all.
async fn a_writer_that_dies_inside_its_commit_leaves_each_row_once(kind: Kind) {
    let subject = Subject::new(kind);
    for batch in 1.. {
        let mut writer = subject.open().await;
        run_until(&mut *writer, ..=WriterPhase::Written, batch).await.unwrap();
        let marker = marker(batch);
        let mut committing = writer.commit(&marker);
        // librdkafka's commit waits in many short naps.
        let mut waits_left = if kind == Kind::Rdkafka { 1 << (batch - 1) } else { batch };
        let is_finished = std::future::poll_fn(|context| {
            waits_left -= 1;
            match committing.as_mut().poll(context) {
                std::task::Poll::Pending if waits_left > 0 => std::task::Poll::Pending,
                outcome => std::task::Poll::Ready(outcome.is_ready()),
            }
        })
        .await;
        drop(committing);
        drop(writer);
        let has_written_again = retry(&subject, batch).await;
        if is_finished {
            assert!(batch > 1 && !has_written_again);
            return subject.assert_holds(0..batch as i64 * LANE, "after every wait");
        }
    }
}

async fn a_stalled_writer_shows_nothing_when_it_resumes(kind: Kind) {
    let subject = Subject::new(kind);
    let mut batch = 0;
    for step in [WriterPhase::Opened, WriterPhase::Begun, WriterPhase::Written] {
        for resumes_first in [true, false] {
            batch += 1;
            let mut stalled = subject.open().await;
            run_until(&mut *stalled, ..=step, batch).await.unwrap();

            let mut successor = subject.open().await;
            let pause = if resumes_first { WriterPhase::Written } else { WriterPhase::Committed };
            run_until(&mut *successor, ..=pause, batch).await.unwrap();
            let after = |step| (std::ops::Bound::Excluded(step), std::ops::Bound::Unbounded);
            let error = run_until(&mut *stalled, after(step), batch).await.unwrap_err();
            // PostgreSQL closes the connection of a writer that held the lock.
            assert!(matches!(error.kind, ErrorKind::Fenced | ErrorKind::Outage), "{step:?}: {error:?}");
            assert!(step != WriterPhase::Opened || error.kind == ErrorKind::Fenced, "{error:?}");
            assert!(!stalled.is_reusable());
            stalled.abort().await;
            run_until(&mut *successor, after(pause), batch).await.unwrap();
        }
    }
    subject.assert_holds(0..batch as i64 * LANE, "after every stall");
}

async fn a_driver_fences_every_writer_and_reads_its_marker(kind: Kind) {
    let subject = Subject::new(kind);
    let unprepared = subject.job.build(rows(0..0).schema()).unwrap();
    assert_eq!(unprepared.committer().kind(), SinkKind::Transactional);
    let unprepared = unprepared.transactional();
    assert_eq!(unprepared.earlier_job().await.unwrap(), None);
    assert!(unprepared.fence(JOB, &[WRITER]).await.unwrap().is_empty());

    let sink = subject.sink().await;
    sink.transactional().prepare(JOB, 5).await.unwrap();
    let (mut idle, mut busy) = (sink.open(JOB, WriterId(1)).await.unwrap(), sink.open(JOB, WriterId(4)).await.unwrap());
    commit(&mut *idle, &rows_of(1), &marker(1)).await.unwrap();
    commit(&mut *idle, &rows(0..0), &marker(2)).await.unwrap();
    assert_eq!((idle.marker(), idle.is_reusable()), (Some(&marker(2)), true));
    commit(&mut *busy, &rows(0..0), &marker(1)).await.unwrap();
    run_until(&mut *busy, ..=WriterPhase::Written, 2).await.unwrap();

    let driver = subject.sink().await.transactional();
    assert_eq!(driver.earlier_job().await.unwrap(), Some(JOB));
    let another_job = JobId(uuid::Uuid::from_u128(2));
    let found = driver.fence(another_job, &[0, 1, 4, 9].map(WriterId)).await.unwrap();
    assert_eq!(found, [(WriterId(1), marker(2)), (WriterId(4), marker(1))].into());
    subject.assert_holds(0..LANE, "once fenced");
    assert!(busy.commit(&marker(2)).await.is_err());
    assert_eq!(commit(&mut *idle, &rows_of(3), &marker(3)).await.unwrap_err().kind, ErrorKind::Fenced);
    subject.assert_holds(0..LANE, "after the fenced writers resumed");
}

async fn a_void_marker_gives_up_only_an_unfinished_lane(kind: Kind) {
    let subject = Subject::new(kind);
    let void = |batch| Marker { report: None, ..marker(batch) };
    let mut writer = subject.open().await;
    commit(&mut *writer, &rows_of(1), &marker(1)).await.unwrap();
    run_until(&mut *writer, ..=WriterPhase::Written, 2).await.unwrap();

    let driver = subject.sink().await.transactional();
    assert_eq!(driver.void(WRITER, &void(1)).await.unwrap(), marker(1));
    for _ in 0..2 {
        assert_eq!(driver.void(WRITER, &void(2)).await.unwrap(), void(2));
    }
    assert!(writer.commit(&marker(2)).await.is_err());
    let late = subject.open().await;
    assert_eq!(Marker::verdict(late.marker(), JOB, BatchId(2), marker(2).digest), Verdict::Void);

    let of_a_new_job = Marker { job_id: JobId(uuid::Uuid::from_u128(2)), ..void(1) };
    assert_eq!(driver.void(WRITER, &of_a_new_job).await.unwrap(), of_a_new_job);
    subject.assert_holds(0..LANE, "after the void");
}

async fn an_aborted_lane_shows_nothing_and_dead_letters_keep_their_own_markers(kind: Kind) {
    let subject = Subject::new(kind);
    let mut aborted = subject.open().await;
    run_until(&mut *aborted, ..=WriterPhase::Written, 1).await.unwrap();
    aborted.abort().await;
    subject.assert_holds(0..0, "after the abort");

    let mut output = subject.open().await;
    let dead_letters = JobFile { output: OutputId::DeadLetter, ..subject.job.clone() };
    let mut dead_letters = dead_letters.start(rows(0..0).schema()).await.unwrap().open(JOB, WRITER).await.unwrap();
    commit(&mut *output, &rows_of(1), &marker(1)).await.unwrap();
    commit(&mut *dead_letters, &rows_of(2), &marker(2)).await.unwrap();
    assert_eq!(subject.open().await.marker(), Some(&marker(1)));
    subject.assert_holds(0..2 * LANE, "from both outputs");
}

async fn a_writer_confirms_only_until_it_is_shut_out(kind: Kind) {
    let subject = Subject::new(kind);
    let mut writer = subject.open().await;
    run_until(&mut *writer, ..=WriterPhase::Written, 1).await.unwrap();
    writer.confirm().await.unwrap();
    writer.commit(&marker(1)).await.unwrap();

    // It has no rows whose writing would fail.
    writer.begin(ATTEMPT).await.unwrap();
    writer.confirm().await.unwrap();
    assert_eq!(subject.open().await.marker(), Some(&marker(1)));
    assert!(writer.confirm().await.unwrap_err().kind.is_transient());
    subject.assert_holds(0..LANE, "after the confirmations");
}

macro_rules! suite {
    ($($module:ident: $kind:expr),*) => {$(
        mod $module {
            suite!(@tests $kind;
                a_writer_that_dies_at_any_step_leaves_each_row_once,
                a_writer_that_dies_inside_its_commit_leaves_each_row_once,
                a_stalled_writer_shows_nothing_when_it_resumes,
                a_writer_confirms_only_until_it_is_shut_out,
                a_driver_fences_every_writer_and_reads_its_marker,
                a_void_marker_gives_up_only_an_unfinished_lane,
                an_aborted_lane_shows_nothing_and_dead_letters_keep_their_own_markers
            );
        }
    )*};
    (@tests $kind:expr; $($test:ident),*) => {
        use super::Kind;
        $(
            #[tokio::test]
            async fn $test() {
                super::$test($kind).await;
            }
        )*
    };
}

suite!(kafka: Kind::Kafka, rdkafka: Kind::Rdkafka, postgres: Kind::Postgres, postgres_upsert: Kind::PostgresUpsert);
