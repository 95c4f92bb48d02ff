//! `tranche status`.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use reqwest::{Certificate, Client, Identity, StatusCode};
use tranche_common::{Error, Result};
use tranche_driver::{OutputStatus, PartitionStatus, ProgressRecord, Standing, Status};
use tranche_proto::transport::{MutualTls, root_cause};

use crate::flags::SecurityFlags;
use crate::process::network::{self, Network};
use crate::process::output::{self, printable, table};

const BATCHES_SHOWN: usize = 5;
const PARTITIONS_SHOWN: usize = 16;
const TROUBLES_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tranche status\n  TRANCHE_TOKEN=... tranche status --http host-a:4040 --json")]
pub struct Args {
    /// The driver's HTTP address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4040")]
    http: String,
    /// Print all of /api/v1/status, with the last few batches
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    security: SecurityFlags,
}

pub async fn execute(args: Args) -> Result<()> {
    let api = DriverApi::new(&args.http, Network::new(&args.security)?.security.tls())?;
    let mut status = api.get("status").await?;
    let batches = api.get(&format!("batches?limit={BATCHES_SHOWN}")).await?;
    if args.json {
        if let Some(fields) = status.as_object_mut() {
            fields.insert("batches".to_owned(), batches);
        }
        return output::print_json(&status);
    }
    let unreadable = |error| api.not_a_driver(error);
    let batches: Vec<ProgressRecord> = serde_json::from_value(batches).map_err(unreadable)?;
    output::print(describe(&serde_json::from_value(status).map_err(unreadable)?, &batches))
}

struct DriverApi {
    client: Client,
    url: String,
}

impl DriverApi {
    fn new(address: &str, tls: Option<&MutualTls>) -> Result<Self> {
        let mut builder = Client::builder().no_proxy().timeout(Duration::from_secs(10));
        let mut authorities = Vec::new();
        if let Some(tls) = tls {
            let pem = [&tls.certificate[..], b"\n", &tls.key].concat();
            builder = builder.identity(Identity::from_pem(&pem).map_err(Error::bad_job)?);
            authorities = Certificate::from_pem_bundle(&tls.authority).map_err(Error::bad_job)?;
        }
        let client = builder.tls_certs_only(authorities).build().map_err(|error| Error::bad_job(root_cause(&error)))?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let host = address.split_once("://").map_or(address, |(_, host)| host).trim_end_matches('/');
        Ok(Self { client, url: format!("{scheme}://{host}") })
    }

    async fn get(&self, route: &str) -> Result<serde_json::Value> {
        let mut request = self.client.get(format!("{}/api/v1/{route}", self.url));
        if let Some(token) = network::token()? {
            request = request.bearer_auth(token);
        }
        let reply = request.send().await.map_err(|error| {
            Error::fatal(format!("no driver answers at {}: {}", self.url, root_cause(&error)))
                .remedy("give --http the address that the driver logged at its start")
        })?;
        let refused =
            |remedy| Err(Error::fatal(format!("the driver at {} refused the request", self.url)).remedy(remedy));
        match reply.status() {
            StatusCode::OK => reply.json().await.map_err(|error| self.not_a_driver(error)),
            StatusCode::UNAUTHORIZED => refused("set TRANCHE_TOKEN to the driver's token"),
            StatusCode::FORBIDDEN => refused("pass --tls-cert, --tls-key and --tls-ca"),
            StatusCode::MISDIRECTED_REQUEST => refused("give --http the address that the driver listens on"),
            other => Err(self.not_a_driver(other)),
        }
    }

    fn not_a_driver(&self, cause: impl std::fmt::Display) -> Error {
        Error::fatal(format!("{} is not a driver of this release: {cause}", self.url))
            .remedy("give --http the address that the driver logged at its start")
    }
}

fn describe(status: &Status, batches: &[ProgressRecord]) -> String {
    let (totals, first) = (status.totals, format!("{}: {}", status.name, printable(&status.summary)));
    // A driver has no stages, and none of the figures, until it has taken the job over.
    if status.stages.is_empty() {
        return first;
    }
    let (lag, rate) = (HumanCount(status.lag_records), HumanCount(status.input_rows_per_second.round() as u64));
    let mut lines = vec![
        first,
        format!("batch {}, epoch {}, lag {lag} records, reading {rate} rows a second", status.batch, status.epoch),
        format!(
            "{} rows in, {} out, {} bad, {} late, {} lost",
            HumanCount(totals.input_rows),
            HumanCount(totals.output_rows),
            HumanCount(totals.bad_rows),
            HumanCount(totals.late_rows),
            HumanCount(totals.lost_records)
        ),
    ];
    if status.stages.iter().any(|stage| stage.operator.is_some()) {
        let keys: u64 = status.stages.iter().map(|stage| stage.state_keys).sum();
        let in_files = ByteSize(status.stages.iter().map(|stage| stage.state_file_bytes).sum());
        let missed = 100.0 * totals.state_misses as f64 / totals.state_lookups.max(1) as f64;
        lines.push(format!(
            "state: {} keys in {} of memory, {in_files} in files; {missed:.1}% of look-ups missed memory",
            HumanCount(keys),
            ByteSize(status.state_bytes)
        ));
    }
    match (&status.watermark, &status.watermark_held_by) {
        (Some(watermark), Some(holder)) => lines.push(format!("watermark {watermark}, held by {holder}")),
        (Some(watermark), None) => lines.push(format!("watermark {watermark}")),
        (None, Some(holder)) => lines.push(format!("no watermark yet: it is held by {holder}")),
        (None, None) => {}
    }
    let sections = [
        Some(lines.join("\n")),
        output_table(status),
        batch_table(batches),
        partition_table(status),
        executor_table(status),
        troubles(status),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// A job with a plain `[sink]` has nothing to add to its totals.
fn output_table(status: &Status) -> Option<String> {
    let is_plain = |of: &OutputStatus| ["sink", "dead_letter"].contains(&&*of.name) && of.unpublished_rows == 0;
    let row = |of: &OutputStatus| {
        let [rows, unpublished] = [of.rows, of.unpublished_rows].map(|count| HumanCount(count).to_string());
        let note = of.unavailable.clone().unwrap_or_default();
        [of.name.clone(), of.sink_type.clone(), of.mode.name().to_owned(), rows, unpublished, note]
    };
    let heads = ["OUTPUT", "TYPE", "MODE", "ROWS", "UNPUBLISHED", "NOTE"];
    (!status.outputs.iter().all(is_plain)).then(|| table(heads, status.outputs.iter().map(row)))
}

fn batch_table(batches: &[ProgressRecord]) -> Option<String> {
    let row = |batch: &ProgressRecord| {
        let [input, output] = [batch.input_rows, batch.output_rows].map(|count| HumanCount(count).to_string());
        [batch.batch.to_string(), batch.time.clone(), format!("{:.1} ms", batch.duration_ms), input, output]
    };
    (!batches.is_empty()).then(|| table(["BATCH", "TIME", "TOOK", "IN", "OUT"], batches.iter().map(row)))
}

/// Partitions in trouble first, then those furthest behind.
fn partition_table(status: &Status) -> Option<String> {
    let trouble = |of: &PartitionStatus| of.unavailable.clone().or_else(|| of.open_transaction.clone());
    let mut partitions: Vec<&PartitionStatus> = status.partitions.iter().collect();
    partitions.sort_by_cached_key(|of| (trouble(of).is_none(), std::cmp::Reverse(of.lag_records)));
    let row = |of: &&PartitionStatus| {
        [
            of.source.to_string(),
            of.topic.to_string(),
            of.partition.to_string(),
            of.position.to_string(),
            HumanCount(of.lag_records).to_string(),
            of.executor.as_ref().map(ToString::to_string).unwrap_or_default(),
            trouble(of).unwrap_or_else(|| if of.is_idle { "idle" } else { "" }.to_owned()),
        ]
    };
    let heads = ["SOURCE", "TOPIC", "PARTITION", "POSITION", "LAG", "EXECUTOR", "NOTE"];
    let shown = table(heads, partitions.iter().take(PARTITIONS_SHOWN).map(row));
    match partitions.len() {
        0 => None,
        count if count > PARTITIONS_SHOWN => {
            Some(format!("{shown}\nand {} more; --json lists all", count - PARTITIONS_SHOWN))
        }
        _ => Some(shown),
    }
}

fn executor_table(status: &Status) -> Option<String> {
    let rows = status.executors.iter().map(|of| {
        let standing = match of.standing {
            Standing::Active => "active",
            Standing::SetAside => "set aside",
            Standing::Leaving => "leaving",
        };
        let memory = format!("{} of {}", ByteSize(of.memory_used), ByteSize(of.memory_limit));
        [
            of.id.to_string(),
            of.host.clone(),
            of.slots.to_string(),
            of.running_lanes.to_string(),
            memory,
            standing.to_owned(),
        ]
    });
    (!status.executors.is_empty()).then(|| table(["EXECUTOR", "HOST", "SLOTS", "LANES", "MEMORY", "STANDING"], rows))
}

fn troubles(status: &Status) -> Option<String> {
    let faults = status.faults.iter().rev().take(TROUBLES_SHOWN).map(|fault| {
        let repeats = if fault.count > 1 { format!(" ({} times)", fault.count) } else { String::new() };
        [fault.time.clone(), format!("{}{repeats}", fault.message)]
    });
    let bad_records = status.bad_records.iter().rev().take(TROUBLES_SHOWN).map(|bad| {
        let place = bad
            .partition
            .as_ref()
            .zip(bad.offset)
            .map(|(partition, offset)| format!(" at {partition} offset {offset}"));
        [bad.time.clone(), format!("bad record{}: {}", place.unwrap_or_default(), bad.reason)]
    });
    let mut rows: Vec<[String; 2]> = faults.chain(bad_records).collect();
    rows.sort();
    (!rows.is_empty()).then(|| table(["TIME", "RECENT TROUBLE"], rows))
}
