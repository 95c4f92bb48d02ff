//! Logs, which go to standard error.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use tracing_subscriber::EnvFilter;
use tranche_common::Error;

use super::output::printable_lines;
use super::progress_bar;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// The `--log-format` of this process.
pub fn format_name() -> &'static str {
    if FORMAT.get() == Some(&LogFormat::Json) { "json" } else { "text" }
}

/// Does nothing if the program has set up logging of its own.
pub fn start(format: LogFormat, logs_progress: bool) {
    FORMAT.get_or_init(|| format);
    // librdkafka logs each reconnection; the engine reports the outage once, in its own words.
    let default =
        if logs_progress { "warn,tranche=info,librdkafka=off,rdkafka=off" } else { "warn,librdkafka=off,rdkafka=off" };
    let chosen = std::env::var("TRANCHE_LOG").ok().filter(|levels| !levels.trim().is_empty());
    let filter = chosen.and_then(|levels| EnvFilter::try_new(levels).ok()).unwrap_or_else(|| EnvFilter::new(default));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| StandardError).with_target(false);
    let _already_set = match format {
        LogFormat::Text => logs.with_ansi(is_colourful()).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    };
    if format == LogFormat::Text && std::io::stderr().is_terminal() {
        progress_bar::allow();
    }
}

/// Shows the error that ends the process, whatever the log level.
pub fn report(error: &Error, format: LogFormat) {
    let line = match format {
        LogFormat::Text => format!("error: {}\n", printable_lines(&error.to_string())),
        LogFormat::Json => {
            let timestamp = tranche_common::Timestamp::now().to_string();
            let Error { kind, message, remedy } = error;
            let event = serde_json::json!({
                "timestamp": timestamp, "level": "ERROR", "message": message, "kind": kind, "remedy": remedy,
            });
            format!("{event}\n")
        }
    };
    let _written = StandardError.write_all(line.as_bytes());
}

fn is_colourful() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes above the progress bar, if one is showing.
struct StandardError;

impl Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // A log on a full disk must not stop the job, and the subscriber panics if it cannot report the failure.
        let _written = progress_bar::suspend(|| std::io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
