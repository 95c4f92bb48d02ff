//! A table of pairs: a window's pane and a key. Each key is held once, however many panes have it.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::KeyIndex;
use super::numbered::NumberedKeys;
use super::prefetch::prefetch;
use super::texts::out_of_line_bytes;
use crate::batch::int64s;
use crate::error::SqlResult;

/// `latest` has two lines, and more while it stays within this many entries.
const MOST_LATEST: usize = 1 << 18;
const ROWS_AHEAD: usize = 32;

pub(super) struct PanedKeys {
    keys: KeyIndex,
    /// The numbers of each group's pane and key.
    pairs: NumberedKeys<(u32, u32)>,
    panes: NumberedKeys<i64>,
    /// The group that each key last had in some pane, after that pane's number. Panes take the lines of this grid in
    /// turn, and each key has a column. Few panes are in use at once, so it spares most look-ups of pairs.
    latest: Vec<(u32, u32)>,
    /// The length of a line of `latest`.
    line: usize,
    /// What [`Self::keys`] will copy: a long key's text, once for each of its panes.
    text_bytes: usize,
}

impl PanedKeys {
    pub fn new(keys: KeyIndex) -> Self {
        let (pairs, panes) = Default::default();
        Self { keys, pairs, panes, latest: Vec::new(), line: 0, text_bytes: 0 }
    }

    /// Adds each row's group to `groups`, and gives how many groups there now are.
    pub fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> SqlResult<usize> {
        let (first, panes) = (groups.len(), columns[0].as_primitive::<Int64Type>().values());
        self.number_panes(panes, groups);
        let (keys, key_count) = self.keys.intern(&columns[1..], panes.len())?;
        let texts = columns[1].as_string_view_opt();

        let line = key_count.next_power_of_two();
        if std::mem::replace(&mut self.line, line) != line {
            self.latest.clear();
        }
        let lines = self.panes.keys.len().next_power_of_two().min((MOST_LATEST / line).max(2));
        self.latest.resize(lines * line, (u32::MAX, 0));
        let (latest, place) = (&mut self.latest[..], |pane: usize, key: usize| (pane & (lines - 1)) * line + key);

        // Each of `groups` is its row's pane until it is replaced.
        let groups = &mut groups[first..];
        for (row, &key) in keys.iter().enumerate() {
            if let Some(&key) = keys.get(row + ROWS_AHEAD) {
                prefetch(latest.as_ptr().wrapping_add(place(groups[row + ROWS_AHEAD], key)));
            }
            let (pane, latest) = (groups[row] as u32, &mut latest[place(groups[row], key)]);
            if latest.0 != pane {
                let next = self.pairs.keys.len();
                let group = self.pairs.number_of((pane, key as u32));
                if let Some(texts) = texts.filter(|texts| group == next && texts.is_valid(row)) {
                    self.text_bytes += out_of_line_bytes(texts.views()[row]);
                }
                *latest = (pane, group as u32);
            }
            groups[row] = latest.1 as usize;
        }
        Ok(self.pairs.keys.len())
    }

    /// Rows that straddle two panes come in no order, so the last two are told apart without a branch.
    fn number_panes(&mut self, panes: &[i64], numbers: &mut Vec<usize>) {
        let Some(&first) = panes.first() else { return };
        let mut last = (first, self.panes.number_of(first));
        let mut before = last;
        numbers.extend(panes.iter().map(|&pane| {
            let known = select_unpredictable(pane == last.0, last, before);
            if known.0 == pane {
                return known.1;
            }
            (before, last) = (last, (pane, self.panes.number_of(pane)));
            last.1
        }));
    }

    pub fn bytes(&self) -> usize {
        let latest_bytes = self.latest.capacity() * size_of::<(u32, u32)>();
        self.keys.bytes() + self.pairs.bytes() + self.panes.bytes() + latest_bytes + self.text_bytes
    }

    /// The panes, then the keys.
    pub fn keys(&mut self, groups: impl Iterator<Item = usize> + Clone) -> SqlResult<Vec<ArrayRef>> {
        let pairs = groups.map(|group| self.pairs.keys[group]);
        let keys: Vec<usize> = pairs.clone().map(|(_, key)| key as usize).collect();
        Ok([vec![int64s(pairs.map(|(pane, _)| self.panes.keys[pane as usize]))], self.keys.keys(&keys)?].concat())
    }
}
