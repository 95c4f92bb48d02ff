//! Moves rows from the lanes of one stage to the lanes of the next.
//!
//! - A receiving lane sees one complete attempt of each upstream lane, or nothing of that lane.
//! - It sees rows ordered by sequence, then sending lane, then the order sent, however they arrived.
//! - Receiving needs no slot and no order, and never waits for the receiving lane.

mod delivery;
mod inbox;
mod outbox;
mod service;
#[cfg(test)]
mod tests;

pub use inbox::{Claim, Inboxes};
pub use outbox::{Outbox, Peers};
pub use service::serve;
