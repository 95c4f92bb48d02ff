//! Runs lanes, shuffles and caches shards.
