//! Creates a job at given offsets, for `tranche import-spark`.

use futures::future::BoxFuture;
use tranche_common::job::{JobSpec, PartitionPosition, PerPartition, Position};
use tranche_common::{Error, Offset, Result};

use super::offsets::{Offsets, offsets_in};
use super::open::command_outages;
use crate::Planner;
use crate::shell::kafka::SubscribedPartition;
use crate::shell::startup::Startup;
use crate::stored::Stored;

/// Creates a job that begins at `positions`, in place of its `start`. Other partitions are read from their beginning.
pub fn start_at<'a>(
    spec: JobSpec,
    planner: &'a dyn Planner,
    positions: PerPartition<Offset>,
    is_new: bool,
) -> BoxFuture<'a, Result<Offsets>> {
    Box::pin(async move {
        let startup = Startup::new(spec, planner, command_outages())?;
        let (job, journal) = (startup.job(), startup.journal());
        let has_started = || {
            Error::bad_job(format!("job {} has already started: there is a checkpoint at {}", job.name, job.checkpoint))
                .remedy("move it with `tranche seek`, or give `checkpoint` a new location")
        };
        if journal.read::<Stored>().await?.is_some() {
            return Err(has_started());
        }
        let prepared = startup.plan_first().await?;
        if !positions.keys().any(|topic| job.sources.values().any(|source| source.subscription.includes_topic(topic))) {
            let topics = Vec::from_iter(positions.keys().map(String::as_str)).join(", ");
            return Err(Error::bad_job(format!("the job reads none of the topics that the offsets are for: {topics}"))
                .remedy("give one of its sources these topics"));
        }
        let start = |partitions: &[SubscribedPartition]| {
            let mut table = PerPartition::new();
            for SubscribedPartition { partition, .. } in partitions {
                table
                    .entry(partition.topic.to_string())
                    .or_default()
                    .insert(partition.index, PartitionPosition::Earliest);
            }
            for (topic, offsets) in &positions {
                let given = offsets.iter().map(|(&index, &offset)| (index, PartitionPosition::Offset(offset)));
                table.entry(topic.clone()).or_default().extend(given);
            }
            Position::Table(table)
        };
        let stored = startup.first_entry(&prepared, is_new, Some(&start)).await?;
        if !journal.create(stored.checkpoint.job_id, &stored).await? {
            return Err(has_started());
        }
        Ok(offsets_in(&stored.checkpoint, job))
    })
}
