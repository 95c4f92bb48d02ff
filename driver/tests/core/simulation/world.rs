//! The clock, the queue of what happens next, and the connections between drivers and executors.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use tranche_common::{BatchId, Compaction, Epoch, FileMerge, LaneAttempt, LaneOrder, OutputId, ShuffleEnd, SinkKind};
use tranche_driver::core::{Checkpoint, Command, Definition, Event, ExecutorEvent};

use super::driver::Driver;
use super::lane::{Executor, ShuffledRows};
use super::rng::SeededRng;
use super::scenario::{EXECUTOR_TIMEOUT, Scenario};
use super::stores::SimulatedSink;
use crate::support::{SHARDS, executor};

const HEARTBEAT: Duration = Duration::from_millis(100);
/// Faults end long before either.
const LIMITS: (Duration, u64) = (Duration::from_secs(300), 200_000);

/// How often each notable thing happened.
pub type Coverage = BTreeMap<&'static str, u64>;

/// A run of seeds that misses one of these has stopped testing it.
pub const MUST_HAPPEN: &[&str] = &[
    "job had a shuffle",
    "job kept state",
    "a lane of several inputs ran again",
    "a lane was told that its shuffle had ended",
    "an empty lane committed no marker",
    "sink was staged",
    "sink was transactional",
    "staged loser was swept",
    "a lane outlasted its transaction",
    "executor crashed",
    "executor paused",
    "connection dropped its messages",
    "message duplicated",
    "driver crashed",
    "driver paused",
    "driver got SIGTERM",
    "two drivers were live",
    "old driver's write collided",
    "write landed but timed out",
    "retry found its lane done",
    "attempt was fenced",
    "straggler was raced",
    "batch was settled",
    "a lane waited for its release",
    "an early lane was cancelled",
    "job ran ahead of the journal",
    "rows were repeated",
    "shuffle was carried over",
    "piece was committed ahead",
    "dead letters were not repeated",
    "a retry had further dead letters",
    "input was skipped",
    "state files were merged",
    "state files were deleted",
    "job had several outputs",
    "retry skipped an output that was done",
    "an output was carried over without the others",
    "one of several outputs refused a row",
    "staged letters came from a marker",
    "staged files were merged",
    "staged files were merged while more came",
    "files were published behind later batches",
];

/// A safety rule to break, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoFencing,
    NoMarkerCheck,
    NoRecall,
    NoHold,
    OutputBeforePlan,
}

pub struct Finished {
    pub coverage: Coverage,
    /// A hash of when everything happened, and of the output.
    pub history: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Driver(usize),
    Executor(usize),
}

#[derive(Debug)]
pub enum SimEvent {
    /// Heartbeats, redialling, and the restart of whatever has died.
    Tick,
    /// A process goes on after a pause.
    Resume(Process),
    /// A driver's request reaches the journal, Kafka or a sink, even if the driver has died since.
    Request(usize, Command),
    /// A write that its driver was told is durable reaches the journal.
    LateWrite(usize, Arc<Checkpoint>),
    In(Process, Delivery),
}

#[derive(Debug)]
pub enum Delivery {
    Timer,
    Answer(Event),
    /// With the index of its connection, as are the next six.
    Message(usize, Event),
    Order(usize, Box<LaneOrder>),
    Release(usize, BatchId),
    Cancel(usize, LaneAttempt),
    EndShuffle(usize, ShuffleEnd),
    Compact(usize, Box<Compaction>),
    Merge(usize, Box<FileMerge>),
    Dial,
    Step(LaneAttempt),
    Push(ShuffledRows),
}

#[derive(Default)]
pub struct ProcessState {
    pub is_dead: bool,
    pub paused_until: Duration,
    /// What arrived during a pause.
    pub inbox: VecDeque<Delivery>,
}

pub struct Connection {
    pub driver: usize,
    pub executor: usize,
    /// The driver has let go of it.
    pub is_closed: bool,
    /// Everything sent is lost, and neither end is told.
    pub is_cut: bool,
    /// Each direction keeps its order.
    last_arrivals: [Duration; 2],
}

pub struct World {
    pub rng: SeededRng,
    pub now: Duration,
    pub scenario: Scenario,
    pub sabotage: Option<Sabotage>,
    pub journal: Vec<Arc<Checkpoint>>,
    pub sinks: BTreeMap<OutputId, SimulatedSink>,
    /// Rows counted, by shard.
    pub state_files: BTreeMap<String, [u32; SHARDS as usize]>,
    /// The last is the newest, and the index is the epoch less one.
    pub drivers: Vec<Driver>,
    /// A restarted executor is a new one under an old name.
    pub executors: Vec<Executor>,
    pub connections: Vec<Connection>,
    pub ending: Option<Result<(), String>>,
    pub is_traced: bool,
    coverage: Coverage,
    queue: BTreeMap<(Duration, u64), Box<SimEvent>>,
    scheduled: u64,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, is_traced: bool) -> Self {
        let mut rng = SeededRng::new(seed);
        let scenario = Scenario::draw(&mut rng);
        Self {
            rng,
            now: Duration::ZERO,
            sabotage,
            journal: vec![Arc::new(scenario.setup.checkpoint.clone())],
            sinks: scenario.topology().outputs().map(|(output, _)| (output, SimulatedSink::default())).collect(),
            state_files: BTreeMap::new(),
            drivers: Vec::new(),
            executors: Vec::new(),
            connections: Vec::new(),
            ending: None,
            is_traced,
            coverage: Coverage::new(),
            queue: BTreeMap::new(),
            scheduled: 0,
            scenario,
        }
    }

    pub fn run(mut self) -> Result<Finished, String> {
        if self.is_traced {
            println!("{:?}", self.scenario);
        }
        self.count_traits();
        self.start_driver();
        self.schedule(Duration::ZERO, SimEvent::Tick);
        let mut history = DefaultHasher::new();
        while self.ending.is_none() {
            let ((time, _), event) = self.queue.pop_first().expect("a tick is always queued");
            self.now = time;
            time.hash(&mut history);
            if self.is_traced && !matches!(*event, SimEvent::Tick) {
                println!("{time:?} {event:?}");
            }
            self.happen(*event);
            if self.now > LIMITS.0 || self.scheduled > LIMITS.1 {
                return Err(format!("the job did not finish: {}", self.newest_driver().summary(self.now)));
            }
        }
        self.audit_output()?;
        self.ending.take().expect("the loop has ended")?;
        self.audit_completeness()?;
        self.sinks.values().for_each(|sink| sink.visible.hash(&mut history));
        Ok(Finished { coverage: self.coverage, history: history.finish() })
    }

    fn count_traits(&mut self) {
        let Definition { shape, outputs, .. } = &self.scenario.setup.definition;
        let sink = outputs[&OutputId::Sink];
        let traits = [
            (shape.topology.has_shuffle(), "job had a shuffle"),
            (shape.is_stateful(), "job kept state"),
            (shape.topology.has_several_results(), "job had several outputs"),
            (sink.kind == SinkKind::Staged, "sink was staged"),
            (sink.kind == SinkKind::Transactional, "sink was transactional"),
        ];
        traits.into_iter().filter(|(holds, _)| *holds).for_each(|(_, what)| self.count(what));
    }

    pub fn count(&mut self, what: &'static str) {
        *self.coverage.entry(what).or_default() += 1;
        if self.is_traced {
            println!("{:?} *** {what}", self.now);
        }
    }

    pub fn schedule(&mut self, time: Duration, event: SimEvent) {
        self.scheduled += 1;
        self.queue.insert((time, self.scheduled), Box::new(event));
    }

    pub fn soon(&mut self, event: SimEvent) {
        let time = self.now + self.rng.delay();
        self.schedule(time, event);
    }

    pub fn state(&mut self, process: Process) -> &mut ProcessState {
        match process {
            Process::Driver(index) => &mut self.drivers[index].state,
            Process::Executor(index) => &mut self.executors[index].state,
        }
    }

    pub fn is_awake(&mut self, process: Process) -> bool {
        let now = self.now;
        let state = self.state(process);
        !state.is_dead && state.paused_until <= now && state.inbox.is_empty()
    }

    pub fn newest_driver(&self) -> &Driver {
        self.drivers.last().expect("a driver starts first")
    }

    fn happen(&mut self, event: SimEvent) {
        match event {
            SimEvent::Tick => self.tick(),
            SimEvent::Request(driver, command) => self.serve(driver, command),
            SimEvent::LateWrite(driver, entry) => self.write_late(driver, entry),
            SimEvent::In(process, input) if self.is_awake(process) => self.deliver(process, input),
            SimEvent::In(process, input) => self.state(process).inbox.push_back(input),
            SimEvent::Resume(process) => {
                let now = self.now;
                while let ProcessState { is_dead: false, paused_until, inbox } = self.state(process)
                    && *paused_until <= now
                    && let Some(input) = inbox.pop_front()
                {
                    self.deliver(process, input);
                }
            }
        }
    }

    fn deliver(&mut self, process: Process, input: Delivery) {
        match process {
            Process::Driver(index) => self.deliver_to_driver(index, input),
            Process::Executor(index) => self.deliver_to_executor(index, input),
        }
        self.maybe_inject_fault(process);
    }

    pub fn send(&mut self, connection: usize, input: Delivery) {
        let arrival = self.now + self.rng.delay();
        let link = &mut self.connections[connection];
        let is_for_driver = matches!(input, Delivery::Message(..));
        let to = if is_for_driver { Process::Driver(link.driver) } else { Process::Executor(link.executor) };
        let last = &mut link.last_arrivals[usize::from(is_for_driver)];
        *last = arrival.max(*last);
        if let (false, arrival) = (link.is_cut, *last) {
            self.schedule(arrival, SimEvent::In(to, input));
        }
    }

    pub fn tell_driver(&mut self, connection: usize, event: ExecutorEvent) {
        let id = self.executors[self.connections[connection].executor].info.id.clone();
        self.send(connection, Delivery::Message(connection, Event::Executor(id, event)));
    }

    /// Attaches an executor to any driver that it does not know to be replaced.
    pub fn dial(&mut self, index: usize) {
        let first = self.executors[index].highest_epoch.0.saturating_sub(1) as usize;
        let driver = first + self.rng.index(self.drivers.len() - first);
        let driver = if self.is_awake(Process::Driver(driver)) { driver } else { self.drivers.len() - 1 };
        if self.executors[index].connection.is_some() || !self.is_awake(Process::Driver(driver)) {
            return;
        }
        let connection = self.connections.len();
        let last_arrivals = [self.now; 2];
        self.connections.push(Connection { driver, executor: index, is_closed: false, is_cut: false, last_arrivals });
        let executor = &mut self.executors[index];
        (executor.connection, executor.last_heard) = (Some(connection), self.now);
        executor.highest_epoch = Epoch(driver as u64 + 1);
        let hello = Event::Joined(executor.info.clone());
        self.send(connection, Delivery::Message(connection, hello));
    }

    fn tick(&mut self) {
        self.schedule(self.now + HEARTBEAT, SimEvent::Tick);
        let state = &self.newest_driver().state;
        if state.is_dead || state.paused_until > self.now + EXECUTOR_TIMEOUT {
            self.start_driver();
        }
        self.notice_takeovers();
        for name in 0..self.scenario.slots.len() {
            if !self.executors.iter().any(|executor| executor.name == name && !executor.state.is_dead) {
                self.executors.push(Executor::new(name, executor(&format!("e{name}"), self.scenario.slots[name])));
            }
        }
        for index in 0..self.executors.len() {
            if self.is_awake(Process::Executor(index)) {
                self.keep_in_touch(index);
            }
        }
    }

    fn keep_in_touch(&mut self, index: usize) {
        if let Some(connection) = self.executors[index].connection {
            let Connection { driver, is_closed, is_cut, .. } = self.connections[connection];
            if !is_cut && !is_closed && self.is_awake(Process::Driver(driver)) {
                self.executors[index].last_heard = self.now;
            }
            let has_left = self.executors[index].leaves_at.is_some_and(|time| time <= self.now);
            let is_over = has_left || (!is_cut && (is_closed || self.drivers[driver].state.is_dead));
            if !is_over && self.now < self.executors[index].last_heard + EXECUTOR_TIMEOUT {
                return self.tell_driver(connection, ExecutorEvent::Heartbeat { memory_used: 0 });
            }
            self.hang_up(index);
        }
        self.soon(SimEvent::In(Process::Executor(index), Delivery::Dial));
    }
}
