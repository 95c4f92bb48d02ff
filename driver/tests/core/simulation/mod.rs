//! The real core against simulated Kafka, executors, journal and sinks. One seed decides the job, every delay, and
//! every dropped connection, duplicate, pause, crash and takeover.
//!
//! `TRANCHE_SIM_SEEDS` sets how many seeds run, and `TRANCHE_SIM_FIRST_SEED` where they begin. `TRANCHE_SIM_TRACE=1`
//! prints every step, which is meant for one seed.

mod audit;
mod driver;
mod faults;
mod lane;
mod query;
mod rng;
mod scenario;
mod stores;
mod world;

use std::ops::Range;

use world::{Coverage, Sabotage, World};

const DEFAULT_SEEDS: u64 = 4_000;
/// A long run goes on past its first failure, since the next may be of another kind.
const MOST_FAILURES: usize = 10;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn run_seeds(seeds: impl Iterator<Item = u64>, is_traced: bool) -> Coverage {
    let (mut coverage, mut failed) = (Coverage::new(), Vec::new());
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| World::new(seed, None, is_traced).run());
        match outcome.unwrap_or_else(|_| Err("it panicked".to_owned())) {
            Ok(run) => run.coverage.into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count),
            Err(violation) => {
                println!("seed {seed}: {violation}");
                println!("repeat it with TRANCHE_SIM_FIRST_SEED={seed} TRANCHE_SIM_SEEDS=1 TRANCHE_SIM_TRACE=1");
                failed.push(seed);
            }
        }
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    coverage
}

#[test]
fn each_record_is_output_once_and_in_order() {
    let (first, count) =
        (setting("TRANCHE_SIM_FIRST_SEED").unwrap_or(0), setting("TRANCHE_SIM_SEEDS").unwrap_or(DEFAULT_SEEDS));
    let is_traced = setting("TRANCHE_SIM_TRACE") == Some(1);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut coverage = Coverage::new();
    std::thread::scope(|scope| {
        let share =
            |thread| scope.spawn(move || run_seeds((first..first + count).skip(thread).step_by(threads), is_traced));
        for thread in (0..threads).map(share).collect::<Vec<_>>() {
            thread.join().unwrap().into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count);
        }
    });
    println!("{count} seeds passed: {coverage:#?}");

    if count >= DEFAULT_SEEDS {
        let never: Vec<_> = world::MUST_HAPPEN.iter().filter(|what| !coverage.contains_key(*what)).collect();
        assert!(never.is_empty(), "no seed led to {never:?}");
    }
}

#[test]
fn a_seed_repeats() {
    let history = |seed| World::new(seed, None, false).run().unwrap().history;
    for seed in 0..50 {
        assert_eq!(history(seed), history(seed));
        assert_ne!(history(seed), history(seed + 1));
    }
}

/// Finds a seed that fails in the expected way because of the sabotage.
fn caught(sabotage: Sabotage, is_expected: impl Fn(&str) -> bool) {
    const SEEDS: Range<u64> = 0..DEFAULT_SEEDS;
    let violation = |seed| Some((seed, World::new(seed, Some(sabotage), false).run().err()?));
    let (seed, violation) =
        SEEDS.filter_map(violation).find(|(_, violation)| is_expected(violation)).expect("no seed noticed");
    println!("with {sabotage:?}, seed {seed} fails: {violation}");
    World::new(seed, None, false).run().expect("the seed fails even without the sabotage");
}

#[test]
fn without_fencing_output_is_doubled() {
    caught(Sabotage::NoFencing, |violation| violation.contains("twice"));
}

#[test]
fn without_the_marker_check_output_is_doubled() {
    caught(Sabotage::NoMarkerCheck, |violation| violation.contains("twice"));
}

#[test]
fn a_retry_that_decides_anew_puts_a_record_in_both_sinks() {
    caught(Sabotage::NoRecall, |violation| violation.contains("both sinks"));
}

#[test]
fn an_early_lane_that_does_not_wait_leaves_the_sink_ahead_of_the_journal() {
    caught(Sabotage::NoHold, |violation| violation.contains("knows nothing of"));
}

#[test]
fn output_before_the_plan_is_durable_leaves_the_sink_ahead_of_the_journal() {
    caught(Sabotage::OutputBeforePlan, |violation| violation.contains("knows nothing of"));
}
