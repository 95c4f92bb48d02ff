//! Plans, places and commits batches.

pub mod core;
