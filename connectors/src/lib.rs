//! Formats, sinks and joined tables.

pub mod sink;
