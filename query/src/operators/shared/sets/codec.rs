//! Rows as bytes that sort as the rows do. The bytes are Arrow's, so they are never stored or sent.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};

use super::multiset::Row;
use crate::batch::{canonical_key, conform};
use crate::error::SqlResult;

#[derive(Debug)]
pub(crate) struct RowCodec {
    converter: RowConverter,
    /// How many of the columns, from the first, are those of an ORDER BY.
    order_count: usize,
    /// Of those columns alone, if marks need it.
    order_converter: Option<RowConverter>,
    mark: Mark,
}

/// What a [`Row`] remembers of itself without being decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Nothing,
    /// How many of its bytes are those of the ORDER BY.
    OrderLength,
    /// Its first column, an integer or a time. A null is the least number.
    FirstValue,
}

pub(crate) struct Encoded {
    /// Absent if there are no columns.
    rows: Option<Rows>,
    marks: Vec<i64>,
}

impl RowCodec {
    /// The first columns are sorted as `order` says, and the others break ties.
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>, order: &[SortOptions], mark: Mark) -> SqlResult<Self> {
        let options = order.iter().copied().chain(std::iter::repeat(SortOptions::default()));
        let fields =
            Vec::from_iter(types.zip(options).map(|(of, options)| SortField::new_with_options(of.clone(), options)));
        let has_lengths = mark == Mark::OrderLength && !order.is_empty();
        let order_converter = has_lengths.then(|| RowConverter::new(fields[..order.len()].to_vec())).transpose()?;
        Ok(Self { converter: RowConverter::new(fields)?, order_count: order.len(), order_converter, mark })
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> SqlResult<Encoded> {
        let mut columns = columns.to_vec();
        columns[..self.order_count].iter_mut().for_each(|column| *column = canonical_key(column));
        let marks = match &self.order_converter {
            Some(order) => order.convert_columns(&columns[..self.order_count])?.lengths().map(|of| of as i64).collect(),
            None if self.mark == Mark::FirstValue => {
                let values = conform(columns[0].clone(), &DataType::Int64)?;
                values.as_primitive::<Int64Type>().iter().map(|value| value.unwrap_or(i64::MIN)).collect()
            }
            None => Vec::new(),
        };
        Ok(Encoded {
            rows: (!columns.is_empty()).then(|| self.converter.convert_columns(&columns)).transpose()?,
            marks,
        })
    }

    pub fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> SqlResult<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        Ok(self.converter.convert_rows(rows.into_iter().map(|row| parser.parse(row.bytes())))?)
    }
}

impl Encoded {
    #[inline]
    pub fn bytes(&self, row: usize) -> &[u8] {
        self.rows.as_ref().map_or(&[], |rows| rows.row(row).data())
    }

    #[inline]
    pub fn row(&self, row: usize) -> Row {
        Row::new(self.bytes(row), self.marks.get(row).copied().unwrap_or(0))
    }
}
