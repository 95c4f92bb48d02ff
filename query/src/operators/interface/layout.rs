//! Where the columns are in an operator's input, parcels and log.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::carries::without_carries;
use super::output::shortened;
use super::weights::weighted_schema;
use crate::batch::{assemble, canonical_key};
use crate::error::SqlResult;

/// The row's time, in the input of an operator that has one.
pub(crate) const INPUT_TIME: Leading = Leading::Time("time");

/// A column before the keys, with its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leading {
    /// In microseconds.
    Time(&'static str),
    Number(&'static str),
    Flag(&'static str),
    OptionalBytes(&'static str),
}

impl Leading {
    pub fn field(self) -> Field {
        match self {
            Self::Time(name) | Self::Number(name) => Field::new(name, DataType::Int64, false),
            Self::Flag(name) => Field::new(name, DataType::Boolean, false),
            Self::OptionalBytes(name) => Field::new(name, DataType::Binary, true),
        }
    }
}

/// One input of an operator.
#[derive(Debug)]
pub(crate) struct Port {
    /// What the plan below gives to the writer.
    pub input: KeyedLayout,
    /// What crosses the shuffle.
    pub parcel: KeyedLayout,
}

/// The columns of a kind of batch: leading columns, then the keys that decide a row's shard, then values. Cheap to
/// clone.
#[derive(Clone, Debug)]
pub(crate) struct KeyedLayout {
    schema: SchemaRef,
    leading: &'static [Leading],
    key_count: usize,
}

/// A batch without its leading columns.
#[derive(Clone, Copy)]
pub(crate) struct KeyedRows<'a> {
    pub keys: &'a [ArrayRef],
    pub values: &'a [ArrayRef],
    /// There may be no column to tell it by.
    pub len: usize,
}

impl KeyedLayout {
    /// The layout of parcels or a log. Checkpoints hold the names that this gives.
    pub fn new(leading: &'static [Leading], keys: &[Field], values: impl Iterator<Item = Field>) -> Self {
        let mut fields: Vec<Field> = leading.iter().map(|column| column.field()).collect();
        fields.extend(keys.iter().map(|key| key.clone().with_name(format!("key {}", key.name()))));
        fields.extend(values);
        Self { schema: Arc::new(Schema::new(fields)), leading, key_count: keys.len() }
    }

    /// The layout of an input, whose columns the plan below has named. It leads with [`INPUT_TIME`] if `has_time`.
    pub fn of_input(schema: SchemaRef, has_time: bool, key_count: usize) -> Self {
        Self { schema, leading: if has_time { &[INPUT_TIME] } else { &[] }, key_count }
    }

    /// The layout of an input whose rows come with their weights.
    pub fn weighted(self) -> Self {
        Self { schema: weighted_schema(&self.schema), ..self }
    }

    /// Inside a lane, where each exact sum has a column for its carry.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The schema of a batch that has left a lane with no carry.
    pub fn stored_schema(&self) -> SchemaRef {
        without_carries(&self.schema)
    }

    /// Whether `batch` is in this layout, if it is in one of an operator's logs. They lead with different columns.
    pub fn leads(&self, batch: &RecordBatch) -> bool {
        let first = |schema: &'_ Schema| schema.fields().first().map(|field| field.name().clone());
        first(&self.schema) == first(batch.schema_ref())
    }

    pub fn assemble(&self, columns: impl IntoIterator<Item = ArrayRef>, rows: usize) -> SqlResult<RecordBatch> {
        assemble(&self.schema, columns, rows)
    }

    pub fn rows<'a>(&self, batch: &'a RecordBatch) -> KeyedRows<'a> {
        let (keys, values) = batch.columns()[self.leading.len()..].split_at(self.key_count);
        KeyedRows { keys, values, len: batch.num_rows() }
    }

    pub fn has_keys(&self) -> bool {
        self.key_count > 0
    }

    /// The columns after the leading ones, each with the name that it was given.
    pub fn key_and_value_names(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.schema.fields()[self.leading.len()..].iter().enumerate().map(|(place, field)| {
            let name = field.name().strip_prefix("key ").filter(|_| place < self.key_count);
            (name.unwrap_or(field.name()), field.as_ref())
        })
    }

    /// Such as `(red, 5)`.
    pub fn show_key(&self, batch: &RecordBatch, row: usize) -> SqlResult<String> {
        let options = FormatOptions::new().with_null("NULL").with_display_error(true);
        let show = |key: &ArrayRef| Ok(shortened(ArrayFormatter::try_new(key, &options)?.value(row).to_string()));
        Ok(format!("({})", self.keys(batch).iter().map(show).collect::<SqlResult<Vec<_>>>()?.join(", ").escape_debug()))
    }

    pub fn keys<'a>(&self, batch: &'a RecordBatch) -> &'a [ArrayRef] {
        self.rows(batch).keys
    }

    pub fn column<'a>(&self, batch: &'a RecordBatch, column: Leading) -> &'a ArrayRef {
        batch.column(self.place(column))
    }

    /// A [`Leading::Time`] or a [`Leading::Number`].
    pub fn times<'a>(&self, batch: &'a RecordBatch, column: Leading) -> &'a Int64Array {
        self.column(batch, column).as_primitive()
    }

    pub fn flags<'a>(&self, batch: &'a RecordBatch, column: Leading) -> &'a BooleanArray {
        self.column(batch, column).as_boolean()
    }

    pub fn with_times(&self, batch: &RecordBatch, column: Leading, times: Int64Array) -> SqlResult<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        columns[self.place(column)] = Arc::new(times);
        self.assemble(columns, batch.num_rows())
    }

    /// Keys that SQL counts as equal get the same bits, and so the same shard and group.
    pub fn with_canonical_keys(&self, batch: &RecordBatch) -> SqlResult<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        columns[self.leading.len()..][..self.key_count].iter_mut().for_each(|key| *key = canonical_key(key));
        self.assemble(columns, batch.num_rows())
    }

    fn place(&self, column: Leading) -> usize {
        self.leading.iter().position(|&own| own == column).expect("an operator reads the columns that it laid out")
    }
}
