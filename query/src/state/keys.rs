//! An index that numbers keys from 0, in the order they are first seen.
//!
//! One BIGINT and one TEXT are the commonest keys, and have tables of their own: a bucket holds only a key's number,
//! in 4 bytes where DataFusion's take 16 to 32, so large state is smaller and small state stays in the CPU's cache.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ByteView, Int64Array, MAX_INLINE_VIEW_LEN, StringViewArray, StringViewBuilder, make_view,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::logical_expr::{EmitTo, GroupSelection};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupClustering;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::error::SqlResult;

/// A block of long keys is as large as all before it, up to this.
const MAX_BLOCK_BYTES: usize = 1 << 20;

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
            Table::General(mut values) => values.emit(EmitTo::All)?,
        })
    }
}

#[derive(Default)]
struct Numbered<K> {
    /// Places in `keys`. The null key is not in here.
    buckets: HashTable<u32>,
    keys: Vec<K>,
    null: Option<usize>,
    hasher: DefaultHashBuilder,
}

impl<K: Copy + Default + Eq + std::hash::Hash> Numbered<K> {
    #[inline]
    fn find(&self, hash: u64, is_wanted: impl Fn(K) -> bool) -> Option<usize> {
        self.buckets.find(hash, |&place| is_wanted(self.keys[place as usize])).map(|&place| place as usize)
    }

    /// `hash_of` hashes any key that is held.
    #[inline(never)]
    fn add(&mut self, key: K, hash: u64, hash_of: impl Fn(&DefaultHashBuilder, K) -> u64) -> usize {
        let Self { buckets, keys, hasher, .. } = self;
        let place = u32::try_from(keys.len()).expect("a lane holds fewer than 2^32 keys");
        buckets.insert_unique(hash, place, |&other| hash_of(hasher, keys[other as usize]));
        keys.push(key);
        place as usize
    }

    fn null_number(&mut self) -> usize {
        *self.null.get_or_insert_with(|| {
            self.keys.push(K::default());
            self.keys.len() - 1
        })
    }

    #[inline]
    fn number_of(&mut self, key: Option<K>) -> usize {
        let Some(key) = key else { return self.null_number() };
        let hash = self.hasher.hash_one(key);
        self.find(hash, |held| held == key).unwrap_or_else(|| self.add(key, hash, |hasher, key| hasher.hash_one(key)))
    }

    fn key(&self, number: usize) -> Option<K> {
        (self.null != Some(number)).then(|| self.keys[number])
    }

    fn nulls(&self) -> Option<NullBuffer> {
        self.null.map(|null| (0..self.keys.len()).map(|number| number != null).collect())
    }

    fn bytes(&self) -> usize {
        self.buckets.allocation_size() + self.keys.capacity() * size_of::<K>()
    }
}

/// Keys as Arrow's views. A short one is all in its view, and a long one points into `blocks`.
#[derive(Default)]
struct Texts {
    views: Numbered<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

impl Texts {
    fn intern(&mut self, column: &StringViewArray, groups: &mut Vec<usize>) {
        groups.extend(column.views().iter().enumerate().map(|(row, &view)| {
            if column.is_null(row) {
                self.views.null_number()
            } else if is_short(view) {
                let hash = self.views.hasher.hash_one(view);
                self.views.find(hash, |held| held == view).unwrap_or_else(|| self.add(view, hash))
            } else {
                self.number_of_long(view, column.value(row).as_bytes())
            }
        }));
    }

    fn number_of_long(&mut self, view: u128, text: &[u8]) -> usize {
        let hash = self.views.hasher.hash_one(text);
        // A view's low half is the length and the first four bytes.
        let is_same = |held: u128| held as u64 == view as u64 && long_text(&self.blocks, held) == text;
        self.views.find(hash, is_same).unwrap_or_else(|| {
            let view = self.store(text);
            self.add(view, hash)
        })
    }

    fn add(&mut self, view: u128, hash: u64) -> usize {
        self.views.add(view, hash, |hasher, held| match is_short(held) {
            true => hasher.hash_one(held),
            false => hasher.hash_one(long_text(&self.blocks, held)),
        })
    }

    fn store(&mut self, text: &[u8]) -> u128 {
        if self.blocks.last().is_none_or(|block| block.capacity() - block.len() < text.len()) {
            let capacity = self.block_bytes.min(MAX_BLOCK_BYTES).max(text.len());
            self.blocks.push(Vec::with_capacity(capacity));
            self.block_bytes += capacity;
        }
        let last = self.blocks.len() - 1;
        let view = make_view(text, last as u32, self.blocks[last].len() as u32);
        self.blocks[last].extend_from_slice(text);
        view
    }

    fn keys(&self, groups: &[usize]) -> StringViewArray {
        let mut keys = StringViewBuilder::with_capacity(groups.len());
        for view in groups.iter().map(|&group| self.views.key(group)) {
            let inline = view.unwrap_or_default().to_le_bytes();
            let text = view.map(|view| match is_short(view) {
                true => &inline[4..][..view as u32 as usize],
                false => long_text(&self.blocks, view),
            });
            keys.append_option(text.map(|text| str::from_utf8(text).expect("it was copied from TEXT")));
        }
        keys.finish()
    }
}

#[inline]
fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

fn long_text(blocks: &[Vec<u8>], view: u128) -> &[u8] {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    &blocks[buffer_index as usize][offset as usize..][..length as usize]
}

#[cfg(test)]
mod tests {
    use arrow::array::UInt32Array;
    use arrow::compute::take;

    use super::*;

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
}
