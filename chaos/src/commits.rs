//! The batches that the drivers commit, followed through their progress files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use chrono::DateTime;
use tranche_common::{Epoch, Error, Result, Timestamp};
use tranche_driver::ProgressRecord;

pub(super) struct Commit {
    pub record: ProgressRecord,
    pub planned: Timestamp,
    /// When the commit's line was read, a few milliseconds after its output became visible.
    pub seen: Timestamp,
}

/// One driver's progress file. No two processes share one, since a killed driver may leave half a line.
pub(super) struct ProgressFile {
    reader: BufReader<File>,
    line: Vec<u8>,
    /// The epoch under which this driver last committed.
    pub epoch: Epoch,
}

impl ProgressFile {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).and_then(|_| File::open(path));
        let file = file.map_err(|error| Error::fatal(format!("cannot create {}: {error}", path.display())))?;
        Ok(Self { reader: BufReader::new(file), line: Vec::new(), epoch: Epoch::default() })
    }

    /// Appends the whole lines that were written since the last call.
    pub fn read_into(&mut self, commits: &mut Vec<Commit>) -> Result<()> {
        let unreadable = |why: &dyn std::fmt::Display| Error::bug(format!("cannot read a progress record: {why}"));
        loop {
            self.reader.read_until(b'\n', &mut self.line).map_err(|error| unreadable(&error))?;
            if !self.line.ends_with(b"\n") {
                return Ok(());
            }
            let record: ProgressRecord = serde_json::from_slice(&self.line).map_err(|error| unreadable(&error))?;
            let planned = DateTime::parse_from_rfc3339(&record.time).map_err(|error| unreadable(&error))?;
            self.line.clear();
            // A line that a killed or paused driver owed comes late, and would make the gap look shorter.
            let is_new_epoch = self.epoch != record.epoch;
            let is_late = |last: &Commit| {
                record.batch <= last.record.batch || (is_new_epoch && record.epoch <= last.record.epoch)
            };
            if commits.last().is_some_and(is_late) {
                continue;
            }
            self.epoch = record.epoch;
            commits.push(Commit { record, planned: Timestamp(planned.timestamp_micros()), seen: Timestamp::now() });
        }
    }
}
