//! Spark Streaming's rate estimator, kept exact for those who migrate.

use std::time::Duration;

use tranche_common::job::Pid;

#[derive(Clone, Debug)]
pub struct PidController {
    gains: Pid,
    interval: Duration,
    last: Option<Estimate>,
    /// Records a second.
    published: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
struct Estimate {
    time: Duration,
    rate: f64,
    error: f64,
}

impl PidController {
    pub fn new(gains: Pid, interval: Duration) -> Self {
        Self { published: gains.initial_rate, gains, interval, last: None }
    }

    pub fn budget(&self) -> Option<u64> {
        self.published.map(|rate| (rate * self.interval.as_secs_f64()) as u64)
    }

    /// A batch of `records` ended at `time`, after `took`, having started `late`.
    pub fn observe(&mut self, time: Duration, records: u64, took: Duration, late: Duration) {
        if records == 0 || took.is_zero() || self.last.is_some_and(|last| time <= last.time) {
            return;
        }
        let speed = records as f64 / took.as_secs_f64();
        let Some(last) = self.last else {
            self.last = Some(Estimate { time, rate: speed, error: 0.0 });
            return;
        };
        let error = last.rate - speed;
        let history = late.as_secs_f64() * speed / self.interval.as_secs_f64();
        let change = (error - last.error) / (time - last.time).as_secs_f64();
        let Pid { proportional, integral, derivative, min_rate, .. } = self.gains;
        let rate = (last.rate - proportional * error - integral * history - derivative * change).max(min_rate);
        self.last = Some(Estimate { time, rate, error });
        self.published = Some(rate);
    }

    /// `cap` is in records a second.
    pub fn quota(&self, lag: u64, total_lag: u64, cap: Option<u64>) -> u64 {
        let share = self.published.map_or(f64::INFINITY, |rate| lag as f64 / total_lag as f64 * rate);
        let rate = cap.map_or(share, |cap| share.min(cap as f64));
        ((self.interval.as_secs_f64() * rate) as u64).max(self.gains.min_per_partition)
    }
}
