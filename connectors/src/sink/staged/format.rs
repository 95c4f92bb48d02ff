//! How a staged sink's files hold their rows.

use arrow::datatypes::Schema;
use parquet::file::metadata::ParquetMetaData;
use serde_json::{Map, Value};
use tranche_common::Result;

use crate::encode::RowEncoder;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileFormat {
    /// What messages call the format.
    pub name: &'static str,
    pub extension: &'static str,
    /// The encoder of a format that writes a line of text a row. A format with none is Parquet.
    pub line_encoder: Option<fn(&Schema) -> Result<RowEncoder>>,
    /// Columns and partition values keep to what Delta's protocol allows.
    pub has_delta_types: bool,
    pub details: Option<FileDetails>,
}

/// What a table's log needs to know of a Parquet file, from its partition's values, its columns and its footer.
type FileDetails = fn(&Map<String, Value>, &Schema, &ParquetMetaData) -> Result<Value>;

impl FileFormat {
    pub const PARQUET: Self =
        Self { name: "Parquet", extension: "parquet", line_encoder: None, has_delta_types: false, details: None };

    pub fn is_text(self) -> bool {
        self.line_encoder.is_some()
    }
}

impl PartialEq for FileFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
