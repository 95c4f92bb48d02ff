//! The layouts that records have had, as a graph.
//!
//! A record is a chain of steps. A step is some fixed bytes, such as `},"price":`, and then one value. A state is a
//! place in the grammar: the objects and arrays that are open there, and the names that each has had so far. A step is
//! added only once the grammar has accepted it from its state, so every path from [`START`] to [`END`] is valid JSON,
//! even one that no record has taken, and fills no slot twice.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::cells::{Slots, UNREAD};
use crate::block::{LANES, WIDTH};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::format::json::scan::{self, peek};

pub(super) const START: usize = 0;
pub(super) const END: usize = 1;

const MAX_STATES: usize = 2048;
const MAX_STEPS_FROM_STATE: usize = 32;
const MAX_FIXED_BYTES: usize = 256;
/// An object or array with this many around it is one value.
const MAX_DEPTH: usize = 8;

/// What follows a step's fixed bytes. The opening quote or bracket is the last of those.
///
/// Each sort of string or number takes in those before it, and is slower to find. A step has the first that has fitted
/// all of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    /// A plain string of under [`LANES`] bytes.
    ShortString,
    /// A string of ASCII with no escapes.
    PlainString,
    String,
    /// Up to sixteen digits, and nothing else.
    Digits,
    Number,
    /// `true`, `false` or `null`.
    Word,
    /// The start of an object whose members are the columns of a STRUCT.
    Struct,
    /// The start of any other object or array that a column reads.
    Opening,
    /// A whole object or array, with `depth` around it.
    Nested {
        depth: usize,
    },
    /// The record has ended.
    Nothing,
}

impl Value {
    fn widest(self) -> Self {
        match self {
            Self::ShortString | Self::PlainString => Self::String,
            Self::Digits => Self::Number,
            other => other,
        }
    }
}

pub(super) struct Step {
    pub(super) fixed: Box<[u8]>,
    /// The start of `fixed`, followed by zeros.
    pub(super) head: [u8; LANES],
    pub(super) value: Value,
    pub(super) slot: usize,
    pub(super) next: usize,
    /// `next` may not come later in [`Graph::order`].
    pub(super) leads_back: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) steps: Vec<Step>,
    /// Sixteen bits for each open object or array, the outermost highest, that count its members so far. Only a step
    /// to an array's next item lowers it.
    rank: u128,
}

/// How a state follows from another.
#[derive(PartialEq, Eq, Hash)]
enum Link {
    /// Just inside the bracket, from the state after the whole object or array.
    Inside(u8),
    /// After the value of the next member.
    Member(Box<str>),
    /// After any item, from the state just inside its array.
    Item,
}

pub(super) struct Graph {
    pub(super) states: Vec<State>,
    /// The states by rank. Records that part and meet again are moved on together if states are visited in this order.
    pub(super) order: Vec<usize>,
    links: HashMap<(usize, Link), usize, RandomState>,
}

impl Graph {
    pub(super) fn new() -> Self {
        Self { states: vec![State::default(), State::default()], order: vec![START], links: HashMap::default() }
    }

    /// Adds the steps of `record`, up to the first that is not valid or has no room.
    pub(super) fn learn(&mut self, record: &[u8], rows: &Column, slots: &Slots) {
        let start = scan::blanks(record, 0);
        if peek(record, start) == b'{' {
            let mut walk = Walk { graph: self, record, state: START, at: 0 };
            // The record's own faults are reported when it is read alone.
            let _ = walk.object(start, START, Some((rows, slots)), 0).and_then(|end| walk.finish(end));
        }
    }

    fn follow(&mut self, from: usize, link: Link, depth: usize) -> DecodeResult<usize> {
        let key = (from, link);
        if let Some(&state) = self.links.get(&key) {
            return Ok(state);
        }
        if self.states.len() == MAX_STATES {
            return Err(unlearned());
        }
        // A member's state comes after all that its value holds, which are ranked from one below it.
        let (unit, before) = (1 << (16 * (MAX_DEPTH - 1 - depth)), self.states[from].rank);
        let rank = match key.1 {
            Link::Inside(_) if depth > 0 => before - (unit << 16) + unit,
            _ => before + unit,
        };
        let state = self.states.len();
        self.order.insert(self.order.partition_point(|&other| self.states[other].rank <= rank), state);
        self.states.push(State { steps: Vec::new(), rank });
        self.links.insert(key, state);
        Ok(state)
    }
}

fn unlearned() -> DecodeFault {
    DecodeFault::new("its layout cannot be learned")
}

/// The column that reads a value, if any does and it is not inside an ARRAY or MAP.
type Reader<'a> = Option<(&'a Column, &'a Slots)>;

/// One record on its way through the grammar.
struct Walk<'a> {
    graph: &'a mut Graph,
    record: &'a [u8],
    /// Where the last step ended, in the graph and in the record.
    state: usize,
    at: usize,
}

impl Walk<'_> {
    /// `after` is the state after the whole object, and `depth` counts the objects and arrays around it.
    fn object(&mut self, at: usize, after: usize, reader: Reader, depth: usize) -> DecodeResult<usize> {
        let (record, mut scratch, mut filled) = (self.record, Vec::new(), Vec::new());
        let mut state = self.graph.follow(after, Link::Inside(b'{'), depth)?;
        scan::members(record, at, |name, value| {
            let name = name.text(record, &mut scratch)?;
            let member = reader.and_then(|(column, slots)| {
                column.children.iter().zip(&slots.members).rfind(|(member, _)| member.name() == name)
            });
            if name.len() > MAX_FIXED_BYTES || member.is_some_and(|(_, slots)| filled.contains(&slots.own)) {
                return Err(unlearned());
            }
            filled.extend(member.map(|(_, slots)| slots.own));
            state = self.graph.follow(state, Link::Member(name.into()), depth)?;
            self.value(value, state, member, depth + 1)
        })
    }

    fn value(&mut self, at: usize, after: usize, reader: Reader, depth: usize) -> DecodeResult<usize> {
        let (record, slot) = (self.record, reader.map_or(UNREAD, |(_, slots)| slots.own));
        let (fixed_end, value, end) = match (peek(record, at), reader.map(|(column, _)| column.kind)) {
            (b'"', _) => {
                let string = scan::string(record, at)?;
                let is_plain = !string.has_escapes && record[string.inside.clone()].is_ascii();
                let plain = if string.inside.len() < LANES { Value::ShortString } else { Value::PlainString };
                (at + 1, if is_plain { plain } else { Value::String }, string.end())
            }
            (b'0'..=b'9' | b'-', _) => {
                let end = scan::number(record, at)?;
                let is_digits = end - at <= WIDTH && record[at..end].iter().all(u8::is_ascii_digit);
                (at, if is_digits { Value::Digits } else { Value::Number }, end)
            }
            (b't' | b'f' | b'n', _) => (at, Value::Word, scan::skip(record, at, depth)?),
            // A map's keys are data, so they make no layout.
            (b'{' | b'[', kind) if depth == MAX_DEPTH || kind == Some(Kind::Map) => {
                (at + 1, Value::Nested { depth }, scan::skip(record, at, depth)?)
            }
            (b'{' | b'[', _) => return self.container(at, after, reader, depth),
            _ => return Err(unlearned()),
        };
        self.step(fixed_end, value, slot, after)?;
        self.at = end;
        Ok(end)
    }

    fn container(&mut self, at: usize, after: usize, reader: Reader, depth: usize) -> DecodeResult<usize> {
        let bracket = self.record[at];
        let inside = self.graph.follow(after, Link::Inside(bracket), depth)?;
        let members = reader.filter(|(column, _)| column.kind == Kind::Struct && bracket == b'{');
        if let Some((_, slots)) = reader {
            self.step(at + 1, if members.is_some() { Value::Struct } else { Value::Opening }, slots.own, inside)?;
        }
        if bracket == b'{' {
            return self.object(at, after, members, depth);
        }
        let after_item = self.graph.follow(inside, Link::Item, depth)?;
        scan::items(self.record, at, |item| self.value(item, after_item, None, depth + 1))
    }

    fn finish(&mut self, end: usize) -> DecodeResult {
        self.step(end, Value::Nothing, UNREAD, END)
    }

    /// Moves on to `next`, by a step whose fixed bytes end at `fixed_end`.
    fn step(&mut self, fixed_end: usize, value: Value, slot: usize, next: usize) -> DecodeResult {
        let leads_back = next != END && self.graph.states[next].rank <= self.graph.states[self.state].rank;
        let (fixed, steps) = (&self.record[self.at..fixed_end], &mut self.graph.states[self.state].steps);
        let has_room = steps.len() < MAX_STEPS_FROM_STATE && fixed.len() <= MAX_FIXED_BYTES;
        match steps.iter_mut().find(|step| *step.fixed == *fixed && step.value.widest() == value.widest()) {
            Some(step) => step.value = step.value.max(value),
            None if has_room => {
                let head = std::array::from_fn(|index| peek(fixed, index));
                steps.push(Step { fixed: fixed.into(), head, value, slot, next, leads_back });
            }
            None => return Err(unlearned()),
        }
        (self.state, self.at) = (next, fixed_end);
        Ok(())
    }
}
