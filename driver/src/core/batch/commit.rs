//! Books what a batch's lanes did into the working checkpoint, and describes it.

use std::time::Duration;

use tranche_common::{Content, ExecutorId, LaneInput, LaneReport, OutputId, SinkKind, Timestamp, WriterId};

use super::lane::Lane;
use super::lanes::Lanes;
use crate::core::checkpoint::{Checkpoint, ShardHolder, StageState, WorkingCheckpoint};
use crate::core::cluster::Cluster;
use crate::core::input::InputTracker;
use crate::core::job::ActiveJob;
use crate::core::outbox::Outbox;
use crate::core::plan::{BatchTiming, SmallFiles};
use crate::core::progress::{AttemptEnd, LaneProgress, LocalityLevel, ProgressRecord, TaskProgress, millis};
use crate::core::warnings;

/// From this many files in a batch, of less than this size on average, time goes on the files and not on their rows.
const MANY_FILES: usize = 32;
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// What the rest of the core needs to know of a batch whose number is used up.
pub struct EndedBatch {
    /// With when the batch was planned. Absent if it was settled with nothing committed.
    pub progress: Option<(ProgressRecord, Duration)>,
    /// Absent if the batch says nothing about speed.
    pub timing: Option<BatchTiming>,
    /// Attempts that did not win may have left files.
    pub may_have_losers: bool,
    pub joins_tables: bool,
}

/// The ways to end a batch. Each consumes the booking, so a batch is booked once.
pub struct BatchBooking<'a> {
    job: &'a ActiveJob,
    checkpoint: &'a mut Checkpoint,
    input: &'a mut InputTracker,
    cluster: &'a Cluster,
    out: &'a mut Outbox,
}

impl<'a> BatchBooking<'a> {
    pub fn new(
        job: &'a ActiveJob,
        checkpoint: &'a mut WorkingCheckpoint,
        input: &'a mut InputTracker,
        cluster: &'a Cluster,
        out: &'a mut Outbox,
    ) -> Self {
        Self { job, checkpoint: checkpoint.edit(), input, cluster, out }
    }

    /// Every lane has reported. `spent_opening` is absent if the batch is not to be timed.
    pub fn commit(mut self, lanes: Lanes, spent_opening: Option<Duration>) -> EndedBatch {
        self.book_markers(&lanes);
        self.book_clock_and_state(&lanes);
        let tasks = self.book_tasks(&lanes, false);
        self.checkpoint.forget_rejected_rows(|partition| self.job.settings.source_of(partition).is_some());
        self.input.on_batch_committed(self.checkpoint);

        let timeline = lanes.timeline();
        let timing = spent_opening.map(|spent_opening| BatchTiming {
            offsets: tasks.iter().map(|task| task.from.distance_to(task.until)).sum(),
            rows: tasks.iter().map(|task| task.rows).sum(),
            took: self.out.since(lanes.planned_at()).saturating_sub(spent_opening),
            warm_up: Duration::from_micros(
                timeline.attempts().iter().map(|entry| entry.phases.open).max().unwrap_or(0),
            ),
            had_setback: timeline.had_setback(),
            small_files: small_files(&lanes),
            load: load(&lanes),
        });
        EndedBatch { timing, ..self.end(lanes, tasks, false) }
    }

    /// Books only the ranges of the lanes that have reports.
    pub fn settle_in_part(mut self, lanes: Lanes) -> EndedBatch {
        let tasks = self.book_tasks(&lanes, false);
        self.end(lanes, tasks, true)
    }

    /// Books the clock, the state that was reported, and every range.
    pub fn settle_whole(mut self, lanes: Lanes) -> EndedBatch {
        self.book_clock_and_state(&lanes);
        let tasks = self.book_tasks(&lanes, true);
        self.end(lanes, tasks, true)
    }

    /// Books no range, because the plan runs again under the next number.
    pub fn settle_for_carrying(self, lanes: Lanes) -> EndedBatch {
        self.end(lanes, Vec::new(), true)
    }

    /// Notes which writers must hold a marker of this batch. Lanes that were finished before it began wrote none.
    fn book_markers(&mut self, lanes: &Lanes) {
        let definition = self.checkpoint.definition.clone();
        for (output, shape) in lanes.topology().outputs() {
            if !definition.has_sink_of_kind(output, SinkKind::Transactional) {
                continue;
            }
            let record = self.checkpoint.output_mut(output);
            for (writer, key) in definition.writers(lanes.plan(), output) {
                let Some(lane) = lanes.find(key).map(|index| &lanes[index]) else { continue };
                let always_commits = shape.content == Content::Results && lanes.topology().reads_kafka(key.stage);
                let has_written = |report: &LaneReport| always_commits || report.output(output).rows > 0;
                if lane.attempts() > 0 && !record.ahead.lanes.contains(&key) && lane.report().is_some_and(has_written) {
                    record.note_commit(writer, lanes.plan().batch);
                }
            }
        }
    }

    fn book_clock_and_state(&mut self, lanes: &Lanes) {
        let (checkpoint, clock) = (&mut *self.checkpoint, lanes.plan().clock);
        (checkpoint.clock, checkpoint.is_drained) = (clock, clock.watermark == Some(Timestamp::MAX));
        if !checkpoint.definition.shape.is_stateful() {
            return;
        }
        checkpoint.state.resize_with(lanes.plan().stages.len(), StageState::default);
        for (stage, state) in lanes.topology().stages().zip(&mut checkpoint.state) {
            let changes = || lanes.of_stage(stage).iter().filter_map(|lane| lane.report()?.state.as_ref());
            state.manifest.add_deltas(changes().filter_map(|change| change.delta.clone()).collect());
            state.memory_bytes = changes().map(|change| change.memory_bytes).sum();
            state.keys = changes().map(|change| change.keys).sum();
            state.next_due = changes().filter_map(|change| change.next_due).min();
            let holder = |(lane, input): (&Lane, &LaneInput)| {
                let LaneInput::Shards(shards) = input else { return None };
                Some(ShardHolder {
                    lane: lane.key().lane,
                    executor: lane.winner()?.executor_id.clone(),
                    shards: shards.clone(),
                })
            };
            state.holders = lanes.with_inputs(stage).filter_map(holder).collect();
        }
    }

    /// Moves positions past the tasks of lanes that have reported, or past all. Returns those tasks, in sequence.
    fn book_tasks(&mut self, lanes: &Lanes, even_unreported: bool) -> Vec<TaskProgress> {
        // By sequence, which has gaps only where lanes are left out or input was skipped. Reports are copied while they
        // are read in order, which costs less than finding each later.
        let mut tasks = Vec::with_capacity(self.checkpoint.positions.len());
        for (lane, input) in lanes.readers().filter(|(lane, _)| even_unreported || lane.report().is_some()) {
            for (place, task) in input.tasks().iter().enumerate() {
                let report = lane.report().and_then(|report| report.tasks.get(place)).cloned().unwrap_or_default();
                tasks.resize(tasks.len().max(task.sequence as usize + 1), None);
                let other = tasks[task.sequence as usize].replace((lane, task, report));
                assert!(other.is_none(), "two tasks of a plan have one sequence");
            }
        }

        let nobody = ExecutorId("".into());
        let mut progress = Vec::with_capacity(tasks.len());
        let mut index = 0;
        for (lane, task, report) in tasks.iter().flatten() {
            let Ok(found) = self.checkpoint.index_of(&task.partition, index) else { continue };
            index = found;
            self.input.on_task_committed(index, task, report, self.checkpoint, self.out.clocks());
            self.out.totals.offsets += task.from.distance_to(task.until);

            let executor = lane.winner().and_then(|winner| self.cluster.get(winner.executor?));
            let (state, locality) = (self.input.partition(self.checkpoint, index), self.job.settings.schedule.locality);
            progress.push(TaskProgress {
                source: task.partition.source.clone(),
                topic: task.partition.topic.clone(),
                partition: task.partition.index,
                from: task.from,
                until: task.until,
                rows: report.rows,
                lane: lane.key().lane,
                executor: lane.winner().map_or(&nobody, |winner| &winner.executor_id).clone(),
                locality: executor
                    .map_or(LocalityLevel::Any, |executor| state.locality_level(&executor.info().site, locality)),
                attempts: lane.attempts(),
            });
        }
        progress
    }

    /// Uses up the batch's number, and books the files and counts of the lanes that have reports.
    fn end(mut self, mut lanes: Lanes, tasks: Vec<TaskProgress>, is_settled: bool) -> EndedBatch {
        self.checkpoint.end_batch(lanes.plan().batch);
        for (&output, written) in lanes.reports().flat_map(|report| &report.outputs) {
            self.checkpoint.output_mut(output).add_winners(&written.staged, self.out.wall());
            if !written.staged.is_empty() && self.checkpoint.definition.shape.takes_rows_back_from(output) {
                self.checkpoint.output_mut(output).note_commit(WriterId(0), lanes.plan().batch);
            }
        }
        let record = (!is_settled || !tasks.is_empty()).then(|| self.count(&mut lanes, tasks, is_settled));
        EndedBatch {
            progress: record.map(|record| (record, lanes.planned_at())),
            timing: None,
            may_have_losers: lanes.timeline().had_setback() || is_settled,
            joins_tables: !lanes.plan().tables.is_empty(),
        }
    }

    /// Adds the batch to the totals, and returns its record.
    fn count(&mut self, lanes: &mut Lanes, tasks: Vec<TaskProgress>, is_settled: bool) -> ProgressRecord {
        let attempts = lanes.timeline_mut().take_in_order_sent();
        let sum = |count: fn(&LaneReport) -> u64| lanes.reports().map(count).sum();
        let results = lanes.writing_results().filter_map(Lane::report);
        let rows_of = |output| lanes.reports().map(|report| report.output(output).rows).sum::<u64>();
        let by_output = Vec::from_iter(lanes.topology().outputs().map(|(output, _)| (output, rows_of(output))));
        let named = by_output.iter().filter_map(|&(output, rows)| match self.checkpoint.definition.name_of(output) {
            OutputId::Named(name) => Some((name.as_str().to_owned(), rows)),
            _ => None,
        });
        let record = ProgressRecord {
            outputs: named.collect(),
            batch: lanes.plan().batch,
            epoch: self.job.epoch,
            time: lanes.plan().clock.time.to_string(),
            duration_ms: millis(self.out.since(lanes.planned_at())),
            input_rows: tasks.iter().map(|task| task.rows).sum(),
            output_rows: results.map(|report| lanes.rows(report, Content::Results)).sum(),
            bad_rows: sum(|report| report.bad_rows),
            late_rows: sum(|report| report.late_rows),
            lag: self.input.lag(self.checkpoint),
            watermark: lanes.plan().clock.watermark.map(|watermark| watermark.to_string()),
            tasks,
            lanes: attempts,
            state_bytes: self.checkpoint.state.iter().map(|state| state.memory_bytes).sum(),
            state_misses: sum(|report| report.state.as_ref().map_or(0, |state| state.misses)),
            settled: is_settled,
        };
        if record.input_rows > 0 {
            self.out.set_batch_warning(warnings::of_batch(&record));
        }
        by_output.into_iter().for_each(|(output, rows)| *self.out.rows_by_output.entry(output).or_default() += rows);
        let totals = &mut self.out.totals;
        totals.batches += 1;
        totals.input_rows += record.input_rows;
        totals.output_rows += record.output_rows;
        totals.bad_rows += record.bad_rows;
        totals.late_rows += record.late_rows;
        totals.state_lookups += sum(|report| report.state.as_ref().map_or(0, |state| state.lookups));
        totals.state_misses += record.state_misses;
        totals.dead_letter_rows += lanes.reports().map(|report| lanes.rows(report, Content::Rejects)).sum::<u64>();
        record
    }
}

/// Present if the batch wrote many small files.
fn small_files(lanes: &Lanes) -> Option<SmallFiles> {
    let results = || lanes.writing_results().filter_map(Lane::report);
    let staged = || results().flat_map(|report| lanes.written(report, Content::Results)).map(|output| &output.staged);
    let (files, bytes) = (staged().flatten().count(), staged().flatten().map(|file| file.bytes).sum::<u64>());
    if files < MANY_FILES || bytes / files as u64 >= SMALL_FILE_BYTES {
        return None;
    }
    // Small files are written in a lane's commit, and published after it.
    let before_commit = |LaneProgress { phases, .. }: &_| phases.fetch + phases.decode + phases.query + phases.write;
    let slowest_of = |stage| {
        let done =
            lanes.timeline().attempts().iter().filter(|entry| (entry.stage, entry.end) == (stage, AttemptEnd::Done));
        done.map(before_commit).max()
    };
    Some(SmallFiles {
        for_records: Duration::from_micros(lanes.topology().stages().filter_map(slowest_of).sum()),
        most_files_of_a_lane: staged().map(Vec::len).max()? as u64,
    })
}

/// What a stage gets from another operator follows the watermark, and a smaller batch would not lessen it.
fn load(lanes: &Lanes) -> u64 {
    let topology = lanes.topology();
    let direct =
        topology.stages().filter(|&stage| topology.inputs(stage).iter().all(|&input| topology.reads_kafka(input)));
    direct
        .flat_map(|stage| lanes.of_stage(stage))
        .filter_map(|lane| Some(lane.report()?.state.as_ref()?.load))
        .max()
        .unwrap_or(0)
}
