//! Rows to bytes, one at a time, straight into a sink's buffer.

mod avro;
mod cells;
mod json;
mod label;
pub(crate) mod local_time;
pub(crate) mod scalar;
mod text;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use cells::{Member, Values, simpler_type};
use tokio::sync::OnceCell;
use tranche_common::{Error, Result, job};

use crate::registry::{self, RegistryClient};
use crate::schema::type_to_sql;

/// Making one does no I/O, and refuses columns that do not fit the format.
pub struct RowEncoder(RowFormat);

enum RowFormat {
    Json,
    Single,
    Csv { header: Vec<u8> },
    Avro { schema: String, subject: String, registry: Box<RegistryClient>, id: OnceCell<u32> },
}

impl RowEncoder {
    /// An object a row. Nulls are written, instants are RFC 3339 with `Z`, decimals are exact and bytes are base64.
    pub fn json(schema: &Schema) -> Result<Self> {
        require_distinct_names(schema).map(|()| Self(RowFormat::Json))
    }

    /// One column of any type. Text and bytes are written as they are, and nested values as JSON.
    pub fn text(schema: &Schema) -> Result<Self> {
        only_column(schema, "text").map(|_| Self(RowFormat::Single))
    }

    /// One column of bytes or text.
    pub fn bytes(schema: &Schema) -> Result<Self> {
        let column = only_column(schema, "bytes")?;
        match std::iter::successors(Some(column.clone()), simpler_type).last() {
            Some(DataType::Binary | DataType::Utf8 | DataType::Utf8View | DataType::Null) => {
                Ok(Self(RowFormat::Single))
            }
            _ => Err(Error::bad_job(format!("format \"bytes\" writes BYTEA or TEXT, not {}", type_to_sql(column)))
                .remedy("use format = \"text\", or cast the column")),
        }
    }

    pub fn csv(schema: &Schema) -> Result<Self> {
        require_distinct_names(schema)?;
        Ok(Self(RowFormat::Csv { header: text::csv_header(schema.fields().iter().map(|field| field.name().as_str())) }))
    }

    /// Records in the registry's framing. Call [`Self::register`] before [`Self::bind`].
    pub fn avro(schema: &Schema, subject: &str, registry: &job::Registry) -> Result<Self> {
        require_distinct_names(schema)?;
        let (schema, registry) = (avro::schema(schema.fields())?, Box::new(RegistryClient::new(registry)?));
        Ok(Self(RowFormat::Avro { schema, subject: subject.to_owned(), registry, id: OnceCell::new() }))
    }

    /// Registers an Avro schema under its subject, once. Other formats need nothing.
    pub async fn register(&self) -> Result<()> {
        if let RowFormat::Avro { schema, subject, registry, id } = &self.0 {
            id.get_or_try_init(|| registry.register(subject, schema)).await?;
        }
        Ok(())
    }

    /// What a file starts with: CSV's line of names, or nothing.
    pub fn header(&self) -> &[u8] {
        match &self.0 {
            RowFormat::Csv { header } => header,
            _ => &[],
        }
    }

    /// `batch` has the columns that this encoder was made for.
    pub fn bind(&self, batch: &RecordBatch) -> Result<EncodedRows> {
        let syntax = match &self.0 {
            RowFormat::Json => RowSyntax::Json,
            RowFormat::Single if batch.num_columns() == 1 => RowSyntax::Single,
            RowFormat::Single => return Err(Error::bug("an encoder of one column was given several")),
            RowFormat::Csv { .. } => RowSyntax::Csv,
            RowFormat::Avro { id, .. } => {
                let id = id.get().ok_or_else(|| Error::bug("Avro rows came before their schema was registered"))?;
                RowSyntax::Avro { frame: registry::frame(*id) }
            }
        };
        // Avro's schema says that a timestamp is an instant.
        let members = if matches!(syntax, RowSyntax::Avro { .. }) { Member::all } else { Member::all_with_local_times };
        let columns = members(batch.schema_ref().fields(), batch.columns())
            .map_err(|error| Error::bad_record(format!("cannot encode a row: {error}")))?;
        Ok(EncodedRows { syntax, columns })
    }
}

/// One batch, ready to be written in any order.
pub struct EncodedRows {
    syntax: RowSyntax,
    columns: Vec<Member>,
}

enum RowSyntax {
    Json,
    Single,
    Csv,
    Avro { frame: [u8; registry::FRAME_BYTES] },
}

impl EncodedRows {
    /// Appends the row, with no line end. Gives false, and appends nothing, if it is the null of a single column.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match &self.syntax {
            RowSyntax::Json => json::object(&self.columns, row, out),
            RowSyntax::Single => match &self.columns[0].cells {
                cells if cells.is_null(row) => return false,
                cells => match &cells.values {
                    Values::Binary(values) => out.extend_from_slice(values.value(row)),
                    _ => text::value(cells, row, out),
                },
            },
            RowSyntax::Csv => text::csv_row(&self.columns, row, out),
            RowSyntax::Avro { frame } => {
                out.extend_from_slice(frame);
                avro::record(&self.columns, row, out);
            }
        }
        true
    }
}

fn only_column<'a>(schema: &'a Schema, format: &str) -> Result<&'a DataType> {
    if let [only] = &schema.fields()[..] {
        return Ok(only.data_type());
    }
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    Err(Error::bad_job(format!(
        "format \"{format}\" writes one column, but the query gives {}: {names:?}",
        names.len()
    ))
    .remedy("select one column for the value, or use format = \"json\""))
}

fn require_distinct_names(schema: &Schema) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match schema.fields().iter().find(|field| !seen.insert(field.name())) {
        Some(field) => Err(Error::bad_job(format!("the query gives two columns named {:?}", field.name()))
            .remedy("rename one of them with AS")),
        None => Ok(()),
    }
}
