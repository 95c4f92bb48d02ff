//! Whether there is a batch to run now, and what is in it.

use std::time::Duration;

use tranche_common::{BatchClock, BatchPlan, Result, Timestamp};

use super::looks::Ticket;
use super::throttle::Quotas;
use super::{Core, Goal, Pending};

/// With batches back to back, a watermark that closes nothing waits this long for data to travel with.
const QUIET_BEFORE_EMPTY_BATCH: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The working checkpoint has a new pending plan.
    Planned,
    /// A look is on its way, and may well bring a batch.
    Looking,
    Nothing,
    /// The job has reached its goal or its `end`.
    Finished,
}

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Absent until the first batch, and when the next batch is to start at once.
    tick: Option<Duration>,
    /// The look that the next batch is planned on.
    ticket: Option<Ticket>,
    /// The last batch left known offsets behind, so the next need not wait for a look.
    pub has_backlog: bool,
    /// Since when too few records for `min_batch_records` have been waiting.
    pub held_since: Option<Duration>,
    pub last_ended_at: Duration,
    /// How long after its tick the last batch was planned.
    pub started_late: Duration,
}

impl Pace {
    /// The next batch must not be planned on what is known now.
    pub fn distrust_last_look(&mut self, ticket: Ticket) {
        (self.ticket, self.has_backlog) = (Some(ticket), false);
    }

    /// Ticks keep their rhythm through small delays. Missed ones are not made up for.
    fn pass_tick(&mut self, interval: Duration, now: Duration) {
        let on_time = self.tick.filter(|&tick| tick <= now && now - tick < interval / 4);
        self.tick = Some(on_time.unwrap_or(now).saturating_add(interval));
        self.ticket = None;
    }
}

impl Core {
    pub(super) fn plan_next(&mut self) -> Result<Next> {
        if self.working.is_drained {
            return Ok(Next::Finished);
        }
        self.forget_vanished_partitions();
        let gaps = self.gaps();
        if !gaps.is_empty() {
            if !self.looks.answered.is_thorough {
                self.looks.confirm();
                return Ok(Next::Looking);
            }
            self.step_over(&gaps)?;
        }

        let remaining = self.inputs.remaining(&self.working);
        let is_at_end = remaining == Some(0);
        if !is_at_end {
            if self.pace.tick.is_some_and(|tick| !self.out.is_due(tick)) {
                return Ok(Next::Nothing);
            }
            let ticket = *self.pace.ticket.get_or_insert_with(|| self.looks.demand());
            if !self.looks.has(ticket) && !self.pace.has_backlog {
                return Ok(Next::Looking);
            }
        }

        let now = self.out.now.steady;
        let quotas = self.throttle.quotas(&self.working.positions, &self.inputs.watches, now);
        let readable = self.inputs.active(&self.working).map(|(position, watch)| watch.readable(position)).sum();
        let is_last = remaining == Some(quotas.total);
        let clock = self.next_clock(is_last);
        let held_until = self.hold_back(readable, remaining);
        let has_data = quotas.total > 0 && held_until.is_none();
        if !has_data && !self.is_watermark_due(&clock, is_at_end) {
            if is_at_end {
                self.journal.is_dirty |= self.goal == Goal::Drained;
                self.working.is_drained = self.goal == Goal::Drained;
                return Ok(Next::Finished);
            }
            self.rest(held_until, quotas.next_accrual);
            return Ok(Next::Nothing);
        }

        let seats = self.roster.usable(now);
        if !self.has_enough_executors() || !self.tables.freshen(&mut self.out) {
            return Ok(Next::Nothing);
        }
        let plan = BatchPlan {
            batch: self.working.batch.next(),
            clock,
            tables: self.tables.pin(),
            stages: self.lay_out(&quotas, &seats),
        };
        self.throttle.spend(&quotas, &mut self.inputs.watches, plan.batch, now);
        self.set_pace(&quotas, readable);
        self.working.pending = Some(Pending::new(plan));
        Ok(Next::Planned)
    }

    /// `min_executors` holds back only the first batch.
    pub(super) fn has_enough_executors(&mut self) -> bool {
        let has_enough = self.roster.staying() >= self.min_executors.max(1);
        let has_enough = has_enough && self.roster.is_reunited(&mut self.out);
        if has_enough {
            self.min_executors = 1;
        }
        has_enough
    }

    fn next_clock(&self, is_last: bool) -> BatchClock {
        let shape = &self.working.definition.shape;
        let committed = self.working.clock;
        let time = self.out.now.wall.max(committed.time);
        let watermark = if is_last && self.goal == Goal::Drained && shape.waits_for_watermark {
            Some(Timestamp::MAX)
        } else if shape.on_batch_time {
            Some(time)
        } else {
            self.inputs.watermark(&self.working, self.looks.answered.sent_at).time
        };
        BatchClock { time, watermark, closed: committed.watermark }
    }

    /// Whether the watermark is reason enough for a batch.
    fn is_watermark_due(&mut self, clock: &BatchClock, is_at_end: bool) -> bool {
        let shape = &self.working.definition.shape;
        if !shape.waits_for_watermark || self.working.state.is_empty() {
            return false;
        }
        let next_due = self.working.state.iter().filter_map(|state| state.next_due).min();
        let has_risen = clock.watermark > clock.closed;
        if has_risen
            && (clock.watermark == Some(Timestamp::MAX) || next_due.is_some_and(|due| Some(due) <= clock.watermark))
        {
            return true;
        }
        if shape.on_batch_time {
            if let Some(due) = next_due.filter(|&due| due > clock.time) {
                self.out.is_due(self.out.after(due.since(clock.time)));
            }
            return false;
        }
        // It closes no window that has rows, but it decides which rows are late from now on.
        let waits_for_data = self.settings.interval.is_zero() && !is_at_end;
        has_risen && (!waits_for_data || self.out.is_due(self.pace.last_ended_at + QUIET_BEFORE_EMPTY_BATCH))
    }

    /// Until when a batch is held back for being too small.
    fn hold_back(&mut self, readable: u64, remaining: Option<u64>) -> Option<Duration> {
        let (least, max_delay) = self.settings.rate.hold_back?;
        // Where the job's end is in sight, nothing more will come.
        if readable == 0 || readable >= least || remaining == Some(readable) {
            return None;
        }
        let until = self.pace.held_since.get_or_insert(self.out.now.steady).saturating_add(max_delay);
        (until > self.out.now.steady).then_some(until)
    }

    /// There is nothing to do now: arranges to be woken when there may be.
    fn rest(&mut self, held_until: Option<Duration>, next_accrual: Option<Duration>) {
        let interval = self.settings.interval;
        self.pace.has_backlog = false;
        self.tables.release();
        let wake_at = if interval.is_zero() {
            self.looks.wait_for_data(|| self.inputs.ends(&self.working), &mut self.out);
            held_until.or(next_accrual)
        } else {
            self.pace.pass_tick(interval, self.out.now.steady);
            self.pace.tick = self.pace.tick.into_iter().chain(held_until).min();
            self.pace.tick
        };
        if let Some(instant) = wake_at {
            self.out.is_due(instant);
        }
    }

    fn set_pace(&mut self, quotas: &Quotas, readable: u64) {
        let pace = &mut self.pace;
        pace.started_late = pace.tick.map_or(Duration::ZERO, |tick| self.out.since(tick));
        pace.pass_tick(self.settings.interval, self.out.now.steady);
        pace.held_since = None;
        let is_back_to_back = self.settings.interval.is_zero() || quotas.is_cut_by_budget_alone;
        if is_back_to_back {
            pace.tick = None;
        }
        pace.has_backlog = is_back_to_back && quotas.total < readable;
        if pace.has_backlog {
            // This look overlaps the batch, and the next plan takes whichever is the latest.
            self.looks.demand();
        }
        self.looks.on_batch_planned();
    }
}
