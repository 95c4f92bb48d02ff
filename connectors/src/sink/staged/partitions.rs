//! Sorts rows by their `partition_by` values, and names each one's Hive-style folder.

use std::fmt::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use foldhash::HashMap;
use serde_json::{Map, Value};
use tranche_common::{Error, Result};

use super::layout::{FileLayout, PartitionColumn};
use crate::sink::contract::RejectedRow;

/// Each partition is a file, and a line of the journal.
const MAX_PARTITIONS: usize = 20_000;
/// The longest name that a file system takes.
const MAX_NAME_BYTES: usize = 255;
/// Leaves room for `path` and a file's name in the 1,024 bytes of an S3 key.
const MAX_FOLDER_BYTES: usize = 700;
const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";

// In a row's key. UTF-8 has neither byte.
const NULL: u8 = 0xfe;
const END: u8 = 0xff;

#[derive(Default)]
pub(super) struct Partition {
    /// Empty, or ends with a slash.
    pub folder: String,
    /// As text, which is how Delta's log has them.
    pub values: Map<String, Value>,
}

/// The partitions that an attempt has met, numbered from zero.
#[derive(Default)]
pub(super) struct Partitions {
    numbers: HashMap<Box<[u8]>, usize>,
    pub all: Vec<Partition>,
}

impl Partitions {
    /// Each row's partition, or the rows that can have none.
    pub fn sort(&mut self, rows: &RecordBatch, layout: &FileLayout) -> Result<Result<Vec<usize>, Vec<RejectedRow>>> {
        let bind = |column: &PartitionColumn| match &column.derive {
            Some(derive) => column.encoder.bind(&derive(rows)?),
            None => column.encoder.bind(&rows.project(&[column.place]).map_err(Error::bug)?),
        };
        let columns = layout.partition_by.iter().map(bind).collect::<Result<Vec<_>>>()?;
        let (mut numbers, mut rejected) = (Vec::with_capacity(rows.num_rows()), Vec::new());
        let mut key = Vec::new();
        for row in 0..rows.num_rows() {
            key.clear();
            for column in &columns {
                let start = key.len();
                // Delta's log takes an empty value for null.
                if !column.write(row, &mut key) || (key.len() == start && layout.settings.format.is_delta()) {
                    key.push(NULL);
                }
                key.push(END);
            }
            if let Some(&number) = self.numbers.get(&key[..]) {
                numbers.push(number);
                continue;
            }
            match describe(&key, layout) {
                Ok(partition) => numbers.push(self.add(&key, partition)?),
                Err(reason) => rejected.push(RejectedRow { row, reason }),
            }
        }
        Ok(if rejected.is_empty() { Ok(numbers) } else { Err(rejected) })
    }

    fn add(&mut self, key: &[u8], partition: Partition) -> Result<usize> {
        if self.all.len() == MAX_PARTITIONS {
            return Err(Error::fatal(format!("one lane of a batch has over {MAX_PARTITIONS} values of partition_by"))
                .remedy("lower max_batch_records; or partition by a coarser column, under another `path`"));
        }
        self.numbers.insert(key.into(), self.all.len());
        self.all.push(partition);
        Ok(self.all.len() - 1)
    }
}

/// The error is why a row with this key is rejected.
fn describe(key: &[u8], layout: &FileLayout) -> Result<Partition, String> {
    let is_delta = layout.settings.format.is_delta();
    let mut partition = Partition::default();
    for (PartitionColumn { name, place, .. }, value) in layout.partition_by.iter().zip(key.split(|&byte| byte == END)) {
        let stored = layout.stored.field(*place).data_type();
        let value = str::from_utf8(value).ok();
        // Delta's protocol has only this form for a time with no zone.
        let is_zoneless = is_delta && matches!(stored, DataType::Timestamp(_, None));
        let zoneless = value.filter(|_| is_zoneless).map(|value| value.trim_end_matches('Z').replace('T', " "));
        let value = zoneless.as_deref().or(value);
        let field = layout.given.field(*place);
        if is_delta && value.is_none() && !field.is_nullable() {
            return Err(format!("column `{name}` is NOT NULL, but Delta reads an empty partition value as null"));
        }
        if is_delta && stored.is_temporal() && value.is_some_and(|value| value.starts_with(['+', '-'])) {
            return Err(format!("column `{name}` is outside the years 0 to 9999, which Delta's readers refuse"));
        }
        partition.values.insert(name.clone(), value.into());
        if layout.settings.format.is_iceberg() {
            continue;
        }

        let folder = folder_name(name, value);
        if folder.len() <= MAX_NAME_BYTES && partition.folder.len() + folder.len() <= MAX_FOLDER_BYTES {
            partition.folder += &folder;
            partition.folder.push('/');
        } else if !is_delta {
            // Delta's readers take the value from the log, so it can do without the folder.
            return Err(format!(
                "column `{name}` would name a folder of {} bytes, but one may have {MAX_NAME_BYTES}, and all of a \
                 row's together {MAX_FOLDER_BYTES}",
                folder.len()
            ));
        }
    }
    Ok(partition)
}

fn folder_name(column: &str, value: Option<&str>) -> String {
    let mut name = String::new();
    escape(column, column.starts_with('.'), &mut name);
    name.push('=');
    match value {
        None => name.push_str(NULL_NAME),
        // Readers look for these two before they unescape.
        Some(value) => escape(value, value == NULL_NAME || value.eq_ignore_ascii_case("null"), &mut name),
    }
    name
}

/// As Hive does. Text beyond ASCII stays as it is, since Hive and Spark would unescape it byte by byte.
fn escape(text: &str, escapes_first: bool, out: &mut String) {
    for (at, character) in text.char_indices() {
        if (at == 0 && escapes_first) || character.is_ascii_control() || "\"#%'*/:<=>?[\\]^{|".contains(character) {
            write!(out, "%{:02X}", character as u8).expect("a string takes any text");
        } else {
            out.push(character);
        }
    }
}
