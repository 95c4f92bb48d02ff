//! How far each partition of a lane has been read.

use std::collections::{HashMap, VecDeque};

use tranche_common::{Offset, Task, TopicId};

use crate::TopicPartition;

/// What is left of one task.
#[derive(Clone, Debug)]
pub(super) struct Cursor {
    /// The task's place in the list that the reader was given.
    pub task: usize,
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub position: Offset,
    pub until: Offset,
    /// The epoch in which `position` was reached.
    pub leader_epoch: Option<i32>,
}

impl Cursor {
    /// How an error about the rest of the range begins.
    pub fn unread(&self) -> String {
        format!("cannot read offsets [{}, {}) of {}", self.position, self.until, self.partition)
    }
}

/// The tasks of each partition, in order and without the empty ones. Only the first of a queue is read at a time.
pub(super) fn queues(tasks: &[Task]) -> Vec<VecDeque<Cursor>> {
    let mut places = HashMap::new();
    let mut queues = Vec::<VecDeque<_>>::new();
    for (index, task) in tasks.iter().enumerate().filter(|(_, task)| task.from < task.until) {
        let partition = TopicPartition::from(&task.partition);
        let place = *places.entry(partition.clone()).or_insert_with(|| {
            queues.push(VecDeque::new());
            queues.len() - 1
        });
        let Task { topic_id, from: position, until, leader_epoch, .. } = *task;
        queues[place].push_back(Cursor { task: index, partition, topic_id, position, until, leader_epoch });
    }
    queues
}
