//! Books what a batch's lanes did into the working checkpoint, and describes it.

use std::time::Duration;

use tranche_common::{ExecutorId, LaneInput, LanePlan, LaneReport, SinkKind, StageId, TaskReport, Timestamp};

use super::outbox::millis;
use super::run::{Lane, Run};
use super::sinks::writers_of;
use super::throttle::{Sample, scatter_of};
use super::{Core, Goal, Holder, Nearness, ProgressRecord, SinkRole, StageState, TaskProgress, warnings};

impl Core {
    /// Every lane has reported.
    pub(super) fn commit(&mut self, mut run: Run) {
        run.cancel_all(&mut self.out);
        run.judge_executors(&mut self.roster, &mut self.out);
        self.book_markers(&run);
        self.book_clock_and_state(&run);
        let tasks = self.book_tasks(&run, false);
        self.working.forget_lettered_rows(|partition| self.settings.source_of(partition).is_some());

        let took = self.out.since(run.planned_at);
        // A batch that another driver planned may have found its lanes done, which says nothing about speed.
        if !std::mem::take(&mut self.is_resuming) {
            let warm_up = run.timeline.iter().map(|bar| bar.phases.open).max().unwrap_or(0);
            let sample = Sample {
                offsets: run.offsets(),
                rows: tasks.iter().map(|task| task.rows).sum(),
                took: took.saturating_sub(self.spent_opening),
                warm_up: Duration::from_micros(warm_up),
                started_late: self.pace.started_late,
                had_setback: run.had_setback,
                scatter: scatter_of(&run),
            };
            self.throttle.observe(sample, self.out.now.steady);
            self.layout.last_batch_took = Some(sample.took.saturating_sub(sample.warm_up));
        }
        self.unexplained_losses = 0;
        self.end_batch(run, tasks, false);
    }

    /// Notes which writers now hold a marker of this batch. Lanes that were finished before it began wrote none.
    fn book_markers(&mut self, run: &Run) {
        for role in SinkRole::BOTH.into_iter().filter(|&role| self.sinks.is_kind(role, SinkKind::Transactional)) {
            for (writer, stage, place) in writers_of(&run.plan, role) {
                let lane = &run.stages[stage][place];
                let writes_letters = !run.lettered.contains(&(StageId(stage as u32), lane.id));
                let has_written =
                    |report: &LaneReport| role == SinkRole::Output || (writes_letters && report.dead_letter_rows > 0);
                if lane.attempts > 0 && lane.report.as_ref().is_some_and(has_written) {
                    self.working.sink_mut(role).note_commit(writer, run.plan.batch);
                }
            }
        }
    }

    pub(super) fn book_clock_and_state(&mut self, run: &Run) {
        let checkpoint = &mut self.working;
        checkpoint.clock = run.plan.clock;
        checkpoint.is_drained = run.plan.clock.watermark == Some(Timestamp::MAX);
        if !checkpoint.definition.shape.is_stateful() {
            return;
        }
        checkpoint.state.resize_with(run.stages.len(), StageState::default);
        for ((state, lanes), plans) in checkpoint.state.iter_mut().zip(&run.stages).zip(&run.plan.stages) {
            let changes = || lanes.iter().filter_map(|lane| lane.report.as_ref()?.state.as_ref());
            changes().filter_map(|change| change.delta.clone()).for_each(|delta| state.manifest.add_delta(delta));
            state.memory_bytes = changes().map(|change| change.memory_bytes).sum();
            state.keys = changes().map(|change| change.keys).sum();
            state.next_due = changes().filter_map(|change| change.next_due).min();
            let holder = |(lane, plan): (&Lane, &LanePlan)| match (&lane.winner, &plan.input) {
                (Some((executor, _)), LaneInput::Shards(shards)) => {
                    Some(Holder { lane: lane.id, executor: executor.clone(), shards: shards.clone() })
                }
                _ => None,
            };
            state.holders = lanes.iter().zip(plans).filter_map(holder).collect();
        }
    }

    /// Moves positions past the tasks of lanes that have reported, or past all. Returns those tasks, in sequence.
    pub(super) fn book_tasks(&mut self, run: &Run, even_unreported: bool) -> Vec<TaskProgress> {
        let lanes = run.stages[0].iter().zip(&run.plan.stages[0]);
        let mut tasks: Vec<_> = lanes
            .filter(|(lane, _)| even_unreported || lane.report.is_some())
            .flat_map(|(lane, plan)| {
                plan.input.tasks().iter().enumerate().map(move |(place, task)| (lane, place, task))
            })
            .collect();
        tasks.sort_unstable_by_key(|(_, _, task)| task.sequence);

        let (nobody, no_report) = (ExecutorId("".into()), TaskReport::default());
        let mut progress = Vec::with_capacity(tasks.len());
        let mut index = 0;
        for (lane, place, task) in tasks {
            let Ok(found) = self.working.index_of(&task.partition, index) else { continue };
            index = found;
            let report = lane.report.as_ref().and_then(|report| report.tasks.get(place)).unwrap_or(&no_report);
            let (position, watch) = (&mut self.working.positions[index], &mut self.inputs.watches[index]);
            position.finish((task.from, task.until), report.leader_epoch);
            position.max_event_time = position.max_event_time.max(report.max_event_time);
            watch.last_record_time = report.last_record_time.or(watch.last_record_time);
            watch.stir(self.out.now.steady);
            position.quiet_since = position.quiet_since.and(Some(self.out.now.wall));
            self.out.totals.offsets += task.from.distance_to(task.until);

            let member = lane.winner.as_ref().and_then(|(_, seat)| self.roster.get((*seat)?));
            let locality = self.settings.schedule.locality;
            progress.push(TaskProgress {
                source: task.partition.source.clone(),
                topic: task.partition.topic.clone(),
                partition: task.partition.index,
                from: task.from,
                until: task.until,
                rows: report.rows,
                lane: lane.id,
                executor: lane.winner.as_ref().map_or(&nobody, |(executor, _)| executor).clone(),
                locality: member.map_or(Nearness::Any, |member| watch.nearness(&member.info.site, locality)),
                attempts: lane.attempts,
            });
        }
        progress
    }

    /// Uses up the batch's number, and books the files and counts of the lanes that have reports.
    pub(super) fn end_batch(&mut self, mut run: Run, tasks: Vec<TaskProgress>, is_settled: bool) {
        let checkpoint = &mut self.working;
        (checkpoint.batch, checkpoint.pending) = (run.plan.batch, None);
        self.journal.is_dirty = true;
        self.pace.last_ended_at = self.out.now.steady;
        self.may_have_losers |= run.had_setback || is_settled;
        self.garbage.replaced.extend(self.compactor.apply(checkpoint));
        if self.goal != Goal::Settled && (!checkpoint.state.is_empty() || !run.plan.tables.is_empty()) {
            self.garbage.after_batch(run.had_setback || is_settled, &mut self.out);
        }

        for report in run.stages.iter_mut().flatten().filter_map(|lane| lane.report.as_mut()) {
            checkpoint.output.to_publish.append(&mut report.staged);
            checkpoint.dead_letter.to_publish.append(&mut report.staged_dead_letters);
        }
        if is_settled && tasks.is_empty() {
            return;
        }
        let mut lanes = std::mem::take(&mut run.timeline);
        lanes.sort_by(|left, right| left.start_ms.total_cmp(&right.start_ms));
        let sum = |count: fn(&LaneReport) -> u64| run.lanes().filter_map(|lane| lane.report.as_ref()).map(count).sum();
        let record = ProgressRecord {
            batch: run.plan.batch,
            epoch: self.epoch,
            time: run.plan.clock.time.to_string(),
            duration_ms: millis(self.out.since(run.planned_at)),
            input_rows: tasks.iter().map(|task| task.rows).sum(),
            output_rows: run.output_lanes().iter().filter_map(|lane| Some(lane.report.as_ref()?.output_rows)).sum(),
            bad_rows: sum(|report| report.bad_rows),
            late_rows: sum(|report| report.late_rows),
            lag: self.inputs.lag(checkpoint),
            watermark: run.plan.clock.watermark.map(|watermark| watermark.to_string()),
            tasks,
            lanes,
            state_bytes: checkpoint.state.iter().map(|state| state.memory_bytes).sum(),
            settled: is_settled,
        };
        if record.input_rows > 0 {
            self.out.judge_batch(warnings::of_batch(&record));
        }
        let totals = &mut self.out.totals;
        totals.batches += 1;
        totals.input_rows += record.input_rows;
        totals.output_rows += record.output_rows;
        totals.bad_rows += record.bad_rows;
        totals.late_rows += record.late_rows;
        totals.dead_letter_rows += sum(|report| report.dead_letter_rows);
        self.journal.unannounced = Some((record, run.planned_at));
    }
}
