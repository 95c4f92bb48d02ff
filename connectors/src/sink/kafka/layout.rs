//! Which output columns make which part of a record.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Fields, TimeUnit};
use tranche_common::{Error, Result};

use super::settings::{KafkaSinkSettings, ValueFormat};
use crate::encode::{EncodedRows, RowEncoder};
use crate::sink::columns::{self, DELETE, HEADERS, KEY, TO_PARTITION, TO_TIMESTAMP, TO_TOPIC, flags, steering};
use crate::sink::sink_type::SinkContext;

pub(super) struct RecordLayout {
    pub encoder: RowEncoder,
    values: Vec<usize>,
    /// `_key`, then the sink's `key`. The first that is not null counts.
    keys: Vec<(Vec<usize>, RowEncoder)>,
    headers: Option<usize>,
    topic: Option<usize>,
    partition: Option<usize>,
    timestamp: Option<usize>,
    delete: Option<usize>,
}

/// One batch, by the parts of its records.
pub(super) struct RecordParts {
    pub values: EncodedRows,
    pub keys: Vec<EncodedRows>,
    pub headers: Option<Headers>,
    pub topics: Option<StringViewArray>,
    pub partitions: Option<Int64Array>,
    pub timestamps_ms: Option<Int64Array>,
    pub deletes: Option<BooleanBuffer>,
}

pub(super) struct Headers {
    nulls: Option<NullBuffer>,
    offsets: OffsetBuffer<i32>,
    names: StringViewArray,
    values: BinaryArray,
}

impl RecordLayout {
    pub fn new(context: &SinkContext<'_>, config: &KafkaSinkSettings) -> Result<Self> {
        let schema = &context.schema;
        let values = columns::value_columns(schema, &[KEY, HEADERS, TO_TOPIC, TO_PARTITION, TO_TIMESTAMP, DELETE])?;
        let value_schema = schema.project(&values).map_err(Error::bug)?;
        if context.has_diffs() && matches!(config.format, ValueFormat::Text | ValueFormat::Bytes) {
            return Err(Error::bad_job("a value of text or bytes has no room for `_diff`")
                .remedy("set `key`, so that a row that leaves is a tombstone, or use format = \"json\""));
        }
        let encoder = config.format.encoder(&value_schema, context.job.registry.as_ref())?;

        let place = |name: &String| schema.index_of(name).map_err(|_| columns::missing("`key`", name, schema));
        let keys = [Vec::from_iter(schema.index_of(KEY).ok()), config.key.iter().map(place).collect::<Result<_>>()?];
        let key = |places: Vec<usize>| {
            let encoder = if places.len() == 1 { RowEncoder::text } else { RowEncoder::json };
            Ok((places.clone(), encoder(&schema.project(&places).map_err(Error::bug)?)?))
        };
        let keys = keys.into_iter().filter(|places| !places.is_empty()).map(key).collect::<Result<_>>()?;

        let topic = steering(schema, TO_TOPIC, "TEXT", DataType::is_string)?;
        if topic.is_none() && config.topic.is_none() {
            return Err(Error::bad_job("the Kafka sink has no topic")
                .remedy("set `topic`, or give each row's topic in a column named `_to_topic`"));
        }
        let is_time = |found: &DataType| matches!(found, DataType::Timestamp(..)) || found.is_integer();
        Ok(Self {
            encoder,
            values,
            keys,
            headers: steering(schema, HEADERS, "ARRAY<STRUCT<key TEXT, value BYTEA>>, or a map of text", are_headers)?,
            topic,
            partition: steering(schema, TO_PARTITION, "an integer", DataType::is_integer)?,
            timestamp: steering(schema, TO_TIMESTAMP, "a TIMESTAMP, or milliseconds as an integer", is_time)?,
            delete: steering(schema, DELETE, "BOOLEAN", |found| *found == DataType::Boolean)?,
        })
    }

    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn bind(&self, rows: &RecordBatch) -> Result<RecordParts> {
        let column =
            |index: Option<usize>| index.map(|index| rows.column(index)).filter(|column| !column.data_type().is_null());
        let key =
            |(places, encoder): &(Vec<usize>, RowEncoder)| encoder.bind(&rows.project(places).map_err(Error::bug)?);
        Ok(RecordParts {
            values: self.encoder.bind(&rows.project(&self.values).map_err(Error::bug)?)?,
            keys: self.keys.iter().map(key).collect::<Result<_>>()?,
            headers: column(self.headers).map(Headers::new).transpose()?,
            topics: column(self.topic).map(text).transpose()?,
            partitions: column(self.partition).map(integers).transpose()?,
            timestamps_ms: column(self.timestamp).map(integers).transpose()?,
            deletes: column(self.delete).map(flags).transpose()?,
        })
    }
}

fn are_headers(found: &DataType) -> bool {
    let is_pair = |fields: &Fields| {
        matches!(&fields[..], [name, value] if name.data_type().is_string()
            && (value.data_type().is_string() || value.data_type().is_binary() || value.data_type().is_null()))
    };
    matches!(found, DataType::List(entry) | DataType::Map(entry, _)
        if matches!(entry.data_type(), DataType::Struct(fields) if is_pair(fields)))
}

fn text(column: &ArrayRef) -> Result<StringViewArray> {
    Ok(cast(column, &DataType::Utf8View).map_err(Error::bug)?.as_string_view().clone())
}

/// Times become milliseconds. A value that overflows must not become null, which would mean "the default".
fn integers(column: &ArrayRef) -> Result<Int64Array> {
    let strictly = |column: &ArrayRef, wanted: DataType| {
        let options = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(column, &wanted, &options).map_err(|error| Error::bad_record(error).context("steering a row"))
    };
    let numbers = match column.data_type() {
        DataType::Dictionary(_, values) => return integers(&strictly(column, values.as_ref().clone())?),
        DataType::Timestamp(_, zone) => &strictly(column, DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?,
        _ => column,
    };
    Ok(strictly(numbers, DataType::Int64)?.as_primitive().clone())
}

impl Headers {
    fn new(column: &ArrayRef) -> Result<Self> {
        let (offsets, entries) = match (column.as_list_opt::<i32>(), column.as_map_opt()) {
            (Some(lists), _) => (lists.offsets(), lists.values().as_struct()),
            (_, Some(maps)) => (maps.offsets(), maps.entries()),
            _ => return Err(Error::bug(format!("`{HEADERS}` came as {}", column.data_type()))),
        };
        // Flattening makes the name of a null entry null too.
        let (_, parts) = entries.flatten();
        let values = cast(&parts[1], &DataType::Binary).map_err(Error::bug)?.as_binary().clone();
        Ok(Self { nulls: column.nulls().cloned(), offsets: offsets.clone(), names: text(&parts[0])?, values })
    }

    /// `None` if a header has no name.
    pub fn of(&self, row: usize) -> Option<impl ExactSizeIterator<Item = (&str, Option<&[u8]>)>> {
        let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let entries = if is_null { 0..0 } else { self.offsets[row] as usize..self.offsets[row + 1] as usize };
        let header = |entry| (self.names.value(entry), self.values.is_valid(entry).then(|| self.values.value(entry)));
        entries.clone().all(|entry| self.names.is_valid(entry)).then(|| entries.map(header))
    }
}
