//! Ids, offsets, plans, the job file and error kinds.
