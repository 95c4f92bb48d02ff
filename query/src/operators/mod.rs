//! The operators that have a shuffle in their middle, a folder each.
//!
//! To add one, implement `Operator` and [`OperatorPlanner`] in a new folder and put it in [`OPERATORS`]. The code that cuts a plan and runs
//! its stages does not know which operator it deals with. `interface` has the trait and its types, and `shared` the
//! parts that several operators are built from.
//!
//! Syntax lives in `sql`, which runs before any operator is chosen: `window_tables` parses `tumble(...)`, `hop(...)`
//! and `session(...)`, and `window_call` holds their arguments and their text in a state's signature. Remedies in
//! `sql` and `rules` also suggest these functions by name.

mod aggregate;
mod distinct;
pub(crate) mod interface;
mod join;
mod last_row;
mod net;
mod over;
mod session;
mod shared;
mod table_rows;
mod top_n;
mod window;

use datafusion::logical_expr::LogicalPlan;

use self::interface::{Claim, OperatorPlanner, OperatorSite, PlanContext, PlannedOperator};
pub(crate) use self::net::net_changes;
pub(crate) use self::session::deferred_bounds_refusal;
pub(crate) use self::shared::accumulators::picks_by_order;
pub(crate) use self::shared::grouping::watermark_base;
pub(crate) use self::shared::sums::with_exact_sums;
use crate::error::SqlResult;

/// The first to claim a node of the plan runs it, so the more general ones come last.
const OPERATORS: &[OperatorFactory] = &[
    OperatorFactory::of::<last_row::LastRow>(),
    OperatorFactory::of::<top_n::SummedDiffs>(),
    OperatorFactory::of::<join::ChangingJoin>(),
    OperatorFactory::of::<join::StreamJoin>(),
    OperatorFactory::of::<top_n::TopN>(),
    OperatorFactory::of::<over::ChangingOver>(),
    OperatorFactory::of::<over::OverTime>(),
    OperatorFactory::of::<session::SessionAggregate>(),
    OperatorFactory::of::<window::WindowAggregate>(),
    OperatorFactory::of::<distinct::Deduplicate>(),
    OperatorFactory::of::<aggregate::ChangingAggregate>(),
    OperatorFactory::of::<aggregate::GroupAggregate>(),
];
/// It claims no node, but an input of one.
const TABLE_ROWS: &OperatorFactory = &OperatorFactory { claim: |_, _| Ok(None), plan: table_rows::plan };

/// The functions of an [`OperatorPlanner`].
pub(crate) struct OperatorFactory {
    claim: fn(&LogicalPlan, &PlanContext) -> SqlResult<Option<Claim>>,
    pub plan: fn(OperatorSite, &PlanContext) -> SqlResult<PlannedOperator>,
}

impl OperatorFactory {
    const fn of<O: OperatorPlanner>() -> Self {
        Self { claim: O::claim, plan: O::plan }
    }

    /// An input of `node` that reads only tables and must come as changes, and what makes it so.
    pub fn for_table_of(node: &LogicalPlan) -> Option<(&LogicalPlan, &'static Self)> {
        table_rows::table_of(node).map(|table| (table, TABLE_ROWS))
    }

    /// Absent if no operator is needed for `node`.
    pub fn claiming(node: &LogicalPlan, context: &PlanContext) -> SqlResult<Option<(&'static Self, Claim)>> {
        for factory in OPERATORS {
            if let Some(claim) = (factory.claim)(node, context)? {
                return Ok(Some((factory, claim)));
            }
        }
        Ok(None)
    }
}
