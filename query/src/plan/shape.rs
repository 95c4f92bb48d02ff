//! What the driver is told of a plan.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use arrow::datatypes::SchemaRef;
use tranche_common::job::{Mode, Order};
use tranche_common::{Partitioning, QueryPart, QueryShape, StageShape};
use xxhash_rust::xxh3::xxh3_64;

use super::stages::{Spread, Stage, StageReceiver, Stages};
use crate::error::{SqlResult, refusal};
use crate::input::{OutputInput, QueryInput};
use crate::operators::interface::Timing;
use crate::sql::lineage::TimeBase;

/// `parts` has the stages that each of `outputs` would have alone, if there are several.
pub(super) fn of_job(outputs: &[OutputInput], stages: &Stages, parts: &[Stages]) -> QueryShape {
    let place = |own: &Stage| stages.iter().find(|stage| stage.node == own.node).expect("the job has every node").id;
    let part = |(output, part): (&OutputInput, &Stages)| {
        (output.id, QueryPart { shape: shape(&output.input, part), stages: part.iter().map(place).collect() })
    };
    let mut job = shape(&outputs[0].input, stages);
    job.parts = outputs.iter().zip(parts).map(part).collect();
    for (output, part) in &job.parts {
        job.fingerprint =
            xxh3_64(format!("{:?}", (job.fingerprint, output, part.shape.fingerprint, &part.stages)).as_bytes());
    }
    job
}

/// Refuses `part` if it needs another watermark than one of the `earlier` parts of `outputs`.
pub(super) fn check_one_watermark(outputs: &[OutputInput], earlier: &[Stages], part: &Stages) -> SqlResult<()> {
    let is_on_now = |stages: &Stages| timings(stages).filter_map(|of| Some(of.base? == TimeBase::Batch)).max();
    let differs = |other: &Stages| is_on_now(other).zip(is_on_now(part)).is_some_and(|(theirs, own)| theirs != own);
    let Some(place) = earlier.iter().position(differs) else { return Ok(()) };
    let name = outputs[place].name;
    let reason =
        format!("a job has one watermark, but of this output and the {name}, one is on now() and one on event time");
    Err(refusal("", reason, "use one kind of time in both, or give one a job of its own"))
}

fn timings(stages: &Stages) -> impl Iterator<Item = Timing> {
    stages.iter().filter_map(|stage| stage.stateful_operator()?.timing())
}

fn shape(input: &QueryInput, stages: &Stages) -> QueryShape {
    let topology = stages.topology();
    QueryShape {
        fingerprint: fingerprint(input, stages),
        stages: stages.iter().map(stage_shape).collect(),
        waits_for_watermark: timings(stages).any(|timing| timing.waits_for_watermark),
        on_batch_time: timings(stages).any(|timing| timing.base == Some(TimeBase::Batch)),
        // Shuffled rows are merged in the order they were read, however their ranges were split.
        keeps_order: topology.results().any(|(_, stage)| topology.reads_kafka(stage))
            && input.order == Order::Partition,
        topology,
        parts: BTreeMap::new(),
    }
}

fn stage_shape(stage: &Stage) -> StageShape {
    let stateless = |partitioning, shuffled_by| StageShape { partitioning, state: None, shuffled_by };
    if let Some(signature) = stage.signature.clone() {
        let partitioning = if signature.keys.is_empty() { Partitioning::Single } else { Partitioning::Keyed };
        return match stage.stateful_operator() {
            Some(_) => StageShape { partitioning, state: Some(signature), shuffled_by: None },
            None => stateless(partitioning, Some(signature.window.into_iter().chain(signature.keys).collect())),
        };
    }
    match &stage.receiver {
        StageReceiver::Kafka => stateless(Partitioning::Ranges, None),
        StageReceiver::InOrder { spread: Spread::ByKafkaKey, .. } => {
            stateless(Partitioning::Keyed, Some(vec!["the Kafka key".to_owned()]))
        }
        StageReceiver::InOrder { spread: Spread::ByValues { meanings, .. }, .. } => {
            stateless(Partitioning::Keyed, Some(meanings.clone()))
        }
        StageReceiver::Operator(_) | StageReceiver::Gathered { .. } => stateless(Partitioning::Single, None),
    }
}

fn fingerprint(input: &QueryInput, stages: &Stages) -> u64 {
    let mut text =
        format!("{:?}", (input.in_context(&input.sql), input.mode, input.order, input.shards, input.state_ttl));
    if input.mode == Mode::Changelog {
        let _ = write!(text, "{:?}", input.sink_key);
    }
    let sources = input.sources.iter().map(|source| (&source.name, &source.schema, source.event_time.as_ref()));
    let tables = input.tables.iter().map(|(name, schema)| (name, schema, None));
    let mut add_columns = |name: &dyn fmt::Debug, schema: &SchemaRef| {
        let columns =
            schema.fields().iter().map(|field| (field.name(), field.data_type().to_string(), field.is_nullable()));
        let _ = write!(text, "{name:?}{:?}", columns.collect::<Vec<_>>());
    };
    sources.chain(tables).for_each(|(name, schema, event_time)| add_columns(&(name, event_time), schema));
    for stage in stages.iter() {
        let sent = stage.routes.iter().map(|route| route.branch.schema.clone());
        stage.channels().into_iter().chain(sent).for_each(|schema| add_columns(&stage.id.index(), &schema));
    }
    xxh3_64(text.as_bytes())
}
