//! Divides an attempt's time among its phases.

use std::time::{Duration, Instant};

use tranche_common::Phases;

/// Yielding costs a system call, which a batch of many tiny chunks should not pay for each.
const YIELD_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Phase {
    Wait,
    Open,
    Fetch,
    Decode,
    Query,
    Write,
    Commit,
}

pub struct Stopwatch {
    phases: Phases,
    last_lap: Instant,
    last_yield: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        let now = Instant::now();
        Self { phases: Phases::default(), last_lap: now, last_yield: now }
    }

    pub fn phases(&self) -> Phases {
        self.phases
    }

    /// Lets this thread's connections move, and a cancellation be seen.
    pub async fn yield_if_due(&mut self) {
        if self.last_lap - self.last_yield >= YIELD_INTERVAL {
            self.last_yield = self.last_lap;
            tokio::task::yield_now().await;
        }
    }

    /// The time since the last lap was spent on `phase`.
    pub fn lap(&mut self, phase: Phase) {
        let total = match phase {
            Phase::Wait => &mut self.phases.wait,
            Phase::Open => &mut self.phases.open,
            Phase::Fetch => &mut self.phases.fetch,
            Phase::Decode => &mut self.phases.decode,
            Phase::Query => &mut self.phases.query,
            Phase::Write => &mut self.phases.write,
            Phase::Commit => &mut self.phases.commit,
        };
        let now = Instant::now();
        *total += (now - std::mem::replace(&mut self.last_lap, now)).as_micros() as u64;
    }
}
