//! However rows are cut into batches, lanes and chunks, and whatever is lost or moved between batches, a query gives
//! what a batch engine gives. `TRANCHE_TEST_SEED` runs one case, and `TRANCHE_TEST_CASES` runs more.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Dice;
use tranche_common::Timestamp;
use tranche_common::job::Mode;

use crate::cluster::Cluster;
use crate::data::{Event, SECOND, batch_answer, input, input_with, sorted};
use crate::generate::{self, Case};
use crate::generate_joins;

const CASES: u64 = 512;
/// How far out of order events are.
const DISORDER: i64 = 4 * SECOND;

/// What the cases put the state through.
#[derive(Debug, Default)]
pub struct Coverage {
    pub restarts: u32,
    pub resizes: u32,
    pub snapshots: u32,
    late_rows: u64,
    pub output_rows: usize,
    pub misses: u64,
}

fn events(dice: &mut Dice) -> Vec<Event> {
    let keys = [None, Some(""), Some("a"), Some("b"), Some("a b"), Some("ü a"), Some("longer than twelve bytes")];
    let mut time = dice.random_range(-20..20) * SECOND;
    let events = (0..dice.random_range(10..90)).map(|id| {
        time += [0, 0, 1, 1, 2, 9].choose(dice).unwrap() * SECOND / 2;
        Event {
            id,
            k: keys.choose(dice).unwrap().map(str::to_owned),
            v: dice.random_ratio(9, 10).then(|| dice.random_range(-4..6)),
            ts: time - dice.random_range(0..=8) * DISORDER / 8,
            source: usize::from(dice.random_ratio(1, 4)),
            partition: dice.random_range(0..3),
            ..Event::default()
        }
    });
    events.collect()
}

pub fn disturb(cluster: &mut Cluster, dice: &mut Dice, coverage: &mut Coverage) {
    let had_state = u32::from(cluster.keys() > 0 || cluster.misses > 0);
    cluster.warms_up = dice.random_ratio(2, 3);
    if dice.random_ratio(1, 3) {
        cluster.compact(dice.random_range(0..3));
        coverage.snapshots += had_state;
    }
    match dice.random_range(0..4) {
        0 => {
            cluster.restart(dice.random_range(1..=3));
            coverage.restarts += had_state;
        }
        1 => {
            cluster.resize(dice.random_range(1..=3));
            coverage.resizes += had_state;
        }
        _ => {}
    }
}

async fn compare(seed: u64, case: &Case, found: Vec<String>, events: &[Event], coverage: &mut Coverage) {
    let expected = batch_answer(&case.plain_sql, events).await;
    coverage.output_rows += expected.len();
    let (found, expected) = if case.is_ordered { (found, expected) } else { (sorted(found), sorted(expected)) };
    assert_eq!(found, expected, "TRANCHE_TEST_SEED={seed}, {:?} mode:\n{}", case.mode, case.sql);
}

type Generator = fn(u64, &mut Dice) -> Case;

async fn check(case: Generator, seed: u64, coverage: &mut Coverage) {
    let dice = &mut Dice::seed_from_u64(seed);
    let (case, mut events) = (case(seed, dice), events(dice));
    let lateness = if case.models_late_rows { dice.random_range(0..4) * DISORDER / 4 } else { DISORDER };
    if case.models_late_rows {
        events
            .iter_mut()
            .filter(|event| event.id % 5 == 0)
            .for_each(|event| event.ts -= dice.random_range(0..40) * SECOND);
    }
    // The small budgets make operators spill. A sort or a table cannot, and is given room.
    let (input, lanes) = (input(case.mode, &case.sql), dice.random_range(1..=3));
    let mut cluster = Cluster::with_state_memory(input, lanes, *[u64::MAX, 40_000, 4000].choose(dice).unwrap()).await;
    let (mut output, mut from, mut latest) = (Vec::new(), 0, None);
    while from < events.len() {
        let most = if case.mode == Mode::PerBatch { 60 } else { 24 };
        let until = events.len().min(from + dice.random_range(0..most));
        let time = cluster.clock.time.0 + dice.random_range(0..4) * SECOND;
        let on_batch_time = cluster.query.shape().on_batch_time;
        let watermark = if on_batch_time { Some(time) } else { latest.map(|latest| latest - lateness) };
        for event in &mut events[from..until] {
            (event.arrived, event.closed) = (time, cluster.clock.watermark.map_or(i64::MIN, |closed| closed.0));
            latest = latest.max(Some(event.ts));
        }
        let is_due = cluster.next_due().is_some_and(|due| Some(due.0) <= watermark);
        let outcome = cluster.batch(&events[from..until], time, watermark.map(Timestamp)).await;
        let outcome = outcome.unwrap_or_else(|error| panic!("TRANCHE_TEST_SEED={seed}: {error}\n{}", case.sql));
        assert_eq!(outcome.rejected, [], "TRANCHE_TEST_SEED={seed}");
        assert!(case.models_late_rows || outcome.late_rows == 0, "TRANCHE_TEST_SEED={seed}");
        // A driver would not have run this batch.
        assert!(
            from < until || is_due || case.mode != Mode::Append || outcome.lines.is_empty(),
            "TRANCHE_TEST_SEED={seed}"
        );
        coverage.late_rows += outcome.late_rows;
        match case.mode {
            Mode::PerBatch => compare(seed, &case, outcome.lines, &events[from..until], coverage).await,
            Mode::Complete => output = outcome.lines,
            _ => output.extend(outcome.lines),
        }
        disturb(&mut cluster, dice, coverage);
        from = until;
    }
    if matches!(case.mode, Mode::Append | Mode::Update) {
        output.extend(cluster.drain().await.lines);
    }
    coverage.misses += cluster.misses;
    if case.mode == Mode::Update {
        let key = |line: &str| line.split('|').take(case.key_columns).collect::<Vec<_>>().join("|");
        let last: BTreeMap<String, String> = output.into_iter().map(|line| (key(&line), line)).collect();
        output = last.into_values().collect();
    }
    if case.mode != Mode::PerBatch {
        compare(seed, &case, output, &events, coverage).await;
    }
}

/// The cases are shared between two tests, so that they use two cores. Returns nothing for a single seed.
async fn check_half(case: Generator, half: u64) -> Option<Coverage> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let mut coverage = Coverage::default();
    if let Some(seed) = number("TRANCHE_TEST_SEED") {
        check(case, seed, &mut coverage).await;
        return None;
    }
    let cases = number("TRANCHE_TEST_CASES").unwrap_or(CASES).max(CASES) / 2;
    for seed in half * cases..(half + 1) * cases {
        check(case, seed, &mut coverage).await;
    }
    let Coverage { restarts, resizes, snapshots, output_rows, .. } = coverage;
    assert!(restarts.min(resizes).min(snapshots) > 100 && output_rows > 2000 && coverage.misses > 1000, "{coverage:?}");
    Some(coverage)
}

#[tokio::test]
async fn streaming_equals_batch_in_the_first_half_of_the_cases() {
    assert!(check_half(generate::case, 0).await.is_none_or(|coverage| coverage.late_rows > 20));
}

#[tokio::test]
async fn streaming_equals_batch_in_the_second_half_of_the_cases() {
    assert!(check_half(generate::case, 1).await.is_none_or(|coverage| coverage.late_rows > 20));
}

#[tokio::test]
async fn joins_and_frames_equal_batch_in_the_first_half_of_the_cases() {
    check_half(generate_joins::case, 0).await;
}

#[tokio::test]
async fn joins_and_frames_equal_batch_in_the_second_half_of_the_cases() {
    check_half(generate_joins::case, 1).await;
}

/// The model knows nothing of batches but which rows were late.
#[tokio::test]
async fn distinct_on_drops_the_same_repeats_however_the_input_is_cut() {
    let (mut coverage, mut repeats) = (Coverage::default(), 0);
    for seed in 0..CASES / 2 {
        let dice = &mut Dice::seed_from_u64(seed);
        let (lateness, state_ttl) = (dice.random_range(0..6), *[None, None, Some(1), Some(9)].choose(dice).unwrap());
        let mut events = events(dice);
        for event in &mut events {
            (event.source, event.partition) = (0, event.k.as_ref().map_or(0, |k| k.len() as u32 % 3));
        }
        let keys = ["k", "k, length(k)"].choose(dice).unwrap();
        let sql = format!("SELECT DISTINCT ON ({keys}) id FROM t");
        let mut cluster = Cluster::start(input_with(&sql, lateness, state_ttl), dice.random_range(1..=3)).await;
        // A slow partition can hold the watermark back.
        let lag = (lateness as i64 + [0, 0, 20].choose(dice).unwrap()) * SECOND;
        let (mut found, mut on_time, mut rest, mut latest) = (Vec::new(), Vec::new(), &events[..], None);
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(rest.len().min(dice.random_range(0..16)));
            on_time.extend(batch.iter().filter(|event| Some(Timestamp(event.ts)) >= cluster.clock.watermark));
            let time = cluster.clock.time.0 + dice.random_range(0..20) * SECOND;
            let outcome = cluster.batch(batch, time, latest.map(|latest| Timestamp(latest - lag))).await.unwrap();
            latest = latest.max(batch.iter().map(|event| event.ts).max());
            coverage.late_rows += outcome.late_rows;
            found.extend(outcome.lines);
            disturb(&mut cluster, dice, &mut coverage);
        }
        let reach = lateness.max(state_ttl.unwrap_or(0)) * SECOND as u64;
        let is_first = |row: &&&Event| {
            !on_time.iter().any(|other| other.id < row.id && other.k == row.k && other.ts.abs_diff(row.ts) <= reach)
        };
        let expected: Vec<String> = on_time.iter().filter(is_first).map(|row| row.id.to_string()).collect();
        (repeats, coverage.output_rows) =
            (repeats + on_time.len() - expected.len(), coverage.output_rows + found.len());
        assert_eq!(sorted(found), sorted(expected), "seed {seed}");
    }
    let Coverage { restarts, resizes, snapshots, late_rows, output_rows, .. } = coverage;
    assert!(restarts.min(resizes).min(snapshots) > 100 && late_rows > 20 && output_rows.min(repeats) > 2000);
}
