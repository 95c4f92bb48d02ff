//! A join in `changelog` mode whose inputs change, or whose rows come out alone until they find a match.

mod store;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use tranche_common::StateSignature;

use self::store::ChangingStore;
use super::columns::{JoinColumns, gives_matched, gives_unmatched};
use super::condition::Condition;
use super::refusals;
use super::spec::{LEFT, PairFilter, RIGHT};
use crate::error::{SqlResult, refusal};
use crate::operators::interface::{
    Claim, KeyedLayout, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing, shown_schema,
};
use crate::operators::shared::grouping::project_input;
use crate::operators::shared::sets::{Buckets, ChangeWriter, Mark, RowCodec, SetsSpec, bucket_key};
use crate::sql::dependencies::Dependencies;
use crate::sql::flow::{joins_streams, sources_of};
use crate::sql::row_scope::RowScope;

/// Each side's rows. Then, if ON has more than keys, how many pairs each of those rows is in.
static LOGS: [[Leading; 1]; 4] = [
    [Leading::Number("left_copies")],
    [Leading::Number("right_copies")],
    [Leading::Number("left_pairs")],
    [Leading::Number("right_pairs")],
];
/// The first log of pairs.
const PAIRS: usize = 2;
const SIDES: [&str; 2] = ["left", "right"];

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct ChangingJoin(Arc<ChangingSpec>);

#[derive(Debug)]
struct ChangingSpec {
    ports: [Port; 2],
    sets: Arc<SetsSpec>,
    /// For each key, whether it is compared by IS NOT DISTINCT FROM.
    nulls_match: Vec<bool>,
    /// By side, if the join has no equality.
    buckets: [Option<Buckets>; 2],
    gives_pairs: bool,
    /// By side, whether a row comes out alone while it has no match, and while it has one.
    gives_alone: [[bool; 2]; 2],
    rest: Option<PairFilter>,
    output: OutputLayout,
    signature: StateSignature,
}

impl OperatorPlanner for ChangingJoin {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let is_lateral = node.inputs().iter().any(|input| matches!(input, LogicalPlan::Subquery(_)));
        if !context.is_changelog() || !joins_streams(node) || is_lateral {
            return Ok(None);
        }
        let condition = Condition::of(node)?;
        let has_final_rows = context.rows.only_appends()
            && [LEFT, RIGHT].into_iter().all(|side| !gives_unmatched(condition.kind, side))
            && (!condition.keys.is_empty() || condition.bounds.iter().all(Option::is_some));
        Ok((!condition.is_as_of && !has_final_rows).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let condition = Condition::without_bounds(site.node)?;
        refusals::check_rest(&condition)?;
        let gives_alone =
            [LEFT, RIGHT].map(|side| [gives_unmatched(condition.kind, side), gives_matched(condition.kind, side)]);
        let columns = JoinColumns::of(condition, &site)?;
        let (keys, (filter, rest)) = (columns.keys()?, columns.filter_and_rest());
        let buckets = if keys.is_empty() { buckets(&columns, gives_alone)? } else { [None; 2] };
        let key_fields =
            Vec::from_iter(keys.iter().map(|key| key.field.clone()).chain(buckets[LEFT].map(|_| bucket_key())));

        let logs = 0..if rest.is_some() { LOGS.len() } else { PAIRS };
        let layout = |log: usize| KeyedLayout::new(&LOGS[log], &key_fields, columns.values[log % 2].iter().cloned());
        let codec =
            |log: usize| RowCodec::new(columns.values[log % 2].iter().map(Field::data_type), &[], Mark::Nothing);
        let sets = SetsSpec {
            keys: key_fields.clone(),
            logs: logs.clone().map(layout).collect(),
            codecs: logs.map(codec).collect::<SqlResult<_>>()?,
        };
        let input = |side: usize| {
            project_input(columns.condition.inputs[side], columns.keys_and_values(side, &keys), false, keys.len())
        };
        let ((left, left_input), (right, right_input)) = (input(LEFT)?, input(RIGHT)?);
        let (signature, (output, lineage)) =
            (columns.signature(&key_fields, Vec::new(), rest.as_ref())?, columns.output(&site)?);
        let spec = ChangingSpec {
            ports: [
                Port { input: left_input.weighted(), parcel: layout(LEFT) },
                Port { input: right_input.weighted(), parcel: layout(RIGHT) },
            ],
            sets: Arc::new(sets),
            nulls_match: keys.iter().map(|key| key.nulls_match).collect(),
            buckets,
            gives_pairs: columns.gives_pairs(),
            gives_alone,
            rest: rest.map(|rest| columns.pair_filter(rest, context)).transpose()?,
            output,
            signature: StateSignature { operator: format!("changing {}", signature.operator), ..signature },
        };
        let operator =
            PlannedOperator::new(Arc::new(Self(Arc::new(spec))), vec![left, right], RowScope::Changes, false);
        Ok(PlannedOperator { lineage: Some(lineage), filter, ..operator })
    }
}

/// With no equality, one side must have few rows. The other is spread, and each bucket of it meets all of the few.
fn buckets(columns: &JoinColumns, gives_alone: [[bool; 2]; 2]) -> SqlResult<[Option<Buckets>; 2]> {
    let has_few_rows = [LEFT, RIGHT].map(|side| {
        let input = columns.condition.inputs[side];
        let flags =
            (0..input.schema().fields().len()).filter(|&at| *input.schema().field(at).data_type() == DataType::Boolean);
        columns.values[side].is_empty() || Dependencies::of(input).is_key(flags)
    });
    let is_small = |side: usize| has_few_rows[side] || sources_of(columns.condition.inputs[side]).is_empty();
    if !is_small(LEFT) && !is_small(RIGHT) {
        let reason =
            "this join or subquery has no equality, so each change would be compared with every row of the other side";
        return Err(refusal(
            "join",
            reason,
            "add one, such as a.k = b.k, or compare with one row, such as (SELECT max(x) FROM b)",
        ));
    }
    let is_copied = |side: usize| has_few_rows[side] && !is_small(1 - side) && gives_alone[side] == [false; 2];
    Ok([LEFT, RIGHT].map(|side| match (is_copied(side), is_copied(1 - side)) {
        (true, _) => Some(Buckets::All),
        (_, is_spread) => is_spread.then_some(Buckets::OneEach),
    }))
}

impl Operator for ChangingJoin {
    fn ports(&self) -> &[Port] {
        &self.0.ports
    }

    fn output(&self) -> &OutputLayout {
        &self.0.output
    }

    fn gives_weights(&self) -> bool {
        true
    }

    fn logs(&self) -> &[KeyedLayout] {
        &self.0.sets.logs
    }

    fn retention(&self) -> String {
        "each row of both sides for good, unless it is taken back".to_owned()
    }

    fn signature(&self) -> StateSignature {
        self.0.signature.clone()
    }

    fn describe_shuffle(&self) -> &'static str {
        if self.0.sets.keys.is_empty() { "gather" } else { "shuffle by key" }
    }

    fn timing(&self) -> Option<Timing> {
        None
    }

    fn shown_schema(&self) -> Option<SchemaRef> {
        Some(shown_schema(&self.0.sets.named(&SIDES)))
    }

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        let has_rows = self.0.sets.logs[..PAIRS].iter().any(|log| log.leads(logged));
        self.0.sets.show(&SIDES, &logged.slice(0, if has_rows { logged.num_rows() } else { 0 }))
    }

    fn writer(&self, port: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(ChangeWriter::new(&self.0.ports[port as usize], self.0.buckets[port as usize]))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(ChangingStore::new(&self.0)?))
    }
}
