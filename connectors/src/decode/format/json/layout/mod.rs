//! Reads many records at once, if they are laid out like earlier ones.
//!
//! The `graph` learns layouts, the `sweep` matches a group of records against it and notes where their values are, and
//! `cells` converts those a column at a time. This path reports no fault: a record that does not match, or has a value
//! that does not fit, is left to be read alone. So it changes only how fast a record is read, never what is read.

mod cells;
mod graph;
mod pass;
mod sweep;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::cells::{Cell, Cells, Converter, Slots};
use self::graph::Graph;
use self::sweep::{Group, Sweep};
use super::reader::JsonReader;
use crate::block::{Baseline, Lanes};
use crate::decode::column::Column;
use crate::decode::format::GROUP_RECORDS;

/// Fewer records than this are read faster one by one.
const LEAST_RECORDS: usize = 32;
/// The same, for the records that take one step together.
const LEAST_TOGETHER: usize = 4;
/// With more columns than this, the cells would crowd the cache.
const MAX_SLOTS: usize = 128;
const LEARNED_PER_GROUP: usize = 32;
/// After this many more poor groups than good ones, the layouts are forgotten, and not tried for `RESTING_GROUPS`.
const MAX_POOR_GROUPS: usize = 12;
const RESTING_GROUPS: usize = 500;

pub(super) struct Layouts {
    graph: Graph,
    sweep: Sweep,
    slots: Slots,
    slot_count: usize,
    /// The rest are of the group at hand. By slot.
    cells: Vec<Cells>,
    records: Vec<Range<usize>>,
    matched: [bool; GROUP_RECORDS],
    poor_groups: usize,
    resting_groups: usize,
}

impl Layouts {
    /// Every later call must pass these same `rows`.
    pub(super) fn new(rows: &Column) -> Self {
        // The rows themselves need no cells, so their number serves as `UNREAD`.
        let mut slot_count = cells::UNREAD;
        Self {
            graph: Graph::new(),
            sweep: Sweep::default(),
            slots: Slots::new(rows, &mut slot_count),
            slot_count,
            cells: Vec::new(),
            records: Vec::new(),
            matched: [false; GROUP_RECORDS],
            poor_groups: 0,
            resting_groups: 0,
        }
    }

    /// Matches up to [`GROUP_RECORDS`] records, which lie in `input` and keep to the limit on a record's size. Gives
    /// whether [`Self::read`] may be called.
    pub(super) fn survey(&mut self, input: &[u8], records: impl Iterator<Item = Range<usize>>, rows: &Column) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Some(lanes) = crate::block::Avx2::detect() {
            return self.survey_with(lanes, input, records, rows);
        }
        self.survey_with(Baseline, input, records, rows)
    }

    fn survey_with(
        &mut self,
        lanes: impl Lanes,
        input: &[u8],
        records: impl Iterator<Item = Range<usize>>,
        rows: &Column,
    ) -> bool {
        if self.resting_groups > 0 || self.slot_count > MAX_SLOTS || u32::try_from(input.len()).is_err() {
            self.resting_groups = self.resting_groups.saturating_sub(1);
            return false;
        }
        self.records.clear();
        self.records.extend(records);
        let count = self.records.len();
        if count < LEAST_RECORDS {
            return false;
        }
        self.cells.resize(self.slot_count, [Cell::ABSENT; GROUP_RECORDS]);
        self.cells.iter_mut().for_each(|cells| cells[..count].fill(Cell::ABSENT));
        self.matched.fill(false);
        let group = Group { input, records: &self.records, cells: &mut self.cells, matched: &mut self.matched };
        let together = self.sweep.run(lanes, &mut self.graph, group);

        let missed = self.matched[..count].iter().filter(|is_matched| !**is_matched).count();
        let unknown = self.records.iter().zip(&self.matched).filter(|(range, is_matched)| {
            // A record at the chunk's end fails whatever its layout.
            !**is_matched && !range.is_empty() && range.end + pass::REACH <= input.len()
        });
        for (range, _) in unknown.take(LEARNED_PER_GROUP) {
            self.graph.learn(&input[range.clone()], rows, &self.slots);
        }
        self.judge(together < LEAST_TOGETHER || missed > count / 4);
        missed < count
    }

    fn judge(&mut self, is_poor: bool) {
        self.poor_groups = if is_poor { self.poor_groups + 1 } else { self.poor_groups.saturating_sub(1) };
        if self.poor_groups == MAX_POOR_GROUPS {
            (self.graph, self.sweep) = (Graph::new(), Sweep::default());
            (self.poor_groups, self.resting_groups) = (0, RESTING_GROUPS);
        }
    }

    /// Adds a row for each of the group's `records`, up to the first that must be read alone. Gives how many.
    ///
    /// # Safety
    /// `input` must hold the bytes that the last call of [`Self::survey`] was given, and that must have given true.
    pub(super) unsafe fn read(
        &mut self,
        input: &[u8],
        records: Range<usize>,
        reader: &mut JsonReader,
        rows: &mut Column,
    ) -> usize {
        let count = self.matched[records.clone()].iter().take_while(|is_matched| **is_matched).count();
        if count == 0 {
            return 0;
        }
        let (parser, shape) = reader.parts(input);
        let run = records.start..records.start + count;
        Converter { parser, cells: &self.cells }.structs(run, rows, (shape, &self.slots), 0) - records.start
    }
}
