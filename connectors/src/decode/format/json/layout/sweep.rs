//! Moves a group of records through the graph, one step for all of them before the next.
//!
//! Read alone, a record is a chain of loads that wait for each other, with a branch on each value's type. Here a loop
//! does one thing to many records, which do not wait for each other.
//!
//! A step may read past its record's end, into the chunk. But places only rise, and a record matches only if its last
//! step ends within it, so no other record's bytes can make it match.

use std::ops::Range;

use simdutf8::basic::from_utf8;

use super::cells::Cells;
use super::graph::{END, Graph, START};
use super::pass::{Cursor, Pass};
use crate::block::Lanes;
use crate::decode::format::GROUP_RECORDS;
use crate::decode::format::json::scan;

const MAX_KEPT_BYTES: usize = 1 << 20;

/// The work of one group.
pub(super) struct Group<'a> {
    /// The chunk's bytes, fewer than 4 GiB.
    pub(super) input: &'a [u8],
    /// Each record's place in `input`.
    pub(super) records: &'a [Range<usize>],
    pub(super) cells: &'a mut [Cells],
    /// By record: it is valid JSON, and its cells are set.
    pub(super) matched: &'a mut [bool; GROUP_RECORDS],
}

/// Lists that are kept from group to group for their room.
#[derive(Default)]
pub(super) struct Sweep {
    /// By state.
    waiting: Vec<Vec<Cursor>>,
    spare: Vec<Vec<Cursor>>,
    /// The group's strings that may hold more than ASCII.
    texts: Vec<u8>,
}

impl Sweep {
    /// Gives how many records took a step together, on average.
    pub(super) fn run(&mut self, lanes: impl Lanes, graph: &mut Graph, group: Group) -> usize {
        self.waiting.resize_with(graph.states.len(), Vec::new);
        let mut cursors = self.spare.pop().unwrap_or_default();
        let present = (0..).zip(group.records).filter(|(_, range)| !range.is_empty());
        cursors.extend(present.map(|(record, range)| Cursor::new(record, range.start)));
        self.hand_to(START, cursors);

        self.texts.clear();
        self.texts.shrink_to(MAX_KEPT_BYTES);
        let (mut loops, mut moves, mut place) = (0, 0, 0);
        while let Some(&state) = graph.order.get(place) {
            let here = place;
            place += 1;
            if self.waiting[state].is_empty() {
                continue;
            }
            let (steps, mut cursors) = (&mut graph.states[state].steps, std::mem::take(&mut self.waiting[state]));
            let mut most = (0, 0);
            for (index, step) in steps.iter().enumerate() {
                let mut refused = self.spare.pop().unwrap_or_default();
                let (input, cells) = (group.input, &mut group.cells[step.slot]);
                Pass { input, step, cells, cursors: &mut cursors, refused: &mut refused }.run(
                    lanes,
                    group.records,
                    &mut self.texts,
                    index + 1 < steps.len(),
                );
                (loops, moves, most) = (loops + 1, moves + cursors.len(), most.max((cursors.len(), index)));
                if !cursors.is_empty() && step.leads_back {
                    let earlier = graph.order[..=here].iter().rposition(|&other| other == step.next);
                    place = earlier.map_or(place, |earlier| earlier.min(place));
                }
                self.hand_to(step.next, std::mem::replace(&mut cursors, refused));
                if cursors.is_empty() {
                    break;
                }
            }
            // The commonest step is tried first.
            if most.0 > 0 {
                steps.swap(0, most.1);
            }
            self.release(cursors);
        }

        let is_utf8 = from_utf8(&self.texts).is_ok();
        let ended = std::mem::take(&mut self.waiting[END]);
        for cursor in &ended {
            let (at, record) = (cursor.at(), cursor.record());
            let range = group.records[record].clone();
            let is_whole = at == range.end || scan::blanks(&group.input[..range.end], at) == range.end;
            group.matched[record] = is_whole && (is_utf8 || from_utf8(&group.input[range]).is_ok());
        }
        self.release(ended);
        debug_assert!(self.waiting.iter().all(Vec::is_empty), "a cursor would be left for the next group");
        moves / loops.max(1)
    }

    fn hand_to(&mut self, state: usize, mut cursors: Vec<Cursor>) {
        let waiting = &mut self.waiting[state];
        if waiting.len() < cursors.len() {
            std::mem::swap(waiting, &mut cursors);
        }
        waiting.extend_from_slice(&cursors);
        self.release(cursors);
    }

    fn release(&mut self, mut cursors: Vec<Cursor>) {
        if cursors.capacity() > 0 {
            cursors.clear();
            self.spare.push(cursors);
        }
    }
}
