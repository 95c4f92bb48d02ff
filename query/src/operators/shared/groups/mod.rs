//! Tables of groups: an index that numbers keys, and accumulators that hold a running result for each number.

mod distinct_counts;
mod expiring;
mod pre_aggregate;
mod table;

pub(crate) use self::distinct_counts::DistinctCounts;
pub(crate) use self::expiring::{ExpiringGroups, SEEN, STARTS_OVER};
pub(crate) use self::pre_aggregate::{PartialResults, PreAggregator};
pub(crate) use self::table::Groups;
