//! What the planner, the runners and a lane's state know of an operator.

mod carries;
mod clock;
mod layout;
mod operator;
mod output;
mod store;
mod writer;

pub(crate) use self::carries::{carry_field, from_stored, to_stored};
pub(crate) use self::clock::{OperatorClock, Timing};
pub(crate) use self::layout::{INPUT_TIME, KeyedLayout, KeyedRows, Leading, Port};
pub(crate) use self::operator::{Claim, Operator, OperatorSite, PlanContext, PlannedOperator, for_ttl};
pub(crate) use self::output::{Label, OutputLayout, shortened};
pub(crate) use self::store::{Parcels, Store, StoreContext};
pub(crate) use self::writer::{Shuffle, ShuffleWriter};
