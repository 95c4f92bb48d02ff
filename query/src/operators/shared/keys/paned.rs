//! A table of pairs: a window's pane and a key. Each key is held once, however many panes have it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::KeyIndex;
use super::numbered::NumberedKeys;
use super::texts::out_of_line_bytes;
use crate::batch::int64s;
use crate::error::SqlResult;

pub(super) struct PanedKeys {
    keys: KeyIndex,
    /// Each group's pane, and its key's number.
    pairs: NumberedKeys<(i64, u32)>,
    /// By key, the pane that it last came with, and their group. Time moves slowly, so this spares most look-ups.
    latest: Vec<(i64, u32)>,
    /// What [`Self::keys`] will copy: a long key's text, once for each of its panes.
    text_bytes: usize,
}

impl PanedKeys {
    pub fn new(keys: KeyIndex) -> Self {
        Self { keys, pairs: NumberedKeys::default(), latest: Vec::new(), text_bytes: 0 }
    }

    /// Adds each row's group to `groups`, and gives how many groups there now are.
    pub fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> SqlResult<usize> {
        let panes = columns[0].as_primitive::<Int64Type>().values();
        let (keys, _) = self.keys.intern(&columns[1..], panes.len())?;
        let texts = columns[1].as_string_view_opt();
        groups.extend(panes.iter().zip(keys).enumerate().map(|(row, (&pane, &key))| match self.latest.get(key) {
            Some(&(latest, group)) if latest == pane => group as usize,
            _ => {
                let next = self.pairs.keys.len();
                let group = self.pairs.number_of(Some((pane, key as u32)));
                if let Some(texts) = texts.filter(|texts| group == next && texts.is_valid(row)) {
                    self.text_bytes += out_of_line_bytes(texts.views()[row]);
                }
                match self.latest.get_mut(key) {
                    Some(latest) => *latest = (pane, group as u32),
                    // Keys are numbered in the order of their first rows, so this one is the next.
                    None => self.latest.push((pane, group as u32)),
                }
                group
            }
        }));
        Ok(self.pairs.keys.len())
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.pairs.bytes() + self.latest.capacity() * size_of::<(i64, u32)>() + self.text_bytes
    }

    /// The panes, then the keys.
    pub fn keys(&mut self, groups: impl Iterator<Item = usize> + Clone) -> SqlResult<Vec<ArrayRef>> {
        let pairs = groups.map(|group| self.pairs.keys[group]);
        let keys: Vec<usize> = pairs.clone().map(|(_, key)| key as usize).collect();
        Ok([vec![int64s(pairs.map(|(pane, _)| pane))], self.keys.keys(&keys)?].concat())
    }
}
