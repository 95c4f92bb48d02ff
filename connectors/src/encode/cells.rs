//! Arrow's many layouts, reduced once a batch to the few that the encoders know.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, StringBuilder, StringViewArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType, Fields, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::label::Label;
use super::local_time::{clock_readings, per_second};

pub(super) struct Cells {
    nulls: Option<NullBuffer>,
    pub(super) values: Values,
}

pub(super) enum Values {
    /// Every row is null.
    Null,
    Boolean(BooleanBuffer),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    UInt64(ScalarBuffer<u64>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Decimal {
        unscaled: ScalarBuffer<i128>,
        scale: u8,
    },
    /// A decimal that is too wide for the variant above, already in digits.
    Digits(StringArray),
    Text(StringArray),
    TextView(StringViewArray),
    Binary(BinaryArray),
    Date(ScalarBuffer<i32>),
    Time {
        ticks: ScalarBuffer<i64>,
        per_second: i64,
    },
    Timestamp {
        ticks: ScalarBuffer<i64>,
        per_second: i64,
    },
    /// The reading of some zone's clock.
    LocalTime {
        ticks: ScalarBuffer<i64>,
        per_second: i64,
    },
    Struct(Vec<Member>),
    List {
        offsets: OffsetBuffer<i32>,
        items: Box<Cells>,
    },
    Map {
        offsets: OffsetBuffer<i32>,
        keys: Box<Cells>,
        values: Box<Cells>,
    },
}

pub(super) struct Member {
    pub(super) label: Label,
    pub(super) cells: Cells,
}

impl Member {
    pub(super) fn all(fields: &Fields, arrays: &[ArrayRef]) -> Result<Vec<Self>, ArrowError> {
        let members = fields.iter().zip(arrays).enumerate();
        members
            .map(|(index, (field, array))| {
                Ok(Self { label: Label::new(field.name(), index), cells: Cells::new(array)? })
            })
            .collect()
    }

    pub(super) fn all_with_local_times(fields: &Fields, arrays: &[ArrayRef]) -> Result<Vec<Self>, ArrowError> {
        let mut members = Self::all(fields, arrays)?;
        for (member, (field, array)) in members.iter_mut().zip(fields.iter().zip(arrays)) {
            if let Values::Timestamp { per_second, .. } = member.cells.values
                && let Some(readings) = clock_readings(field, array)?
            {
                member.cells.values = Values::LocalTime { ticks: natives(&readings), per_second };
            }
        }
        Ok(members)
    }
}

/// The type that `data_type` is cast to before it is encoded, if it needs that.
pub(super) fn simpler_type(data_type: &DataType) -> Option<DataType> {
    Some(match data_type {
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::Float16 => DataType::Float32,
        &DataType::Decimal32(precision, scale) | &DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(precision, scale)
        }
        DataType::LargeUtf8 => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::Date64 => DataType::Date32,
        DataType::Time32(_) => DataType::Time64(TimeUnit::Microsecond),
        DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _) => DataType::List(item.clone()),
        DataType::Dictionary(_, values) => (**values).clone(),
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        _ => return None,
    })
}

impl Cells {
    fn new(array: &ArrayRef) -> Result<Self, ArrowError> {
        if let Some(simpler) = simpler_type(array.data_type()) {
            return Self::new(&cast_with_options(array, &simpler, &CastOptions { safe: false, ..Default::default() })?);
        }
        let values = match array.data_type() {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Boolean(array.as_boolean().values().clone()),
            DataType::Int32 => Values::Int32(natives(array)),
            DataType::Int64 => Values::Int64(natives(array)),
            DataType::UInt64 => Values::UInt64(natives(array)),
            DataType::Float32 => Values::Float32(natives(array)),
            DataType::Float64 => Values::Float64(natives(array)),
            &DataType::Decimal128(_, scale @ 0..) => Values::Decimal { unscaled: natives(array), scale: scale as u8 },
            DataType::Decimal128(..) | DataType::Decimal256(..) => Values::Digits(display(array)?),
            DataType::Utf8 => Values::Text(array.as_string().clone()),
            DataType::Utf8View => Values::TextView(array.as_string_view().clone()),
            DataType::Binary => Values::Binary(array.as_binary().clone()),
            DataType::Date32 => Values::Date(natives(array)),
            DataType::Time64(unit) => Values::Time { ticks: natives(array), per_second: per_second(*unit) },
            DataType::Timestamp(unit, _) => Values::Timestamp { ticks: natives(array), per_second: per_second(*unit) },
            DataType::Struct(fields) => Values::Struct(Member::all(fields, array.as_struct().columns())?),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List { offsets: list.offsets().clone(), items: Box::new(Self::new(list.values())?) }
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (keys, values) = (Box::new(Self::new(map.keys())?), Box::new(Self::new(map.values())?));
                Values::Map { offsets: map.offsets().clone(), keys, values }
            }
            _ => Values::Text(display(array)?),
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values })
    }

    #[inline(always)]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

pub(super) fn items_of(offsets: &OffsetBuffer<i32>, row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn natives<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Arrow's own text for the rarer types, such as intervals.
fn display(array: &ArrayRef) -> Result<StringArray, ArrowError> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
    let mut texts = StringBuilder::new();
    for row in 0..array.len() {
        formatter.value(row).write(&mut texts)?;
        texts.append_value("");
    }
    Ok(texts.finish())
}
