//! One executor: what it is running, and whether it can be trusted with more.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tranche_common::{LaneAttempt, LaneId};

use crate::core::event::{ExecutorEvent, ExecutorInfo};
use crate::core::outbox::Outbox;

/// One bad batch may be an outage that hit every executor.
const STRIKES_TO_SET_ASIDE: u32 = 2;
/// A failure that took this long held up the whole batch, so it is not risked twice in a row.
const STALL: Duration = Duration::from_millis(1500);
/// The first time is at least this long, and this many times the stall. It doubles with each further strike.
/// The manual promises these lengths, so they have no jitter.
const FIRST_SET_ASIDE: (Duration, u32) = (Duration::from_secs(10), 4);
const LONGEST_SET_ASIDE: Duration = Duration::from_secs(15 * 60);

/// A newcomer takes the lowest free index, and so inherits a lost executor's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExecutorIndex(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Active,
    SetAside,
    Leaving,
}

#[derive(Debug)]
pub struct ExecutorState {
    info: ExecutorInfo,
    lanes: Vec<LaneId>,
    last_heard: Duration,
    memory_used: u64,
    outstanding: Vec<LaneAttempt>,
    is_leaving: bool,
    /// Batches in a row in which another executor had to finish this one's work.
    strikes: u32,
    aside_until: Duration,
}

impl ExecutorState {
    pub(super) fn new(info: ExecutorInfo, lanes: Vec<LaneId>, now: Duration) -> Self {
        Self {
            info,
            lanes,
            last_heard: now,
            memory_used: 0,
            outstanding: Vec::new(),
            is_leaving: false,
            strikes: 0,
            aside_until: Duration::ZERO,
        }
    }

    pub fn info(&self) -> &ExecutorInfo {
        &self.info
    }

    /// One for each slot, ascending.
    pub fn lanes(&self) -> &[LaneId] {
        &self.lanes
    }

    /// Orders that the executor has not answered, cancelled ones included.
    pub fn outstanding(&self) -> &[LaneAttempt] {
        &self.outstanding
    }

    pub fn memory_used(&self) -> u64 {
        self.memory_used
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn standing(&self, now: Duration) -> Standing {
        match (self.is_leaving, now < self.aside_until) {
            (true, _) => Standing::Leaving,
            (false, true) => Standing::SetAside,
            (false, false) => Standing::Active,
        }
    }

    pub fn on_order_sent(&mut self, attempt: LaneAttempt) {
        self.outstanding.push(attempt);
    }

    /// `stall` is how long the batch waited for a failure that was this executor's alone.
    pub fn strike(&mut self, stall: Duration, out: &mut Outbox) {
        self.strikes = (self.strikes + 1).max(if stall >= STALL { STRIKES_TO_SET_ASIDE } else { 0 });
        if let Some(repeats) = self.strikes.checked_sub(STRIKES_TO_SET_ASIDE) {
            let first = FIRST_SET_ASIDE.0.max(stall * FIRST_SET_ASIDE.1);
            let pause = (first * (1 << repeats.min(8))).min(LONGEST_SET_ASIDE);
            self.aside_until = out.after(pause);
            out.fault(format!(
                "executor {} is set aside for {}s: others had to finish its lanes",
                self.info.id,
                pause.as_secs()
            ));
        }
    }

    pub fn clear_strikes(&mut self) {
        self.strikes = 0;
    }

    pub(super) fn last_heard(&self) -> Duration {
        self.last_heard
    }

    pub(super) fn hear(&mut self, event: &ExecutorEvent, now: Duration) {
        self.last_heard = now;
        match event {
            ExecutorEvent::Heartbeat { memory_used } => self.memory_used = *memory_used,
            ExecutorEvent::Leaving => self.is_leaving = true,
            ExecutorEvent::Outcome(outcome) => self.outstanding.retain(|&attempt| attempt != outcome.id),
            ExecutorEvent::Started(_)
            | ExecutorEvent::Compacted(_)
            | ExecutorEvent::FilesMerged(_)
            | ExecutorEvent::Closed => {}
        }
    }

    pub(super) fn excuse_silence_before(&mut self, instant: Duration) {
        self.last_heard = self.last_heard.max(instant);
    }
}
