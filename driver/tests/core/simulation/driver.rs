//! A stand-in for the shell: it feeds a real core, and carries its commands out after a delay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{Epoch, Error, ExecutorId, Offset, Partition, Result};
use tranche_driver::core::{Checkpoint, Command, Core, Event, ExecutorEvent, Setup, SinkRequest};

use super::world::{Delivery, Process, ProcessState, Sabotage, SimEvent, World};
use crate::support::at;

pub struct Driver {
    pub state: ProcessState,
    pub was_told_to_stop: bool,
    core: Core,
    /// The number of its next journal entry.
    next_entry: usize,
    /// The earliest timer that is queued.
    timer: Option<Duration>,
    connections: BTreeMap<ExecutorId, usize>,
}

impl Driver {
    pub fn summary(&self, now: Duration) -> String {
        self.core.status(at(now)).summary
    }
}

impl World {
    /// Takes the job over, whether or not the last driver lives. Now and then the job file has changed.
    pub fn start_driver(&mut self) {
        let checkpoint = self.journal.last().expect("a job begins with an entry").clone();
        self.journal.push(checkpoint.clone());
        if !self.drivers.is_empty() {
            let setup = &mut self.scenario.setup;
            match self.rng.roll(0..=5) {
                0 => setup.settings.rate.max_batch_records = Some(self.rng.roll(3..=8)),
                1..=3 if !setup.definition.shape.topology.has_shuffle() => setup.definition.shape.fingerprint += 1,
                _ => {}
            }
        }
        let epoch = Epoch(self.drivers.len() as u64 + 1);
        let setup = Setup { epoch, checkpoint: Checkpoint::clone(&checkpoint), ..self.scenario.setup.clone() };
        self.drivers.push(Driver {
            state: ProcessState::default(),
            was_told_to_stop: false,
            core: Core::new(setup, at(self.now)).expect("the job fits its own checkpoint"),
            next_entry: self.journal.len(),
            timer: None,
            connections: BTreeMap::new(),
        });
        self.drain(self.drivers.len() - 1);
    }

    /// Replaced drivers look for a higher epoch only now and then.
    pub fn notice_takeovers(&mut self) {
        for index in 0..self.drivers.len() - 1 {
            if self.is_awake(Process::Driver(index)) && self.rng.one_in(4) {
                self.answer(index, Event::Failed(Error::replaced("there is a higher epoch")));
            }
        }
    }

    pub fn answer(&mut self, driver: usize, event: Event) {
        self.soon(SimEvent::In(Process::Driver(driver), Delivery::Answer(event)));
    }

    pub fn deliver_to_driver(&mut self, index: usize, input: Delivery) {
        let driver = &mut self.drivers[index];
        match input {
            Delivery::Timer => {
                driver.timer.take_if(|time| *time <= self.now);
                driver.core.handle_timeout(at(self.now));
            }
            Delivery::Answer(event) => driver.core.handle(event, at(self.now)),
            Delivery::Message(connection, _) if self.connections[connection].is_closed => return,
            Delivery::Message(connection, event) => {
                let ended = match &event {
                    Event::Joined(info) => driver.connections.insert(info.id.clone(), connection),
                    Event::Executor(id, ExecutorEvent::Closed) => driver.connections.remove(id),
                    _ => None,
                };
                ended.into_iter().for_each(|connection| self.connections[connection].is_closed = true);
                driver.core.handle(event, at(self.now));
            }
            other => unreachable!("{other:?} is for an executor"),
        }
        self.drain(index);
    }

    fn drain(&mut self, index: usize) {
        while let Some(command) = self.drivers[index].core.poll_command() {
            if self.is_traced {
                println!("{:?}     driver {index} says {command:?}", self.now);
            }
            self.dispatch(index, command);
        }
        let driver = &mut self.drivers[index];
        if let Some(deadline) =
            driver.core.poll_deadline().filter(|&time| driver.timer.is_none_or(|timer| time < timer))
        {
            driver.timer = Some(deadline);
            self.schedule(deadline, SimEvent::In(Process::Driver(index), Delivery::Timer));
        }
    }

    fn dispatch(&mut self, index: usize, command: Command) {
        let connection = |executor: &ExecutorId| self.drivers[index].connections.get(executor).copied();
        match command {
            Command::Order(executor, order) => {
                let connection = connection(&executor).expect("an order went to an executor that is gone");
                self.send(connection, Delivery::Order(connection, order));
            }
            Command::Release(executor, batch) => {
                let connection = connection(&executor).expect("a release went to an executor that is gone");
                self.send(connection, Delivery::Release(connection, batch));
            }
            Command::Cancel(executor, id) => {
                let connection = connection(&executor).expect("a cancellation went to an executor that is gone");
                self.send(connection, Delivery::Cancel(connection, id));
            }
            Command::EndShuffle(executor, end) => {
                let connection = connection(&executor).expect("a shuffle's end went to an executor that is gone");
                self.send(connection, Delivery::EndShuffle(connection, end));
            }
            Command::Compact(executor, compaction) => {
                let connection = connection(&executor).expect("a compaction went to an executor that is gone");
                self.send(connection, Delivery::Compact(connection, compaction));
            }
            Command::MergeFiles(executor, merge) => {
                let connection = connection(&executor).expect("a merge went to an executor that is gone");
                self.send(connection, Delivery::Merge(connection, merge));
            }
            Command::Dismiss { executor, .. } => {
                let connection = self.drivers[index].connections.remove(&executor).expect("it was dismissed twice");
                self.connections[connection].is_closed = true;
            }
            Command::WaitForData(offsets) => {
                let arrival = |(partition, offset): &(Partition, Offset)| {
                    self.scenario.logs[partition.index as usize].arrival(*offset)
                };
                let time = offsets.iter().map(arrival).min().expect("the wait is for nothing").max(self.now);
                // As if the partitions had two leaders, or the wait had failed.
                let (leaders, leader) = (self.rng.pick(&[1, 1, 2]), self.rng.index(2) as i32);
                // Only a poll finds a late partition, and here the job could end before the next.
                let knows_all = offsets.len() == self.scenario.logs.len();
                let shown =
                    offsets.into_iter().filter(|(partition, _)| knows_all && partition.index % leaders == leader);
                let end = |partition: Partition| Offset(self.scenario.logs[partition.index as usize].end(time));
                let ends = shown.map(|(partition, _)| (partition.clone(), end(partition))).collect();
                let arrival = time + self.rng.delay();
                self.schedule(
                    arrival,
                    SimEvent::In(Process::Driver(index), Delivery::Answer(Event::DataArrived(ends))),
                );
            }
            Command::Append(entry) if self.sabotage == Some(Sabotage::OutputBeforePlan) => {
                self.schedule(self.now + Duration::from_millis(20), SimEvent::LateWrite(index, entry));
                self.answer(index, Event::Appended(Ok(())));
            }
            Command::Committed(record) => {
                let is_raced = |pair: &[tranche_driver::core::LaneProgress]| {
                    let [first, second] = pair else { return false };
                    (first.stage, first.lane) == (second.stage, second.lane)
                        && second.start_ms + 1.0 < first.start_ms + first.duration_ms
                };
                let mut lanes = record.lanes.clone();
                lanes.sort_by_key(|lane| (lane.stage, lane.lane, lane.attempt));
                if lanes.windows(2).any(is_raced) {
                    self.count("straggler was raced");
                }
            }
            // A store may be much slower than a lane.
            request @ Command::Append(_) if self.rng.one_in(4) => {
                let wait = if self.spend_fault(40) { self.rng.millis(500..=3_000) } else { self.rng.millis(5..=40) };
                self.schedule(self.now + wait, SimEvent::Request(index, request));
            }
            Command::Stop(result) => self.on_stop(index, result),
            request => self.soon(SimEvent::Request(index, request)),
        }
    }

    fn on_stop(&mut self, index: usize, result: Result<()>) {
        self.drivers[index].state.is_dead = true;
        if index + 1 == self.drivers.len() && (result.is_err() || !self.drivers[index].was_told_to_stop) {
            self.ending.get_or_insert(result.map_err(|error| format!("the newest driver stopped: {error}")));
        }
    }

    pub fn serve(&mut self, driver: usize, request: Command) {
        let outage = self.spend_fault(60).then(|| Error::outage("timed out"));
        let answer = match request {
            Command::PollOffsets { .. } => {
                let logs = self.scenario.logs.iter().filter(|log| log.created_at <= self.now);
                let views = outage.map_or_else(|| Ok(logs.map(|log| log.view(self.now)).collect()), Err);
                Event::OffsetsPolled(BTreeMap::from([("t".into(), views)]))
            }
            Command::Append(entry) => Event::Appended(self.append(driver, entry, outage)),
            Command::Sink(output, request) => {
                let steps = if outage.is_some() { self.rng.index(3) } else { usize::MAX };
                let sink = self.sinks.get_mut(&output).expect("each output has one");
                let (staged, reply) = (sink.staged_files(), sink.serve(&request, steps));
                if matches!(request, SinkRequest::Sweep(_)) && sink.staged_files() < staged {
                    self.count("staged loser was swept");
                }
                Event::SinkAnswered(output, outage.map_or(Ok(reply), Err))
            }
            Command::ListFiles => Event::FilesListed(Ok(self.state_files.keys().cloned().collect())),
            Command::DeleteFiles(paths) => {
                self.count("state files were deleted");
                return self.state_files.retain(|path, _| !paths.contains(path));
            }
            other => unreachable!("nothing in this job leads to {other:?}"),
        };
        self.answer(driver, answer);
    }

    /// Creates the entry if its number is free. The driver's own entry, found there on a retry, is a success.
    fn append(&mut self, driver: usize, entry: Arc<Checkpoint>, outage: Option<Error>) -> Result<()> {
        let number = self.drivers[driver].next_entry;
        if number == self.journal.len() && (outage.is_none() || self.rng.one_in(2)) {
            if outage.is_some() {
                self.count("write landed but timed out");
            }
            self.journal.push(entry.clone());
        }
        outage.map_or(Ok(()), Err)?;
        if !Arc::ptr_eq(&self.journal[number], &entry) {
            self.count("old driver's write collided");
            return Err(Error::replaced("another driver wrote that entry"));
        }
        self.drivers[driver].next_entry += 1;
        Ok(())
    }

    /// As a write that was not synced: it dies with its driver.
    pub fn write_late(&mut self, driver: usize, entry: Arc<Checkpoint>) {
        if !self.drivers[driver].state.is_dead {
            self.append(driver, entry, None).ok();
        }
    }
}
