//! What must be true at the end, judged from the sinks' contents and the journal's entries alone.

use std::collections::{BTreeMap, BTreeSet};

use tranche_common::job::Order;
use tranche_common::{Offset, OutputId, StageId, Task};
use tranche_driver::core::Checkpoint;

use super::scenario::Row;
use super::world::World;
use crate::support::SHARDS;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

impl World {
    /// Holds at every moment, even if the job has failed.
    pub fn audit_output(&self) -> Result<(), String> {
        let mut letters = BTreeSet::new();
        for &letter in &self.sinks[&OutputId::DeadLetter].visible {
            ensure!(letters.insert(letter), "{letter:?} is among the dead letters twice");
            let is_refusal = |(output, _)| {
                self.scenario.letter(output, letter) == letter && self.scenario.is_doubtful(output, letter)
            };
            let has_cause = (letter.count == 0 && self.scenario.is_bad(letter))
                || self.scenario.topology().results().any(is_refusal);
            ensure!(has_cause, "{letter:?} is in the wrong sink");
        }
        self.scenario.topology().results().try_for_each(|(output, stage)| self.audit_results(output, stage, &letters))
    }

    fn audit_results(&self, output: OutputId, stage: StageId, letters: &BTreeSet<Row>) -> Result<(), String> {
        let (scenario, rows) = (&self.scenario, &self.sinks[&output].visible);
        let (mut seen, mut firsts) = (BTreeSet::new(), Vec::new());
        for &row in rows {
            let is_new = seen.insert((row.partition, row.offset));
            ensure!(is_new || scenario.may_repeat(), "{row:?} is in the {output} twice");
            // Nothing fences an at-least-once sink, so a lane that wakes can still write what was given up as lost.
            firsts.extend((is_new && !(scenario.may_repeat() && self.is_lost(row))).then_some(row));
            ensure!(!letters.contains(&scenario.letter(output, row)), "{row:?} is in both sinks");
            ensure!(
                !scenario.is_bad(row) && scenario.way_of(row).any(|passed| passed == stage),
                "{row:?} is in the wrong sink"
            );
        }
        let mut last_offsets = BTreeMap::new();
        let mut counts = [0; SHARDS as usize];
        for row in firsts {
            let before = last_offsets.insert((row.partition, (stage > StageId(0)).then(|| row.shard())), row.offset);
            let is_in_order = before < Some(row.offset) || scenario.setup.settings.order == Order::None;
            ensure!(is_in_order, "{row:?} came after offset {before:?} in the {output}");
            let count = &mut counts[row.shard().0 as usize];
            *count += 1;
            let keeps_state = |passed| passed <= stage && scenario.setup.definition.shape.stage(passed).state.is_some();
            let is_counted = scenario.way_of(row).any(keeps_state) && !self.may_state_disagree();
            ensure!(!is_counted || row.count == *count, "{row:?} is row {count} of its shard in the {output}");
        }
        Ok(())
    }

    fn is_lost(&self, row: Row) -> bool {
        let mut losses = self.journal.last().into_iter().flat_map(|entry| &entry.losses);
        losses
            .any(|loss| loss.partition.index == row.partition && (loss.from..loss.until).contains(&Offset(row.offset)))
    }

    /// Where input expires, a stage that runs again may count other rows than one of its outputs was given.
    fn may_state_disagree(&self) -> bool {
        let topology = self.scenario.topology();
        (topology.stages().count() > 2 || topology.has_several_results())
            && self.journal.last().is_some_and(|entry| !entry.losses.is_empty())
    }

    /// Holds once the job has finished.
    pub fn audit_completeness(&mut self) -> Result<(), String> {
        let last = self.journal.last().expect("a job begins with an entry").clone();
        ensure!(last.pending.is_none(), "the job finished with a batch pending");
        let has = |output: OutputId, row: Row| {
            let (rows, letters) = (&self.sinks[&output].visible, &self.sinks[&OutputId::DeadLetter].visible);
            rows.iter().any(|&found| Row { count: 0, ..found } == row)
                || letters.iter().any(|&letter| letter == row || letter == self.scenario.letter(output, row))
        };
        for log in &self.scenario.logs {
            let losses = || last.losses.iter().filter(|loss| loss.partition == log.partition);
            ensure!(losses().all(|loss| loss.until.0 <= log.earliest), "a loss is recorded that never happened");
            // What expires before a late partition is found was never the job's.
            let first = self
                .journal
                .iter()
                .find_map(|entry| entry.position(&log.partition))
                .map_or(log.earliest, |position| position.next.0);
            let first = if log.created_at.is_zero() { 0 } else { first.min(log.earliest) };
            for offset in first..log.records {
                let row = Row { partition: log.partition.index, offset, count: 0 };
                for (output, stage) in self.scenario.topology().results() {
                    let is_due = self.scenario.way_of(row).any(|passed| passed == stage);
                    ensure!(self.is_lost(row) || !is_due || has(output, row), "{row:?} is missing from the {output}");
                }
            }
        }
        for state in &last.state {
            self.load(&state.manifest.files).map_err(|error| error.message)?;
        }
        if !last.losses.is_empty() {
            self.count("input was skipped");
        }
        if self.scenario.may_repeat() {
            self.count_running_ahead();
            return Ok(());
        }
        self.audit_ranges()
    }

    fn count_running_ahead(&mut self) {
        let rows = &self.sinks[&OutputId::Sink].visible;
        let has_repeats = BTreeSet::from_iter(rows).len() < rows.len();
        let has_leapt = self.journal.windows(2).any(|pair| pair[1].batch > pair[0].batch.next());
        let notable = [(has_repeats, "rows were repeated"), (has_leapt, "job ran ahead of the journal")];
        notable.into_iter().filter(|(has_happened, _)| *has_happened).for_each(|(_, what)| self.count(what));
    }

    /// The ranges that the journal committed tile each partition.
    fn audit_ranges(&mut self) -> Result<(), String> {
        let mut committed = Vec::new();
        for pair in self.journal.clone().windows(2) {
            let [before, after] = pair else { continue };
            if after.batch == before.batch {
                let plan = |entry: &Checkpoint| entry.pending.as_ref().map(|pending| pending.plan.clone());
                ensure!(before.pending.is_none() || plan(before) == plan(after), "a journaled plan changed");
                continue;
            }
            let Some(pending) = &before.pending else { return Err(format!("batch {} was never planned", after.batch)) };
            ensure!(pending.plan.batch == after.batch, "batch {} followed batch {}", after.batch, before.batch);
            let tasks = pending.plan.tasks().map(|(_, task)| task);
            let tasks = tasks.filter(|task| !pending.is_settling || is_behind(task, after));
            committed.extend(tasks.map(|task| (task.partition.index, task.from.0, task.until.0)));
            let notable = [
                (pending.is_settling, "batch was settled"),
                (!pending.finished.is_empty(), "shuffle was carried over"),
                (
                    before.outputs.values().any(|of| !of.ahead.lanes.is_empty()),
                    "an output was carried over without the others",
                ),
                (
                    before.outputs.values().any(|of| of.publishes_through.is_some()),
                    "files were published behind later batches",
                ),
                (
                    after.positions.iter().any(|position| !position.committed_pieces.is_empty()),
                    "piece was committed ahead",
                ),
            ];
            notable.into_iter().filter(|(has_happened, _)| *has_happened).for_each(|(_, what)| self.count(what));
        }

        committed.sort_unstable();
        for log in &self.scenario.logs {
            let mut next = 0;
            for &(_, from, until) in committed.iter().filter(|range| range.0 == log.partition.index) {
                let is_next = from == next || (next..=log.earliest).contains(&from);
                ensure!(is_next, "[{from}, {until}) of {} follows a range that ends at {next}", log.partition);
                next = until;
            }
            ensure!(next.max(log.earliest) == log.records, "the ranges of {} end at {next}", log.partition);
        }
        Ok(())
    }
}

/// Whether the checkpoint is past the task without having skipped it.
fn is_behind(task: &Task, checkpoint: &Checkpoint) -> bool {
    let is_skipped = checkpoint
        .losses
        .iter()
        .any(|loss| loss.partition == task.partition && loss.from < task.until && task.from < loss.until);
    !is_skipped
        && checkpoint.position(&task.partition).is_some_and(|position| {
            position.next >= task.until || position.committed_pieces.contains(&(task.from, task.until))
        })
}
