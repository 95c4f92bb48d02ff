//! An index that numbers keys from 0, in the order they are first seen.
//!
//! One BIGINT and one TEXT are the commonest keys, and have tables of their own: a bucket holds only a key's number,
//! in 4 bytes where DataFusion's take 16 to 32, so large state is smaller and small state stays in the CPU's cache.

mod numbered;
mod paned;
mod texts;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::logical_expr::{EmitTo, GroupSelection};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;

use self::numbered::Numbered;
use self::paned::Paned;
use self::texts::Texts;
use crate::error::SqlResult;

pub(crate) struct KeyIndex {
    table: Table,
    len: usize,
    groups: Vec<usize>,
}

enum Table {
    /// With no key columns there is at most one group.
    Keyless,
    Integers(Numbered<i64>),
    Texts(Texts),
    Paned(Box<Paned>),
    General(Box<dyn GroupValues>),
}

impl KeyIndex {
    pub fn new(keys: &[Field]) -> SqlResult<Self> {
        let table = match keys {
            [] => Table::Keyless,
            [key] if *key.data_type() == DataType::Int64 => Table::Integers(Numbered::default()),
            [key] if *key.data_type() == DataType::Utf8View => Table::Texts(Texts::default()),
            _ => Table::General(new_group_values(Arc::new(Schema::new(keys.to_vec())), &GroupClustering::None)?),
        };
        Ok(Self { table, len: 0, groups: Vec::new() })
    }

    /// For rows that lead with the start of their window's pane, which is never null.
    pub fn by_pane(keys: &[Field]) -> SqlResult<Self> {
        let index = Self::new(keys)?;
        match index.table {
            Table::Integers(_) | Table::Texts(_) => {
                Ok(Self { table: Table::Paned(Box::new(Paned::new(index))), len: 0, groups: Vec::new() })
            }
            _ => Self::new(&[&[Field::new("pane", DataType::Int64, false)], keys].concat()),
        }
    }

    /// Each row's group, and how many groups there now are.
    pub fn intern(&mut self, keys: &[ArrayRef], rows: usize) -> SqlResult<(&[usize], usize)> {
        self.groups.clear();
        self.len = match &mut self.table {
            Table::Keyless => {
                self.groups.resize(rows, 0);
                self.len.max(rows.min(1))
            }
            Table::Integers(integers) => {
                let column = keys[0].as_primitive::<Int64Type>();
                self.groups.extend(column.iter().map(|key| integers.number_of(key)));
                integers.keys.len()
            }
            Table::Texts(texts) => {
                texts.intern(keys[0].as_string_view(), &mut self.groups);
                texts.views.keys.len()
            }
            Table::Paned(paned) => paned.intern(keys, &mut self.groups)?,
            Table::General(values) => {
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
        let text_bytes = if let Table::Texts(texts) = &self.table { texts.block_bytes } else { 0 };
        self.table_bytes() + text_bytes + self.groups.capacity() * size_of::<usize>()
    }

    fn table_bytes(&self) -> usize {
        match &self.table {
            Table::Keyless => 0,
            Table::Integers(integers) => integers.bytes(),
            Table::Texts(texts) => texts.views.bytes(),
            Table::Paned(paned) => paned.bytes(),
            Table::General(values) => values.size(),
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
            Table::Keyless => Vec::new(),
            Table::Integers(integers) => {
                vec![Arc::new(groups.iter().map(|&group| integers.key(group)).collect::<Int64Array>())]
            }
            Table::Texts(texts) => vec![Arc::new(texts.keys(groups))],
            Table::Paned(paned) => paned.keys(groups.iter().copied())?,
            Table::General(values) => values.values_preserving(GroupSelection::try_from_indices(groups, self.len)?)?,
        })
    }

    pub fn into_keys(self) -> SqlResult<Vec<ArrayRef>> {
        Ok(match self.table {
            Table::Keyless => Vec::new(),
            Table::Integers(integers) => {
                let nulls = integers.nulls();
                vec![Arc::new(Int64Array::new(integers.keys.into(), nulls))]
            }
            Table::Texts(Texts { views, blocks, .. }) => {
                let (nulls, blocks) = (views.nulls(), blocks.into_iter().map(Buffer::from_vec).collect::<Vec<_>>());
                vec![Arc::new(StringViewArray::try_new(views.keys.into(), blocks, nulls)?)]
            }
            Table::Paned(mut paned) => paned.keys(0..self.len)?,
            Table::General(mut values) => values.emit(EmitTo::All)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::UInt32Array;
    use arrow::compute::{take, take_arrays};
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::batch::int64s;

    /// `column` holds each of its first `distinct` values three times over.
    fn assert_numbers(column: ArrayRef, distinct: usize) {
        let mut index = KeyIndex::new(&[Field::new("key", column.data_type().clone(), true)]).unwrap();
        for from in (0..column.len()).step_by(1000) {
            let piece = column.slice(from, 1000);
            let (groups, _) = index.intern(&[piece], 1000).unwrap();
            assert!(groups.iter().copied().eq((from..from + 1000).map(|row| row % distinct)));
        }
        let chosen = take(&column, &UInt32Array::from(vec![4001, 7, 0, 1, 7]), None).unwrap();
        assert_eq!(index.keys(&[4001, 7, 0, 1, 7]).unwrap(), [chosen]);
        assert_eq!(index.into_keys().unwrap(), [column.slice(0, distinct)]);
    }

    #[test]
    fn keys_keep_their_numbers_as_the_table_grows_and_null_is_no_other_key() {
        let numbers = || (0..15_000).map(|row| row % 5000).map(|key| (key != 7).then_some(key));
        assert_numbers(Arc::new(numbers().collect::<Int64Array>()), 5000);
        let text = |key: i64| if key == 0 { String::new() } else { format!("{}{key}", "é".repeat(key as usize % 9)) };
        assert_numbers(Arc::new(numbers().map(|key| key.map(text)).collect::<StringViewArray>()), 5000);
    }

    #[test]
    fn a_long_key_is_charged_once_for_each_of_its_panes() {
        let mut index = KeyIndex::by_pane(&[Field::new("key", DataType::Utf8View, true)]).unwrap();
        let keys = StringViewArray::from_iter_values(std::iter::repeat_n("k".repeat(1000), 4000));
        index.intern(&[int64s((0..4000).map(|row| row % 2000)), Arc::new(keys)], 4000).unwrap();
        assert!((2_000_000..2_200_000).contains(&index.bytes()), "{}", index.bytes());
    }

    #[test]
    fn each_pair_of_a_pane_and_a_key_has_one_number() {
        let mut dice = ChaCha8Rng::seed_from_u64(1);
        let panes: ArrayRef = int64s((0..20_000).map(|row| (row / 2000 + dice.random_range(-2..1)) * 10));
        let numbers: Int64Array =
            (0..20_000).map(|_| Some(dice.random_range(0..700)).filter(|&key| key != 7)).collect();
        let text = |key: i64| format!("{}{key}", "é".repeat(key as usize % 9));
        let texts: StringViewArray = numbers.iter().map(|key| key.map(text)).collect();
        for column in [Arc::new(numbers) as ArrayRef, Arc::new(texts)] {
            let key = Field::new("key", column.data_type().clone(), true);
            let mut general = KeyIndex::new(&[Field::new("pane", DataType::Int64, false), key.clone()]).unwrap();
            let mut paned = KeyIndex::by_pane(&[key]).unwrap();
            assert!(matches!((&general.table, &paned.table), (Table::General(_), Table::Paned(_))));
            let mut groups = Vec::new();
            for from in (0..20_000).step_by(1000) {
                let piece = [panes.slice(from, 1000), column.slice(from, 1000)];
                let (own, len) = paned.intern(&piece, 1000).unwrap();
                assert_eq!(len, general.intern(&piece, 1000).unwrap().1);
                groups.extend_from_slice(own);
            }
            let whole = [panes.clone(), column];
            assert_eq!(paned.keys(&groups).unwrap(), whole);
            let groups = UInt32Array::from_iter_values(groups.iter().map(|&group| group as u32));
            assert_eq!(take_arrays(&paned.into_keys().unwrap(), &groups, None).unwrap(), whole);
        }
    }
}
