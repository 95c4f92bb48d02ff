//! Times the driver's core alone, with 10,000 partitions on 100 brokers and 1,000 executors.
//!
//! The variables give the allocator the settings that it has in the `tranche` binary:
//! `MIMALLOC_ALLOW_THP=0 MIMALLOC_PURGE_DELAY=100 cargo run --release -p tranche-driver --example planning`

#![allow(clippy::disallowed_methods)]

#[allow(dead_code)]
#[path = "../tests/core/support.rs"]
mod support;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use support::{at, executor, first_start, view};
use tranche_common::job::Backpressure;
use tranche_common::{ExecutorId, LaneOrder, LaneOutcome, LaneReport, Partition, Phases, TaskReport};
use tranche_driver::core::{Command, Core, Event, ExecutorEvent, PartitionView, SinkReply, Site};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTITIONS: i32 = 10_000;
const BROKERS: usize = 100;
const EXECUTORS: usize = 1_000;
const BATCHES: i64 = 21;

struct Bench {
    core: Core,
    is_polling: bool,
    orders: Vec<(ExecutorId, Box<LaneOrder>)>,
    /// Answers that the core has not been given yet.
    answers: Vec<Event>,
}

impl Bench {
    /// Returns the time that the core took.
    fn feed(&mut self, events: Vec<Event>) -> Duration {
        let start = Instant::now();
        events.into_iter().for_each(|event| self.core.handle(event, at(Duration::ZERO)));
        let took = start.elapsed();
        while let Some(command) = self.core.poll_command() {
            match command {
                Command::PollOffsets { .. } => self.is_polling = true,
                Command::Order(executor, order) => self.orders.push((executor, order)),
                Command::Append(_) => self.answers.push(Event::Appended(Ok(()))),
                Command::Sink(output, _) => self.answers.push(Event::SinkAnswered(output, Ok(SinkReply::default()))),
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

fn outcome((executor, order): (ExecutorId, Box<LaneOrder>)) -> Event {
    let report = LaneReport { tasks: vec![TaskReport::default(); order.input.tasks().len()], ..LaneReport::default() };
    let outcome = LaneOutcome {
        id: order.id,
        result: Ok(report),
        phases: Phases::default(),
        bad_records: Vec::new(),
        warnings: Vec::new(),
    };
    Event::Executor(executor, ExecutorEvent::Outcome(Box::new(outcome)))
}

fn main() {
    let mut setup = first_start(PARTITIONS);
    // Below what is waiting, so that every batch has quotas to share out.
    setup.settings.rate.max_batch_records = Some(5_000_000);
    setup.settings.rate.backpressure = Backpressure::Off;
    setup.min_executors = EXECUTORS;
    let partitions: Vec<Partition> =
        setup.checkpoint.positions.iter().map(|position| position.partition.clone()).collect();
    let leaders: Vec<Arc<Site>> = (0..BROKERS).map(|broker| Arc::new(site(broker))).collect();
    let core = Core::new(setup, at(Duration::ZERO)).expect("the job is valid");
    let mut bench = Bench { core, is_polling: false, orders: Vec::new(), answers: Vec::new() };
    let joined = |index| {
        Event::Joined(tranche_driver::core::ExecutorInfo {
            site: site(index % 250),
            ..executor(&format!("e{index:04}"), 1)
        })
    };
    bench.feed((0..EXECUTORS).map(joined).collect());
    bench.answer_all();

    let mut times: BTreeMap<&str, Vec<Duration>> = BTreeMap::new();
    let mut note = |what, took| *times.entry(what).or_default().push_mut(took);
    bench.feed(vec![poll(&partitions, &leaders, 1)]);
    note("first plan, with no earlier placement", bench.feed(vec![poll(&partitions, &leaders, 1)]));
    bench.answer_all();
    for batch in 2..=BATCHES {
        assert!(std::mem::take(&mut bench.is_polling) && bench.orders.len() > EXECUTORS * 9 / 10);
        let mut whole = note("take in a poll", bench.feed(vec![poll(&partitions, &leaders, batch)]));
        let mut outcomes: Vec<Event> = bench.orders.drain(..).map(outcome).collect();
        let last = outcomes.split_off(outcomes.len() - 1);
        whole += note("take in all reports but the last", bench.feed(outcomes));
        whole += note("commit, then plan and place the next batch", bench.feed(last));
        whole += note("send the orders", bench.answer_all());
        note("all four steps of a batch", whole);
    }
    println!("{PARTITIONS} partitions on {EXECUTORS} executors");
    for (what, mut times) in times {
        times.sort_unstable();
        println!("{what:>45}: median {:8.2?}, worst {:8.2?}", times[times.len() / 2], times[times.len() - 1]);
    }
}
