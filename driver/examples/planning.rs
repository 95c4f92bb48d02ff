//! The CPU time that a batch costs the driver, with 10,000 partitions on 100 brokers and 1,000 executors.
//!
//! The variables give the allocator the settings that it has in the `tranche` binary:
//! `MIMALLOC_ALLOW_THP=0 MIMALLOC_PURGE_DELAY=100 cargo run --release --workspace --example planning [JOB]`

#![allow(clippy::disallowed_methods)]

#[allow(dead_code)]
#[path = "../tests/core/support.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nix::libc;
use support::{at, executor, first_start, partition, shape, view};
use tranche_common::{
    CompactionOutcome, ExecutorId, LaneInput, LaneOrder, LaneOutcome, LaneReport, OutputId, OutputReport, Partition,
    Phases, SkippedLanes, StateChange, StateFile, TaskReport,
};
use tranche_driver::core::{
    Checkpoint, Command, Core, Event, ExecutorEvent, ExecutorInfo, PartitionView, SinkReply, Site,
};
use tranche_driver::{OrderEncoder, SentDestinations};
use tranche_proto::to_executor::Message;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: i32 = 10_000;
const BROKERS: usize = 100;
const EXECUTORS: usize = 1_000;
/// Enough for every lane's state files to be merged three times.
const BATCHES: i64 = 51;

struct Job {
    name: &'static str,
    stages: usize,
    is_stateful: bool,
    shards: u32,
}

const JOBS: [Job; 4] = [
    Job { name: "no-shuffle", stages: 1, is_stateful: false, shards: 128 },
    Job { name: "shuffle-to-1000", stages: 2, is_stateful: false, shards: 1_024 },
    Job { name: "state-in-128", stages: 2, is_stateful: true, shards: 128 },
    Job { name: "state-in-1000", stages: 2, is_stateful: true, shards: 1_024 },
];

/// The steps of a batch. The core and the journal's encoding come first.
const STEPS: [&str; 7] = [
    "take in a poll",
    "take in all reports but the last",
    "commit, then plan and place the next batch",
    "encode the journal entry",
    "make the orders",
    "besides: encode the orders",
    "besides: decode the reports",
];
const OWN_STEPS: usize = 5;

struct Bench {
    core: Core,
    orders: Vec<(ExecutorId, Box<LaneOrder>)>,
    entry: Option<Arc<Checkpoint>>,
    /// Answers that the core has not been given yet.
    answers: Vec<Event>,
    merges: Vec<Event>,
    encoder: OrderEncoder,
    streams: BTreeMap<ExecutorId, SentDestinations>,
}

impl Bench {
    /// Returns the time that the core took.
    fn feed(&mut self, events: Vec<Event>) -> Duration {
        let ((), took) = timed(|| events.into_iter().for_each(|event| self.core.handle(event, at(Duration::ZERO))));
        while let Some(command) = self.core.poll_command() {
            match command {
                Command::Order(executor, order) => self.orders.push((executor, order)),
                Command::Append(entry) => {
                    self.entry = Some(entry);
                    self.answers.push(Event::Appended(Ok(())));
                }
                Command::Sink(output, _) => self.answers.push(Event::SinkAnswered(output, Ok(SinkReply::default()))),
                Command::Compact(executor, merge) => {
                    let result = Ok(merge.inputs.iter().map(|file| file.bytes).sum());
                    let outcome = CompactionOutcome { output_path: merge.output_path, result };
                    self.merges.push(Event::Executor(executor, ExecutorEvent::Compacted(outcome)));
                }
                _ => {}
            }
        }
        took
    }

    fn answer_all(&mut self) -> Duration {
        let mut took = Duration::ZERO;
        while let Some(answer) = self.answers.pop() {
            took += self.feed(vec![answer]);
        }
        took
    }

    /// Ends the running batch and starts the next. Returns the time of each step, and the bytes of entry and orders.
    fn cycle(&mut self, job: &Job, poll: Event) -> ([Duration; STEPS.len()], [usize; 2]) {
        assert!(self.orders.len() > EXECUTORS * 9 / 10);
        let polling = self.feed(vec![poll]);

        // Stage by stage, as they come.
        self.orders.sort_by_key(|(_, order)| order.id);
        let encode =
            |(_, order): &(_, Box<_>)| serde_json::to_vec(&outcome(job, order)).expect("it has only string keys");
        let documents = Vec::from_iter(self.orders.iter().map(encode));
        let decode = |document: &Vec<u8>| serde_json::from_slice(document).expect("it was just written");
        let (outcomes, decoding) = timed(|| Vec::from_iter(documents.iter().map(decode)));
        let mut events = std::mem::take(&mut self.merges);
        for ((executor, order), outcome) in self.orders.drain(..).zip(outcomes) {
            events.push(Event::Executor(executor.clone(), ExecutorEvent::Started(order.id)));
            events.push(Event::Executor(executor, ExecutorEvent::Outcome(outcome)));
        }
        let last = events.split_off(events.len() - 1);
        let (reporting, planning) = (self.feed(events), self.feed(last));

        let entry = self.entry.take().expect("the batch is committed");
        let (entry_bytes, journaling) = timed(|| tranche_driver::encode_journal_entry(entry).len());
        let ordering = self.answer_all();
        let (order_bytes, encoding) = timed(|| self.encode_orders());
        ([polling, reporting, planning, journaling, ordering, encoding, decoding], [entry_bytes, order_bytes])
    }

    fn encode_orders(&mut self) -> usize {
        let mut bytes = 0;
        for (executor, order) in &self.orders {
            for message in self.encoder.encode(order, self.streams.entry(executor.clone()).or_default()) {
                let (Message::Order(document) | Message::Destinations(document)) = message else { continue };
                bytes += document.len();
            }
        }
        bytes
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = cpu_time();
    (work(), cpu_time() - start)
}

/// Of this thread, so that the time which other processes take is left out.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn site(host: usize) -> Site {
    Site { host_names: vec![format!("host-{host}")], rack: Some(format!("rack-{}", host % 3)) }
}

/// Partitions fill at uneven rates, which change from batch to batch.
fn poll(partitions: &[Partition], leaders: &[Arc<Site>], batch: i64) -> Event {
    let view_of = |partition: &Partition| {
        let index = i64::from(partition.index);
        let end = batch * (500 + index * 7 % 1_000) + (index * 31 + batch * 17) % 200;
        PartitionView { leader: Some(leaders[index as usize % BROKERS].clone()), ..view(partition.clone(), 0, end) }
    };
    Event::OffsetsPolled(BTreeMap::from([("t".into(), Ok(partitions.iter().map(view_of).collect()))]))
}

/// Every lane with state logs a delta. A sender has rows for two lanes in three, so that the driver must tell them all.
fn outcome(job: &Job, order: &LaneOrder) -> LaneOutcome {
    let task = TaskReport { rows: 500, leader_epoch: Some(1), ..TaskReport::default() };
    let mut report = LaneReport { tasks: vec![task; order.input.tasks().len()], ..LaneReport::default() };
    if order.id.stage.index() + 1 == job.stages {
        report.set_output(OutputId::Sink, OutputReport::of_rows(5_000));
    }
    if let (LaneInput::Shards(shards), true) = (&order.input, job.is_stateful) {
        let delta = StateFile::new(StateFile::delta_path(order.id), shards.clone(), 100_000);
        report.state = Some(StateChange { delta: Some(delta), ..StateChange::default() });
    }
    let mut skipped = SkippedLanes::default();
    (order.id.lane.0 as usize % 3..order.destinations.len()).step_by(3).for_each(|place| skipped.insert(place));
    LaneOutcome {
        id: order.id,
        result: Ok(report),
        phases: Phases::default(),
        bad_records: Vec::new(),
        warnings: Vec::new(),
        skipped,
    }
}

fn measure(job: &Job) {
    let mut setup = first_start(PARTITIONS);
    // Below what is waiting, so that every batch has quotas to share out.
    setup.settings.rate.max_batch_records = Some(5_000_000);
    setup.min_executors = EXECUTORS;
    setup.definition.shape = shape(job.stages, job.is_stateful);
    (setup.checkpoint.definition, setup.checkpoint.shards) = (Arc::new(setup.definition.clone()), job.shards);
    // A poll has one copy of each topic's names.
    let first = partition(0);
    let partitions = Vec::from_iter((0..PARTITIONS).map(|index| Partition { index, ..first.clone() }));
    let leaders = Vec::from_iter((0..BROKERS).map(|broker| Arc::new(site(broker))));
    let core = Core::new(setup, at(Duration::ZERO)).expect("the job is valid");
    let (orders, entry, answers, merges, encoder, streams) = Default::default();
    let mut bench = Bench { core, orders, entry, answers, merges, encoder, streams };
    let joined =
        |index| Event::Joined(ExecutorInfo { site: site(index % 250), ..executor(&format!("e{index:04}"), 1) });
    bench.feed((0..EXECUTORS).map(joined).collect());
    bench.answer_all();
    bench.feed(vec![poll(&partitions, &leaders, 1), poll(&partitions, &leaders, 1)]);
    bench.answer_all();

    let (times, sizes): (Vec<_>, Vec<_>) =
        (2..=BATCHES).map(|batch| bench.cycle(job, poll(&partitions, &leaders, batch))).unzip();
    let megabytes = |which: usize| median_and_most(sizes.iter().map(|bytes| bytes[which])).0 as f64 / 1e6;
    println!("{}: an entry has {:.2} MB, and the orders {:.2} MB", job.name, megabytes(0), megabytes(1));
    let show = |what: &str, (median, worst): (Duration, Duration)| {
        println!("{what:>45}: median {median:8.2?}, worst {worst:8.2?}");
    };
    for (step, what) in STEPS.iter().enumerate() {
        if step == OWN_STEPS {
            show("A WHOLE BATCH", median_and_most(times.iter().map(|steps| steps[..OWN_STEPS].iter().sum())));
        }
        show(what, median_and_most(times.iter().map(|steps| steps[step])));
    }
}

fn median_and_most<T: Ord + Copy>(values: impl Iterator<Item = T>) -> (T, T) {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    (values[values.len() / 2], values[values.len() - 1])
}

fn main() {
    let wanted = std::env::args().nth(1);
    println!("{PARTITIONS} partitions on {EXECUTORS} executors");
    JOBS.iter().filter(|job| wanted.as_ref().is_none_or(|name| name == job.name)).for_each(measure);
}
