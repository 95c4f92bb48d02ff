//! What the status says of a job over minutes.

use std::time::Duration;

use tranche_driver::core::{Setup, Status};

use super::script::Script;

/// Feeds `inflow(second)` records a second. Gives the status of each second.
fn watch(backlog: i64, seconds: u64, inflow: fn(u64) -> u64, change: impl FnOnce(&mut Setup)) -> Vec<Status> {
    let mut script = Script::start(&[backlog], change);
    script.is_muted = true;
    script.join("a");
    let mut second = |second| {
        for _ in 0..10 {
            script.produce(0, inflow(second) / 10);
            script.wait(100);
            if script.status().executors[0].running_lanes > 0 {
                script.finish_batch();
            }
        }
        script.status()
    };
    (0..seconds).map(&mut second).collect()
}

fn changes(statuses: &[Status]) -> Vec<&str> {
    let mut headlines = Vec::from_iter(statuses.iter().map(|status| status.headline.as_str()));
    headlines.dedup();
    headlines
}

fn capped(setup: &mut Setup) {
    (setup.settings.interval, setup.settings.rate.max_per_partition) = (Duration::from_secs(1), Some(100));
}

#[test]
fn a_steady_job_has_one_headline_and_one_rate_whatever_its_interval() {
    for seconds in [0, 1, 10] {
        let statuses = watch(0, 120, |_| 100, |setup| setup.settings.interval = Duration::from_secs(seconds));
        assert_eq!(changes(&statuses), ["keeping up"], "{seconds}");
        let rates = Vec::from_iter(statuses[25..].iter().map(|status| status.input_rows_per_second));
        assert!(rates.iter().all(|rate| (95.0..105.0).contains(rate)), "{seconds}: {rates:?}");
    }
    assert_eq!(watch(0, 30, |second| if second < 10 { 100 } else { 0 }, capped)[29].input_rows_per_second, 0.0);
}

#[test]
fn a_backlog_is_counted_down() {
    let left = |time| format!("catching up, about {time} left");
    let [three, two, one] = ["3 minutes", "2 minutes", "1 minute"].map(left);
    assert_eq!(changes(&watch(8_500, 200, |_| 50, capped)), ["catching up", &three, &two, &one, "keeping up"]);
}

#[test]
fn a_lag_that_grows_or_stays_is_told_from_one_that_falls() {
    let inflow = |second| [50, 150, 100, 0][second as usize / 50];
    let statuses = watch(0, 200, inflow, capped);
    let expected =
        ["keeping up", "falling behind", "behind, and not gaining", "catching up, about 1 minute left", "keeping up"];
    let mut seen = changes(&statuses);
    // The first seconds of a fall promise a slow one.
    seen.retain(|headline| !headline.contains("minutes"));
    assert_eq!(seen, expected);
}
