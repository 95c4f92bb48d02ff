//! A source with `envelope = "diff"`. Its partitions are read in no order, so a row may be taken back before it is
//! given, and a key may have two rows for a moment. Only what is there comes out, and one row for each primary key.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use tranche_common::change;
use tranche_common::job::Envelope;

use super::top::{Cut, Ranking};
use super::{TopN, TopSpec};
use crate::error::SqlResult;
use crate::operators::interface::{Claim, OperatorPlanner, OperatorSite, OutputLayout, PlanContext, PlannedOperator};
use crate::operators::shared::change_source::ChangeSource;
use crate::operators::shared::grouping::with_last_column;
use crate::operators::shared::sets::{Mark, SortedRows};
use crate::sql::row_scope::RowScope;
use crate::sql::usage::columns_used;

pub(crate) struct SummedDiffs;

impl OperatorPlanner for SummedDiffs {
    fn claim(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<Claim>> {
        let source = ChangeSource::of(node, context)?;
        Ok(source.is_some_and(|source| source.changes.envelope == Envelope::Diff).then_some(Claim::Required))
    }

    fn plan(site: OperatorSite, context: &PlanContext) -> SqlResult<PlannedOperator> {
        let (source, used) =
            (ChangeSource::of_claimed(site.node, context)?, columns_used(site.above, &site.leaf.input));
        let column = |place: usize| source.column(site.node.schema().field(place).name());
        let (keys, most): (Vec<Expr>, i64) = match &source.changes.primary_key[..] {
            [] => {
                let is_flat = |place: &&usize| !site.leaf.schema.field(**place).data_type().is_nested();
                (used.iter().filter(is_flat).map(|&place| column(place)).collect(), i64::MAX)
            }
            names => (names.iter().map(|name| source.column(name)).collect(), 1),
        };
        let mut rows = SortedRows::new(&source.records, &keys, &[])?;
        let width = site.leaf.schema.fields().len();
        let sources =
            (0..width).map(|place| used.contains(&place).then(|| rows.columns.place_for(column(place)))).collect();
        let (input, port, sets, signature) = rows.finish(&format!("rows of {}", source.name), Mark::Nothing, false)?;

        let output = OutputLayout::of_rows(&site.leaf.schema, sources, &site.leaf.lineage)?;
        let cut = Cut { by: Ranking::RowNumber, most, is_read: [false; 3] };
        let spec = TopSpec { port, sets, has_buckets: false, cut, only_appends: false, output, signature };
        let input = with_last_column(input, source.column(change::DIFF))?;
        Ok(PlannedOperator::new(Arc::new(TopN(Arc::new(spec))), vec![input], RowScope::Changes, false))
    }
}
