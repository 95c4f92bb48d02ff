//! One suite over every staged sink: a lane or a driver dies or stalls at each step of a commit.

use std::future::poll_fn;
use std::task::Poll;

use tranche_common::{Epoch, ErrorKind, JobId, SinkKind, Sweep};

use super::*;
use crate::fixture::assert_refused;

const ANOTHER_JOB: JobId = JobId(uuid::Uuid::from_u128(2));

fn subjects() -> [Subject; 4] {
    ["parquet", "json", "csv", "delta"].map(|kind| Subject::new(kind, &["part"]))
}

/// The formats differ only in a file's bytes.
fn one_subject_of_each_sink() -> [Subject; 2] {
    ["parquet", "delta"].map(|kind| Subject::new(kind, &["part"]))
}

fn receipt_path() -> String {
    format!("_tranche/{JOB}.receipt")
}

/// Drops `work` at its wait of this number. Returns its outcome if it had none.
async fn cut_off<T>(mut waits_left: u64, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
        Poll::Pending => {
            waits_left -= 1;
            if waits_left == 0 { Poll::Ready(None) } else { Poll::Pending }
        }
    })
    .await
}

#[tokio::test]
async fn only_the_winning_attempt_is_ever_seen() {
    for subject in subjects() {
        let sink = subject.sink().await;
        assert_eq!(sink.committer().kind(), SinkKind::Staged);
        let mut stalled = Vec::new();
        for number in 1..=2 {
            let mut writer = sink.open(JOB, WRITER).await.unwrap();
            writer.begin(attempt(1, number)).await.unwrap();
            writer.write(&rows(100..110), Origin::Mixed).await.unwrap();
            stalled.push(writer);
        }
        let winners = stage(&*sink, attempt(1, 3), &rows_of(1)).await;
        assert_eq!(stalled[0].commit(&marker(1)).await.unwrap().len(), 2);
        assert_eq!(subject.files_ending(".staged").await.len(), 4);
        subject.assert_holds(0..0, "before publishing").await;

        sink.staged().publish(JOB, BatchId(1), &winners).await.unwrap();
        assert_eq!(stalled[1].commit(&marker(1)).await.unwrap().len(), 2);
        subject.assert_holds(0..10, "after the losers resumed").await;
        sink.staged()
            .sweep(JOB, &Sweep { epoch: Epoch(1), ended: BatchId(1), kept: Default::default() })
            .await
            .unwrap();
        assert_eq!(subject.files_ending(".staged").await, [""; 0]);
        subject.assert_holds(0..10, "after the sweep").await;
    }
}

#[tokio::test]
async fn a_lane_that_dies_inside_its_commit_leaves_each_row_once() {
    for subject in one_subject_of_each_sink() {
        let sink = subject.sink().await;
        for waits in 1.. {
            let mut writer = sink.open(JOB, WRITER).await.unwrap();
            writer.begin(attempt(1, waits)).await.unwrap();
            writer.write(&rows_of(1), Origin::Mixed).await.unwrap();
            let Some(files) = cut_off(waits.into(), writer.commit(&marker(1))).await else {
                subject.assert_holds(0..0, "after a lane died").await;
                continue;
            };
            sink.staged().publish(JOB, BatchId(1), &files.unwrap()).await.unwrap();
            subject.assert_holds(0..10, "after every wait").await;
            assert!(waits > 1, "no commit was cut off");
            break;
        }
    }
}

/// What was cut off may still land later, as a dead driver's last request does.
#[tokio::test]
async fn a_driver_that_dies_while_it_publishes_leaves_each_row_once() {
    for subject in one_subject_of_each_sink() {
        let mut sink = subject.sink().await;
        for batch in 1.. {
            let files = stage(&*sink, attempt(batch, 1), &rows_of(batch)).await;
            let outcome = cut_off(batch, sink.staged().publish(JOB, BatchId(batch), &files)).await;
            sink = subject.sink().await;
            assert!(sink.staged().published_batch(JOB).await.unwrap() <= Some(BatchId(batch)));
            sink.staged().publish(JOB, BatchId(batch), &files).await.unwrap();
            if let Some(outcome) = outcome {
                outcome.unwrap();
                subject.assert_holds(0..batch as i64 * 10, "after every wait").await;
                assert!(batch > 1, "no publishing was cut off");
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_driver_that_stalls_while_it_publishes_adds_nothing_and_learns_that_it_was_replaced() {
    for subject in one_subject_of_each_sink() {
        for waits in 0.. {
            let (batch, sink) = (2 * waits + 1, subject.sink().await);
            let (stalled, files) = (sink.staged(), stage(&*sink, attempt(batch, 1), &rows_of(batch)).await);
            let mut publishing = stalled.publish(JOB, BatchId(batch), &files);
            if waits > 0
                && let Some(outcome) = cut_off(waits, &mut publishing).await
            {
                assert_eq!(outcome.unwrap(), []);
                assert_eq!(subject.files_ending(".draft").await, [""; 0]);
                subject.assert_holds(0..batch as i64 * 10, "after every stall").await;
                assert!(waits > 1, "no publishing stalled");
                break;
            }
            let successor = subject.sink().await;
            successor.staged().publish(JOB, BatchId(batch), &files).await.unwrap();
            run_batch(&*successor, batch + 1, &rows_of(batch + 1)).await;

            let outcome = publishing.await.map_err(|error| error.kind);
            assert!(outcome == Err(ErrorKind::Replaced) || (outcome.is_ok() && waits > 0), "{waits}: {outcome:?}");
            assert_eq!(stalled.published_batch(JOB).await.unwrap(), Some(BatchId(batch + 1)), "{waits}");
            let receipt: Value = serde_json::from_slice(&subject.read(&receipt_path()).await).unwrap();
            assert_eq!(receipt["batch"], batch + 1, "{waits}");
        }
    }
}

#[tokio::test]
async fn a_file_that_was_copied_but_not_deleted_is_published_once() {
    for subject in one_subject_of_each_sink() {
        let sink = subject.sink().await;
        let files = stage(&*sink, attempt(1, 1), &rows_of(1)).await;
        let copy = subject.read(&files[0].staged_path).await;
        subject.store.put(&files[0].final_path.as_str().into(), copy.into()).await.unwrap();
        let (one, other) = (sink.staged(), subject.sink().await.staged());
        tokio::try_join!(one.publish(JOB, BatchId(1), &files), other.publish(JOB, BatchId(1), &files)).unwrap();
        subject.assert_holds(0..10, "after two drivers published").await;
        assert_eq!(subject.files_ending(".staged").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_sweep_spares_later_epochs_later_batches_and_other_jobs() {
    let subject = Subject::new("parquet", &[]);
    let sink = subject.sink().await;
    stage(&*sink, attempt(9, 1), &rows(100..110)).await;
    let mut spared = stage(&*sink, LaneAttempt { epoch: Epoch(10), ..attempt(9, 1) }, &rows_of(1)).await;
    spared.extend(stage(&*sink, attempt(10, 1), &rows_of(2)).await);
    sink.staged().prepare(ANOTHER_JOB).await.unwrap();
    let mut neighbour = sink.open(ANOTHER_JOB, WRITER).await.unwrap();
    neighbour.begin(attempt(9, 1)).await.unwrap();
    neighbour.write(&rows_of(3), Origin::Mixed).await.unwrap();
    let of_neighbour = neighbour.commit(&marker(9)).await.unwrap();

    sink.staged().sweep(JOB, &Sweep { epoch: Epoch(2), ended: BatchId(9), kept: Default::default() }).await.unwrap();
    assert_eq!(subject.files_ending(".staged").await.len(), 3);
    sink.staged().publish(JOB, BatchId(10), &spared).await.unwrap();
    subject.sink().await.staged().publish(ANOTHER_JOB, BatchId(9), &of_neighbour).await.unwrap();
    subject.assert_holds(0..30, "from two jobs").await;
}

#[tokio::test]
async fn the_folder_tells_how_far_a_job_has_come() {
    for subject in one_subject_of_each_sink() {
        let unprepared = subject.job.build(rows(0..0).schema()).unwrap();
        unprepared.staged().verify().await.unwrap();
        assert_eq!(unprepared.staged().earlier_job().await.unwrap(), None);
        assert_refused(unprepared.open(JOB, WRITER).await, "does not see what the driver wrote");
        assert_eq!(subject.all_files().await, [""; 0]);

        let sink = subject.sink().await;
        assert_eq!(stage(&*sink, attempt(1, 1), &rows(0..0)).await, []);
        assert_eq!(sink.staged().earlier_job().await.unwrap(), None);
        assert_eq!(sink.staged().published_batch(JOB).await.unwrap(), None);
        run_batch(&*sink, 7, &rows_of(1)).await;

        let later = subject.sink().await.staged();
        assert_eq!(later.earlier_job().await.unwrap(), Some(JOB));
        assert_eq!(later.published_batch(JOB).await.unwrap(), Some(BatchId(7)));
        let stranger = job_file(subject.kind, &subject.path, &["part"]).build(rows(0..0).schema()).unwrap();
        assert_eq!(stranger.staged().earlier_job().await.unwrap(), None);
        assert_eq!(stranger.staged().published_batch(ANOTHER_JOB).await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_winner_that_vanished_is_reported_until_it_is_put_back_or_given_up() {
    for subject in one_subject_of_each_sink() {
        for (batch, is_put_back) in [(1, true), (2, false)] {
            let files = stage(&*subject.sink().await, attempt(batch, 1), &rows_of(batch)).await;
            let (odd, bytes) = (files[1].staged_path.as_str().into(), subject.read(&files[1].staged_path).await);
            subject.store.delete(&odd).await.unwrap();
            for _restart in 0..3 {
                let driver = subject.sink().await.staged();
                assert_eq!(driver.vanished(JOB, BatchId(batch), &files).await.unwrap(), files[1..]);
                assert_eq!(driver.publish(JOB, BatchId(batch), &files).await.unwrap(), files[1..]);
            }
            if is_put_back {
                subject.store.put(&odd, bytes.into()).await.unwrap();
            }
            let left = if is_put_back { &files[..] } else { &files[..1] };
            assert_eq!(subject.sink().await.staged().publish(JOB, BatchId(batch), left).await.unwrap(), []);
        }
        let mut found: Vec<i64> = subject.ids_by_file().await.into_values().flatten().collect();
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter((0..10).chain((10..20).step_by(2))));
        assert_eq!(subject.files_ending(".draft").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_published_file_may_be_taken_away() {
    for subject in one_subject_of_each_sink() {
        let sink = subject.sink().await;
        let files = stage(&*sink, attempt(1, 1), &rows_of(1)).await;
        sink.staged().publish(JOB, BatchId(1), &files).await.unwrap();
        for file in &files {
            subject.store.delete(&file.final_path.as_str().into()).await.unwrap();
        }
        let ours = subject.read(&receipt_path()).await;
        let of_0_1_0 = format!(r#"{{"job_id":"{JOB}","name":"{}","batch":1}}"#, subject.job.name);
        for receipt in [ours, of_0_1_0.into()] {
            subject.store.put(&receipt_path().into(), receipt.into()).await.unwrap();
            let driver = subject.sink().await.staged();
            assert_eq!(driver.vanished(JOB, BatchId(1), &files).await.unwrap(), []);
            assert_eq!(driver.publish(JOB, BatchId(1), &files).await.unwrap(), []);
        }
    }
}

#[tokio::test]
async fn the_published_part_of_a_stopped_batch_may_be_taken_away() {
    let subject = Subject::new("parquet", &["part"]);
    let sink = subject.sink().await;
    let files = stage(&*sink, attempt(1, 1), &rows_of(1)).await;
    subject.store.delete(&files[1].staged_path.as_str().into()).await.unwrap();
    assert_eq!(sink.staged().publish(JOB, BatchId(1), &files).await.unwrap(), files[1..]);
    subject.store.delete(&files[0].final_path.as_str().into()).await.unwrap();
    for driver in [sink.staged(), subject.sink().await.staged()] {
        assert_eq!(driver.publish(JOB, BatchId(1), &files).await.unwrap(), files[1..]);
    }
}
