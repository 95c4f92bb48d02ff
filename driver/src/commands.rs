//! What can be done with a checkpoint without running its job.

use std::collections::BTreeMap;
use std::time::Duration;

use tranche_common::job::{Job, JobSpec, PartitionPosition, PerPartition, Position};
use tranche_common::{Error, Offset, Result};

use crate::admission::{Admission, PATIENCE};
use crate::core::Checkpoint;
use crate::input::Subscribed;
use crate::journal::Journal;
use crate::needs::{self, Needs};
use crate::stored::Stored;
use crate::waits::Waits;
use crate::{Planner, PreparedJob};

/// By source, then topic, then partition: the next offset to read.
pub type Offsets = BTreeMap<String, PerPartition<Offset>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct CheckOptions {
    /// Reach no broker, sink or checkpoint.
    pub offline: bool,
    pub new: bool,
    pub reset_state: bool,
}

pub struct Checked {
    pub prepared: PreparedJob,
    /// What a run would do, in sentences.
    pub notes: Vec<String>,
    /// What a run would read from the checkpoint, which only an executor can verify.
    pub needs: Needs,
}

pub(crate) fn command_waits() -> Waits {
    Waits::default().for_at_most(PATIENCE)
}

pub(crate) fn not_started(job: &Job) -> Error {
    Error::fatal(format!("job {} has not started: there is no checkpoint at {}", job.name, job.checkpoint))
        .remedy("run it first; `start` in the job file says where it begins")
}

/// The committed positions. The job may be running.
pub async fn offsets(job: &Job) -> Result<Offsets> {
    let tail = Journal::open(&job.checkpoint, command_waits())?.read::<Stored>().await?;
    Ok(offsets_in(&tail.ok_or_else(|| not_started(job))?.state.checkpoint, job))
}

fn offsets_in(checkpoint: &Checkpoint, job: &Job) -> Offsets {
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

/// Makes the checks that a run would make before its first write, and writes nothing.
pub async fn check(spec: JobSpec, planner: &dyn Planner, options: CheckOptions) -> Result<Checked> {
    let admission = Admission::new(spec, planner, command_waits())?;
    if options.offline {
        return Ok(Checked { prepared: admission.plan_first().await?, notes: Vec::new(), needs: Needs::default() });
    }
    let Some(tail) = admission.journal.read::<Stored>().await? else {
        let prepared = admission.plan_first().await?;
        let partitions = admission.first_entry(&prepared, options.new, None).await?.checkpoint.positions.len();
        let note = format!("There is no checkpoint yet, so a run would start the job. Partitions: {partitions}.");
        return Ok(Checked { prepared, notes: vec![note], needs: Needs::default() });
    };
    let checkpoint = &tail.state.checkpoint;
    let prepared = admission.plan_resumed(checkpoint).await?;
    checkpoint.check_fit(&prepared.definition(), options.reset_state)?;
    admission.verify_sinks(&prepared).await?;
    admission.with_current_sources(&tail.state).await?;
    let staged = needs::check_staged(checkpoint, &prepared).await;
    if let Err(error) = admission.check_not_rolled_back(checkpoint).await.and(staged) {
        // A running driver may have gone on since the journal was read.
        tokio::time::sleep(Duration::from_millis(100)).await;
        if admission.journal.read::<Stored>().await?.is_none_or(|now| now.state == tail.state) {
            return Err(error);
        }
    }

    let mut notes = vec![format!("The job fits its checkpoint, and would go on after batch {}.", checkpoint.batch)];
    if checkpoint.is_drained {
        notes.push("It has been drained, and so is finished.".to_owned());
    }
    if !prepared.shape.state_differences(&checkpoint.definition.shape).is_empty() {
        notes.push("Its state would start empty.".to_owned());
    }
    for input in &admission.inputs {
        let (_, losses) = input.available(&checkpoint.positions, &admission.waits).await?;
        notes.extend(losses.iter().map(|loss| {
            let (partition, cause) = (&loss.partition, format!("{:?}", loss.cause).to_lowercase());
            format!("Input is lost in {partition} ({cause}): see `on_data_loss` and `tranche seek`.")
        }));
    }
    Ok(Checked { needs: Needs::of(checkpoint, &prepared), prepared, notes })
}

/// Creates a job that begins at `positions`, in place of its `start`. Other partitions are read from their beginning.
pub async fn start_at(
    spec: JobSpec,
    planner: &dyn Planner,
    positions: PerPartition<Offset>,
    is_new: bool,
) -> Result<Offsets> {
    let admission = Admission::new(spec, planner, command_waits())?;
    let Admission { job, journal, .. } = &admission;
    let has_started = || {
        Error::bad_job(format!("job {} has already started: there is a checkpoint at {}", job.name, job.checkpoint))
            .remedy("move it with `tranche seek`, or give `checkpoint` a new location")
    };
    if journal.read::<Stored>().await?.is_some() {
        return Err(has_started());
    }
    let prepared = admission.plan_first().await?;
    if !positions.keys().any(|topic| job.sources.values().any(|source| source.subscription.includes_topic(topic))) {
        let topics = Vec::from_iter(positions.keys().map(String::as_str)).join(", ");
        return Err(Error::bad_job(format!("the job reads none of the topics that the offsets are for: {topics}"))
            .remedy("give one of its sources these topics"));
    }
    let start = |partitions: &[Subscribed]| {
        let mut table = PerPartition::new();
        for Subscribed { partition, .. } in partitions {
            table.entry(partition.topic.to_string()).or_default().insert(partition.index, PartitionPosition::Earliest);
        }
        for (topic, offsets) in &positions {
            let given = offsets.iter().map(|(&index, &offset)| (index, PartitionPosition::Offset(offset)));
            table.entry(topic.clone()).or_default().extend(given);
        }
        Position::Table(table)
    };
    let stored = admission.first_entry(&prepared, is_new, Some(&start)).await?;
    if !journal.create(stored.checkpoint.job_id, &stored).await? {
        return Err(has_started());
    }
    Ok(offsets_in(&stored.checkpoint, job))
}
