//! An index that numbers keys from 0, in the order they are first seen.
//!
//! One BIGINT and one TEXT are the commonest keys, and have tables of their own: a slot holds only a key's number,
//! in 4 bytes where DataFusion's take 16 to 32, so large state is smaller and small state stays in the CPU's cache.

mod buckets;
mod numbered;
mod paned;
mod prefetch;
mod texts;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::logical_expr::{EmitTo, GroupSelection};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

use self::numbered::NumberedKeys;
use self::paned::PanedKeys;
use self::texts::TextKeys;
use crate::error::SqlResult;

pub(crate) struct KeyIndex {
    table: KeyTable,
    len: usize,
    groups: Vec<usize>,
}

enum KeyTable {
    /// With no key columns there is at most one group.
    Keyless,
    Integers(NumberedKeys<i64>),
    Texts(TextKeys),
    Paned(Box<PanedKeys>),
    General(Box<dyn GroupValues>),
}

impl KeyIndex {
    pub fn new(keys: &[Field]) -> SqlResult<Self> {
        let table = match keys {
            [] => KeyTable::Keyless,
            [key] if *key.data_type() == DataType::Int64 => KeyTable::Integers(NumberedKeys::default()),
            [key] if *key.data_type() == DataType::Utf8View => KeyTable::Texts(TextKeys::default()),
            _ => KeyTable::General(new_group_values(Arc::new(Schema::new(keys.to_vec())), &GroupClustering::None)?),
        };
        Ok(Self { table, len: 0, groups: Vec::new() })
    }

    /// Keys for rows that lead with the start of their window's pane, which is never null.
    pub fn by_pane(keys: &[Field]) -> SqlResult<Self> {
        let index = Self::new(keys)?;
        match index.table {
            KeyTable::Integers(_) | KeyTable::Texts(_) => {
                Ok(Self { table: KeyTable::Paned(Box::new(PanedKeys::new(index))), len: 0, groups: Vec::new() })
            }
            _ => Self::new(&[&[Field::new("pane", DataType::Int64, false)], keys].concat()),
        }
    }

    /// Each row's group, and how many groups there now are.
    pub fn intern(&mut self, keys: &[ArrayRef], rows: usize) -> SqlResult<(&[usize], usize)> {
        self.groups.clear();
        self.len = match &mut self.table {
            KeyTable::Keyless => {
                self.groups.resize(rows, 0);
                self.len.max(rows.min(1))
            }
            KeyTable::Integers(integers) => {
                integers.intern(keys[0].as_primitive::<Int64Type>(), &mut self.groups);
                integers.keys.len()
            }
            KeyTable::Texts(texts) => {
                texts.intern(keys[0].as_string_view(), &mut self.groups);
                texts.views.keys.len()
            }
            KeyTable::Paned(paned) => paned.intern(keys, &mut self.groups)?,
            KeyTable::General(values) => {
                values.intern(keys, &mut self.groups)?;
                values.len()
            }
        };
        Ok((&self.groups, self.len))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        let text_bytes = if let KeyTable::Texts(texts) = &self.table { texts.block_bytes } else { 0 };
        self.table_bytes() + text_bytes + self.groups.capacity() * size_of::<usize>()
    }

    fn table_bytes(&self) -> usize {
        match &self.table {
            KeyTable::Keyless => 0,
            KeyTable::Integers(integers) => integers.bytes(),
            KeyTable::Texts(texts) => texts.views.bytes(),
            KeyTable::Paned(paned) => paned.bytes(),
            KeyTable::General(values) => values.size(),
        }
    }

    /// What the hash table may allocate at once if `rows` more keys come. It doubles when it is seven eighths full,
    /// and that is charged beforehand, so that the budget stops the job before the kernel does.
    pub fn growth_bytes(&self, rows: usize) -> usize {
        let buckets = |keys: usize| (keys * 8 / 7).next_power_of_two();
        if buckets(self.len + rows) > buckets(self.len) { self.table_bytes() * 3 / 2 } else { 0 }
    }

    pub fn keys(&mut self, groups: &[usize]) -> SqlResult<Vec<ArrayRef>> {
        Ok(match &mut self.table {
            KeyTable::Keyless => Vec::new(),
            KeyTable::Integers(integers) => {
                vec![Arc::new(groups.iter().map(|&group| integers.key(group)).collect::<Int64Array>())]
            }
            KeyTable::Texts(texts) => vec![Arc::new(texts.keys(groups))],
            KeyTable::Paned(paned) => paned.keys(groups.iter().copied())?,
            KeyTable::General(values) => {
                values.values_preserving(GroupSelection::try_from_indices(groups, self.len)?)?
            }
        })
    }

    pub fn into_keys(self) -> SqlResult<Vec<ArrayRef>> {
        Ok(match self.table {
            KeyTable::Keyless => Vec::new(),
            KeyTable::Integers(integers) => {
                let nulls = integers.nulls();
                vec![Arc::new(Int64Array::new(integers.keys.into(), nulls))]
            }
            KeyTable::Texts(TextKeys { views, blocks, .. }) => {
                let (nulls, blocks) = (views.nulls(), blocks.into_iter().map(Buffer::from_vec).collect::<Vec<_>>());
                vec![Arc::new(StringViewArray::try_new(views.keys.into(), blocks, nulls)?)]
            }
            KeyTable::Paned(mut paned) => paned.keys(0..self.len)?,
            KeyTable::General(mut values) => values.emit(EmitTo::All)?,
        })
    }
}

#[cfg(test)]
mod tests;
