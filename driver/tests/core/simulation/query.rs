//! The simulated query: it passes rows on, sets bad ones aside, and in a stateful job counts them by shard.

use tranche_common::{
    Compaction, CompactionOutcome, Error, FileMerge, FileMergeOutcome, LaneInput, Listing, Offset, OutputId,
    OutputReport, Result, StateChange, StateFile, TaskReport,
};
use tranche_driver::core::ExecutorEvent;

use super::lane::Attempt;
use super::scenario::Row;
use super::stores::file_name;
use super::world::{Sabotage, World};
use crate::support::SHARDS;

impl World {
    pub fn compute(&mut self, index: usize, attempt: &mut Attempt) -> Result<()> {
        let Attempt { order, rows, dead_letters, refused, report, rejects, unwritten, .. } = attempt;
        let has_several = self.scenario.topology().has_several_results();
        let mut earlier = order.committed_ahead.get(&OutputId::DeadLetter).cloned().unwrap_or_default().rejections;
        let mut listed = rejects.rejections().cloned().unwrap_or_default();
        earlier.extend(&listed);
        for task in order.input.tasks() {
            let log = &self.scenario.logs[task.partition.index as usize];
            assert!(task.from < task.until && task.until.0 <= log.end(self.now), "{task:?} is not in the log");
            if self.now < log.leaderless_until {
                return Err(Error::outage("no leader"));
            } else if task.from.0 < log.earliest {
                return Err(Error::lost_input("it has expired"));
            }
            for offset in task.from.0..task.until.0 {
                let row = Row { partition: task.partition.index, offset, count: 0 };
                let was_rejected = earlier.of_partition(&task.partition).bad.contains(Offset(offset));
                if was_rejected && self.sabotage != Some(Sabotage::NoRecall) {
                    self.count("dead letters were not repeated");
                } else if self.scenario.is_bad(row)
                    || (!has_several && self.scenario.is_doubtful(OutputId::Sink, row) && self.rng.one_in(2))
                {
                    if !was_rejected {
                        dead_letters.push(row);
                        listed.of_partition(&task.partition).bad.insert(Offset(offset));
                    }
                } else {
                    rows.push(row);
                }
            }
            report.tasks.push(TaskReport { rows: task.from.distance_to(task.until), ..TaskReport::default() });
        }
        for (&output, &row) in
            unwritten.iter().filter(|_| has_several).flat_map(|output| rows.iter().map(move |row| (output, row)))
        {
            let letter = self.scenario.letter(output, row);
            let hash = (u64::from(letter.count) << 48) + ((letter.partition as u64) << 32) + letter.offset as u64;
            let was_refused = earlier.rows.contains(&hash);
            if was_refused || (self.scenario.is_doubtful(output, row) && self.rng.one_in(2)) {
                self.count("one of several outputs refused a row");
                refused.entry(output).or_default().push(row);
                if !was_refused {
                    dead_letters.push(letter);
                    listed.rows.push(hash);
                }
            }
        }
        if rejects.rows > 0 && !dead_letters.is_empty() {
            self.count("a retry had further dead letters");
        }
        rejects.rows += dead_letters.len() as u64;
        rejects.listing = Some(Listing::Open(listed));
        report.set_output(OutputId::DeadLetter, OutputReport { listing: None, ..rejects.clone() });

        let LaneInput::Shards(shards) = &order.input else { return Ok(()) };
        let shuffled = &mut self.executors[index].shuffled;
        rows.extend(shuffled.remove(&order.id).into_iter().flat_map(|by_sender| by_sender.into_values().flatten()));
        rows.sort_unstable();
        if self.scenario.topology().inputs(order.id.stage).len() > 1 && order.is_rerun {
            self.count("a lane of several inputs ran again");
        }
        if self.scenario.setup.definition.shape.stage(order.id.stage).state.is_some() {
            let (before, mut added) = (self.load(&order.state.files)?, [0; SHARDS as usize]);
            for row in rows.iter_mut().filter(|row| row.count == 0) {
                let shard = row.shard().0 as usize;
                added[shard] += 1;
                row.count = before[shard] + added[shard];
            }
            let delta = (!rows.is_empty()).then(|| StateFile::new(file_name(order.id), shards.clone(), 1));
            self.state_files.extend(delta.iter().map(|delta| (delta.path.clone(), added)));
            report.state = Some(StateChange { delta, ..StateChange::default() });
        }
        Ok(())
    }

    /// A missing file stops the job, unless the attempt that misses it no longer counts.
    pub fn load(&self, files: &[StateFile]) -> Result<[u32; SHARDS as usize]> {
        let mut counts = [0; SHARDS as usize];
        for file in files {
            let stored =
                self.state_files.get(&file.path).ok_or_else(|| Error::fatal(format!("{} is gone", file.path)))?;
            file.shards.iter().for_each(|shard| counts[shard.0 as usize] += stored[shard.0 as usize]);
        }
        Ok(counts)
    }

    pub fn merge(&mut self, connection: usize, order: FileMerge) {
        let result = self.sinks.get_mut(&order.output).expect("each output has one").merge(&order);
        self.count(if order.inputs.len() >= 16 {
            "staged files were merged while more came"
        } else {
            "staged files were merged"
        });
        let outcome = FileMergeOutcome { output: order.output, name: order.name, result };
        self.tell_driver(connection, ExecutorEvent::FilesMerged(Box::new(outcome)));
    }

    pub fn compact(&mut self, connection: usize, Compaction { inputs, output_path, .. }: Compaction) {
        let result = self.load(&inputs).map(|counts| {
            self.count("state files were merged");
            self.state_files.insert(output_path.clone(), counts);
            inputs.iter().map(|file| file.bytes).sum()
        });
        self.tell_driver(connection, ExecutorEvent::Compacted(CompactionOutcome { output_path, result }));
    }
}
