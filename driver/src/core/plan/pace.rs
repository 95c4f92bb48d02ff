//! When batches start: `interval`, `min_batch_records`, and catching up.

use std::time::Duration;

use crate::core::input::{OffsetPoller, PollTicket};
use crate::core::outbox::Outbox;
use crate::core::settings::Settings;

/// With batches back to back, a watermark that closes nothing waits this long for data to travel with.
const QUIET_BEFORE_EMPTY_BATCH: Duration = Duration::from_secs(1);
/// How long a commit waits for a poll that is on its way.
const COMMIT_GRACE: Duration = Duration::from_millis(15);

#[derive(Debug, Default)]
pub struct Pace {
    interval: Duration,
    /// `min_batch_records`, and the longest that a batch waits for them.
    hold_back: Option<(u64, Duration)>,
    /// Absent until the first batch, and when the next batch is to start at once.
    tick: Option<Duration>,
    /// The poll that the next batch is planned on.
    ticket: Option<PollTicket>,
    has_backlog: bool,
    /// Since when too few records for `min_batch_records` have been waiting.
    held_since: Option<Duration>,
    last_ended_at: Duration,
    started_late: Duration,
}

impl Pace {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { interval: settings.interval, hold_back: settings.rate.hold_back, ..Self::default() }
    }

    /// The last batch left known offsets behind, so the next need not wait for a poll.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub fn is_holding_back(&self) -> bool {
        self.held_since.is_some()
    }

    /// How long after its tick the last batch was planned.
    pub(super) fn started_late(&self) -> Duration {
        self.started_late
    }

    pub(super) fn is_tick_due(&self, out: &mut Outbox) -> bool {
        self.tick.is_none_or(|tick| out.is_due(tick))
    }

    /// Asks for this tick's poll, and says whether the batch has to wait for it.
    pub(super) fn needs_poll(&mut self, poller: &mut OffsetPoller) -> bool {
        let ticket = *self.ticket.get_or_insert_with(|| poller.demand());
        !poller.has(ticket) && !self.has_backlog
    }

    pub(super) fn await_poll(&mut self, ticket: PollTicket) {
        (self.ticket, self.has_backlog) = (Some(ticket), false);
    }

    pub(super) fn is_within_commit_grace(&self, out: &mut Outbox) -> bool {
        !out.is_due(self.last_ended_at + COMMIT_GRACE)
    }

    /// Until when a batch with no input and no window to close is put off, if it is.
    pub(super) fn empty_batch_at(&self) -> Option<Duration> {
        self.interval.is_zero().then(|| self.last_ended_at + QUIET_BEFORE_EMPTY_BATCH)
    }

    /// Until when a batch is held back for being too small.
    pub(super) fn hold_back(&mut self, readable: u64, remaining: Option<u64>, now: Duration) -> Option<Duration> {
        let (least, max_delay) = self.hold_back?;
        // Where the job's end is in sight, nothing more will come.
        if readable == 0 || readable >= least || remaining == Some(readable) {
            return None;
        }
        let until = self.held_since.get_or_insert(now).saturating_add(max_delay);
        (until > now).then_some(until)
    }

    /// There is nothing to do: arranges to be woken when there may be.
    pub(super) fn rest(&mut self, held_until: Option<Duration>, next_accrual: Option<Duration>, out: &mut Outbox) {
        self.has_backlog = false;
        let wake_at = if self.interval.is_zero() {
            held_until.or(next_accrual)
        } else {
            self.pass_tick(out.now());
            self.tick = self.tick.into_iter().chain(held_until).min();
            self.tick
        };
        if let Some(instant) = wake_at {
            out.is_due(instant);
        }
    }

    pub(super) fn on_planned(
        &mut self,
        is_cut_by_budget_alone: bool,
        leaves_offsets: bool,
        poller: &mut OffsetPoller,
        now: Duration,
    ) {
        self.started_late = self.tick.map_or(Duration::ZERO, |tick| now.saturating_sub(tick));
        self.pass_tick(now);
        self.held_since = None;
        let is_back_to_back = self.interval.is_zero() || is_cut_by_budget_alone;
        if is_back_to_back {
            self.tick = None;
        }
        self.has_backlog = is_back_to_back && leaves_offsets;
        if self.has_backlog {
            // This poll overlaps the batch, and the next plan takes whichever is the latest.
            poller.demand();
        }
        poller.on_batch_planned();
    }

    pub(super) fn on_batch_ended(&mut self, now: Duration) {
        self.last_ended_at = now;
    }

    /// Ticks keep their rhythm through small delays. Missed ones are not made up for.
    fn pass_tick(&mut self, now: Duration) {
        let on_time = self.tick.filter(|&tick| tick <= now && now - tick < self.interval / 4);
        self.tick = Some(on_time.unwrap_or(now).saturating_add(self.interval));
        self.ticket = None;
    }
}
