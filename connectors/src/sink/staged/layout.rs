//! How the query's columns are laid out: which name folders, which go into files, and in what types.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use parquet::basic::Compression;
use serde_json::{Map, Value};
use tranche_common::{Error, Result};

use super::format::FileFormat;
use super::settings::FileSettings;
use super::types::stored_type;
use crate::encode::RowEncoder;
use crate::encode::local_time::clock_readings;
use crate::schema::type_to_sql;
use crate::sink::columns::{self, DELETE, KAFKA_ONLY};
use crate::sink::contract::RejectedRow;

pub(crate) struct FileLayout {
    pub settings: FileSettings,
    pub compression: Compression,
    /// What each file's details say besides its partition and statistics.
    pub details: Map<String, Value>,
    /// As the query gives them.
    pub given: SchemaRef,
    /// The given columns in their stored types, nullable unless a table says otherwise.
    pub stored: SchemaRef,
    pub partition_by: Vec<PartitionColumn>,
    /// The places of the other columns.
    pub data_columns: Vec<usize>,
    pub data_schema: SchemaRef,
    /// The encoder of lines, for JSON and CSV.
    pub lines: Option<RowEncoder>,
}

impl FileLayout {
    pub fn new(given: &SchemaRef, settings: &FileSettings) -> Result<Self> {
        let fields = given.fields().iter().map(|field| stored_field(field, settings.format));
        Self::storing(given, fields.collect::<Result<_>>()?, settings)
    }

    pub fn storing(given: &SchemaRef, stored: Fields, settings: &FileSettings) -> Result<Self> {
        let FileSettings { format, partition_by, .. } = settings;
        let mut data_columns = columns::value_columns(given, &[])?;
        let stored = Arc::new(Schema::new(stored));
        // Iceberg's partitions are values beside the columns, and its table says which.
        let names = partition_by.iter().filter(|_| !format.is_iceberg());
        let partition_by = names.map(|name| PartitionColumn::new(name, given, &stored));
        let partition_by = partition_by.collect::<Result<Vec<_>>>()?;
        data_columns.retain(|&place| partition_by.iter().all(|column| column.place != place));
        if data_columns.is_empty() {
            return Err(Error::bad_job("partition_by names every column, which leaves none for the files")
                .remedy("select at least one other column"));
        }
        let data_schema = Arc::new(stored.project(&data_columns).map_err(Error::bug)?);
        let lines = format.line_encoder.map(|encoder| encoder(&data_schema)).transpose()?;
        Ok(Self {
            settings: settings.clone(),
            compression: Compression::SNAPPY,
            details: Map::new(),
            given: given.clone(),
            stored,
            partition_by,
            data_columns,
            data_schema,
            lines,
        })
    }

    /// `rows` in the stored types, or those of them that have a value which does not fit.
    pub fn convert(&self, rows: &RecordBatch) -> Result<Result<RecordBatch, Vec<RejectedRow>>> {
        let given = rows.schema_ref().fields().iter().zip(rows.columns()).zip(self.stored.fields());
        let given =
            given.map(|((field, column), stored)| match (self.settings.format.table.is_some(), stored.data_type()) {
                // A column with no zone takes a local time as its clock reads.
                (true, DataType::Timestamp(_, None)) => Ok(clock_readings(field, column)?.unwrap_or(column.clone())),
                _ => Ok(column.clone()),
            });
        let given = given.collect::<Result<Vec<_>, ArrowError>>().map_err(Error::bug)?;
        let columns = || given.iter().zip(self.stored.fields());
        let error = match columns().map(|(column, field)| cast_exactly(column, field)).collect() {
            Ok(columns) => return RecordBatch::try_new(self.stored.clone(), columns).map(Ok).map_err(Error::bug),
            Err(error) => error,
        };
        let reject = |row: usize| {
            let only_row = UInt32Array::from(vec![row as u32]);
            columns().find_map(|(column, field)| {
                let error = take(column, &only_row, None).and_then(|value| cast_exactly(&value, field)).err()?;
                Some(RejectedRow { row, reason: format!("column `{}` cannot be stored: {error}", field.name()) })
            })
        };
        let rejected: Vec<_> = (0..rows.num_rows()).filter_map(reject).collect();
        if rejected.is_empty() {
            return Err(Error::fatal(format!("cannot convert rows for the sink: {error}"))
                .remedy("cast the column to a plainer type in the query"));
        }
        Ok(Err(rejected))
    }
}

pub(crate) struct PartitionColumn {
    pub name: String,
    pub place: usize,
    /// Computes the values from the stored rows. Absent if they are those of the column at `place`.
    pub derive: Option<Derive>,
    pub encoder: RowEncoder,
}

pub(crate) type Derive = Box<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

impl PartitionColumn {
    fn new(name: &str, given: &Schema, stored: &Schema) -> Result<Self> {
        let (place, field) =
            stored.column_with_name(name).ok_or_else(|| columns::missing("partition_by", name, given))?;
        if field.data_type().is_nested() || *field.data_type() == DataType::Binary {
            let found = type_to_sql(field.data_type());
            return Err(Error::bad_job(format!("partition_by names `{name}`, but {found} cannot name a folder"))
                .remedy("partition by text, a number, a boolean, a date or a timestamp"));
        }
        let encoder = RowEncoder::text(&stored.project(&[place]).map_err(Error::bug)?)?;
        Ok(Self { name: name.to_owned(), place, derive: None, encoder })
    }
}

fn cast_exactly(column: &ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    if column.data_type() == field.data_type() {
        return Ok(column.clone());
    }
    cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
}

fn stored_field(field: &Field, format: FileFormat) -> Result<Field> {
    let name = field.name();
    if name == DELETE || KAFKA_ONLY.contains(&name.as_str()) {
        return Err(Error::bad_job(format!(
            "the column `{name}` steers a row, but this sink can only add rows to files"
        ))
        .remedy("leave it out, or rename it with AS to keep it as data"));
    }
    let refuse = |part: DataType| {
        let format = if format.is_text() { FileFormat::PARQUET.name } else { format.name };
        Error::bad_job(format!("the column `{name}` holds {}, which {format} has no type for", type_to_sql(&part)))
            .remedy("cast it in the query, for instance to TEXT")
    };
    let stored = Field::new(name, stored_type(field.data_type(), format).map_err(refuse)?, true);
    // The metadata tells an encoder of text which columns are local times.
    Ok(if format.is_text() { stored.with_metadata(field.metadata().clone()) } else { stored })
}
