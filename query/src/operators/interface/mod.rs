//! What the planner, the runners and a lane's state know of an operator.

mod allowance;
mod carries;
mod clock;
mod layout;
mod operator;
mod output;
mod shown;
mod store;
mod value_sets;
pub(crate) mod weights;
mod writer;

pub(crate) use self::allowance::Allowance;
pub(crate) use self::carries::{carry_field, from_stored, is_carry, to_stored};
pub(crate) use self::clock::{OperatorClock, Timing};
pub(crate) use self::layout::{INPUT_TIME, KeyedLayout, KeyedRows, Leading, Port};
pub(crate) use self::operator::{
    Claim, Operator, OperatorPlanner, OperatorSite, PlanContext, PlannedOperator, Reads, for_ttl,
};
pub(crate) use self::output::{Label, OutputLayout, shortened};
pub(crate) use self::shown::{shown_rows, shown_schema};
pub(crate) use self::store::{Parcels, Produced, Store, StoreContext};
pub(crate) use self::value_sets::ValueSets;
pub(crate) use self::writer::{Shuffle, ShuffleWriter};
