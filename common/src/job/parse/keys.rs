//! Every key of the job file, by section.

pub(super) const TOP: &[&str] = &[
    "name",
    "interval",
    "checkpoint",
    "mode",
    "order",
    "sql",
    "group",
    "state_ttl",
    "shards",
    "kafka",
    "source",
    "table",
    "sink",
    "dead_letter",
    "registry",
    "rate",
    "schedule",
];
pub(super) const SOURCE: &[&str] = &[
    "topics",
    "pattern",
    "assign",
    "start",
    "end",
    "format",
    "schema",
    "schema_file",
    "message",
    "delimiter",
    "key",
    "metadata",
    "epoch_unit",
    "base64_scale",
    "event_time",
    "lateness",
    "idle_after",
    "max_future",
    "on_bad_record",
    "on_late",
    "on_data_loss",
    "tombstones",
    "max_rates",
    "hosts",
    "kafka",
];
pub(super) const KEY: &[&str] = &["format", "schema", "schema_file", "message", "delimiter"];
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
pub(super) const REGISTRY: &[&str] = &["url", "username", "password"];
pub(super) const TABLE: &[&str] =
    &["path", "url", "query", "schema", "refresh", "encoding", "null", "decimal", "date_format"];
pub(super) const CONSOLE_SINK: &[&str] = &["type", "format"];
pub(super) const DISCARD_SINK: &[&str] = &["type"];
pub(super) const KAFKA_SINK: &[&str] =
    &["type", "topic", "format", "subject", "key", "guarantee", "marker_topic", "kafka"];
pub(super) const POSTGRES_SINK: &[&str] = &["type", "url", "table", "key"];
pub(super) const FILES_SINK: &[&str] = &["type", "path", "format", "partition_by"];
pub(super) const DELTA_SINK: &[&str] = &["type", "path", "partition_by"];
pub(super) const CUSTOM_SINK: &[&str] = &["type", "name", "options"];

/// Where each group of keys belongs, in words, and its keys.
pub const KEYS: &[(&str, &[&str])] = &[
    ("at the top of the file, before any [section]", TOP),
    ("in [source.NAME]", SOURCE),
    ("in [rate]", RATE),
    ("in [rate.pid]", PID),
    ("in [schedule]", SCHEDULE),
    ("in a [sink] of type \"kafka\"", KAFKA_SINK),
    ("in a [sink] of type \"postgres\"", POSTGRES_SINK),
    ("in a [sink] of type \"files\" or \"delta\"", FILES_SINK),
    ("in a [sink] of type \"custom\"", CUSTOM_SINK),
    ("in [registry]", REGISTRY),
    ("in [table.NAME]", TABLE),
];

pub(super) fn home_of(key: &str) -> Option<&'static str> {
    KEYS.iter().find(|(_, keys)| keys.contains(&key)).map(|&(home, _)| home)
}
