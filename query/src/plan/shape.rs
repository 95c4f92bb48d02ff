//! What the driver is told of a plan.

use std::fmt::{self, Write};

use arrow::datatypes::SchemaRef;
use tranche_common::job::{Mode, Order};
use tranche_common::{Partitioning, QueryShape, StageShape};
use xxhash_rust::xxh3::xxh3_64;

use super::stages::{Spread, Stage, StageReceiver, Stages};
use crate::input::QueryInput;
use crate::sql::lineage::TimeBase;

pub(super) fn shape(input: &QueryInput, stages: &Stages) -> QueryShape {
    let timings = || stages.iter().filter_map(|stage| stage.stateful_operator()?.timing());
    let topology = stages.topology();
    QueryShape {
        fingerprint: fingerprint(input, stages),
        stages: stages.iter().map(stage_shape).collect(),
        waits_for_watermark: timings().any(|timing| timing.waits_for_watermark),
        on_batch_time: timings().any(|timing| timing.base == Some(TimeBase::Batch)),
        // Shuffled rows are merged in the order they were read, however their ranges were split.
        keeps_order: !topology.has_shuffle() && input.order == Order::Partition,
        topology,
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
    let mut text = format!("{:?}", (&input.sql, input.mode, input.order, input.shards, input.state_ttl));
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
