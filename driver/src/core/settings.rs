//! What a core is started with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{
    EventTime, Job, Mode, OnDataLoss, Order, PerPartition, Publishing, Rate, Schedule, SinkSettings, Subscription,
};
use tranche_common::{BatchPlan, Epoch, Error, OutputId, Partition, QueryOutline, QueryShape, Result};

use super::checkpoint::{Checkpoint, Definition};

#[derive(Clone, Debug)]
pub struct Setup {
    pub settings: Settings,
    /// This driver's epoch, whose entry is already in the journal.
    pub epoch: Epoch,
    /// The journal's latest, which must be durable. For a new job, [`Checkpoint::first`].
    pub checkpoint: Checkpoint,
    /// What the job file says now.
    pub definition: Definition,
    /// A batch is pending under other SQL or settings, which can still be planned, and executors are assigned those
    /// until [`super::Command::AssignCurrentSql`]. Otherwise such a batch is settled.
    pub assigns_earlier_sql: bool,
    pub goal: Goal,
    /// The first batch waits for this many.
    pub min_executors: usize,
    pub reset_state: bool,
    pub keep_state: bool,
    /// This driver wrote the job's first entry. A checkpoint that was rolled back to that entry looks the same.
    pub has_created_job: bool,
}

/// When the core stops by itself. A job whose sources all have an `end` also stops there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    Stopped,
    CaughtUp,
    Drained,
    /// The goal of `seek`: fence, publish, settle what is pending, and stop. It needs no executor and no poll. After a
    /// clean stop, [`super::Core::checkpoint`] has nothing pending, and the caller may change it and append it.
    Settled,
}

/// The part of a job file that the core acts on.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub name: String,
    pub interval: Duration,
    pub order: Order,
    pub rate: Rate,
    pub schedule: Schedule,
    pub sources: BTreeMap<String, Arc<SourceSettings>>,
    /// Each joined table's `refresh`.
    pub tables: BTreeMap<String, Option<Duration>>,
    /// Only the outputs that the job gives a sink.
    pub outputs: BTreeMap<OutputId, OutputSettings>,
    pub outline: QueryOutline,
}

#[derive(Clone, Debug, Default)]
pub struct OutputSettings {
    pub sink_type: &'static str,
    pub mode: Mode,
    pub publishing: Option<Publishing>,
    pub takes_any_repeat: bool,
}

#[derive(Clone, Debug)]
pub struct SourceSettings {
    pub subscription: Subscription,
    pub event_time: Option<EventTime>,
    pub on_data_loss: OnDataLoss,
    pub max_rates: PerPartition<u64>,
    pub hosts: PerPartition<String>,
}

impl Settings {
    pub fn new(job: &Job, outline: &QueryOutline) -> Self {
        let sources = job.sources.iter().map(|(name, source)| {
            let settings = SourceSettings {
                subscription: source.subscription.clone(),
                event_time: source.event_time.clone(),
                on_data_loss: source.on_data_loss,
                max_rates: source.max_rates.clone(),
                hosts: source.hosts.clone(),
            };
            (name.clone(), Arc::new(settings))
        });
        let outputs = job.outputs.iter().map(|(&output, sink)| {
            let &SinkSettings { type_name: sink_type, publishing, takes_any_repeat, .. } = sink;
            (output, OutputSettings { sink_type, mode: job.mode_of(output), publishing, takes_any_repeat })
        });
        Self {
            name: job.name.clone(),
            outputs: outputs.collect(),
            interval: job.interval,
            order: job.order,
            rate: job.rate.clone(),
            schedule: job.schedule.clone(),
            sources: sources.collect(),
            tables: job.tables.iter().map(|(name, table)| (name.clone(), table.refresh)).collect(),
            outline: outline.clone(),
        }
    }

    /// Refuses settings that cannot hold for this query. Call it before a first start writes anything.
    pub fn check(&self, shape: &QueryShape) -> Result<()> {
        let key = match (self.schedule.min_tasks, self.schedule.max_task_records) {
            (Some(_), _) => "min_tasks",
            (_, Some(_)) => "max_task_records",
            _ => return Ok(()),
        };
        if self.may_split(shape) {
            Ok(())
        } else if !shape.topology.has_shuffle()
            || shape.topology.results().any(|(_, stage)| shape.topology.reads_kafka(stage))
        {
            Err(Error::bad_job(format!("{key} splits a partition among lanes, which would break its order"))
                .remedy(format!("set order = \"key\" or order = \"none\", or remove {key}")))
        } else {
            Err(Error::bad_job(format!("{key} splits a partition among lanes, but the query depends on its order"))
                .remedy(format!("set order = \"none\" if any order will do, or remove {key}")))
        }
    }

    pub(super) fn may_split(&self, shape: &QueryShape) -> bool {
        match self.order {
            Order::None => true,
            _ if !shape.topology.has_shuffle() => false,
            // The shuffle by Kafka key puts the pieces back in order.
            Order::Key if !shape.is_stateful() && self.outputs.values().all(|output| output.mode != Mode::PerBatch) => {
                true
            }
            Order::Key | Order::Partition => !shape.keeps_order,
        }
    }

    /// Whether a driver may read again what an earlier one did, under other plans.
    pub(super) fn needs_no_plan(&self, definition: &Definition) -> bool {
        let is_free = |id| self.outputs.get(id).is_some_and(|of| of.takes_any_repeat && of.mode != Mode::PerBatch);
        !definition.shape.is_stateful() && self.tables.is_empty() && definition.outputs.keys().all(is_free)
    }

    pub(super) fn has_sources_of(&self, plan: &BatchPlan) -> bool {
        plan.tasks().all(|(_, task)| self.sources.contains_key(&*task.partition.source))
    }

    /// The source that reads `partition`, if the job still does.
    pub(super) fn source_of(&self, partition: &Partition) -> Option<&Arc<SourceSettings>> {
        self.sources
            .get(&*partition.source)
            .filter(|source| source.subscription.includes(&partition.topic, partition.index))
    }
}

pub(super) fn for_partition<'a, T>(table: &'a PerPartition<T>, partition: &Partition) -> Option<&'a T> {
    table.get(&*partition.topic)?.get(&partition.index)
}
