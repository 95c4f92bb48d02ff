//! Formats, sinks and joined tables.
