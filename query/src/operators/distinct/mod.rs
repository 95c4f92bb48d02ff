//! DISTINCT, DISTINCT ON, and GROUP BY with no aggregate and no window: each key's first row passes at once.

mod expiry;
mod timed;
mod untimed;
mod writer;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use tranche_common::StateSignature;
use tranche_common::job::Mode;

use self::expiry::Expiry;
use self::timed::TimedStore;
use self::untimed::UntimedStore;
use self::writer::DistinctWriter;
use super::interface::{
    Claim, KeyedLayout, Label, Leading, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout,
    PlanContext, PlannedOperator, Port, ShuffleWriter, Store, Timing, for_ttl,
};
use super::shared::accumulators::GroupBy;
use super::shared::grouping::{Grouping, InputColumns, is_same};
use super::shared::groups::ExpiringGroups;
use crate::error::{SqlResult, refusal};
use crate::sql::window_call::span;

#[derive(Debug)]
pub(super) struct Deduplicate {
    /// A grouping with no aggregates.
    group_by: Arc<GroupBy>,
    /// Absent if the rows have no time that the watermark follows. Keys then expire by `ttl` alone.
    expiry: Option<Expiry>,
    /// In microseconds of batch time.
    ttl: Option<i64>,
    /// Rows cross the shuffle as they are.
    port: Port,
    log: KeyedLayout,
}

impl OperatorPlanner for Deduplicate {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let Some(grouping) = Grouping::of(node)? else { return Ok(None) };
        let has_only_keys = grouping.aggregates.is_empty() && grouping.window_key().is_none();
        let keeps_first_rows = match context.input.mode {
            Mode::PerBatch => false,
            Mode::Complete => grouping.is_distinct_on(),
            Mode::Append | Mode::Update => has_only_keys,
            Mode::Changelog => has_only_keys && context.rows.only_appends(),
        };
        Ok((keeps_first_rows && grouping.needs_operator(context)?).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let grouping = Grouping::of_claimed(site.node)?;
        grouping.check_can_be_state()?;
        let selected = selected_columns(&grouping)?;
        let (time, expiry) = Expiry::of(&grouping, context)?.unzip();
        let mut columns = grouping.input_columns(time.as_ref(), None)?;
        let output = output_layout(&grouping, selected, &mut columns, &site.leaf.schema)?;
        let keys = columns.key_fields();
        let (plan, input) = columns.project()?;
        let port = Port { input: input.clone(), parcel: input.clone() };
        let group_by = Arc::new(GroupBy { keys, aggregations: Vec::new(), input, output });
        let log = match &expiry {
            Some(expiry) => {
                expiry.warn_of_no_reach();
                TimedStore::log_layout(&group_by)
            }
            None => ExpiringGroups::log_layout(&group_by),
        };
        let uses_ttl = expiry.as_ref().is_none_or(|expiry| expiry.reach.is_some());
        let operator = Arc::new(Self { group_by, expiry, ttl: context.ttl(), port, log });
        Ok(PlannedOperator::new(operator, vec![plan], context.rows, uses_ttl))
    }
}

impl Operator for Deduplicate {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.port)
    }

    fn output(&self) -> &OutputLayout {
        &self.group_by.output
    }

    fn logs(&self) -> &[KeyedLayout] {
        std::slice::from_ref(&self.log)
    }

    fn retention(&self) -> String {
        match &self.expiry {
            Some(Expiry { reach: Some(reach @ 1..), description, .. }) => {
                format!("each key {description} by {}", span(*reach))
            }
            Some(Expiry { description, .. }) => format!("each key {description}"),
            None => format!("each key {}", for_ttl(self.ttl)),
        }
    }

    fn signature(&self) -> StateSignature {
        self.group_by.signature("distinct on", self.expiry.as_ref().map(|expiry| expiry.description.clone()))
    }

    fn describe_shuffle(&self) -> &'static str {
        "shuffle by key"
    }

    fn picks_by_order(&self) -> bool {
        true
    }

    fn timing(&self) -> Option<Timing> {
        self.expiry.as_ref().map(|expiry| expiry.timing)
    }

    fn alive_after(&self, clock: OperatorClock) -> Option<(Leading, i64)> {
        ExpiringGroups::alive_after(self.ttl.filter(|_| self.expiry.is_none()), clock)
    }

    fn writer(&self, _: u32, clock: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(DistinctWriter::new(&self.port.input, self.expiry.as_ref().map(|expiry| expiry.shift), clock))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(match &self.expiry {
            Some(Expiry { reach, .. }) => {
                Box::new(TimedStore::new(&self.group_by, &self.log, reach.unwrap_or(0).unsigned_abs())?)
            }
            None => Box::new(UntimedStore::new(&self.group_by, &self.log, self.ttl)?),
        })
    }
}

/// The columns of the rows that pass.
fn selected_columns<'a>(grouping: &'a Grouping) -> SqlResult<&'a [Expr]> {
    match grouping.node {
        LogicalPlan::Distinct(Distinct::On(node)) if node.sort_expr.is_some() => {
            let reason = "DISTINCT ON keeps the first row to arrive, so it cannot follow an ORDER BY on a stream";
            let remedy = "remove ORDER BY; or set mode = \"changelog\"; or GROUP BY the key with first_value(x ORDER BY \
                          ...) and mode = \"update\"";
            Err(refusal("order", reason, remedy))
        }
        LogicalPlan::Distinct(Distinct::On(node)) => Ok(&node.select_expr),
        _ => Ok(&grouping.keys),
    }
}

/// Adds `selected` to the input, from which the output is taken. A key that DISTINCT ON does not select follows them in
/// the output, so that an error can name it.
fn output_layout(
    grouping: &Grouping,
    selected: &[Expr],
    columns: &mut InputColumns,
    schema: &SchemaRef,
) -> SqlResult<OutputLayout> {
    let mut sources: Vec<usize> = selected.iter().map(|column| columns.add(column.clone())).collect();
    let (mut schema, mut labels) = (schema.as_ref().clone(), Vec::new());
    for key in columns.keys() {
        let column = selected.iter().position(|column| is_same(column, key.expr)).unwrap_or_else(|| {
            schema.fields = schema.fields.iter().cloned().chain([key.field.clone().into()]).collect();
            sources.push(key.column);
            sources.len() - 1
        });
        labels.push(Label { name: grouping.label(key.expr)?, column });
    }
    Ok(OutputLayout::new(Arc::new(schema), sources, labels))
}
