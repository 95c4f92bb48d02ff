//! Executors joining, speaking, leaving and being lost.

use tranche_common::ExecutorId;

use super::roster::Seat;
use super::{Command, Core, ExecutorEvent, ExecutorInfo};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Departure {
    Closed,
    Silent,
    Left,
}

impl Core {
    pub(super) fn on_joined(&mut self, info: ExecutorInfo) {
        if let Some(seat) = self.roster.seat_of(&info.id) {
            self.remove_executor(seat, Departure::Closed);
        }
        tracing::info!(executor = %info.id, slots = info.slots, "executor joined");
        self.roster.admit(info, self.out.now.steady);
    }

    pub(super) fn on_executor(&mut self, id: &ExecutorId, event: ExecutorEvent) {
        let Some(seat) = self.roster.seat_of(id) else { return };
        let member = self.roster.member_mut(seat);
        member.last_heard = self.out.now.steady;
        match event {
            ExecutorEvent::Heartbeat { memory_used } => member.memory_used = memory_used,
            ExecutorEvent::Leaving => member.is_leaving = true,
            ExecutorEvent::Closed if member.is_leaving => self.remove_executor(seat, Departure::Left),
            ExecutorEvent::Closed => self.remove_executor(seat, Departure::Closed),
            ExecutorEvent::Compacted(outcome) => self.compactor.on_outcome(outcome, &mut self.out),
            ExecutorEvent::Started(attempt) => self.run.iter_mut().for_each(|run| run.on_started(attempt)),
            ExecutorEvent::Outcome(outcome) => {
                member.outstanding.retain(|&attempt| attempt != outcome.id);
                if let Some(run) = &mut self.run {
                    run.on_outcome(*outcome, &mut self.roster, &mut self.out);
                }
            }
        }
        if self.roster.get(seat).is_some_and(|member| member.is_leaving) {
            self.roster.next_review = self.out.now.steady;
        }
    }

    /// Dismisses those that have fallen silent, and those that asked to leave and have finished their lanes.
    pub(super) fn dismiss_executors(&mut self) {
        if !self.out.is_due(self.roster.next_review) {
            return;
        }
        let timeout = self.settings.schedule.executor_timeout;
        let mut next_review = self.out.after(timeout);
        let mut departures = Vec::new();
        for (seat, member) in self.roster.members() {
            let silent_at = member.last_heard.saturating_add(timeout);
            if member.is_leaving && member.outstanding.is_empty() {
                departures.push((seat, Departure::Left, "it asked to leave".to_owned()));
            } else if silent_at <= self.out.now.steady {
                departures.push((seat, Departure::Silent, format!("it was silent for {timeout:?}")));
            } else {
                next_review = next_review.min(silent_at);
            }
        }
        self.roster.next_review = next_review;
        self.out.is_due(next_review);
        for (seat, departure, reason) in departures {
            self.out.send(Command::Dismiss { executor: self.roster.member(seat).info.id.clone(), reason });
            self.remove_executor(seat, departure);
        }
    }

    fn remove_executor(&mut self, seat: Seat, departure: Departure) {
        let id = self.roster.remove(seat).info.id;
        match departure {
            Departure::Left => tracing::info!(executor = %id, "executor left"),
            Departure::Closed => self.out.fault(format!("executor {id} is lost: its connection closed")),
            Departure::Silent => self.out.fault(format!("executor {id} is lost: it fell silent")),
        }
        self.out.totals.executors_lost += u64::from(departure != Departure::Left);
        self.compactor.on_executor_gone(seat);
        if let Some(run) = &mut self.run {
            run.on_executor_gone(seat, departure, &mut self.out);
        }
    }
}
