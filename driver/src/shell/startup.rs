//! Whether a job may start, or go on from its checkpoint. Every refusal comes before the first write, so a refused
//! start leaves nothing that would let the next one through, and never replaces a running driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};
use tranche_common::job::{self, Job, JobSpec, OutputPins};
use tranche_common::{Committer, Error, ErrorKind, JobId, Result};
use tranche_kafka::TopicPartition;
use uuid::Uuid;

use crate::core::{Checkpoint, Position, Settings};
use crate::shell::journal::Journal;
use crate::shell::kafka::{KafkaSource, OffsetLookup, SubscribedPartition, job_in_group, mirrored_batches};
use crate::shell::outages::Outages;
use crate::stored::{StartedSource, Stored};
use crate::{Planner, PreparedJob};

/// How long a first start, or a command, waits for a server. A job that has started waits for ever.
pub(crate) const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);
/// The group mirror is only a cross-check, so a takeover does not wait long for it.
const ROLLBACK_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Startup<'a> {
    job: Job,
    journal: Journal,
    sources: Vec<KafkaSource>,
    outages: Outages,
    spec: JobSpec,
    planner: &'a dyn Planner,
}

/// Gives a source's start, in place of the job file's.
pub(crate) type StartOverride<'a> = &'a (dyn Fn(&[SubscribedPartition]) -> job::Position + Sync);

impl<'a> Startup<'a> {
    pub fn new(spec: JobSpec, planner: &'a dyn Planner, outages: Outages) -> Result<Self> {
        let job = planner.parse(&spec)?;
        tranche_kafka::validate_job(&spec)?;
        Ok(Self {
            journal: Journal::open(&job.checkpoint, outages.clone())?,
            sources: KafkaSource::all_of(&job)?,
            job,
            outages,
            spec,
            planner,
        })
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn sources(&self) -> &[KafkaSource] {
        &self.sources
    }

    pub fn outages(&self) -> &Outages {
        &self.outages
    }

    pub fn lookup<'s>(&'s self, source: &'s KafkaSource) -> OffsetLookup<'s> {
        OffsetLookup::new(source, &self.job.group, &self.outages)
    }

    /// Plans the job as a first start would, and reaches no broker or sink.
    pub async fn plan_first(&self) -> Result<PreparedJob> {
        self.plan(self.spec.clone(), None, &self.outages.with_timeout(STARTUP_TIMEOUT)).await
    }

    /// A new job's first entry, which is not yet written.
    pub async fn first_entry(
        &self,
        prepared: &PreparedJob,
        is_new: bool,
        start: Option<StartOverride<'_>>,
    ) -> Result<Stored> {
        let outages = self.outages.with_timeout(STARTUP_TIMEOUT);
        let (mut positions, mut started) = (Vec::new(), BTreeMap::new());
        for source in &self.sources {
            let partitions = source.partitions(&outages).await?;
            source.cluster.check_advertised().await?;
            if partitions.is_empty() {
                warn!(source = %source.name, "no topic matches the pattern yet");
            } else if !is_new
                && let Some(earlier) = job_in_group(source, &self.job.group, &partitions, &outages).await?
            {
                return Err(self.not_new(&format!("group {}", self.job.group), earlier));
            }
            let start = start.map_or_else(|| source.config.start.clone(), |start| start(&partitions));
            let lookup = OffsetLookup::new(source, &self.job.group, &outages);
            positions.extend(start_positions(&lookup, &start, partitions).await?);
            started.insert(source.name.to_string(), StartedSource { end: lookup.end(None).await? });
        }
        verify_sinks(prepared, &outages).await?;
        for (output, sink) in prepared.committers() {
            let what = format!("the {}", prepared.job.name_of(output));
            if !is_new && let Some(earlier) = outages.retry(&what, || sink.earlier_job()).await? {
                return Err(self.not_new(&what, earlier));
            }
        }
        let checkpoint = Checkpoint::first(JobId(Uuid::new_v4()), self.job.shards, prepared.definition(), positions);
        Ok(Stored { checkpoint: Arc::new(checkpoint), sources: Arc::new(started), last_progress: None })
    }

    fn not_new(&self, evidence: &str, earlier: JobId) -> Error {
        let checkpoint = &self.job.checkpoint;
        Error::bad_job(format!(
            "there is no checkpoint at {checkpoint}, but {evidence} carries the progress of job {earlier}"
        ))
        .remedy(
            "restore that job's checkpoint, or correct `checkpoint`; for a separate job, change `name` and `group`; \
                 or pass --new to start again from `start`, which may repeat output",
        )
    }

    /// Plans the job with what its checkpoint has pinned. An output that is gone may go on under a new name.
    pub async fn plan_resumed(&self, checkpoint: &Checkpoint) -> Result<PreparedJob> {
        let earlier = &checkpoint.definition;
        let mut pins = earlier.pinned_schemas.clone();
        if let [(only, _)] = Vec::from_iter(earlier.shape.topology.results())[..] {
            OutputPins(&mut pins).note_alone(only);
        }
        let mut prepared = self.plan_pinned(checkpoint, pins.clone()).await?;
        // The likeliest pair goes first, so that an output that was removed cannot take the heir of another.
        loop {
            let queries = &prepared.job.queries;
            let mut heirs = Vec::new();
            for (gone, _) in earlier.shape.topology.results().filter(|(id, _)| !queries.contains_key(id)) {
                for (_, query) in queries.iter().filter(|&(&id, _)| !earlier.shape.topology.has_output(id)) {
                    let mut pins = pins.clone();
                    OutputPins(&mut pins).rename(gone, query.name);
                    let renamed = self.plan_pinned(checkpoint, pins.clone()).await?;
                    let likeness = renamed.definition().likeness(earlier, gone);
                    heirs.extend(likeness.map(|likeness| (likeness, pins, renamed)));
                }
            }
            match heirs.into_iter().rev().max_by_key(|(likeness, ..)| *likeness) {
                Some((_, with_heir, renamed)) => (pins, prepared) = (with_heir, renamed),
                None => return Ok(prepared),
            }
        }
    }

    async fn plan_pinned(&self, checkpoint: &Checkpoint, pins: BTreeMap<String, String>) -> Result<PreparedJob> {
        let (pinned_schemas, shards) = (pins.clone(), Some(checkpoint.shards));
        let has_pins = !checkpoint.definition.pinned_schemas.is_empty();
        match self.plan(JobSpec { pinned_schemas, ..self.spec.clone() }, shards, &self.outages).await {
            // Changed SQL may name a column that a subject or a table has gained since.
            Err(error) if error.kind == ErrorKind::BadJob && has_pins && self.job.sql != checkpoint.definition.sql => {
                // The rules by which a schema file becomes columns are not a schema, and stay.
                let mut pinned_schemas = pins;
                OutputPins(&mut pinned_schemas).retain_others(|name| name.ends_with(" rules"));
                let prepared =
                    self.plan(JobSpec { pinned_schemas, ..self.spec.clone() }, shards, &self.outages).await?;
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
        let Some(spec) = current.spec.as_it_was(&earlier.sql, earlier.settings.as_ref(), &earlier.pinned_schemas)
        else {
            return Ok(None);
        };
        match self
            .outages
            .retry("a schema or table", || self.planner.prepare(spec.clone(), Some(checkpoint.shards)))
            .await
        {
            Ok(prepared) => Ok(prepared.shape.routes_like(&earlier.shape, true).then_some(prepared)),
            Err(error) if error.kind == ErrorKind::BadJob => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn plan(&self, spec: JobSpec, shards: Option<u32>, outages: &Outages) -> Result<PreparedJob> {
        let prepared = outages.retry("a schema or table", || self.planner.prepare(spec.clone(), shards)).await?;
        let key = if prepared.job.schedule.min_tasks.is_some() { "min_tasks" } else { "max_task_records" };
        Settings::new(&prepared.job, &prepared.outline)
            .check(&prepared.shape)
            .map_err(|error| spec.locate(&["schedule", key], error))?;
        Ok(prepared)
    }

    pub async fn verify_sinks(&self, prepared: &PreparedJob) -> Result<()> {
        verify_sinks(prepared, &self.outages).await
    }

    /// A changelog is right only in a sink that has had all of it, and nothing else. `accepts_edit` if the user vouches
    /// for the sink of a new output.
    pub async fn check_changelog_sinks(
        &self,
        checkpoint: &Checkpoint,
        prepared: &PreparedJob,
        accepts_edit: bool,
    ) -> Result<()> {
        let (earlier, wanted, job_id) = (&checkpoint.definition, prepared.definition(), checkpoint.job_id);
        let has_state = checkpoint.state.iter().any(|state| !state.manifest.files.is_empty());
        for (output, sink) in
            prepared.committers().into_iter().filter(|&(output, _)| prepared.shape.takes_rows_back_from(output))
        {
            let name = prepared.job.name_of(output);
            let has_trace = || async { sink.earlier_job().await.map(|writer| writer == Some(job_id)) };
            let is_wrong = || async {
                match sink {
                    _ if earlier.sink(output).is_none() => Ok(!accepts_edit && has_trace().await?),
                    _ if !has_state || earlier.sink(output) != wanted.sink(output) => Ok(false),
                    Committer::Transactional(sink) => sink.has_lost_rows(job_id).await,
                    _ => Ok(checkpoint.output(output).has_published_changes() && !has_trace().await?),
                }
            };
            if !self.outages.retry(&format!("the {name}"), is_wrong).await.map_err(|error| name.blame(error))? {
                continue;
            }
            if earlier.sink(output).is_some() {
                return Err(Error::fatal(format!("the {name} has lost what this job wrote, and would get only the changes from here on"))
.remedy("restore it; or compute the result afresh after `tranche seek JOB.toml --to earliest --reset-state --yes`"));
            }
            // Another driver may have added the output since the checkpoint was read.
            let now = self.journal.read::<Stored>().await?;
            if now.is_none_or(|now| now.state.checkpoint.definition.sink(output).is_none()) {
                return Err(Error::bad_job(format!(
                    "the {name} is new, but this job has written there before, and would never take those rows back"
                ))
                .remedy("empty its sink, and pass --keep-state; or give it another sink"));
            }
        }
        Ok(())
    }

    /// `stored` with offsets for the `start` of each source that is new, and for each `end` that has changed.
    pub async fn with_current_sources(&self, stored: &Stored) -> Result<Stored> {
        let mut updated = stored.clone();
        for source in &self.sources {
            let started = stored.sources.get(&*source.name);
            if started.is_none() {
                info!(source = %source.name, "the source is new to the checkpoint, and begins at its `start`");
                let partitions = source.partitions(&self.outages).await?;
                for position in start_positions(&self.lookup(source), &source.config.start, partitions).await? {
                    Arc::make_mut(&mut updated.checkpoint).set_position(position);
                }
            }
            let end = self.lookup(source).end(started.and_then(|started| started.end.as_ref())).await?;
            Arc::make_mut(&mut updated.sources).insert(source.name.to_string(), StartedSource { end });
        }
        Ok(updated)
    }

    /// The mirror is written only after the journal, so a later batch in it proves that the journal has lost entries.
    /// This check guards sinks that keep no markers. No other driver may be committing meanwhile.
    pub async fn check_not_rolled_back(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (group, outages) = (&self.job.group, self.outages.with_timeout(ROLLBACK_CHECK_TIMEOUT));
        let reached = checkpoint.pending.as_ref().map_or(checkpoint.batch, |pending| pending.plan.batch);
        for source in &self.sources {
            let read = checkpoint.positions.iter().filter(|position| source.reads(&position.partition));
            let partitions: Vec<TopicPartition> = read.map(|position| (&position.partition).into()).collect();
            let mirrored = mirrored_batches(source, group, &partitions, &outages).await.unwrap_or_default();
            if let Some(ahead) = mirrored.iter().find(|it| it.job_id == checkpoint.job_id && it.batch > reached) {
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

async fn verify_sinks(prepared: &PreparedJob, outages: &Outages) -> Result<()> {
    for (output, sink) in prepared.committers() {
        let name = prepared.job.name_of(output);
        outages.retry(&format!("the {name}"), || sink.verify()).await.map_err(|error| name.blame(error))?;
    }
    Ok(())
}

async fn start_positions(
    lookup: &OffsetLookup<'_>,
    start: &job::Position,
    mut partitions: Vec<SubscribedPartition>,
) -> Result<Vec<Position>> {
    // A partition without a position is read from its beginning, so one that has no leader need not hold up the rest.
    if *start == job::Position::Earliest && partitions.iter().any(|partition| partition.leader.is_some()) {
        partitions.retain(|partition| partition.leader.is_some());
    }
    lookup.start_positions("`start`", start, &partitions).await
}
