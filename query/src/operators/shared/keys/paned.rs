//! A table of pairs: a window's pane and a key. Each key is held once, however many panes have it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::KeyIndex;
use super::numbered::{NumberedKeys, warm};
use super::texts::out_of_line_bytes;
use crate::batch::int64s;
use crate::error::SqlResult;

pub(super) struct PanedKeys {
    keys: KeyIndex,
    /// Each group's pane, and its key's number.
    pairs: NumberedKeys<(i64, u32)>,
    panes: NumberedKeys<i64>,
    /// By key, the last even and the last odd pane that it came with, by number, each with their group. Time moves
    /// slowly, so this spares most look-ups, also where rows straddle two panes.
    latest: Vec<[(u32, u32); 2]>,
    /// What [`Self::keys`] will copy: a long key's text, once for each of its panes.
    text_bytes: usize,
}

impl PanedKeys {
    pub fn new(keys: KeyIndex) -> Self {
        Self { keys, pairs: NumberedKeys::default(), panes: NumberedKeys::default(), latest: Vec::new(), text_bytes: 0 }
    }

    /// Adds each row's group to `groups`, and gives how many groups there now are.
    pub fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> SqlResult<usize> {
        let panes = columns[0].as_primitive::<Int64Type>().values();
        let (keys, key_count) = self.keys.intern(&columns[1..], panes.len())?;
        let texts = columns[1].as_string_view_opt();
        self.latest.resize(key_count, [(u32::MAX, 0); 2]);
        warm(&self.latest, panes.len());
        groups.extend(panes.iter().zip(keys).enumerate().map(|(row, (&pane, &key))| {
            let number = self.panes.number_of(Some(pane)) as u32;
            let latest = &mut self.latest[key][number as usize % 2];
            if latest.0 != number {
                let next = self.pairs.keys.len();
                let group = self.pairs.number_of(Some((pane, key as u32)));
                if let Some(texts) = texts.filter(|texts| group == next && texts.is_valid(row)) {
                    self.text_bytes += out_of_line_bytes(texts.views()[row]);
                }
                *latest = (number, group as u32);
            }
            latest.1 as usize
        }));
        Ok(self.pairs.keys.len())
    }

    pub fn bytes(&self) -> usize {
        let latest_bytes = self.latest.capacity() * size_of::<[(u32, u32); 2]>();
        self.keys.bytes() + self.pairs.bytes() + self.panes.bytes() + latest_bytes + self.text_bytes
    }

    /// The panes, then the keys.
    pub fn keys(&mut self, groups: impl Iterator<Item = usize> + Clone) -> SqlResult<Vec<ArrayRef>> {
        let pairs = groups.map(|group| self.pairs.keys[group]);
        let keys: Vec<usize> = pairs.clone().map(|(_, key)| key as usize).collect();
        Ok([vec![int64s(pairs.map(|(pane, _)| pane))], self.keys.keys(&keys)?].concat())
    }
}
