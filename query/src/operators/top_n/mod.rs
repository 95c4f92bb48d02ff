//! The first rows of each key, by `row_number()`, `rank()` or `dense_rank()` with a filter that bounds it. The filter
//! stays in the plan. Rows that tie in ORDER BY are numbered in the order of their other columns.
//!
//! | module | job |
//! |---|---|
//! | `bound` | finds the bound in the plan above |
//! | `top` | a key's first rows and their ranks |
//! | `store` | a batch's work |
//! | `diffs` | the same store for a source with `envelope = "diff"` |

mod bound;
mod diffs;
mod store;
mod top;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tranche_common::StateSignature;

pub(super) use self::diffs::SummedDiffs;
use self::store::TopStore;
use self::top::Cut;
pub(super) use self::top::Ranking;
use super::interface::{
    Claim, KeyedLayout, Operator, OperatorClock, OperatorPlanner, OperatorSite, OutputLayout, PlanContext,
    PlannedOperator, Port, ShuffleWriter, Store, Timing,
};
use super::over::{ChangingOver, call_in};
use super::shared::grouping::all_columns;
use super::shared::sets::{Buckets, ChangeWriter, Mark, SetsSpec, SortedRows};
use crate::error::SqlResult;
use crate::sql::changing::BUCKET_RANK;
use crate::sql::row_scope::RowScope;
use crate::sql::usage::columns_used;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(super) struct TopN(Arc<TopSpec>);

#[derive(Debug)]
struct TopSpec {
    port: Port,
    sets: Arc<SetsSpec>,
    has_buckets: bool,
    cut: Cut,
    /// No row ever leaves, so only the first are kept.
    only_appends: bool,
    /// From the keys, the values, and then each [`Ranking`].
    output: OutputLayout,
    signature: StateSignature,
}

impl OperatorPlanner for TopN {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let LogicalPlan::Window(window) = node else { return Ok(None) };
        let only_ranks = window.window_expr.iter().all(|call| Ranking::of(call).is_some());
        Ok((context.is_changelog() && only_ranks).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let LogicalPlan::Window(window) = site.node else {
            return internal_err!("{} has no OVER", site.node.display());
        };
        let (all, rankings) =
            (all_columns(&window.input), Vec::from_iter(window.window_expr.iter().filter_map(Ranking::of)));
        let bounds =
            (all.len()..).zip(&rankings).filter_map(|(column, &by)| Some((bound::of(&site, column)?, by, column)));
        let Some((most, by, bounded)) = bounds.min() else { return ChangingOver::plan(site, context) };
        let mut used = columns_used(site.above, &site.leaf.input);
        if !bound::is_read_otherwise(&site, bounded, most)? {
            used.remove(&bounded);
        }
        let is_read = |ranking: Ranking| {
            used.iter().any(|column| column.checked_sub(all.len()).map(|call| rankings[call]) == Some(ranking))
        };
        let cut = Cut { by, most, is_read: Ranking::ALL.map(is_read) };

        let call = &call_in(&window.window_expr[0])?.params;
        let mut rows = SortedRows::new(&window.input, &call.partition_by, &call.order_by)?;
        let has_buckets = matches!(&window.window_expr[0], Expr::Alias(alias) if alias.name == BUCKET_RANK);
        let mut place = |column: usize| usize::from(has_buckets) + rows.columns.place_for(all[column].clone());
        let mut sources = Vec::from_iter((0..all.len()).map(|column| used.contains(&column).then(|| place(column))));
        let first_rank = usize::from(has_buckets) + rows.columns.exprs().len();
        sources.extend(rankings.iter().map(|&ranking| Some(first_rank + ranking as usize)));

        let mark = if rankings.iter().all(|&of| of == Ranking::RowNumber) { Mark::Nothing } else { Mark::OrderLength };
        let (input, port, sets, signature) = rows.finish(&format!("top {most}"), mark, has_buckets)?;
        let output = OutputLayout::of_rows(&site.leaf.schema, sources, &site.leaf.lineage)?;
        let spec =
            TopSpec { port, sets, has_buckets, cut, only_appends: context.rows.only_appends(), output, signature };
        Ok(PlannedOperator::new(Arc::new(Self(Arc::new(spec))), vec![input], RowScope::Changes, false))
    }
}

impl Operator for TopN {
    fn ports(&self) -> &[Port] {
        std::slice::from_ref(&self.0.port)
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
        match self.0.only_appends {
            true => format!("each key's first {} rows for good", self.0.cut.most),
            false => "each row until it is taken back".to_owned(),
        }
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

    fn show_state(&self, logged: &RecordBatch, _: OperatorClock) -> SqlResult<RecordBatch> {
        self.0.sets.show(&[""], logged)
    }

    fn writer(&self, _: u32, _: OperatorClock) -> Box<dyn ShuffleWriter> {
        Box::new(ChangeWriter::new(&self.0.port, self.0.has_buckets.then_some(Buckets::OneEach)))
    }

    fn store(&self) -> SqlResult<Box<dyn Store>> {
        Ok(Box::new(TopStore::new(&self.0)?))
    }
}
