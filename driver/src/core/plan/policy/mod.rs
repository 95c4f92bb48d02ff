//! Decisions that are pure functions of their arguments, or of a few numbers.

pub(super) mod adaptive;
pub(super) mod ceiling;
mod least_loaded;
pub(super) mod pid;
pub(super) mod placement;
pub(super) mod quota;
pub(super) mod shards;
pub(super) mod split;
#[cfg(test)]
mod tests;
