//! What the parts of the core share: the current instant, the commands and the next deadline, and recent history.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tranche_common::{Backoff, BadRecordSample, Epoch, JobId, OutputId, Timestamp};

use super::event::{Command, Now};
use super::progress::Totals;

const HISTORY_KEPT: usize = 50;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));

#[derive(Debug, Default)]
pub struct Outbox {
    pub totals: Totals,
    pub rows_by_output: BTreeMap<OutputId, u64>,
    now: Now,
    commands: VecDeque<Command>,
    /// The earliest instant that [`Self::is_due`] has said no to since [`Self::clear_deadline`].
    deadline: Option<Duration>,
    /// With the time of the latest repeat, and how many there were.
    faults: VecDeque<(Timestamp, String, u64)>,
    bad_records: VecDeque<(Timestamp, BadRecordSample)>,
    /// About the last batch that had input.
    batch_warning: Option<&'static str>,
    /// Differs between jobs, drivers and retries, and is the same when a simulation is repeated.
    jitter_seed: u64,
}

impl Outbox {
    pub fn new(job_id: JobId, epoch: Epoch, now: Now) -> Self {
        Self { now, jitter_seed: job_id.0.as_u64_pair().1 ^ (epoch.0 << 32), ..Self::default() }
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn clocks(&self) -> Now {
        self.now
    }

    /// On the steady clock.
    pub fn now(&self) -> Duration {
        self.now.steady
    }

    pub fn wall(&self) -> Timestamp {
        self.now.wall
    }

    pub fn next_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn clear_deadline(&mut self) {
        self.deadline = None;
    }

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

    /// When to try again after this many failures in a row, where waiting is the remedy.
    pub fn retry_at(&mut self, failures: u32) -> Duration {
        self.jitter_seed = self.jitter_seed.wrapping_add(1);
        self.after(RETRIES.seeded_wait(failures, self.jitter_seed))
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

    pub fn set_batch_warning(&mut self, warning: Option<&'static str>) {
        self.batch_warning = warning;
        let Some(warning) = warning else { return };
        let count = self.count(warning);
        if count.is_power_of_two() {
            let last_bad_record = self.bad_records.back().map(|(_, sample)| sample.reason.as_str());
            tracing::warn!(count, last_bad_record, "{warning}");
        }
    }

    pub fn batch_warning(&self) -> Option<&'static str> {
        self.batch_warning
    }

    pub fn faults(&self) -> &VecDeque<(Timestamp, String, u64)> {
        &self.faults
    }

    pub fn bad_records(&self) -> &VecDeque<(Timestamp, BadRecordSample)> {
        &self.bad_records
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
