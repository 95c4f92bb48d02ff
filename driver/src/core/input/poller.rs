//! When to ask Kafka what there is to read.

use std::time::Duration;

use tranche_common::{Offset, Partition};

use crate::core::event::Command;
use crate::core::outbox::Outbox;

/// Stops a busy loop, where waits for data keep ending with nothing to read.
const PAUSE_AFTER_FALSE_ALARM: Duration = Duration::from_millis(25);

/// Stands for a poll that begins after the ticket was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PollTicket(u64);

#[derive(Clone, Copy, Debug, Default)]
struct Poll {
    ticket: PollTicket,
    sent_at: Duration,
    is_thorough: bool,
}

#[derive(Debug, Default)]
pub struct OffsetPoller {
    /// Between polls that nobody asked for, which keep lag, idleness and leaders current.
    period: Duration,
    sent: Poll,
    answered: Poll,
    wanted: PollTicket,
    wants_thorough: bool,
    /// The poll whose offsets the shell is waiting on.
    waiting_after: Option<PollTicket>,
    was_woken: bool,
    wait_not_before: Duration,
}

impl OffsetPoller {
    pub(super) fn new(interval: Duration) -> Self {
        // Longer than a short interval, so that its ticks are the only polls.
        let period = (interval.saturating_mul(3) / 2).clamp(Duration::from_secs(1), Duration::from_secs(5));
        Self { period, wanted: PollTicket(1), wants_thorough: true, ..Self::default() }
    }

    pub fn demand(&mut self) -> PollTicket {
        self.wanted = PollTicket(self.sent.ticket.0 + 1);
        self.wanted
    }

    pub fn demand_thorough(&mut self) -> PollTicket {
        self.wants_thorough = true;
        self.demand()
    }

    /// Asks for a thorough poll, unless one is on its way.
    pub(super) fn confirm(&mut self) {
        if !(self.is_in_flight() && self.sent.is_thorough) {
            self.demand_thorough();
        }
    }

    /// When the last poll that was answered began.
    pub fn polled_at(&self) -> Duration {
        self.answered.sent_at
    }

    pub(super) fn was_thorough(&self) -> bool {
        self.answered.is_thorough
    }

    pub fn has(&self, ticket: PollTicket) -> bool {
        self.answered.ticket >= ticket
    }

    pub fn send_due(&mut self, out: &mut Outbox) {
        if !self.is_in_flight() && (self.wanted > self.sent.ticket || out.is_due(self.sent.sent_at + self.period)) {
            let is_thorough = std::mem::take(&mut self.wants_thorough);
            self.sent = Poll { ticket: PollTicket(self.sent.ticket.0 + 1), sent_at: out.now(), is_thorough };
            out.send(Command::PollOffsets { is_thorough });
        }
    }

    pub(super) fn on_answer(&mut self) {
        self.answered = self.sent;
    }

    /// Whether a wake-up is newer than every poll, so that its offsets can stand in for one.
    pub(super) fn is_wait_current(&self) -> bool {
        self.waiting_after == Some(self.sent.ticket) && self.has(self.wanted)
    }

    /// `has_ends` if the wake-up has shown how far to read. Otherwise a poll must.
    pub(super) fn on_data_arrived(&mut self, has_ends: bool) {
        (self.was_woken, self.waiting_after) = (true, None);
        if !has_ends {
            self.demand();
        }
    }

    pub fn on_batch_planned(&mut self) {
        self.was_woken = false;
    }

    pub(super) fn wait_for_data(&mut self, ends: impl FnOnce() -> Vec<(Partition, Offset)>, out: &mut Outbox) {
        if !self.has(self.wanted) || self.waiting_after == Some(self.answered.ticket) {
            return;
        }
        if std::mem::take(&mut self.was_woken) {
            self.wait_not_before = out.after(PAUSE_AFTER_FALSE_ALARM);
        }
        if out.is_due(self.wait_not_before) {
            self.waiting_after = Some(self.answered.ticket);
            let ends = ends();
            if !ends.is_empty() {
                out.send(Command::WaitForData(ends));
            }
        }
    }

    fn is_in_flight(&self) -> bool {
        self.sent.ticket > self.answered.ticket
    }
}
