//! `tranche offsets`: how far a job has committed.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use tranche_common::job::{Job, PerPartition};
use tranche_common::{Offset, Result};

use super::open::{command_outages, not_started};
use crate::core::Checkpoint;
use crate::shell::journal::Journal;
use crate::stored::Stored;

/// By source, then topic, then partition: the next offset to read.
pub type Offsets = BTreeMap<String, PerPartition<Offset>>;

/// The committed positions. The job may be running.
pub fn offsets(job: &Job) -> BoxFuture<'_, Result<Offsets>> {
    Box::pin(async move {
        let tail = Journal::open(&job.checkpoint, command_outages())?.read::<Stored>().await?;
        Ok(offsets_in(&tail.ok_or_else(|| not_started(job))?.state.checkpoint, job))
    })
}

pub(super) fn offsets_in(checkpoint: &Checkpoint, job: &Job) -> Offsets {
    let mut offsets = Offsets::new();
    for (name, source) in &job.sources {
        let topics = offsets.entry(name.clone()).or_default();
        for position in checkpoint.positions.iter().filter(|position| *position.partition.source == **name) {
            let partition = &position.partition;
            if source.subscription.includes(&partition.topic, partition.index) {
                topics.entry(partition.topic.to_string()).or_default().insert(partition.index, position.next);
            }
        }
    }
    offsets
}
