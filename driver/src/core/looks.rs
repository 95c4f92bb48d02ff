//! When to ask Kafka what there is to read.

use std::time::Duration;

use tranche_common::{Offset, Partition};

use super::Command;
use super::outbox::Outbox;

/// Keeps a wait that keeps ending with nothing to read from spinning.
const PAUSE_AFTER_FALSE_ALARM: Duration = Duration::from_millis(25);

/// Stands for a look that begins after the ticket was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Request {
    ticket: Ticket,
    pub sent_at: Duration,
    pub is_thorough: bool,
}

#[derive(Debug, Default)]
pub(super) struct Looks {
    /// Between looks that nobody asked for, which keep lag, idleness and leaders current.
    period: Duration,
    sent: Request,
    pub answered: Request,
    wanted: Ticket,
    wants_thorough: bool,
    /// The look whose offsets the shell is waiting on.
    waiting_after: Option<Ticket>,
    was_woken: bool,
    wait_not_before: Duration,
}

impl Looks {
    pub fn new(interval: Duration) -> Self {
        // Longer than a short interval, so that its ticks are the only looks.
        let period = (interval.saturating_mul(3) / 2).clamp(Duration::from_secs(1), Duration::from_secs(5));
        Self { period, wanted: Ticket(1), wants_thorough: true, ..Self::default() }
    }

    pub fn demand(&mut self) -> Ticket {
        self.wanted = Ticket(self.sent.ticket.0 + 1);
        self.wanted
    }

    pub fn demand_thorough(&mut self) -> Ticket {
        self.wants_thorough = true;
        self.demand()
    }

    /// Asks for a thorough look, unless one is on its way.
    pub fn confirm(&mut self) {
        if !(self.is_out() && self.sent.is_thorough) {
            self.demand_thorough();
        }
    }

    pub fn has(&self, ticket: Ticket) -> bool {
        self.answered.ticket >= ticket
    }

    pub fn poll(&mut self, out: &mut Outbox) {
        if !self.is_out() && (self.wanted > self.sent.ticket || out.is_due(self.sent.sent_at + self.period)) {
            let is_thorough = std::mem::take(&mut self.wants_thorough);
            self.sent = Request { ticket: Ticket(self.sent.ticket.0 + 1), sent_at: out.now.steady, is_thorough };
            out.send(Command::Look { is_thorough });
        }
    }

    pub fn on_answer(&mut self) {
        self.answered = self.sent;
    }

    pub fn on_data_arrived(&mut self) {
        self.was_woken = true;
        self.demand();
    }

    pub fn on_batch_planned(&mut self) {
        self.was_woken = false;
    }

    /// Has the shell wake the core when there is more to read than the last look showed.
    pub fn wait_for_data(&mut self, ends: impl FnOnce() -> Vec<(Partition, Offset)>, out: &mut Outbox) {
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

    fn is_out(&self) -> bool {
        self.sent.ticket > self.answered.ticket
    }
}
