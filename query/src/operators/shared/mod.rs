//! The parts that several operators are built from. None of them knows which operator uses it.

pub(super) mod accumulators;
pub(super) mod change_source;
pub(super) mod grouping;
pub(super) mod groups;
pub(super) mod keys;
pub(super) mod late_rows;
pub(super) mod row_buffer;
pub(super) mod sets;
pub(super) mod signed;
pub(super) mod sums;
pub(super) mod ties;
pub(super) mod timers;
