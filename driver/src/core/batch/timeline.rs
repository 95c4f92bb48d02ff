//! The attempts of a batch that have ended, for its progress record.

use std::time::Duration;

use tranche_common::{Attempt, Phases};

use super::lane::LiveAttempt;
use crate::core::outbox::Outbox;
use crate::core::progress::{AttemptEnd, LaneProgress, millis};

/// A long outage retries without end, so a timeline keeps only this many attempts beyond each lane's first.
const MOST_RETRIES_SHOWN: usize = 200;

#[derive(Debug)]
pub struct Timeline {
    planned_at: Duration,
    attempts: Vec<LaneProgress>,
    had_setback: bool,
}

impl Timeline {
    pub fn new(planned_at: Duration) -> Self {
        Self { planned_at, attempts: Vec::new(), had_setback: false }
    }

    pub fn planned_at(&self) -> Duration {
        self.planned_at
    }

    /// In the order in which they ended.
    pub fn attempts(&self) -> &[LaneProgress] {
        &self.attempts
    }

    /// Some attempt did not succeed, so the batch's time says nothing about its size, and it may have left files.
    pub fn had_setback(&self) -> bool {
        self.had_setback
    }

    /// Returns the new entry, if it is kept, for the caller to add what the executor said.
    pub fn record(&mut self, attempt: &LiveAttempt, end: AttemptEnd, out: &Outbox) -> Option<&mut LaneProgress> {
        self.had_setback |= end != AttemptEnd::Done;
        if end != AttemptEnd::Done && attempt.id.attempt > Attempt(1) && self.attempts.len() >= MOST_RETRIES_SHOWN {
            return None;
        }
        self.attempts.push(LaneProgress {
            stage: attempt.id.stage,
            lane: attempt.id.lane,
            attempt: attempt.id.attempt.0,
            executor: attempt.executor_id.clone(),
            start_ms: millis(attempt.sent_at.saturating_sub(self.planned_at)),
            duration_ms: millis(out.since(attempt.sent_at)),
            phases: Phases::default(),
            output_rows: 0,
            end,
            error: None,
        });
        self.attempts.last_mut()
    }

    pub fn take_in_order_sent(&mut self) -> Vec<LaneProgress> {
        self.attempts.sort_by(|left, right| left.start_ms.total_cmp(&right.start_ms));
        std::mem::take(&mut self.attempts)
    }
}
