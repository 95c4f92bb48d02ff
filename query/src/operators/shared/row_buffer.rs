//! Rows that a store keeps whole, as the columns in which they came. They are numbered from 0, and none is removed.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::{concat, interleave};
use arrow::datatypes::DataType;
use tranche_columnar::{detach_views, used_bytes};

use crate::batch::BATCH_ROWS;
use crate::error::SqlResult;

/// In place of a row's number, this gives nulls.
pub(crate) const NO_ROW: u32 = u32::MAX;
/// What a column of a chunk takes, however few its rows.
const ARRAY_BYTES: usize = 200;

pub(crate) struct RowBuffer {
    /// A row of nulls.
    nulls: Vec<ArrayRef>,
    chunks: Vec<Chunk>,
    len: u32,
    bytes: usize,
}

struct Chunk {
    first: u32,
    len: u32,
    columns: Vec<ArrayRef>,
}

/// Some rows of a buffer, from which any column can be copied.
pub(crate) struct Selection<'a> {
    /// The columns of each chunk that has a selected row.
    sources: Vec<&'a [ArrayRef]>,
    places: Vec<(usize, usize)>,
}

impl RowBuffer {
    pub fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Self {
        Self { nulls: types.map(|column| new_null_array(column, 1)).collect(), chunks: Vec::new(), len: 0, bytes: 0 }
    }

    /// Small chunks are joined when they are of like size, so each row is copied a few times at most.
    pub fn push(&mut self, columns: Vec<ArrayRef>, rows: usize) -> SqlResult<()> {
        let end = u32::try_from(self.len as usize + rows).ok().filter(|&end| end < NO_ROW);
        let mut chunk = Chunk { first: self.len, len: rows as u32, columns };
        self.len = end.expect("a lane holds fewer than 2^32 rows");
        while let Some(last) =
            self.chunks.pop_if(|last| last.len <= 2 * chunk.len && (last.len + chunk.len) as usize <= BATCH_ROWS)
        {
            self.bytes -= last.bytes();
            let joined = last.columns.iter().zip(&chunk.columns).map(|(old, new)| detach_views(concat(&[old, new])?));
            chunk = Chunk { first: last.first, len: last.len + chunk.len, columns: joined.collect::<Result<_, _>>()? };
        }
        self.bytes += chunk.bytes();
        self.chunks.push(chunk);
        Ok(())
    }

    pub fn select(&self, rows: &[u32]) -> Selection<'_> {
        let (mut sources, mut source_of) = (Vec::new(), vec![usize::MAX; self.chunks.len() + 1]);
        let mut current = 0;
        let mut place_of = |row: u32| {
            let (chunk, columns, place) = if row == NO_ROW {
                (self.chunks.len(), &self.nulls, 0)
            } else {
                if row.wrapping_sub(self.chunks[current].first) >= self.chunks[current].len {
                    current = self.chunks.partition_point(|chunk| chunk.first <= row) - 1;
                }
                (current, &self.chunks[current].columns, (row - self.chunks[current].first) as usize)
            };
            if source_of[chunk] == usize::MAX {
                source_of[chunk] = sources.len();
                sources.push(&columns[..]);
            }
            (source_of[chunk], place)
        };
        let places = rows.iter().map(|&row| place_of(row)).collect();
        if sources.is_empty() {
            sources.push(&self.nulls);
        }
        Selection { sources, places }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Chunk {
    fn bytes(&self) -> usize {
        used_bytes(&self.columns) + self.columns.len() * ARRAY_BYTES
    }
}

impl Selection<'_> {
    /// Its text still lies in the buffer.
    pub fn column(&self, column: usize) -> SqlResult<ArrayRef> {
        let arrays: Vec<&dyn Array> = self.sources.iter().map(|columns| columns[column].as_ref()).collect();
        Ok(interleave(&arrays, &self.places)?)
    }

    /// Copies of every column that refer to no other bytes, so they are fit to log or keep.
    pub fn detached(&self) -> SqlResult<Vec<ArrayRef>> {
        (0..self.sources[0].len()).map(|column| Ok(detach_views(self.column(column)?)?)).collect()
    }
}
