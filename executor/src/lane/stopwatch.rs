//! Divides an attempt's time among its phases.

use std::time::Instant;

use tranche_common::Phases;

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
    pub phases: Phases,
    last_lap: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { phases: Phases::default(), last_lap: Instant::now() }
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
