//! Which of a job's drivers is the active one. The election decides only when to take over: the journal makes a
//! takeover safe.

mod candidate;
mod probe;

pub(crate) use self::candidate::{Candidate, Takeover};
pub(crate) use self::probe::DriverProbe;
