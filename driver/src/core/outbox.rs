//! What the parts of the core share: the current instant, the commands and the next deadline, and recent history.

use std::collections::VecDeque;
use std::time::Duration;

use tranche_common::{BadRecordSample, Timestamp};

use super::{Command, Now, Totals};

const HISTORY_KEPT: usize = 50;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub now: Now,
    pub commands: VecDeque<Command>,
    /// The earliest instant that [`Self::is_due`] has said no to since the core last began to advance.
    pub deadline: Option<Duration>,
    pub totals: Totals,
    /// With the time of the latest repeat, and how many there were.
    pub faults: VecDeque<(Timestamp, String, u64)>,
    pub bad_records: VecDeque<(Timestamp, BadRecordSample)>,
    /// About the last batch that had input.
    pub batch_warning: Option<&'static str>,
}

impl Outbox {
    pub fn send(&mut self, command: Command) {
        self.commands.push_back(command);
    }

    /// Whether `instant` has come. If not, the core is woken then, so no timer is ever set or cleared by hand.
    pub fn is_due(&mut self, instant: Duration) -> bool {
        if instant > self.now.steady {
            self.deadline = Some(self.deadline.map_or(instant, |deadline| deadline.min(instant)));
        }
        instant <= self.now.steady
    }

    pub fn after(&self, wait: Duration) -> Duration {
        self.now.steady.saturating_add(wait)
    }

    pub fn since(&self, instant: Duration) -> Duration {
        self.now.steady.saturating_sub(instant)
    }

    /// Logs a fault and keeps it for the status. Repeats are counted, and logged ever more rarely.
    pub fn fault(&mut self, message: String) {
        let count = self.count(&message);
        if count.is_power_of_two() {
            tracing::warn!(count, "{message}");
        }
    }

    /// Like a fault, but logged only once.
    pub fn warn(&mut self, message: &str) {
        if self.count(message) == 1 {
            tracing::warn!("{message}");
        }
    }

    pub fn judge_batch(&mut self, warning: Option<&'static str>) {
        self.batch_warning = warning;
        let Some(warning) = warning else { return };
        let count = self.count(warning);
        if count.is_power_of_two() {
            let last_bad_record = self.bad_records.back().map(|(_, sample)| sample.reason.as_str());
            tracing::warn!(count, last_bad_record, "{warning}");
        }
    }

    /// Makes `message` the latest fault, and says how often it has come.
    fn count(&mut self, message: &str) -> u64 {
        let earlier = self.faults.iter().rposition(|(_, known, _)| known == message);
        let count = 1 + earlier.and_then(|place| self.faults.remove(place)).map_or(0, |(_, _, count)| count);
        push_bounded(&mut self.faults, (self.now.wall, message.to_owned(), count));
        count
    }

    pub fn bad_record(&mut self, sample: BadRecordSample) {
        push_bounded(&mut self.bad_records, (self.now.wall, sample));
    }
}

fn push_bounded<T>(history: &mut VecDeque<T>, entry: T) {
    if history.len() == HISTORY_KEPT {
        history.pop_front();
    }
    history.push_back(entry);
}

/// The wait after this many failures in a row, where waiting is the remedy.
pub(super) fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(10) * (1 << failures.min(8))).min(Duration::from_secs(2))
}

pub(super) fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1000.0
}
