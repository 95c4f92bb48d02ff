//! Dead letters that a settled batch committed without its output. Later batches must neither write them again nor
//! let their records through.

use tranche_common::{BatchPlan, LaneInput, Lettered, Offset, Partition, StageId};

use super::{Checkpoint, LetteredRows};

impl Checkpoint {
    /// Notes what the marker of a lane of `plan` lists.
    pub(crate) fn note_lettered(&mut self, plan: &BatchPlan, stage: StageId, input: &LaneInput, lettered: &Lettered) {
        for (partition, offsets) in &lettered.records {
            if let Ok(index) = self.index_of(partition, 0) {
                self.positions[index].lettered.extend(offsets);
            }
        }
        if let LaneInput::Shards(shards) = input
            && !lettered.rows.is_empty()
        {
            self.lettered_rows.push(LetteredRows {
                stage,
                shards: shards.clone(),
                rows: lettered.rows.clone(),
                ends: plan.tasks().map(|(_, task)| (task.partition.clone(), task.until)).collect(),
                watermark: plan.clock.watermark,
            });
        }
    }

    /// After a commit, forgets the rows that cannot come again. `is_read` says whether the job still reads a partition.
    pub(crate) fn forget_lettered_rows(&mut self, is_read: impl Fn(&Partition) -> bool) {
        let mut lettered_rows = std::mem::take(&mut self.lettered_rows);
        let is_ahead = |(partition, end): &(Partition, Offset)| {
            is_read(partition) && self.position(partition).is_some_and(|position| position.next < *end)
        };
        lettered_rows.retain(|found| found.watermark > self.clock.watermark || found.ends.iter().any(is_ahead));
        self.lettered_rows = lettered_rows;
    }

    /// Notes a lane of stage 0 whose marker lists nothing.
    pub(crate) fn note_lettered_ranges(&mut self, input: &LaneInput) {
        for task in input.tasks() {
            if let Ok(index) = self.index_of(&task.partition, 0) {
                self.positions[index].dead_lettered.push((task.from, task.until));
            }
        }
    }

    /// For the order of a lane. Any stage may find a record late, so each is told of all records.
    pub(crate) fn lettered_for(&self, stage: StageId, input: &LaneInput) -> Lettered {
        let positions = self.positions.iter().filter(|position| !position.lettered.is_empty());
        let is_of_lane = |found: &&LetteredRows| {
            found.stage == stage && matches!(input, LaneInput::Shards(shards) if shards.overlaps(&found.shards))
        };
        Lettered {
            records: positions.map(|position| (position.partition.clone(), position.lettered.clone())).collect(),
            rows: self.lettered_rows.iter().filter(is_of_lane).flat_map(|found| found.rows.clone()).collect(),
        }
    }

    /// The sequences of the tasks that lie in ranges whose letters were not listed.
    pub(crate) fn dead_lettered_tasks(&self, input: &LaneInput) -> Vec<u32> {
        if self.definition.dead_letter.is_none() {
            return Vec::new();
        }
        let tasks = input
            .tasks()
            .iter()
            .filter(|task| self.position(&task.partition).is_some_and(|position| position.is_dead_lettered(task.from)));
        tasks.map(|task| task.sequence).collect()
    }
}
