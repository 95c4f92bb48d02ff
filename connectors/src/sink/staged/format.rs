//! How a staged sink's files hold their rows.

use arrow::datatypes::Schema;
use parquet::file::metadata::ParquetMetaData;
use serde_json::Value;
use tranche_common::Result;

use crate::encode::RowEncoder;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileFormat {
    /// What messages call the format.
    pub name: &'static str,
    pub extension: &'static str,
    /// The encoder of a format that writes a line of text a row. A format with none is Parquet.
    pub line_encoder: Option<fn(&Schema) -> Result<RowEncoder>>,
    /// The table format that columns and partition values keep to.
    pub table: Option<TableKind>,
    pub stats: Option<FileStats>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableKind {
    Delta,
    /// Its files are written under their final names, since only its metadata can show them.
    Iceberg,
}

/// What a table needs to know of a Parquet file, from its columns and its footer.
type FileStats = fn(&Schema, &ParquetMetaData) -> Result<Value>;

impl FileFormat {
    pub const PARQUET: Self =
        Self { name: "Parquet", extension: "parquet", line_encoder: None, table: None, stats: None };

    pub fn is_delta(self) -> bool {
        self.table == Some(TableKind::Delta)
    }

    pub fn is_iceberg(self) -> bool {
        self.table == Some(TableKind::Iceberg)
    }

    pub fn is_text(self) -> bool {
        self.line_encoder.is_some()
    }
}

impl PartialEq for FileFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
