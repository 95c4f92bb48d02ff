//! Whether a job may start, or go on from its checkpoint. Every refusal comes before the first write, so a refused
//! start leaves nothing that would let the next one through, and never unseats a running driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};
use tranche_common::job::{self, Job, JobSpec};
use tranche_common::{Error, ErrorKind, JobId, Result};
use tranche_kafka::TopicPartition;
use uuid::Uuid;

use crate::core::{Checkpoint, Position, Settings, SinkRole};
use crate::input::{Input, Subscribed};
use crate::journal::Journal;
use crate::stored::{StartedSource, Stored};
use crate::waits::Waits;
use crate::{Planner, PreparedJob};

/// How long a first start, or a command, waits for a server. A job that has started waits for ever.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The mirror is only a witness, so a takeover does not wait long for it.
const WITNESS_BOUND: Duration = Duration::from_secs(1);

pub(crate) struct Admission<'a> {
    pub job: Job,
    pub journal: Journal,
    pub inputs: Vec<Input>,
    pub waits: Waits,
    spec: JobSpec,
    planner: &'a dyn Planner,
}

/// Gives a source's start, in place of the job file's.
pub(crate) type StartOverride<'a> = &'a (dyn Fn(&[Subscribed]) -> job::Position + Sync);

impl<'a> Admission<'a> {
    pub fn new(spec: JobSpec, planner: &'a dyn Planner, waits: Waits) -> Result<Self> {
        let job = spec.parse()?;
        tranche_kafka::validate_job(&spec)?;
        Ok(Self {
            journal: Journal::open(&job.checkpoint, waits.clone())?,
            inputs: Input::all_of(&job)?,
            job,
            waits,
            spec,
            planner,
        })
    }

    /// Plans the job as a first start would, and reaches no broker or sink.
    pub async fn plan_first(&self) -> Result<PreparedJob> {
        self.plan(self.spec.clone(), None, &self.waits.for_at_most(PATIENCE)).await
    }

    /// A new job's first entry, which is not yet written.
    pub async fn first_entry(
        &self,
        prepared: &PreparedJob,
        is_new: bool,
        start: Option<StartOverride<'_>>,
    ) -> Result<Stored> {
        let waits = self.waits.for_at_most(PATIENCE);
        let (mut positions, mut sources) = (Vec::new(), BTreeMap::new());
        for input in &self.inputs {
            let partitions = input.partitions(&waits).await?;
            input.cluster.check_advertised().await?;
            if partitions.is_empty() {
                warn!(source = %input.name, "no topic matches the pattern yet");
            } else if !is_new && let Some(earlier) = input.job_in_group(&self.job.group, &partitions, &waits).await? {
                return Err(self.not_new(&format!("group {}", self.job.group), earlier));
            }
            let start = start.map_or_else(|| input.source.start.clone(), |start| start(&partitions));
            positions.extend(self.start_of(input, &start, partitions, &waits).await?);
            sources
                .insert(input.name.to_string(), StartedSource { end: input.end(None, &self.job.group, &waits).await? });
        }
        for (role, sink) in prepared.sinks() {
            let what = format!("the {}", role.name());
            waits.outlast(&what, || sink.verify()).await?;
            if !is_new && let Some(earlier) = waits.outlast(&what, || sink.earlier_job()).await? {
                return Err(self.not_new(&what, earlier));
            }
        }
        let checkpoint = Checkpoint::first(JobId(Uuid::new_v4()), self.job.shards, prepared.definition(), positions);
        Ok(Stored { checkpoint: Arc::new(checkpoint), sources: Arc::new(sources), last_progress: None })
    }

    async fn start_of(
        &self,
        input: &Input,
        start: &job::Position,
        mut partitions: Vec<Subscribed>,
        waits: &Waits,
    ) -> Result<Vec<Position>> {
        // A partition without a position is read from its beginning, so one that has no leader need not hold up the rest.
        if *start == job::Position::Earliest && partitions.iter().any(|partition| partition.leader.is_some()) {
            partitions.retain(|partition| partition.leader.is_some());
        }
        input.start_positions("`start`", start, &partitions, &self.job.group, waits).await
    }

    fn not_new(&self, witness: &str, earlier: JobId) -> Error {
        let checkpoint = &self.job.checkpoint;
        Error::bad_job(format!(
            "there is no checkpoint at {checkpoint}, but {witness} carries the progress of job {earlier}"
        ))
        .remedy(
            "restore that job's checkpoint, or correct `checkpoint`; for a separate job, change `name` and `group`; \
                 or pass --new to start again from `start`, which may repeat output",
        )
    }

    /// Plans the job with what its checkpoint has pinned.
    pub async fn plan_resumed(&self, checkpoint: &Checkpoint) -> Result<PreparedJob> {
        let (pinned_schemas, shards) = (checkpoint.definition.pinned_schemas.clone(), Some(checkpoint.shards));
        let has_pins = !pinned_schemas.is_empty();
        match self.plan(JobSpec { pinned_schemas, ..self.spec.clone() }, shards, &self.waits).await {
            // Changed SQL may name a column that a subject or a table has gained since.
            Err(error) if error.kind == ErrorKind::BadJob && has_pins && self.job.sql != checkpoint.definition.sql => {
                // The rules by which a schema file becomes columns are not a schema, and stay.
                let mut pinned_schemas = checkpoint.definition.pinned_schemas.clone();
                pinned_schemas.retain(|name, _| name.ends_with(" rules"));
                let prepared = self.plan(JobSpec { pinned_schemas, ..self.spec.clone() }, shards, &self.waits).await?;
                warn!("the new SQL does not fit the schemas that were pinned, so today's are pinned instead");
                Ok(prepared)
            }
            planned => planned,
        }
    }

    /// The plan that an unfinished batch began under, if that is not `current` and can still be made.
    pub async fn plan_earlier(&self, checkpoint: &Checkpoint, current: &PreparedJob) -> Result<Option<PreparedJob>> {
        let earlier = &checkpoint.definition;
        if checkpoint.pending.is_none() || current.definition().is_unedited_since(earlier) {
            return Ok(None);
        }
        let Some(spec) = self.spec.as_it_was(&earlier.sql, earlier.settings.as_ref(), &earlier.pinned_schemas) else {
            return Ok(None);
        };
        match self
            .waits
            .outlast("a schema or table", || self.planner.prepare(spec.clone(), Some(checkpoint.shards)))
            .await
        {
            Ok(prepared) => Ok(prepared.shape.routes_like(&earlier.shape, true).then_some(prepared)),
            Err(error) if error.kind == ErrorKind::BadJob => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn plan(&self, spec: JobSpec, shards: Option<u32>, waits: &Waits) -> Result<PreparedJob> {
        let prepared = waits.outlast("a schema or table", || self.planner.prepare(spec.clone(), shards)).await?;
        let key = if prepared.job.schedule.min_tasks.is_some() { "min_tasks" } else { "max_task_records" };
        Settings::new(&prepared.job).check(&prepared.shape).map_err(|error| spec.locate(&["schedule", key], error))?;
        Ok(prepared)
    }

    pub async fn verify_sinks(&self, prepared: &PreparedJob) -> Result<()> {
        for (role, sink) in prepared.sinks() {
            self.waits.outlast(&format!("the {}", role.name()), || sink.verify()).await?;
        }
        Ok(())
    }

    /// `stored` with numbers for the `start` of each source that is new, and for each `end` that has changed.
    pub async fn with_current_sources(&self, stored: &Stored) -> Result<Stored> {
        let mut updated = stored.clone();
        for input in &self.inputs {
            let started = stored.sources.get(&*input.name);
            if started.is_none() {
                info!(source = %input.name, "the source is new to the checkpoint, and begins at its `start`");
                let partitions = input.partitions(&self.waits).await?;
                for position in self.start_of(input, &input.source.start, partitions, &self.waits).await? {
                    Arc::make_mut(&mut updated.checkpoint).set_position(position);
                }
            }
            let end = input.end(started.and_then(|started| started.end.as_ref()), &self.job.group, &self.waits).await?;
            Arc::make_mut(&mut updated.sources).insert(input.name.to_string(), StartedSource { end });
        }
        Ok(updated)
    }

    /// The mirror is written only after the journal, so a later batch in it proves that the journal has lost entries.
    /// This guards sinks that keep no markers. No other driver may be committing meanwhile.
    pub async fn check_not_rolled_back(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (group, waits) = (&self.job.group, self.waits.for_at_most(WITNESS_BOUND));
        let reached = checkpoint.pending.as_ref().map_or(checkpoint.batch, |pending| pending.plan.batch);
        for input in &self.inputs {
            let read = checkpoint.positions.iter().filter(|position| input.reads(&position.partition));
            let partitions: Vec<TopicPartition> = read.map(|position| (&position.partition).into()).collect();
            let signatures = input.signatures(group, &partitions, &waits).await.unwrap_or_default();
            if let Some(ahead) = signatures.iter().find(|it| it.job_id == checkpoint.job_id && it.batch > reached) {
                return Err(Error::fatal(format!(
                    "the checkpoint at {} was rolled back or has lost entries: it ends at batch {reached}, but group \
                     {group} shows that this job has committed batch {}",
                    self.job.checkpoint, ahead.batch
                ))
                .remedy(
                    "restore the newest checkpoint; or give up the job's state: delete the checkpoint, set \
                     start = \"group\" and run with --new",
                ));
            }
        }
        Ok(())
    }
}

impl PreparedJob {
    fn sinks(&self) -> Vec<(SinkRole, &dyn tranche_common::Committer)> {
        let dead_letter = self.dead_letter.as_deref().map(|sink| (SinkRole::DeadLetter, sink));
        [(SinkRole::Output, self.sink.as_ref())].into_iter().chain(dead_letter).collect()
    }
}
