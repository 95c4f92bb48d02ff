//! The job and the input that a seed stands for.

use std::time::Duration;

use tranche_common::job::{Backpressure, OnDataLoss, Order, Pid, Publishing};
use tranche_common::{Content, Error, Offset, OutputId, Partition, QueryShape, ShardId, SinkKind, StageId, Topology};
use tranche_driver::core::{Checkpoint, OutputSettings, PartitionView, Setup};

use super::rng::SeededRng;
use crate::support::{JOB, SHARDS, first_start, partition, set_sink, shape, sink, source, view};

pub const EXECUTOR_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row {
    pub partition: i32,
    pub offset: i64,
    /// From a stateful stage: how many rows its shard has had, this one included.
    pub count: u32,
}

impl Row {
    pub fn shard(self) -> ShardId {
        ShardId((self.offset as u32 * 5 + self.partition as u32 * 3) % SHARDS)
    }
}

/// One partition, which fills at a steady pace.
#[derive(Clone, Debug)]
pub struct Log {
    pub partition: Partition,
    pub created_at: Duration,
    pub records: i64,
    between_records: Duration,
    pub earliest: i64,
    pub leaderless_until: Duration,
}

impl Log {
    pub fn end(&self, now: Duration) -> i64 {
        self.records.min((now.saturating_sub(self.created_at).as_micros() / self.between_records.as_micros()) as i64)
    }

    pub fn arrival(&self, offset: Offset) -> Duration {
        self.created_at + self.between_records * (offset.0 as u32 + 1)
    }

    pub fn view(&self, now: Duration) -> PartitionView {
        let mut view = view(self.partition.clone(), self.earliest, self.end(now));
        view.stop_at = Some(Offset(self.records));
        if now < self.leaderless_until {
            view.offsets = Err(Error::outage("no leader"));
        }
        view
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub setup: Setup,
    pub logs: Vec<Log>,
    /// The slots of each executor.
    pub slots: Vec<u32>,
    pub may_expire: bool,
    pub faults: u64,
}

impl Scenario {
    pub fn draw(rng: &mut SeededRng) -> Self {
        let partitions = rng.roll(1..=3) as i32;
        let mut setup = first_start(partitions);
        let (stages, is_stateful) =
            rng.pick(&[(1, false), (1, false), (1, false), (2, false), (2, true), (2, true), (3, true), (3, true)]);
        setup.definition.shape = shape(stages, is_stateful);
        if stages == 3 && !rng.one_in(3) {
            fork(&mut setup.definition.shape, rng.one_in(2));
        }
        if rng.one_in(2) {
            add_outputs(&mut setup.definition.shape, rng);
        }
        let takes_any_repeat = !is_stateful && rng.one_in(5);
        for output in Vec::from_iter(setup.definition.shape.topology.outputs().map(|(output, _)| output)) {
            let kind = rng.pick(&[SinkKind::Transactional, SinkKind::Transactional, SinkKind::Staged]);
            let kind = if takes_any_repeat { SinkKind::AtLeastOnce } else { kind };
            let has_sink = output != OutputId::DeadLetter || (!takes_any_repeat && rng.one_in(3));
            set_sink(&mut setup, output, has_sink.then(|| sink(kind)));
            let publishing = Publishing { every: rng.millis(5..=600), file_bytes: rng.pick(&[8, 1000]) };
            let publishing = (kind == SinkKind::Staged && rng.one_in(2)).then_some(publishing);
            setup
                .settings
                .outputs
                .insert(output, OutputSettings { publishing, takes_any_repeat, ..OutputSettings::default() });
        }
        let positions = std::mem::take(&mut setup.checkpoint.positions);
        setup.checkpoint = Checkpoint::first(JOB, SHARDS, setup.definition.clone(), positions);
        let may_expire = rng.one_in(4);
        if may_expire {
            source(&mut setup).on_data_loss = OnDataLoss::Skip;
        }

        // State files, and staged files that still wait for others, are merged only after many batches.
        let has_periods = setup.settings.outputs.values().any(|output| output.publishing.is_some());
        let is_long = (is_stateful || has_periods) && rng.one_in(8);
        let settings = &mut setup.settings;
        settings.interval = Duration::from_millis(rng.pick(&[0, 0, 20]));
        settings.rate.max_batch_records = if is_long { Some(2) } else { rng.pick(&[None, Some(12), Some(30)]) };
        settings.rate.backpressure = match rng.roll(0..=2) {
            0 if !settings.interval.is_zero() => Backpressure::Pid(Pid { min_rate: 400.0, ..Pid::default() }),
            1 => Backpressure::Off,
            _ => Backpressure::Adaptive,
        };
        settings.rate.max_per_partition = rng.one_in(8).then_some(400);
        settings.rate.hold_back = rng.one_in(8).then_some((6, Duration::from_millis(30)));
        if rng.one_in(2) {
            settings.order = if setup.definition.shape.topology.outputs_of(StageId(0), Content::Results).count() > 0 {
                Order::None
            } else {
                Order::Key
            };
            settings.schedule.min_tasks = Some(rng.roll(2..=4) as u32);
        }
        settings.schedule.executor_timeout = EXECUTOR_TIMEOUT;
        // Running out of attempts is a proper way to stop, but here the job is meant to finish.
        settings.schedule.max_attempts = 100;

        let has_late_partition = rng.one_in(4);
        let log = |index| Log {
            partition: partition(index),
            created_at: if index < partitions { Duration::ZERO } else { rng.millis(1..=15) },
            records: rng.roll(if is_long { 25..=30 } else { 10..=24 }) as i64,
            between_records: rng.millis(2..=5),
            earliest: 0,
            leaderless_until: Duration::ZERO,
        };
        let logs = (0..partitions + i32::from(has_late_partition)).map(log).collect();
        let slots = (0..rng.roll(1..=3)).map(|_| rng.pick(&[1, 1, 2])).collect();
        Self { setup, logs, slots, may_expire, faults: rng.roll(0..=8) }
    }

    /// The job's sinks are at-least-once, so it may run ahead of its journal.
    pub fn may_repeat(&self) -> bool {
        self.setup.settings.outputs[&OutputId::Sink].takes_any_repeat
    }

    pub fn topology(&self) -> &Topology {
        &self.setup.definition.shape.topology
    }

    /// The stage to which `stage` sends a row. All rows of a shard take one way, and the first state on it counts them.
    pub fn next_stage(&self, stage: StageId, row: Row) -> StageId {
        let consumers = Vec::from_iter(self.topology().consumers(stage));
        consumers[row.shard().0 as usize % consumers.len()]
    }

    /// The stages that a row passes, from the first.
    pub fn way_of(&self, row: Row) -> impl Iterator<Item = StageId> {
        let next = move |&stage: &StageId| self.topology().consumers(stage).next().map(|_| self.next_stage(stage, row));
        std::iter::successors(Some(StageId(0)), next)
    }

    /// The output takes such a row at some attempts and refuses it at others, as a table with a foreign key may.
    pub fn is_doubtful(&self, output: OutputId, row: Row) -> bool {
        let definition = &self.setup.definition;
        let can_refuse = self.topology().output(output).stages == [StageId(0)]
            && definition.outputs[&output].kind == SinkKind::Transactional;
        can_refuse && definition.sink(OutputId::DeadLetter).is_some() && row.offset % 7 == 3
    }

    /// The dead letter of a row that `output` has refused. It says which output, if there are several.
    pub fn letter(&self, output: OutputId, row: Row) -> Row {
        let place = self.topology().results().position(|(own, _)| own == output).expect("the job has this output");
        Row { count: if self.topology().has_several_results() { place as u32 + 1 } else { 0 }, ..row }
    }

    pub fn is_bad(&self, row: Row) -> bool {
        self.setup.definition.sink(OutputId::DeadLetter).is_some() && (row.offset + i64::from(row.partition)) % 5 == 0
    }
}

/// Makes a graph of a stateful chain of three: two stateful branches that unite, or a stream that is joined to what a
/// stateful stage makes of it.
fn fork(shape: &mut QueryShape, is_diamond: bool) {
    let inputs: &[&[u32]] = if is_diamond { &[&[], &[0], &[0], &[1, 2]] } else { &[&[], &[0], &[0, 1]] };
    shape.stages.insert(2, shape.stages[1].clone());
    shape.stages.truncate(inputs.len());
    let inputs = inputs.iter().map(|inputs| inputs.iter().copied().map(StageId).collect()).collect();
    shape.topology = Topology::new(inputs, StageId(shape.stages.len() as u32 - 1));
}

/// Gives one or two stages an output beside the sink. Now and then two last stages part the rows between them.
fn add_outputs(shape: &mut QueryShape, rng: &mut SeededRng) {
    let mut inputs = Vec::from_iter(shape.topology.stages().map(|stage| shape.topology.inputs(stage).to_vec()));
    let mut results = Vec::from_iter(shape.topology.results());
    let mut stages = Vec::from_iter((0..rng.roll(1..=2)).map(|_| StageId(rng.index(inputs.len()) as u32)));
    if inputs.len() == 2 && rng.one_in(2) {
        inputs.push(vec![StageId(0)]);
        shape.stages.push(shape.stages[1].clone());
        stages[0] = StageId(2);
    }
    results.extend(["a", "b"].into_iter().filter_map(OutputId::named).zip(stages));
    shape.topology = Topology::with_results(inputs, results);
}
