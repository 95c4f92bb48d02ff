//! Which names of functions are the session's, and which are left to Spark's catalog.

use datafusion::execution::SessionState;
use tranche_common::job::Dialect;

use super::{name_clashes, system_time};
use crate::{QueryInput, functions};

/// DataFusion's planner reads these itself.
const PLANNED: [&str; 2] = ["unnest", "unnest_outer"];
/// DataFusion's that mean what Spark's do.
pub(crate) const ALIKE: [&str; 14] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "nth_value",
    "now",
    "current_timestamp",
    "current_date",
    "current_time",
    "uuid",
];

pub(super) fn is_taken(name: &str, session: &SessionState, input: &QueryInput) -> bool {
    let own = input
        .functions
        .scalar
        .iter()
        .flat_map(|own| own.aliases().iter().map(String::as_str).chain([own.name()]))
        .chain(input.functions.aggregate.iter().map(|own| own.name()));
    if own
        .chain(PLANNED)
        .chain(ALIKE)
        .chain([name_clashes::NAME, system_time::NAME])
        .any(|own| own.eq_ignore_ascii_case(name))
    {
        return true;
    }
    match input.dialect {
        Dialect::Spark => functions::added().any(|own| own.name() == name),
        Dialect::DataFusion => {
            session.scalar_functions().contains_key(name)
                || session.aggregate_functions().contains_key(name)
                || session.window_functions().contains_key(name)
                || session.higher_order_functions().contains_key(name)
        }
    }
}
