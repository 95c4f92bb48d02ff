//! Plans, places and commits batches.
