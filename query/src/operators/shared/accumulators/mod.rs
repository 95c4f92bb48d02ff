//! Aggregate functions: how each is planned, the columns of its partial results, and the accumulators that run it.

mod aggregation;
mod failures;
mod group_by;
mod grouped;
mod single;
mod state_types;

pub(crate) use self::aggregation::{AccumulatorUse, Aggregation, lowered, picks_by_order};
pub(crate) use self::failures::{AggregateResults, with_key};
pub(crate) use self::group_by::GroupBy;
pub(crate) use self::grouped::Accumulators;
pub(crate) use self::single::{absorb, single_accumulator};
