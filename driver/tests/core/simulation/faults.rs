//! Faults strike a process right after it has acted, which is where they do most harm. Each seed has a budget of
//! them, so that the job can finish in the end.

use std::time::Duration;

use tranche_driver::core::{Event, ExecutorEvent};

use super::world::{Delivery, Process, SimEvent, World};

/// A leaving executor's lane may wait for rows that no executor is left to send.
const LEAVE_TIME: Duration = Duration::from_secs(6);

impl World {
    pub fn spend_fault(&mut self, one_in: u64) -> bool {
        let is_now = self.scenario.faults > 0 && self.rng.one_in(one_in);
        self.scenario.faults -= u64::from(is_now);
        is_now
    }

    pub fn maybe_inject_fault(&mut self, process: Process) {
        if self.state(process).is_dead || !self.spend_fault(25) {
            return;
        }
        match process {
            _ if self.rng.one_in(if self.scenario.may_expire { 3 } else { 20 }) => self.strike_kafka(),
            Process::Driver(index) => self.strike_driver(index),
            Process::Executor(index) => self.strike_executor(index),
        }
    }

    fn strike_kafka(&mut self) {
        let index = self.rng.index(self.scenario.logs.len());
        let log = &mut self.scenario.logs[index];
        if self.scenario.may_expire {
            log.earliest = self.rng.roll(log.earliest as u64..=log.end(self.now) as u64) as i64;
            self.count("input expired");
        } else {
            log.leaderless_until = self.now + self.rng.millis(100..=9_000);
            self.count("partition lost its leader");
        }
    }

    fn strike_driver(&mut self, index: usize) {
        match self.rng.roll(0..=5) {
            0 | 1 => {
                self.count("driver crashed");
                self.drivers[index].state.is_dead = true;
            }
            2 => {
                self.count("driver paused");
                self.pause(Process::Driver(index));
            }
            3 => {
                self.count("driver got SIGTERM");
                self.drivers[index].was_told_to_stop = true;
                self.answer(index, Event::StopRequested);
            }
            _ => {
                self.count("two drivers were live");
                self.start_driver();
                // One executor finds the new driver at once, so that both have lanes out.
                let executor = self.rng.index(self.executors.len().max(1));
                if executor < self.executors.len() && self.is_awake(Process::Executor(executor)) {
                    self.hang_up(executor);
                    self.soon(SimEvent::In(Process::Executor(executor), Delivery::Dial));
                }
            }
        }
    }

    fn strike_executor(&mut self, index: usize) {
        match (self.rng.roll(0..=6), self.executors[index].connection) {
            (0 | 1, _) => {
                self.count("executor crashed");
                self.hang_up(index);
                self.executors[index].state.is_dead = true;
            }
            (2, Some(connection)) => {
                self.count("connection dropped its messages");
                self.connections[connection].is_cut = true;
            }
            (3, Some(_)) => {
                self.count("connection was reset");
                self.hang_up(index);
            }
            (4, Some(connection)) => {
                self.count("executor left");
                self.executors[index].leaves_at = Some(self.now + LEAVE_TIME);
                self.tell_driver(connection, ExecutorEvent::Leaving);
            }
            _ => {
                self.count("executor paused");
                self.pause(Process::Executor(index));
            }
        }
    }

    fn pause(&mut self, process: Process) {
        let until = self.now + self.rng.millis(10..=900);
        self.state(process).paused_until = until;
        self.schedule(until, SimEvent::Resume(process));
    }
}
