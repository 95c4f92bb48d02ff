//! `[rate]` and `[schedule]`.

use std::time::Duration;

use super::keys;
use crate::Result;
use crate::job::reader::{Field, Section};
use crate::job::settings::{Backpressure, Locality, Pid, Rate, ReaderChoice, Schedule};

/// Far above any real rate or batch, and low enough that sums and products of such numbers cannot overflow.
const MAX_RECORDS: u64 = 1_000_000_000_000;
/// Three heartbeats. Anything shorter would take a busy executor for a dead one.
const MIN_EXECUTOR_TIMEOUT: Duration = Duration::from_millis(300);
const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(60);

pub(super) fn records(field: &Field<'_>) -> Result<u64> {
    field.integer(1..=MAX_RECORDS)
}

pub(super) fn rate(field: &Field<'_>, interval: Duration) -> Result<Rate> {
    let section = field.section()?.allow(keys::RATE)?;
    let backpressure = match section.choice("backpressure", &["adaptive", "pid", "off"].map(|name| (name, name)))? {
        "pid" => {
            if interval.is_zero() {
                let remedy = "set `interval` above zero, or use \"adaptive\"";
                section.refuse(&["backpressure"], "is \"pid\", which needs an interval", remedy)?;
            }
            Backpressure::Pid(section.optional("pid", pid)?.unwrap_or_default())
        }
        name => {
            section.refuse(&["pid"], "has no effect here", "set backpressure = \"pid\" in [rate], or remove it")?;
            if name == "off" { Backpressure::Off } else { Backpressure::Adaptive }
        }
    };
    let max_batch_records = section.optional("max_batch_records", records)?;
    Ok(Rate {
        backpressure,
        max_per_partition: section.optional("max_per_partition", records)?,
        max_batch_records,
        hold_back: hold_back(&section, max_batch_records)?,
    })
}

fn hold_back(section: &Section<'_>, max_batch_records: Option<u64>) -> Result<Option<(u64, Duration)>> {
    let Some(min_batch_records) = section.optional("min_batch_records", records)? else {
        section.refuse(
            &["max_delay"],
            "has no effect without `min_batch_records`",
            "add that key, or remove this one",
        )?;
        return Ok(None);
    };
    if max_batch_records.is_some_and(|max| max < min_batch_records) {
        section.refuse(&["min_batch_records"], "is above `max_batch_records`", "lower it, or raise the other")?;
    }
    Ok(Some((min_batch_records, section.optional("max_delay", Field::duration)?.unwrap_or(DEFAULT_MAX_DELAY))))
}

fn pid(field: &Field<'_>) -> Result<Pid> {
    let section = field.section()?.allow(keys::PID)?;
    let rate = |field: &Field<'_>| match field.number()? {
        0.0 => Err(field.error("must be more than zero").remedy("give a rate in records a second")),
        rate => Ok(rate),
    };
    let default = Pid::default();
    Ok(Pid {
        proportional: section.optional("proportional", Field::number)?.unwrap_or(default.proportional),
        integral: section.optional("integral", Field::number)?.unwrap_or(default.integral),
        derivative: section.optional("derivative", Field::number)?.unwrap_or(default.derivative),
        min_rate: section.optional("min_rate", rate)?.unwrap_or(default.min_rate),
        initial_rate: section.optional("initial_rate", rate)?,
        min_per_partition: section
            .optional("min_per_partition", |min| min.integer(0..=MAX_RECORDS))?
            .unwrap_or(default.min_per_partition),
    })
}

pub(super) fn schedule(field: &Field<'_>) -> Result<Schedule> {
    let section = field.section()?.allow(keys::SCHEDULE)?;
    let executor_timeout = |field: &Field<'_>| match field.duration()? {
        timeout if timeout < MIN_EXECUTOR_TIMEOUT => {
            Err(field.error("must be at least 300ms, three heartbeats").remedy("raise it; the default is 3s"))
        }
        timeout => Ok(timeout),
    };
    let localities = [("brokers", Locality::Brokers), ("consistent", Locality::Consistent), ("fixed", Locality::Fixed)];
    let readers = [("auto", ReaderChoice::Auto), ("direct", ReaderChoice::Direct), ("rdkafka", ReaderChoice::Rdkafka)];
    let default = Schedule::default();
    Ok(Schedule {
        locality: section.choice("locality", &localities)?,
        min_tasks: section.optional("min_tasks", |tasks| tasks.count(1..=100_000))?,
        max_task_records: section.optional("max_task_records", records)?,
        max_attempts: section.optional("max_attempts", |max| max.count(1..=1_000_000))?.unwrap_or(default.max_attempts),
        executor_timeout: section.optional("executor_timeout", executor_timeout)?.unwrap_or(default.executor_timeout),
        speculation: section.optional("speculation", Field::boolean)?.unwrap_or(default.speculation),
        offset_retries: section
            .optional("offset_retries", |max| max.count(0..=1000))?
            .unwrap_or(default.offset_retries),
        offset_backoff: section.optional("offset_backoff", Field::duration)?.unwrap_or(default.offset_backoff),
        reader: section.choice("reader", &readers)?,
    })
}
