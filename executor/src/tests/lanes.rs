use tranche_common::{CommittedAhead, ErrorKind, LaneReport, Marker, OutputReport, WriterId};
use tranche_proto::to_executor::Message;

use super::driver::json;
use super::memory_sink::{Commit, row_texts};
use super::*;

const THREE: &[&str] = &[r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#];

/// After a record that is fine come one that the sink rejects, one that an expression does and one that is no JSON.
const MIXED: &[&str] = &[r#"{"id":5}"#, r#"{"id":3}"#, r#"{"id":0}"#, r#"{"id":"#, r#"{"id":2}"#];
const DIVIDING: &str = "sql = 'SELECT 30 / id AS n FROM t'";

#[tokio::test]
async fn a_writer_is_kept_only_under_its_lease() {
    let job = TestJob::copying(THREE).await;
    let (_driver, running, mut link) = job.attached().await;
    link.run(&job.order(1, 0, 1)).await.unwrap();
    link.run(&job.order(2, 1, 2)).await.unwrap();
    assert_eq!(job.output.state().opens, 1);

    job.output.state().commit = Commit::IsFenced;
    assert_eq!(link.run(&job.order(3, 2, 3)).await.unwrap_err().kind, ErrorKind::Fenced);
    assert_eq!(job.output.state().opens, 1);

    job.output.state().commit = Commit::Succeeds;
    let second = retry(&job.order(3, 2, 3));
    let report = link.run(&second).await.unwrap();
    assert_eq!(link.run(&retry(&second)).await.unwrap(), report);
    assert_eq!(job.output.state().opens, 3);
    assert_eq!(job.output.take_rows(), ["1", "2", "3"]);
    assert_eq!(running.monitor.status().lanes_failed_total, 1);
}

#[tokio::test]
async fn an_early_lane_commits_only_once_its_batch_is_released() {
    let job = TestJob::new(DIVIDING, "on_bad_record = 'dead-letter'", MIXED).await;
    let (_driver, _running, mut link) = job.attached().await;
    link.run(&job.order(1, 0, 5)).await.unwrap();
    let first = (job.output.take_rows(), job.dead_letters.take_rows().len());

    let early = LaneOrder { is_early: true, ..job.order(2, 0, 5) };
    link.order(&early);
    link.send(Message::Release(json(&BatchId(1))));
    until("the lane to write its letters", || job.dead_letters.state().open_transactions == 1).await;
    link.send(Message::Cancel(json(&early.id)));
    assert_eq!(link.outcome(early.id).await.result.unwrap_err().kind, ErrorKind::Fenced);
    assert!(job.output.take_rows().is_empty() && job.dead_letters.take_rows().is_empty());

    let early = retry(&early);
    link.order(&early);
    link.send(Message::Release(json(&BatchId(2))));
    link.outcome(early.id).await.result.unwrap();
    assert_eq!((job.output.take_rows(), job.dead_letters.take_rows().len()), first);
    assert_eq!(first, (["10", "15", "6"].map(String::from).to_vec(), 2));
}

#[tokio::test]
async fn a_void_or_later_marker_stops_the_lane_from_writing() {
    let job = TestJob::copying(THREE).await;
    let (_driver, _running, mut link) = job.attached().await;
    let mut order = job.order(5, 0, 3);
    for (batch, digest, kind) in [(5, 5, ErrorKind::Fenced), (5, 99, ErrorKind::Fatal), (6, 6, ErrorKind::Fatal)] {
        let (job_id, batch, digest) = (job.assignment.job_id, BatchId(batch), PlanDigest(digest));
        job.output.state().markers.insert(WriterId(0), Marker { job_id, batch, digest, report: None });
        order = retry(&order);
        assert_eq!(link.run(&order).await.unwrap_err().kind, kind);
    }
    assert!(job.output.take_rows().is_empty());
}

#[tokio::test]
async fn each_kind_of_bad_record_fails_the_lane_and_is_named() {
    let job = TestJob::new(DIVIDING, "", MIXED).await;
    job.output.state().rejected_row = Some("10");
    let (_driver, _running, mut link) = job.attached().await;
    for offset in 1..=3 {
        let error = link.run(&job.order(offset as u64, 0, offset + 1)).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::BadRecord);
        assert!(error.message.contains(&format!("topic {} partition 0 offset {offset}:", job.topic)), "{error}");
    }
    assert!(job.output.take_rows().is_empty());
}

#[tokio::test]
async fn dead_letters_are_committed_first_and_once() {
    let job = TestJob::new(DIVIDING, "on_bad_record = 'dead-letter'", MIXED).await;
    job.output.state().rejected_row = Some("10");
    let (_driver, _running, mut link) = job.attached().await;
    link.run(&job.order(1, 0, 1)).await.unwrap();
    // The attempt has taken its writer over, so it looks for the letters of a later one.
    assert_eq!(job.dead_letters.state().opens, 1);
    assert!(job.dead_letters.state().markers.is_empty());

    job.output.state().commit = Commit::IsFenced;
    let order = job.order(2, 1, 5);
    link.run(&order).await.unwrap_err();
    let letters = std::mem::take(&mut job.dead_letters.state().rows);
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.split(',').nth(3).unwrap())), ["1", "2", "3"]);

    job.output.state().commit = Commit::Succeeds;
    let report = link.run(&retry(&order)).await.unwrap();
    assert_eq!(
        (
            report.tasks[0].rows,
            report.output(OutputId::Sink).rows,
            report.bad_rows,
            report.output(OutputId::DeadLetter).rows
        ),
        (4, 1, 3, 3)
    );
    assert_eq!(job.output.take_rows(), ["15", "6"]);

    let committed_ahead = [(OutputId::DeadLetter, CommittedAhead { tasks: vec![0], ..Default::default() })].into();
    let replanned = link.run(&LaneOrder { committed_ahead, ..job.order(3, 1, 5) }).await.unwrap();
    assert_eq!((replanned.bad_rows, replanned.output(OutputId::DeadLetter).rows), (3, 0));
    assert!(job.dead_letters.take_rows().is_empty());
}

/// The offset of each dead letter since the last call.
fn dead_letter_offsets(job: &TestJob) -> Vec<String> {
    job.dead_letters.take_rows().iter().map(|letter| letter.split(',').nth(3).unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_retry_leaves_out_what_has_a_letter_and_commits_further_letters() {
    let job = TestJob::new("sql = 'SELECT id FROM t'", "on_bad_record = 'dead-letter'", THREE).await;
    let (_driver, _running, mut link) = job.attached().await;
    let mut order = job.order(1, 0, 3);
    job.output.state().commit = Commit::IsFenced;
    for (refused, letters) in [("1", vec!["0"]), ("2", vec!["1"]), ("1", vec![])] {
        job.output.state().rejected_row = Some(refused);
        link.run(&order).await.unwrap_err();
        assert_eq!(dead_letter_offsets(&job), letters);
        order = retry(&order);
    }
    (job.output.state().commit, job.output.state().rejected_row) = (Commit::Succeeds, None);
    let report = link.run(&order).await.unwrap();
    assert_eq!(
        (report.output(OutputId::Sink).rows, report.bad_rows, report.output(OutputId::DeadLetter).rows),
        (1, 2, 2)
    );
    assert_eq!((job.output.take_rows(), dead_letter_offsets(&job)), (vec!["3".to_owned()], vec![]));

    let marker = job.dead_letters.state().markers[&WriterId(0)].clone();
    let sealed = Marker { report: None, ..marker.clone() }.voiding(Some(&marker));
    job.dead_letters.state().markers.insert(WriterId(0), sealed);
    job.output.state().markers.clear();
    assert_eq!(link.run(&retry(&order)).await.unwrap_err().kind, ErrorKind::Fenced);
}

#[tokio::test]
async fn letters_that_a_marker_does_not_list_are_repeated_rather_than_lost() {
    for (count, repeated) in [(1, vec![]), (2, vec!["1"])] {
        let job = TestJob::new("sql = 'SELECT id FROM t'", "on_bad_record = 'dead-letter'", THREE).await;
        job.output.state().rejected_row = Some("2");
        let (_driver, _running, mut link) = job.attached().await;
        let order = retry(&job.order(1, 0, 3));
        let report = Some(LaneReport::default().with_output(OutputId::DeadLetter, OutputReport::of_rows(count)));
        let marker = Marker { job_id: job.assignment.job_id, batch: order.id.batch, digest: order.digest, report };
        job.dead_letters.state().markers.insert(WriterId(0), marker);
        link.run(&order).await.unwrap();
        assert_eq!(dead_letter_offsets(&job), repeated);
    }
}

#[tokio::test]
async fn a_record_with_a_letter_gives_none_of_its_rows() {
    let top = "sql = 'SELECT unnest([id * 10, id * 10 + 1]) AS n FROM t'";
    let job = TestJob::new(top, "on_bad_record = 'dead-letter'", THREE).await;
    job.output.state().rejected_row = Some("21");
    let (_driver, _running, mut link) = job.attached().await;
    link.run(&job.order(1, 0, 3)).await.unwrap();
    assert_eq!(job.output.take_rows(), ["10", "11", "30", "31"]);
    assert_eq!(dead_letter_offsets(&job), ["1"]);
}

/// The job's first `records`, as one batch.
async fn rehearse(job: &TestJob, records: i64) -> crate::Outcome {
    let input = crate::TaskInput::fetch(&job.runtime, job.tasks(0, records)).await.unwrap();
    assert_eq!(input.iter().flat_map(|task| &task.chunks).flat_map(|chunk| &chunk.records).count() as i64, records);
    let mut rehearsal = crate::Rehearsal::new(&job.runtime, &|_, offset| offset.to_string()).await.unwrap();
    rehearsal.run_batch(tranche_common::BatchClock::default(), &input).await.unwrap();
    rehearsal.outcome
}

#[tokio::test]
async fn an_array_of_events_is_bad_as_a_whole() {
    let records = [r#"[{"id":1},{"id":2}]"#, r#"[{"id":3},{"id":0},{"id":5}]"#, r#"{"id":6}"#];
    let top = "mode = 'complete'\nsql = 'SELECT sum(n) FROM (SELECT id, 30 / id AS n FROM t) WHERE n > 0'";
    let job = TestJob::new(top, "on_bad_record = 'skip'", &records).await;
    let preview = rehearse(&job, 3).await;
    assert_eq!((row_texts(&preview.rows[&OutputId::Sink][0]), preview.bad.len()), (vec!["50".to_owned()], 1));
}

#[tokio::test]
async fn a_batch_joins_the_version_of_a_table_that_its_order_names() {
    let top = "sql = 'SELECT name FROM t JOIN names ON t.id = names.id'\ntable.names.path = 'names.csv'";
    let job = TestJob::new(top, "", THREE).await;
    let (folder, tables) = (job.folder.path(), job.folder.path().join("checkpoint/tables"));
    std::fs::create_dir_all(&tables).unwrap();
    std::fs::write(tables.join("old"), job.runtime.snapshot_table("names").await.unwrap()).unwrap();
    std::fs::write(folder.join("names.csv"), "id,name\n1,uno\n").unwrap();
    std::fs::write(tables.join("new"), job.runtime.snapshot_table("names").await.unwrap()).unwrap();
    std::fs::remove_file(folder.join("names.csv")).unwrap();

    let (_driver, _running, mut link) = job.attached().await;
    for (batch, version, name) in [(1, "old", "one"), (2, "old", "one"), (3, "new", "uno")] {
        let paths = BTreeMap::from([("names".to_owned(), format!("tables/{version}"))]);
        link.run(&LaneOrder { tables: paths, ..job.order(batch, 0, 3) }).await.unwrap();
        assert_eq!(job.output.take_rows(), [name]);
        std::fs::remove_file(tables.join(version)).ok();
    }
}

#[tokio::test]
async fn a_preview_runs_every_stage_and_writes_nothing() {
    let top = "mode = 'complete'\nsql = 'SELECT id % 2 AS odd, sum(30 / id) AS n FROM t GROUP BY 1 ORDER BY 1'";
    let job = TestJob::new(top, "on_bad_record = 'dead-letter'", MIXED).await;
    let preview = rehearse(&job, 5).await;
    assert_eq!(Vec::from_iter(preview.rows[&OutputId::Sink].iter().flat_map(row_texts)), ["0,15", "1,16"]);
    assert_eq!(preview.bad.len(), 2);
    assert_eq!(job.output.state().opens + job.dead_letters.state().opens, 0);
    assert!(!job.folder.path().join("checkpoint").exists());
}
