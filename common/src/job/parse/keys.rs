//! The keys of the job file, by section. Sinks and formats list their own.

use crate::job::connectors::Connectors;
use crate::job::reader::KeyGroup;

pub(super) const TOP: &[&str] = &[
    "name",
    "interval",
    "checkpoint",
    "mode",
    "order",
    "dialect",
    "python",
    "sql",
    "group",
    "state_ttl",
    "shards",
    "kafka",
    "source",
    "table",
    "view",
    "output",
    "sink",
    "dead_letter",
    "registry",
    "rate",
    "schedule",
];
/// In a source, the keys of its encoding stand between these two lists.
const SOURCE_RANGE: &[&str] = &["topics", "pattern", "assign", "start", "end"];
const SOURCE_REST: &[&str] = &[
    "envelope",
    "primary_key",
    "key",
    "metadata",
    "epoch_unit",
    "base64_scale",
    "event_time",
    "lateness",
    "idle_after",
    "max_future",
    "follow_clock",
    "max_drift",
    "on_bad_record",
    "on_late",
    "on_data_loss",
    "tombstones",
    "max_rates",
    "hosts",
    "kafka",
];
pub(super) const RATE: &[&str] =
    &["backpressure", "pid", "max_per_partition", "max_batch_records", "min_batch_records", "max_delay"];
pub(super) const PID: &[&str] =
    &["proportional", "integral", "derivative", "min_rate", "initial_rate", "min_per_partition"];
pub(super) const SCHEDULE: &[&str] = &[
    "locality",
    "min_tasks",
    "max_task_records",
    "max_attempts",
    "executor_timeout",
    "speculation",
    "offset_retries",
    "offset_backoff",
    "reader",
];
pub(super) const VIEW: &[&str] = &["sql"];
/// Beside those of its sink.
pub(super) const OUTPUT: &[&str] = &["sql", "mode"];
pub(super) const REGISTRY: &[&str] = &["url", "username", "password"];
pub(super) const TABLE: &[&str] =
    &["path", "url", "query", "schema", "refresh", "encoding", "null", "decimal", "date_format"];

pub(super) fn of_source(connectors: &dyn Connectors) -> Vec<&'static str> {
    [SOURCE_RANGE, &connectors.encoding_keys(), SOURCE_REST].concat()
}

/// Every key of a job file, those of the sinks and formats included.
pub fn key_groups(connectors: &dyn Connectors) -> Vec<KeyGroup> {
    let group = |place, keys: &[&'static str]| KeyGroup { place, keys: keys.to_vec() };
    let mut groups = vec![
        group("at the top of the file, before any [section]", TOP),
        group("in [source.NAME]", &of_source(connectors)),
        group("in [rate]", RATE),
        group("in [rate.pid]", PID),
        group("in [schedule]", SCHEDULE),
    ];
    groups.extend(connectors.sink_keys());
    groups.extend([group("in [registry]", REGISTRY), group("in [table.NAME]", TABLE)]);
    groups
}
