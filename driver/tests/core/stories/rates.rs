//! How much a batch takes, and when.

use std::time::Duration;

use tranche_common::job::{Backpressure, Pid};
use tranche_common::{Error, ErrorKind};

use super::assert_story;
use super::script::Script;
use crate::support::source;

#[test]
fn adaptive_batches_grow_without_waiting_for_ticks() {
    let mut script = Script::start(&[100_000_000], |setup| {
        setup.settings.interval = Duration::from_secs(1);
        setup.settings.rate.backpressure = Backpressure::Adaptive;
    });
    script.join("a");
    let mut sizes = Vec::new();
    for _ in 0..6 {
        // 20 ms a batch, and two million records a second.
        let size = script.status().batch_budget.unwrap();
        script.wait(20 + size / 2_000);
        script.finish_batch();
        sizes.push(script.progress.last().unwrap().input_rows);
    }
    assert_eq!(sizes[..3], [500, 8_000, 128_000]);
    assert!(sizes[3..].iter().all(|size| (1_700_000..=1_800_000).contains(size)), "{sizes:?}");
}

#[test]
fn caps_allow_an_interval_s_worth() {
    let mut script = Script::start(&[1_000, 1_000], |setup| {
        setup.settings.interval = Duration::from_millis(200);
        setup.settings.rate.backpressure = Backpressure::Adaptive;
        setup.settings.rate.max_per_partition = Some(1_000);
        source(setup).max_rates.insert("t".to_owned(), [(1, 2)].into());
    });
    script.join("a");
    for _ in 0..4 {
        script.finish_batch();
        script.wait(200);
    }
    assert_story!(script);
}

#[test]
fn back_to_back_caps_accrue_up_to_a_second_s_worth() {
    let mut script = Script::start(&[1_000], |setup| setup.settings.rate.max_per_partition = Some(10));
    script.join("a");
    script.wait(350);
    script.finish_batch();
    script.wait(5_000);
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn pid_starts_at_its_initial_rate_shared_by_lag() {
    let mut script = Script::start(&[3_000, 1_000], |setup| {
        setup.settings.interval = Duration::from_millis(500);
        setup.settings.rate.backpressure = Backpressure::Pid(Pid { initial_rate: Some(400.0), ..Pid::default() });
    });
    script.join("a");
    for _ in 0..2 {
        script.wait(100);
        script.finish_batch();
        script.wait(400);
    }
    assert_story!(script);
}

#[test]
fn a_small_batch_is_held_back_until_it_fills_or_its_delay_ends() {
    let mut script = Script::start(&[3], |setup| setup.settings.rate.hold_back = Some((10, Duration::from_secs(5))));
    script.join("a");
    script.wait(1_000);
    script.show_status();
    script.produce(0, 7);
    script.finish_batch();
    script.produce(0, 1);
    script.wait(6_000);
    assert_story!(script);
}

#[test]
fn a_budget_below_the_number_of_partitions_goes_round() {
    let mut script =
        Script::start(&[1_000_000, 10, 10, 10, 10], |setup| setup.settings.rate.max_batch_records = Some(2));
    script.join("a");
    script.finish_batch();
    script.finish_batch();
    assert_story!(script);
}

#[test]
fn a_batch_that_outlasts_its_transaction_is_followed_by_smaller_ones_that_grow_slowly() {
    let mut script = Script::start(&[10_000_000], |setup| setup.settings.rate.max_batch_records = Some(4_000));
    script.join("a");
    script.wait(8_000);
    script.fail("0.0", Error::new(ErrorKind::TooSlow, "too slow"));
    let mut sizes = Vec::new();
    for _ in 0..60 {
        // A millisecond a record, and a quarter of the failed batch's time is allowed.
        script.wait(script.status().batch_budget.unwrap());
        script.finish_batch();
        sizes.push(script.progress.last().unwrap().input_rows);
    }
    assert_eq!(sizes, [[1_000; 15].as_slice(), &[2_000; 45]].concat());
}
