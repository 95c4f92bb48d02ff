//! How the job has fared lately. Lag rises and falls with every batch, so no single moment says whether a job keeps up.

use std::collections::VecDeque;
use std::time::Duration;

use super::progress::ProgressRecord;
use super::settings::Settings;

const SECOND: Duration = Duration::from_secs(1);
/// How much longer than two cycles a record may wait before the job is behind, and than one once it is no longer.
const SLACK: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(2));
/// A batch that takes longer is no excuse for records to wait longer.
const LONGEST_USUAL_BATCH: Duration = Duration::from_secs(20);
/// The least spans over which the direction of the lag, the rate, and the shares of dropped rows are taken.
const DIRECTION_SPAN: Duration = Duration::from_secs(20);
const RATE_SPAN: Duration = Duration::from_secs(5);
const SHARE_SPAN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pacing {
    KeepingUp,
    /// With the time left, once it is known.
    CatchingUp(Option<Duration>),
    Level,
    FallingBehind,
}

#[derive(Clone, Copy, Debug)]
struct LagSample {
    at: Duration,
    lag: u64,
    committed: u64,
}

/// The rows of one or more batches, which are taken to have come evenly between two instants.
#[derive(Clone, Copy, Debug)]
struct Intake {
    from: Duration,
    until: Duration,
    rows: u64,
    late: u64,
    bad: u64,
}

#[derive(Debug)]
pub struct Trend {
    /// How long the job's settings let a record wait for its batch.
    interval: Duration,
    /// A smaller lag waits for `min_batch_records`, and so is no backlog.
    least_backlog: u64,
    last_batch_took: Duration,
    started_at: Duration,
    /// About one a second, oldest first, as are the intakes.
    lags: VecDeque<LagSample>,
    intakes: VecDeque<Intake>,
    behind_since: Option<Duration>,
}

impl Trend {
    pub fn new(settings: &Settings, now: Duration) -> Self {
        Self {
            interval: settings.interval.max(settings.rate.hold_back.map_or(Duration::ZERO, |(_, delay)| delay)),
            least_backlog: settings.rate.hold_back.map_or(1, |(records, _)| records.max(1)),
            last_batch_took: Duration::ZERO,
            started_at: now,
            lags: VecDeque::new(),
            intakes: VecDeque::new(),
            behind_since: Some(now),
        }
    }

    /// The usual time from one commit to the next.
    pub fn cycle(&self) -> Duration {
        self.interval.max(self.last_batch_took.min(LONGEST_USUAL_BATCH))
    }

    /// `committed` counts offsets.
    pub fn on_polled(&mut self, lag: impl FnOnce() -> u64, committed: u64, now: Duration) {
        if self.lags.back().is_none_or(|last| now >= last.at + SECOND / 2) {
            self.note(LagSample { at: now, lag: lag(), committed });
        }
    }

    pub fn on_committed(&mut self, record: &ProgressRecord, planned_at: Duration, committed: u64, now: Duration) {
        self.last_batch_took = now.saturating_sub(planned_at);
        self.note(LagSample { at: now, lag: record.lag, committed });
        let after = self.intakes.back().map_or(self.started_at, |last| last.until);
        let from = after.max(planned_at.saturating_sub(self.interval.saturating_add(SECOND)));
        let mut intake =
            Intake { from, until: now, rows: record.input_rows, late: record.late_rows, bad: record.bad_rows };
        if let Some(Intake { from, rows, late, bad, .. }) = self.intakes.pop_back_if(|last| now < last.from + SECOND) {
            intake =
                Intake { from, until: now, rows: intake.rows + rows, late: intake.late + late, bad: intake.bad + bad };
        }
        self.intakes.push_back(intake);
        let oldest = now.saturating_sub(self.span(SHARE_SPAN));
        while self.intakes.pop_front_if(|intake| intake.until < oldest).is_some() {}
    }

    fn note(&mut self, sample: LagSample) {
        let cycle = self.cycle();
        // The latest sample at least so old, if what had come by then is not all committed.
        let unfinished = |age: Duration, or_oldest: bool| {
            let old =
                self.lags.iter().rfind(|old| sample.at - old.at >= age).or(self.lags.front().filter(|_| or_oldest));
            old.filter(|old| old.committed + old.lag > sample.committed).map(|old| old.at)
        };
        let is_current = sample.lag < self.least_backlog
            || !self.lags.is_empty() && unfinished(cycle.saturating_add(SLACK.1), true).is_none();
        let fell_behind = || unfinished(cycle.saturating_mul(2).saturating_add(SLACK.0), false);
        self.behind_since = if is_current { None } else { self.behind_since.or_else(fell_behind) };

        // Of the samples of one second, the lowest stays.
        let mut recent = self.lags.iter().rev();
        match (recent.next(), recent.next()) {
            (Some(last), Some(before)) if sample.at < before.at + SECOND && last.lag < sample.lag => {}
            (Some(_), Some(before)) if sample.at < before.at + SECOND => {
                self.lags.back_mut().into_iter().for_each(|last| *last = sample)
            }
            _ => self.lags.push_back(sample),
        }
        let oldest = sample.at.saturating_sub(self.span(DIRECTION_SPAN).saturating_add(SLACK.0));
        while self.lags.get(1).is_some_and(|next| next.at < oldest) {
            self.lags.pop_front();
        }
    }

    /// Compares the lowest lags in two halves of the recent past.
    pub fn pacing(&self, lag: u64, now: Duration) -> Pacing {
        let Some(since) = self.behind_since.filter(|_| lag > 0) else { return Pacing::KeepingUp };
        // The first batch may have state to load.
        if self.intakes.is_empty() && now < self.started_at + SHARE_SPAN {
            return Pacing::CatchingUp(None);
        }
        let from = since.max(now.saturating_sub(self.span(DIRECTION_SPAN)));
        let half = now.saturating_sub(from) / 2;
        let lowest = |from: Duration| {
            self.lags.iter().filter(|sample| (from..=from + half).contains(&sample.at)).min_by_key(|sample| sample.lag)
        };
        let least_half = self.interval.max(self.last_batch_took).max(SLACK.1);
        let halves = lowest(from).zip(lowest(from + half)).filter(|_| half >= least_half);
        let Some((earlier, later)) = halves else { return Pacing::CatchingUp(None) };
        let change = earlier.lag.abs_diff(later.lag);
        if change <= (later.committed - earlier.committed) / 50 {
            Pacing::Level
        } else if later.lag > earlier.lag {
            Pacing::FallingBehind
        } else {
            let seconds = (later.at - earlier.at).as_secs_f64() * lag as f64 / change as f64;
            Pacing::CatchingUp(Duration::try_from_secs_f64(seconds).ok())
        }
    }

    /// Rows read a second. What has come since a cycle before `unread_from` is not counted as a lull.
    pub fn rate(&self, unread_from: Duration) -> f64 {
        let last = self.intakes.back().map_or(self.started_at, |last| last.until);
        let until = last.max(unread_from.saturating_sub(self.interval.saturating_add(SECOND)));
        let from = until.saturating_sub(RATE_SPAN.max(self.interval)).max(self.started_at);
        let rows_within = |intake: &Intake| match intake.until.saturating_sub(intake.from.max(from)) {
            Duration::ZERO => 0.0,
            within => intake.rows as f64 * within.div_duration_f64(intake.until - intake.from),
        };
        self.intakes.iter().map(rows_within).fold(0.0, |sum, rows| sum + rows)
            / (until - from).max(SECOND).as_secs_f64()
    }

    /// The percentages of recent rows that were late, and bad.
    pub fn dropped_percent(&self, now: Duration) -> (u64, u64) {
        let recent = || self.intakes.iter().filter(|intake| now.saturating_sub(intake.until) <= self.span(SHARE_SPAN));
        let rows = recent().map(|intake| intake.rows).sum::<u64>().max(1);
        let percent = |count: fn(&Intake) -> u64| ((100 * recent().map(count).sum::<u64>() + rows / 2) / rows).min(100);
        (percent(|intake| intake.late), percent(|intake| intake.bad))
    }

    fn span(&self, least: Duration) -> Duration {
        least.max(self.interval.max(self.last_batch_took).saturating_mul(3))
    }
}
