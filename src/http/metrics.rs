//! `/metrics`. Each scrape is worked out from the driver's and executors' status, so the two always agree.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tranche_driver::{Health, OutputStatus, PartitionStatus, ProgressRecord, StageStatus, Status};
use tranche_executor::ExecutorStatus;

use super::monitors::Monitors;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, f64)>,
}

#[derive(Debug)]
struct Scrape(Vec<Family>);

pub async fn serve(State(monitors): State<Arc<Monitors>>) -> Response {
    let executors: Vec<_> = monitors.executors.iter().map(tranche_executor::Monitor::status).collect();
    let mut families = executor_families(&executors);
    if let Some(driver) = &monitors.driver {
        families.extend(driver_families(&driver.status(), driver.is_ready(), driver.batches().pop().as_deref()));
    }
    families.retain(|family| !family.samples.is_empty());
    let mut registry = Registry::with_prefix("tranche");
    registry.register_collector(Box::new(Scrape(families)));
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(fmt::Error) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn gauge(name: &'static str, help: &'static str, samples: Vec<(Labels, f64)>) -> Family {
    Family { name, help, kind: MetricType::Gauge, samples }
}

fn counter(name: &'static str, help: &'static str, samples: Vec<(Labels, f64)>) -> Family {
    Family { name, help, kind: MetricType::Counter, samples }
}

fn label(name: &'static str, value: impl fmt::Display) -> (&'static str, String) {
    (name, value.to_string())
}

fn driver_families(status: &Status, is_ready: bool, last: Option<&ProgressRecord>) -> Vec<Family> {
    // Prometheus keeps the label `job` for itself.
    let job = || label("name", &status.name);
    let maybe = |value: Option<f64>| Vec::from_iter(value.map(|value| (vec![job()], value)));
    let one = |value: u64| maybe(Some(value as f64));
    let by_partition = |value: fn(&PartitionStatus) -> Option<f64>| {
        let labels = |of: &PartitionStatus| {
            vec![job(), label("source", &of.source), label("topic", &of.topic), label("partition", of.partition)]
        };
        status.partitions.iter().filter_map(|of| Some((labels(of), value(of)?))).collect()
    };
    let by_stage = |value: fn(&StageStatus) -> u64| {
        status.stages.iter().map(|of| (vec![job(), label("stage", of.stage)], value(of) as f64)).collect()
    };
    let by_output = |value: fn(&OutputStatus) -> u64| {
        status.outputs.iter().map(|of| (vec![job(), label("output", &of.name)], value(of) as f64)).collect()
    };
    let totals = status.totals;
    let dropped = [("bad_record", totals.bad_rows), ("late", totals.late_rows), ("data_loss", totals.lost_records)];
    let watermark = status.watermark.as_deref().and_then(|time| chrono::DateTime::parse_from_rfc3339(time).ok());
    vec![
        gauge(
            "driver_active",
            "1 on the active driver, 0 on one that waits or is still starting",
            one(u64::from(is_ready)),
        ),
        gauge("waiting", "1 while nothing can commit", one(u64::from(status.health == Health::Waiting))),
        gauge("epoch", "Rises at each takeover", one(status.epoch.0)),
        gauge("executors", "Executors attached", one(status.executors.len() as u64)),
        gauge(
            "last_tick_timestamp_seconds",
            "When the driver last heard from a source",
            maybe(status.last_tick_seconds),
        ),
        gauge("last_batch_duration_seconds", "From plan to commit", maybe(last.map(|batch| batch.duration_ms / 1e3))),
        gauge(
            "watermark_timestamp_seconds",
            "The watermark",
            maybe(watermark.map(|time| time.timestamp_millis() as f64 / 1e3)),
        ),
        gauge("lag_records", "Offsets not yet committed", by_partition(|of| Some(of.lag_records as f64))),
        gauge(
            "lag_seconds",
            "The age of the last record read, while there is lag",
            by_partition(|of| Some(of.lag_seconds)),
        ),
        gauge(
            "retention_headroom_records",
            "Offsets that may expire before unread ones do",
            by_partition(|of| of.retention_headroom_records.map(|records| records as f64)),
        ),
        counter("sink_rows_total", "Rows committed to an output", by_output(|of| of.rows)),
        gauge("sink_unpublished_rows", "Rows in staged files", by_output(|of| of.unpublished_rows)),
        gauge(
            "sink_unavailable",
            "1 while an output's sink holds the job",
            by_output(|of| of.unavailable.is_some().into()),
        ),
        gauge("state_bytes", "State in executors' memory", one(status.state_bytes)),
        gauge("state_keys", "Keys in memory", by_stage(|of| of.state_keys)),
        gauge("state_file_bytes", "State in the checkpoint", by_stage(|of| of.state_file_bytes)),
        counter("state_lookups_total", "Rows that came to an operator with state", one(totals.state_lookups)),
        counter("state_misses_total", "Those whose shard was not in memory", one(totals.state_misses)),
        counter("batches_total", "Batches committed", one(totals.batches)),
        counter("input_rows_total", "Records read", one(totals.input_rows)),
        counter("output_rows_total", "Rows written", one(totals.output_rows)),
        counter("dead_letters_total", "Dead letters written", one(totals.dead_letter_rows)),
        counter("lane_retries_total", "Lanes sent out again", one(totals.lane_retries)),
        counter("executors_lost_total", "Executors that died or fell silent", one(totals.executors_lost)),
        counter(
            "dropped_total",
            "Records that did not reach the output",
            dropped.map(|(reason, count)| (vec![job(), label("reason", reason)], count as f64)).into(),
        ),
    ]
}

fn executor_families(executors: &[ExecutorStatus]) -> Vec<Family> {
    let each = |value: fn(&ExecutorStatus) -> u64| {
        executors.iter().map(|of| (vec![label("executor", &of.id)], value(of) as f64)).collect()
    };
    let phases = executors.iter().flat_map(|of| {
        let tranche_common::Phases { wait, open, fetch, decode, query, write, commit } = of.phases;
        [
            ("wait", wait),
            ("open", open),
            ("fetch", fetch),
            ("decode", decode),
            ("query", query),
            ("write", write),
            ("commit", commit),
        ]
        .map(|(phase, micros)| (vec![label("executor", &of.id), label("phase", phase)], micros as f64 / 1e6))
    });
    vec![
        gauge("executor_attached", "1 while it works for a driver", each(|of| u64::from(of.job.is_some()))),
        gauge("executor_slots", "Lanes that it can compute at once", each(|of| of.slots.into())),
        gauge("executor_open_lanes", "Lanes that run or wait", each(|of| of.open_lanes)),
        gauge("executor_memory_used_bytes", "State and shuffled rows", each(|of| of.memory_used)),
        gauge("executor_memory_limit_bytes", "What --memory leaves for those", each(|of| of.memory_limit)),
        gauge("executor_state_bytes", "State in memory", each(|of| of.state_bytes)),
        counter("executor_state_read_bytes_total", "Read from files by batches", each(|of| of.state_read_bytes_total)),
        counter("executor_lanes_finished_total", "Attempts that finished", each(|of| of.lanes_finished_total)),
        counter(
            "executor_lanes_failed_total",
            "Attempts that failed or were cancelled",
            each(|of| of.lanes_failed_total),
        ),
        counter("executor_input_rows_total", "Records read", each(|of| of.input_rows_total)),
        counter("executor_output_rows_total", "Rows written", each(|of| of.output_rows_total)),
        counter("executor_shuffle_bytes_total", "Sent to other executors", each(|of| of.shuffle_bytes_total)),
        counter("executor_shuffle_streams_total", "Opened to other executors", each(|of| of.shuffle_streams_total)),
        counter("executor_driver_messages_total", "Received, but for heartbeats", each(|of| of.driver_messages_total)),
        counter(
            "executor_shards_restored_total",
            "Shards read from the checkpoint",
            each(|of| of.shards_restored_total),
        ),
        counter("executor_phase_seconds_total", "Where lanes' time went", phases.collect()),
    ]
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for family in &self.0 {
            let mut metric = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for (labels, value) in &family.samples {
                // A counter's encoder would name its samples apart from its TYPE line, which only OpenMetrics allows.
                ConstGauge::new(*value).encode(metric.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
