//! The records that chaos feeds, the job that reads them, and the rows that it should write.

mod changelog;

use toml::{Table, Value, toml};

use super::args::{ChaosArgs, SinkType, Workload, name_of};

/// Record N goes to partition N modulo this.
pub(super) const PARTITIONS: u64 = 12;
/// Record N happens N milliseconds after this, so a window holds a known run of numbers.
const FIRST_EVENT_MILLIS: u64 = 1_600_000_000_000;
pub(super) const WINDOW_RECORDS: u64 = 50;
/// A window's records are grouped by their number modulo this.
pub(super) const KEYS: u64 = 10;

/// The join job pairs a record with the one that comes this many later, unless that one's number divides by three.
const PARTNER_AFTER: u64 = 700;

/// The large-state job gives each executor this much memory, and keeps this much of each record.
const MEMORY_BYTES: u64 = 16_000_000;
const KEPT_BYTES: u64 = 2000;

/// A row of output. A copied or joined record is a group of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OutputRow {
    /// The lowest number in the group.
    pub id: i64,
    pub count: i64,
    pub total: i64,
    /// The copy job does not write it.
    pub batch_time: i64,
    /// 1, or -1 if a changelog takes the row back.
    pub diff: i64,
}

impl OutputRow {
    /// From a look-up of the job's columns, which are all BIGINT.
    pub fn from_columns(column: impl Fn(&str) -> Option<i64>) -> Option<Self> {
        let id = column("id")?;
        let (count, total) = (column("n").unwrap_or(1), column("total").unwrap_or(id));
        Some(Self {
            id,
            count,
            total,
            batch_time: column("batch_time").unwrap_or(0),
            diff: column("_diff").unwrap_or(1),
        })
    }
}

impl Workload {
    pub fn record(self, number: u64) -> String {
        let change = if self == Self::Changelog { changelog::members(number) } else { String::new() };
        format!(r#"{{"id":{number},"ts":{}{change}}}"#, FIRST_EVENT_MILLIS + number)
    }

    pub fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Copy => &["id"],
            Self::Changelog => &["id", "total", "_diff"],
            Self::Window | Self::Join | Self::LargeState => &["id", "n", "total", "batch_time"],
        }
    }

    /// The records that wait before the job starts.
    pub fn backlog(self, executors: u32) -> u64 {
        if self == Self::LargeState { 10 * u64::from(executors) * MEMORY_BYTES / KEPT_BYTES } else { 0 }
    }

    pub fn variables(self) -> Option<(&'static str, String)> {
        (self == Self::LargeState).then(|| ("TRANCHE_MEMORY", MEMORY_BYTES.to_string()))
    }

    /// What a record adds to the total of its row, if `fed` records went in.
    pub fn share_of_total(self, number: u64, fed: u64) -> u64 {
        match self {
            Self::Copy | Self::Window => number,
            Self::LargeState => number / 2,
            Self::Changelog => changelog::total(number, fed),
            Self::Join => {
                let partner = Some(number + PARTNER_AFTER).filter(|&partner| partner < fed && partner % 3 != 0);
                partner.unwrap_or(0) + (number - number % WINDOW_RECORDS) + number.saturating_sub(KEYS)
            }
        }
    }

    fn sql(self) -> String {
        match self {
            Self::Copy => "SELECT id FROM numbers".to_owned(),
            Self::Changelog => changelog::sql(),
            Self::Window => format!(
                "SELECT min(id) AS id, count(*) AS n, sum(id) AS total, CAST(now() AS BIGINT) AS batch_time \
                 FROM tumble(numbers, ts, INTERVAL '{WINDOW_RECORDS} milliseconds') \
                 GROUP BY window_start, window_end, id % {KEYS}"
            ),
            // The place in the text depends on both sides, so the join has to keep all of it.
            Self::LargeState => format!(
                "SELECT a.id, 1 AS n, CAST(now() AS BIGINT) AS batch_time, \
                     CAST(substr(b.kept, a.id % {copies} * 10 + 1, 10) AS BIGINT) AS total \
                 FROM numbers a \
                 JOIN (SELECT id, repeat(lpad(CAST(id AS TEXT), 10, '0'), {copies}) AS kept FROM numbers) b \
                     ON b.id = a.id / 2",
                copies = KEPT_BYTES / 10
            ),
            Self::Join => format!(
                "WITH windows AS ( \
                     SELECT window_end, min(id) AS least_id \
                     FROM tumble(numbers, ts, INTERVAL '{WINDOW_RECORDS} milliseconds') GROUP BY window_end) \
                 SELECT a.id, 1 AS n, CAST(now() AS BIGINT) AS batch_time, \
                     coalesce(b.id, 0) + least_id + lag(a.id, 1, 0) OVER (PARTITION BY a.id % {KEYS} ORDER BY a.ts) AS total \
                 FROM numbers a \
                 LEFT JOIN numbers b ON b.id = a.id + {PARTNER_AFTER} AND b.id % 3 <> 0 \
                     AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1 second' \
                 JOIN windows ON least_id = a.id - a.id % {WINDOW_RECORDS} \
                     AND a.ts BETWEEN window_end - INTERVAL '{WINDOW_RECORDS} milliseconds' AND window_end"
            ),
        }
    }
}

pub(super) fn job_file(args: &ChaosArgs, name: &str, topic: &str, mut sinks: Vec<Table>) -> String {
    let (sql, bootstrap) = (args.job.sql(), args.bootstrap.replace("${", "$${"));
    let (timeout, reader) = (format!("{}ms", args.executor_timeout.as_millis()), name_of(args.reader));
    let checkpoint = args.checkpoint(name).map_or("checkpoint".to_owned(), |url| url.replace("${", "$${"));
    let mut source = toml! {
        topics = [topic]
        format = "json"
        schema = "id BIGINT NOT NULL, ts TIMESTAMP"
    };
    if matches!(args.job, Workload::Window | Workload::Join) {
        // The lateness keeps each window in state for many batches. No partition may go idle, or rows could be late.
        source.extend(toml! {
            event_time = "ts"
            lateness = "1s"
            idle_after = "24h"
        });
    }
    let mut job = toml! {
        name = name
        interval = "0s"
        checkpoint = checkpoint

        [kafka]
        "bootstrap.servers" = bootstrap

        [schedule]
        executor_timeout = timeout
        reader = reader
    };
    let mut sources = Table::from_iter([("numbers".to_owned(), Value::Table(source))]);
    let mode = if args.job == Workload::Changelog { "changelog" } else { "append" };
    if args.job == Workload::Changelog {
        sources.insert("slots".into(), Value::Table(changelog::source(topic)));
    }
    job.insert("source".into(), Value::Table(sources));
    if sinks.len() == 1 {
        job.extend(toml! {
            sql = sql
            mode = mode
            sink = (sinks.remove(0))
        });
    } else {
        let output = |(&sink_type, mut sink): (&SinkType, Table)| {
            sink.extend(toml! {
                sql = "SELECT * FROM result"
                mode = mode
            });
            (name_of(sink_type), sink.into())
        };
        job.extend(toml! {
            output = (args.sink.iter().zip(sinks).map(output).collect::<Table>())

            [view.result]
            sql = sql
        });
    }
    job.to_string()
}

#[cfg(test)]
mod tests;
