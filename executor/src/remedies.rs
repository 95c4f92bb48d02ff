//! Remedies that several modules give: for a damaged state file or table version, and for a bad record.

pub const SHARE_THE_CHECKPOINT: &str =
    "If it is there, give every executor the driver's checkpoint: several hosts need shared storage";
pub const DAMAGED_STATE: &str = "restore that file from a backup; or work the state out again from what Kafka still \
    holds, which repeats output: `tranche seek JOB.toml --to earliest --reset-state --yes`; or go on with no state, so that \
    totals begin again at zero and overwrite those in a keyed sink: \
    `tranche seek JOB.toml --to available --reset-state --yes`";
pub const DAMAGED_TABLE: &str = "restore that file from a backup; or have the unfinished batch planned again, with the \
    table as it is now: `tranche seek JOB.toml --to available --yes`";

pub const BAD_RECORD: &str =
    "set on_bad_record = \"skip\" or \"dead-letter\" in the job's [source], or change its schema or SQL";
