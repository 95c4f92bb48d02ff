//! A file's statistics for its manifest, from its Parquet footer. Readers skip files by them, so a doubtful one is left
//! out.

use std::cmp::Ordering;

use arrow::datatypes::Schema;
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tranche_common::{Error, Result};

use super::transform::shortest_bytes;

/// Iceberg's own default.
const MAX_COLUMNS: usize = 100;

/// Journals hold these, while their files are published.
#[derive(Serialize, Deserialize)]
pub(super) struct FileStats {
    pub columns: Vec<ColumnStats>,
    /// Where each row group begins.
    pub splits: Vec<i64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ColumnStats {
    pub id: i32,
    pub bytes: i64,
    pub nulls: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nans: Option<i64>,
    /// The least and the greatest value, in Iceberg's binary form.
    pub bounds: Option<[Vec<u8>; 2]>,
}

pub(super) fn to_json(_: &Schema, footer: &ParquetMetaData) -> Result<Value> {
    let leaves = footer.file_metadata().schema_descr().columns().iter().enumerate();
    let outside_lists = leaves.filter(|(_, leaf)| leaf.max_rep_level() == 0).map(|(place, _)| of_column(place, footer));
    let splits = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect();
    serde_json::to_value(FileStats { columns: outside_lists.take(MAX_COLUMNS).collect(), splits }).map_err(Error::bug)
}

fn of_column(place: usize, footer: &ParquetMetaData) -> ColumnStats {
    let leaf = footer.file_metadata().schema_descr().column(place);
    let chunks = || footer.row_groups().iter().map(|group| group.column(place));
    let sum =
        |count: fn(&Statistics) -> Option<u64>| chunks().map(|chunk| Some(count(chunk.statistics()?)? as i64)).sum();
    let (kind, is_decimal) = (leaf.physical_type(), leaf.converted_type() == ConvertedType::DECIMAL);
    let bound = |of: fn(&Statistics) -> Option<&[u8]>, wanted: Ordering| {
        let has_values = |chunk: &&parquet::file::metadata::ColumnChunkMetaData| {
            chunk.statistics().and_then(Statistics::null_count_opt) != Some(chunk.num_values() as u64)
        };
        let bounds = chunks().filter(has_values).map(|chunk| Bound::of(of(chunk.statistics()?)?, kind));
        let bounds = bounds.collect::<Option<Vec<_>>>()?.into_iter();
        match bounds.reduce(|best, next| if next.0.partial_cmp(&best.0) == Some(wanted) { next } else { best })? {
            (Bound::Whole(digits), _) if is_decimal => Some(shortest_bytes(digits)),
            (_, bytes) => Some(bytes.to_vec()),
        }
    };
    let bounds =
        bound(Statistics::min_bytes_opt, Ordering::Less).zip(bound(Statistics::max_bytes_opt, Ordering::Greater));
    ColumnStats {
        id: leaf.self_type().get_basic_info().id(),
        bytes: chunks().map(|chunk| chunk.compressed_size()).sum(),
        nulls: sum(Statistics::null_count_opt),
        nans: sum(Statistics::nan_count_opt),
        bounds: bounds.map(Into::into),
    }
}

/// What a bound is compared by.
#[derive(PartialEq, PartialOrd)]
enum Bound<'a> {
    Whole(i128),
    /// Its bits, in the order in which -0.0 is less than 0.0.
    Float(i64),
    Bytes(&'a [u8]),
}

impl<'a> Bound<'a> {
    /// With its bytes, which but for a decimal's are those that Iceberg wants. Absent for NaN.
    fn of(bytes: &'a [u8], kind: Type) -> Option<(Self, &'a [u8])> {
        let float = |value: f64| {
            let bits = value.to_bits() as i64;
            (!value.is_nan()).then_some(Self::Float(if bits < 0 { bits ^ i64::MAX } else { bits }))
        };
        let bound = match kind {
            Type::INT32 => Self::Whole(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            Type::INT64 => Self::Whole(i64::from_le_bytes(bytes.try_into().ok()?).into()),
            Type::FLOAT => float(f32::from_le_bytes(bytes.try_into().ok()?).into())?,
            Type::DOUBLE => float(f64::from_le_bytes(bytes.try_into().ok()?))?,
            Type::FIXED_LEN_BYTE_ARRAY => Self::Whole(from_big_endian(bytes)),
            _ => Self::Bytes(bytes),
        };
        Some((bound, bytes))
    }
}

/// Two's complement, of at most 16 bytes.
pub(super) fn from_big_endian(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    bytes.iter().fold(sign, |number, &byte| (number << 8) | i128::from(byte))
}
