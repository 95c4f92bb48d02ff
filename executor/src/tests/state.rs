use tranche_common::{
    Compaction, CompactionOutcome, Destination, LaneReport, ShardId, ShardSet, ShuffleEnd, StateFile,
};
use tranche_proto::from_executor::Message as Said;
use tranche_proto::to_executor::Message;

use super::driver::json;
use super::memory_sink::Commit;
use super::*;
use crate::state::{StateSource, compact};

const COUNTING: &str = "mode = 'update'\nsql = 'SELECT id, count(*) AS n FROM t GROUP BY id'";
const WINDOWS: &str =
    "sql = \"SELECT count(*) AS n FROM tumble(t, ts, INTERVAL '1 second') GROUP BY window_start, window_end\"";

/// The ids 0 to 9, over and over.
async fn counting(rounds: usize) -> TestJob {
    let records: Vec<_> = (0..10 * rounds).map(|n| format!(r#"{{"id":{}}}"#, n % 10)).collect();
    TestJob::new(COUNTING, "", &Vec::from_iter(records.iter().map(String::as_str))).await
}

fn each_counted(times: u64) -> Vec<String> {
    (0..10).map(|id| format!("{id},{times}")).collect()
}

fn shard_order(map: &LaneOrder, lane: usize, shards: ShardSet, state: &StateManifest) -> LaneOrder {
    let id = LaneAttempt { stage: StageId(1), lane: LaneId(lane as u32), ..map.id };
    let (state, upstream) = (state.part(&shards).to_manifest(), 1);
    LaneOrder { id, state, upstream, input: LaneInput::Shards(shards), destinations: [].into(), ..map.clone() }
}

/// Runs `map` on the first executor and an equal part of the shards on each. If all goes well, it commits to `state`.
async fn run_batch(
    links: &mut [&mut Attachment],
    map: &LaneOrder,
    state: &mut StateManifest,
) -> Result<Vec<LaneReport>> {
    let (mut destinations, mut ids, lanes) = (Vec::new(), Vec::new(), links.len());
    for (lane, link) in links.iter().enumerate() {
        let shards: ShardSet = (0..128).filter(|shard| *shard as usize * lanes / 128 == lane).map(ShardId).collect();
        let (order, address) = (shard_order(map, lane, shards.clone(), state), link.hello.shuffle_address.clone());
        let LaneAttempt { stage, lane, attempt, .. } = order.id;
        destinations.push(Destination { stage, lane, attempt, shards, address });
        link.order(&order);
        ids.push(order.id);
    }
    links[0].order(&LaneOrder { destinations: destinations.into(), ..map.clone() });
    let (outcome, mut skips) = (links[0].outcome(map.id).await, vec![0; lanes]);
    outcome.skipped.tally(&mut skips);
    let mut reports = vec![outcome.result?];
    for ((link, id), skips) in links.iter_mut().zip(ids).zip(skips) {
        if skips > 0 {
            link.send(Message::ShuffleEnd(json(&ShuffleEnd { receiver: id, senders: 0 })));
        }
        reports.push(link.outcome(id).await.result?);
    }
    state.add_deltas(reports.iter().filter_map(|report| report.state.clone()?.delta).collect());
    Ok(reports)
}

fn round(job: &TestJob, batch: u64) -> LaneOrder {
    job.order(batch, 10 * (batch as i64 - 1), 10 * batch as i64)
}

#[tokio::test]
async fn only_shards_that_move_are_read_from_the_checkpoint() {
    let (job, mut state) = (counting(5).await, StateManifest::default());
    let ((_a, first, mut one), (_b, second, mut two)) = (job.attached().await, job.attached().await);
    let restored = || [&first, &second].map(|running| running.monitor.status().shards_restored_total);
    for (batch, lanes, expected) in [(1, 1, [0, 0]), (2, 1, [0, 0]), (3, 2, [0, 64]), (4, 2, [0, 64]), (5, 1, [64, 64])]
    {
        let reports = run_batch(&mut [&mut one, &mut two][..lanes], &round(&job, batch), &mut state).await.unwrap();
        assert_eq!(job.output.take_rows(), each_counted(batch));
        assert_eq!(reports.iter().filter_map(|report| Some(report.state.as_ref()?.keys)).sum::<u64>(), 10);
        assert_eq!(restored(), expected);
    }

    assert!(second.monitor.status().state_keys > 0);
    two.run(&job.order(6, 0, 0)).await.unwrap();
    assert_eq!(second.monitor.status().state_keys, 0, "shards that moved away were kept");
}

#[tokio::test]
async fn the_state_of_a_losing_attempt_is_never_used() {
    let (job, mut state) = (counting(4).await, StateManifest::default());
    let ((_a, first, mut one), (_b, _second, mut two)) = (job.attached().await, job.attached().await);
    run_batch(&mut [&mut one], &round(&job, 1), &mut state).await.unwrap();
    job.output.take_rows();

    // The loser reads twice as much, so that its state would show.
    job.output.state().commit = Commit::IsFenced;
    run_batch(&mut [&mut one], &job.order(2, 10, 30), &mut state).await.unwrap_err();
    job.output.state().commit = Commit::Succeeds;
    run_batch(&mut [&mut two], &retry(&round(&job, 2)), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(2));

    run_batch(&mut [&mut one], &retry(&retry(&round(&job, 3))), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(3));
    assert_eq!(first.monitor.status().shards_restored_total, 128);
}

#[tokio::test]
async fn a_failed_commit_is_sent_again_without_loading_state_unless_its_rows_differ() {
    let (job, mut state) = (counting(5).await, StateManifest::default());
    let ((_a, first, mut one), (_b, _second, mut two)) = (job.attached().await, job.attached().await);
    run_batch(&mut [&mut one], &round(&job, 1), &mut state).await.unwrap();
    job.output.take_rows();

    let (second, third) = (round(&job, 2), round(&job, 3));
    job.output.state().commit = Commit::IsFenced;
    run_batch(&mut [&mut one], &second, &mut state).await.unwrap_err();
    run_batch(&mut [&mut one], &retry(&second), &mut state).await.unwrap_err();
    job.output.state().commit = Commit::Succeeds;
    run_batch(&mut [&mut one], &retry(&retry(&second)), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(2));

    // The loser has the same plan, and twice the rows.
    job.output.state().commit = Commit::IsFenced;
    let twice = LaneOrder { input: job.order(3, 20, 40).input, ..third.clone() };
    run_batch(&mut [&mut one], &twice, &mut state).await.unwrap_err();
    assert_eq!(first.monitor.status().shards_restored_total, 0);
    job.output.state().commit = Commit::Succeeds;
    run_batch(&mut [&mut one], &retry(&third), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(3));
    assert_eq!(first.monitor.status().shards_restored_total, 128);

    run_batch(&mut [&mut two], &retry(&round(&job, 4)), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(4));
}

#[tokio::test]
async fn an_empty_lane_costs_no_stream_file_or_transaction_unless_it_is_a_rerun() {
    let (job, mut state) = (TestJob::new(COUNTING, "", &[r#"{"id":7}"#; 3]).await, StateManifest::default());
    let ((_a, first, mut one), (_b, second, mut two)) = (job.attached().await, job.attached().await);
    let (_c, third, mut three) = job.attached().await;
    for batch in 1..=2 {
        let map = job.order(batch, batch as i64 - 1, batch as i64);
        run_batch(&mut [&mut one, &mut two, &mut three], &map, &mut state).await.unwrap();
        assert_eq!(job.output.take_rows(), [format!("7,{batch}")]);
    }
    let keys = [&first, &second, &third].map(|executor| executor.monitor.status().state_keys);
    assert_eq!(
        first.monitor.status().shuffle_streams_total,
        if keys[0] == 1 { 0 } else { 2 },
        "the key is on {keys:?}"
    );
    assert_eq!(state.files.len(), 2);
    assert_eq!(job.output.state().markers.len(), 1);
    assert_eq!(job.output.state().open_transactions, 0);
    assert_eq!(job.output.state().opens, 3, "an unused writer was not kept");

    run_batch(&mut [&mut one, &mut two, &mut three], &retry(&job.order(3, 2, 3)), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), ["7,3"]);
    assert_eq!(job.output.state().markers.len(), 3);
}

#[tokio::test]
async fn a_lane_that_is_done_answers_without_its_upstream() {
    let (job, mut state) = (counting(1).await, StateManifest::default());
    let (_driver, _running, mut link) = job.attached().await;
    let map = round(&job, 1);
    let reports = run_batch(&mut [&mut link], &map, &mut state).await.unwrap();
    let again = shard_order(&retry(&map), 0, ShardSet::all(128), &StateManifest::default());
    assert_eq!(link.run(&again).await.unwrap(), reports[1]);
    assert_eq!(job.output.take_rows(), each_counted(1));
}

#[tokio::test]
async fn a_window_that_a_failed_attempt_closed_is_emitted_by_the_next_and_late_rows_get_letters() {
    let records = [r#"{"ts":100}"#, r#"{"ts":200}"#, r#"{"ts":300}"#];
    let job = TestJob::new(WINDOWS, "event_time = 'ts'\non_late = 'dead-letter'", &records).await;
    let ((_driver, _running, mut link), mut state) = (job.attached().await, StateManifest::default());
    run_batch(&mut [&mut link], &job.order(1, 0, 2), &mut state).await.unwrap();

    let mut closing = job.order(2, 2, 2);
    closing.clock.watermark = Some(Timestamp::from_millis(1000));
    job.output.state().commit = Commit::IsFenced;
    run_batch(&mut [&mut link], &closing, &mut state).await.unwrap_err();
    job.output.state().commit = Commit::Succeeds;
    run_batch(&mut [&mut link], &retry(&closing), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), ["2"]);

    let clock = BatchClock { closed: closing.clock.watermark, ..closing.clock };
    let reports = run_batch(&mut [&mut link], &LaneOrder { clock, ..job.order(3, 2, 3) }, &mut state).await.unwrap();
    assert_eq!(reports.iter().map(|report| report.late_rows).sum::<u64>(), 1);
    let value: String = records[2].bytes().map(|byte| format!("{byte:02x}")).collect();
    let [letter] = &job.dead_letters.take_rows()[..] else { panic!("not one letter") };
    assert!(letter.starts_with(&format!("t,{},0,2,", job.topic)) && letter.contains(&value), "{letter}");
    assert!(job.output.take_rows().is_empty());
}

#[tokio::test]
async fn a_snapshot_stands_in_for_its_deltas() {
    let (job, mut state) = (counting(18).await, StateManifest::default());
    let ((_a, first, mut one), (_b, _second, mut two)) = (job.attached().await, job.attached().await);
    for batch in 1..=16 {
        run_batch(&mut [&mut one], &round(&job, batch), &mut state).await.unwrap();
    }
    let (epoch, stage, shards) = (Epoch(1), StageId(1), ShardSet::all(128));
    let (inputs, is_complete) = state.part(&shards).files_to_merge().unwrap();
    let (clock, output_path) = (round(&job, 16).clock, StateFile::snapshot_path(stage, epoch, BatchId(16), 0));
    let compaction = Compaction { epoch, stage, shards, inputs, is_complete, clock, output_path };
    two.send(Message::Compact(json(&compaction)));
    let outcome = two.wait(|said| if let Said::Compacted(outcome) = said { Some(outcome) } else { None }).await;
    let outcome: CompactionOutcome = serde_json::from_slice(&outcome.unwrap()).unwrap();
    for path in state.add_snapshots(&[(compaction, outcome.result.unwrap())]) {
        std::fs::remove_file(job.folder.path().join("checkpoint").join(path)).unwrap();
    }
    assert_eq!(state.files.len(), 1);

    run_batch(&mut [&mut one], &round(&job, 17), &mut state).await.unwrap();
    assert_eq!(first.monitor.status().shards_restored_total, 0, "a snapshot emptied the cache");
    job.output.take_rows();
    run_batch(&mut [&mut two], &round(&job, 18), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(18));
}

fn merge_of_all(job: &TestJob, state: &StateManifest, output_path: &str) -> Compaction {
    Compaction {
        epoch: Epoch(1),
        stage: StageId(1),
        shards: ShardSet::all(128),
        inputs: state.files.clone(),
        is_complete: true,
        clock: round(job, 1).clock,
        output_path: output_path.into(),
    }
}

#[tokio::test]
async fn a_merge_past_its_allowance_goes_a_range_at_a_time() {
    let (job, mut state) = (counting(3).await, StateManifest::default());
    let ((_a, _first, mut one), (_b, _second, mut two)) = (job.attached().await, job.attached().await);
    for batch in 1..=2 {
        run_batch(&mut [&mut one], &round(&job, batch), &mut state).await.unwrap();
    }
    let memory = MemoryBudget::new(u64::MAX);
    let source = StateSource::new(&job.runtime.job().checkpoint, &memory).unwrap();
    let mut compaction = merge_of_all(&job, &state, "state/1/whole");
    let whole = compact(&source, job.runtime.query(), u64::MAX, &compaction).await.unwrap();
    compaction.output_path = "state/1/parted".into();
    let parted = compact(&source, job.runtime.query(), 1, &compaction).await.unwrap();
    assert!(parted > 2 * whole, "the snapshot was not written in several blocks");
    assert_eq!(memory.used(), 0);

    assert!(!state.add_snapshots(&[(compaction, parted)]).contains(&"state/1/parted".into()));
    job.output.take_rows();
    run_batch(&mut [&mut two], &round(&job, 3), &mut state).await.unwrap();
    assert_eq!(job.output.take_rows(), each_counted(3));
}

#[tokio::test]
async fn one_large_group_is_merged_in_one_pass() {
    let top = "mode = 'update'\nsql = 'SELECT count(DISTINCT id) AS n FROM t'";
    let (job, mut state) = (TestJob::new(top, "", &[r#"{"id":1}"#, r#"{"id":2}"#]).await, StateManifest::default());
    let (_driver, _running, mut link) = job.attached().await;
    run_batch(&mut [&mut link], &job.order(1, 0, 2), &mut state).await.unwrap();
    let memory = MemoryBudget::new(u64::MAX);
    let source = StateSource::new(&job.runtime.job().checkpoint, &memory).unwrap();
    let merge = async |allowance: u64| {
        let compaction = merge_of_all(&job, &state, &format!("state/1/{allowance}"));
        compact(&source, job.runtime.query(), allowance, &compaction).await.unwrap()
    };
    // A snapshot lists the shards of each pass, so one that was narrowed has another size.
    assert_eq!(merge(1).await, merge(u64::MAX).await);
}
