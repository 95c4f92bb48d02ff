//! The operators that have a shuffle in their middle, a folder each.
//!
//! To add one, implement [`Operator`] in a new folder and put it in [`OPERATORS`]. The code that cuts a plan and runs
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
mod over;
mod session;
mod shared;
mod window;

use datafusion::logical_expr::LogicalPlan;

use self::interface::{Claim, Operator, OperatorSite, PlanContext, PlannedOperator};
pub(crate) use self::session::deferred_bounds_refusal;
pub(crate) use self::shared::accumulators::picks_by_order;
pub(crate) use self::shared::grouping::watermark_base;
pub(crate) use self::shared::sums::with_exact_sums;
use crate::error::SqlResult;

/// The first to claim a node of the plan runs it, so the more general ones come last.
const OPERATORS: &[OperatorFactory] = &[
    OperatorFactory::of::<join::StreamJoin>(),
    OperatorFactory::of::<over::OverTime>(),
    OperatorFactory::of::<session::SessionAggregate>(),
    OperatorFactory::of::<window::WindowAggregate>(),
    OperatorFactory::of::<distinct::Deduplicate>(),
    OperatorFactory::of::<aggregate::GroupAggregate>(),
];

/// The functions of an [`Operator`] that are called before there is one.
pub(crate) struct OperatorFactory {
    claim: fn(&LogicalPlan, &PlanContext) -> SqlResult<Option<Claim>>,
    pub plan: fn(OperatorSite, &PlanContext) -> SqlResult<PlannedOperator>,
}

impl OperatorFactory {
    const fn of<O: Operator>() -> Self {
        Self { claim: O::claim, plan: O::plan }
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
