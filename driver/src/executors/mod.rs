//! The driver's end of its executors' streams.

mod roster;
mod service;

pub(crate) use self::roster::{Offer, Roster};
pub(crate) use self::service::{Calls, Server};
