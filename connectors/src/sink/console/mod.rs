//! Rows on standard output. Lanes share it, so each writes only whole lines or whole tables.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use async_trait::async_trait;
use tranche_common::job::{Section, SinkScope, SinkSettings};
use tranche_common::{Committer, Error, JobId, LaneAttempt, Marker, Result, StagedFile, Verify, WriterId};

use super::contract::{LaneWriter, Origin, RejectedRow, SinkConnector};
use super::sink_type::{SinkContext, SinkType};
use crate::encode::RowEncoder;

pub(super) const TYPE: SinkType =
    SinkType { name: "console", keys: &["type", "format"], keys_belong: None, parse, build };

/// Output waits for its lane's commit, so that a small lane that fails prints nothing, until there is this much.
const MAX_HELD_BYTES: usize = 1 << 20;
const MAX_TABLE_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ConsoleFormat {
    Table,
    Json,
}

fn parse(section: &Section<'_>, _scope: &SinkScope<'_>) -> Result<SinkSettings> {
    Ok(TYPE.settings(section.choice("format", &[("table", ConsoleFormat::Table), ("json", ConsoleFormat::Json)])?))
}

fn build(context: SinkContext<'_>) -> Result<Arc<dyn SinkConnector>> {
    Ok(Arc::new(Console::new(*context.settings()?, &context.schema)?))
}

type Print = Arc<dyn Fn(&[u8]) -> io::Result<()> + Send + Sync>;

#[derive(Clone)]
struct Console {
    /// Absent for tables.
    json: Option<Arc<RowEncoder>>,
    print: Print,
}

impl Console {
    fn new(format: ConsoleFormat, schema: &Schema) -> Result<Self> {
        let json = (format == ConsoleFormat::Json).then(|| RowEncoder::json(schema)).transpose()?;
        let print = |text: &[u8]| {
            let mut out = io::stdout().lock();
            out.write_all(text).and_then(|()| out.flush())
        };
        Ok(Self { json: json.map(Arc::new), print: Arc::new(print) })
    }
}

#[async_trait]
impl SinkConnector for Console {
    fn committer(&self) -> Committer {
        Committer::AtLeastOnce(Arc::new(self.clone()))
    }

    fn destination(&self) -> String {
        "console".to_owned()
    }

    async fn open(&self, _job_id: JobId, _writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        Ok(Box::new(ConsoleWriter {
            console: self.clone(),
            heading: String::new(),
            table: Vec::new(),
            text: Vec::new(),
        }))
    }
}

#[async_trait]
impl Verify for Console {
    async fn verify(&self) -> Result<()> {
        Ok(())
    }
}

struct ConsoleWriter {
    console: Console,
    heading: String,
    table: Vec<RecordBatch>,
    text: Vec<u8>,
}

impl ConsoleWriter {
    fn draw_table(&mut self) -> Result<()> {
        if self.table.is_empty() {
            return Ok(());
        }
        let options = FormatOptions::new().with_null("NULL").with_display_error(true);
        let table =
            pretty_format_batches_with_options(&std::mem::take(&mut self.table), &options).map_err(Error::bug)?;
        // A record must not be able to steer the terminal.
        let table = table.to_string().replace(|letter: char| letter.is_control() && letter != '\n', "\u{FFFD}");
        writeln!(self.text, "{}\n{table}", self.heading).map_err(Error::bug)
    }

    /// Prints on a blocking thread, since a slow reader blocks a write to its pipe.
    async fn print(&mut self) -> Result<()> {
        if self.text.is_empty() {
            return Ok(());
        }
        let (print, text) = (self.console.print.clone(), std::mem::take(&mut self.text));
        tokio::task::spawn_blocking(move || print(&text)).await.map_err(Error::bug)?.map_err(|error| {
            Error::fatal(format!("cannot write to standard output: {error}"))
                .remedy("keep its reader open, or use `tranche preview` to see a few rows")
        })
    }
}

#[async_trait]
impl LaneWriter for ConsoleWriter {
    fn marker(&self) -> Option<&Marker> {
        None
    }

    async fn begin(&mut self, attempt: LaneAttempt) -> Result<()> {
        self.heading = format!("Batch #{}, lane #{}", attempt.batch, attempt.lane);
        Ok(())
    }

    async fn write(&mut self, rows: &RecordBatch, _origin: Origin<'_>) -> Result<Vec<RejectedRow>> {
        if let Some(json) = &self.console.json {
            let encoded = json.bind(rows)?;
            for row in 0..rows.num_rows() {
                encoded.write(row, &mut self.text);
                self.text.push(b'\n');
            }
        } else if rows.num_rows() > 0 {
            self.table.push(rows.clone());
            let (count, bytes) = self
                .table
                .iter()
                .fold((0, 0), |(count, bytes), held| (count + held.num_rows(), bytes + held.get_array_memory_size()));
            if count >= MAX_TABLE_ROWS || bytes >= 8 * MAX_HELD_BYTES {
                self.draw_table()?;
            }
        }
        if self.text.len() >= MAX_HELD_BYTES {
            self.print().await?;
        }
        Ok(Vec::new())
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, _marker: &Marker) -> Result<Vec<StagedFile>> {
        self.draw_table()?;
        self.print().await.map(|()| Vec::new())
    }

    async fn abort(&mut self) {
        self.table.clear();
        self.text.clear();
    }
}

#[cfg(test)]
mod tests;
