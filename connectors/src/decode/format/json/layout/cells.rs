//! Where each column's value lies in each record of a group, and how those values become rows.

use std::ops::Range;

use crate::decode::column::{Column, Kind};
use crate::decode::format::GROUP_RECORDS;
use crate::decode::format::json::reader::Parser;
use crate::decode::format::json::scan::Quoted;
use crate::decode::format::json::shape::Shape;
use crate::decode::number;

/// The slot of the values that no column reads.
pub(super) const UNREAD: usize = 0;

/// Numbers a column and, if it is a STRUCT, its members.
pub(super) struct Slots {
    pub(super) own: usize,
    pub(super) members: Vec<Slots>,
}

impl Slots {
    /// `count` is how many numbers have been given out.
    pub(super) fn new(column: &Column, count: &mut usize) -> Self {
        let own = std::mem::replace(count, *count + 1);
        let members = if column.kind == Kind::Struct { &column.children[..] } else { &[] };
        Self { own, members: members.iter().map(|member| Self::new(member, count)).collect() }
    }
}

/// A value's place in the chunk.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    start: u32,
    /// The tag has the lowest three bits.
    length_and_tag: u32,
}

/// One slot's cells, by record.
pub(super) type Cells = [Cell; GROUP_RECORDS];

#[derive(Clone, Copy)]
pub(super) enum Tag {
    Absent,
    /// The inside of a string with no escapes.
    Text,
    /// The inside of a string with escapes.
    Escaped,
    /// A number of up to sixteen digits and nothing else.
    Digits,
    /// Digits, a point and more digits, under sixteen bytes in all.
    Fraction,
    /// An object whose members have cells of their own.
    Struct,
    /// The start of any value.
    Other,
}

impl Cell {
    pub(super) const ABSENT: Self = Self::new(Tag::Absent, 0, 0);

    /// The cell is true if `start` fits 32 bits and `length` 29, as they do in a record that is in a group.
    #[inline(always)]
    pub(super) const fn new(tag: Tag, start: usize, length: usize) -> Self {
        Self { start: start as u32, length_and_tag: (length as u32) << 3 | tag as u32 }
    }

    #[inline(always)]
    fn is(self, tag: Tag) -> bool {
        self.length_and_tag & 7 == tag as u32
    }

    #[inline(always)]
    fn double(self, input: &[u8]) -> Option<f64> {
        if self.is(Tag::Fraction) {
            return number::short_fraction(input, self.range());
        }
        number::short_integer(input, self.is(Tag::Digits).then(|| self.range())?).map(|integer| integer as f64)
    }

    #[inline(always)]
    fn range(self) -> Range<usize> {
        let start = self.start as usize;
        start..start + (self.length_and_tag >> 3) as usize
    }
}

/// Converts the cells of records that matched, a column at a time.
///
/// Text is not checked again, so the parser's input must be the bytes that the cells were found in.
pub(super) struct Converter<'a> {
    pub(super) parser: Parser<'a>,
    pub(super) cells: &'a [Cells],
}

impl Converter<'_> {
    /// Adds rows to a STRUCT, up to the first of `records` with a value that does not fit. Gives where it stopped.
    pub(super) fn structs(
        &mut self,
        mut records: Range<usize>,
        column: &mut Column,
        (shape, slots): (&mut Shape, &Slots),
        depth: usize,
    ) -> usize {
        let (before, wanted) = (column.len(), records.end);
        for (index, (member, slots)) in column.children.iter_mut().zip(&slots.members).enumerate() {
            records.end = self.member(records.clone(), member, (shape, index, slots), depth + 1);
        }
        column.end_structs(records.len());
        if records.end < wanted {
            column.truncate(before + records.len());
        }
        records.end
    }

    /// `column` is child `index` of the column that `parent` mirrors. The caller takes back a row that is half made.
    fn member(
        &mut self,
        records: Range<usize>,
        column: &mut Column,
        (parent, index, slots): (&mut Shape, usize, &Slots),
        depth: usize,
    ) -> usize {
        let (input, cells) = (self.parser.input, &self.cells[slots.own][..records.end]);
        let mut record = records.start;
        while let Some(&cell) = cells.get(record) {
            let rest = &cells[record..];
            if cell.is(Tag::Struct) {
                let run = record..record + rest.iter().take_while(|cell| cell.is(Tag::Struct)).count();
                record = self.structs(run.clone(), column, (&mut parent.children[index], slots), depth);
                if record < run.end {
                    break;
                }
                continue;
            }
            let taken = if cell.is(Tag::Text) && column.kind == Kind::Text {
                // SAFETY: the strings of a record that matched are valid UTF-8.
                unsafe { column.extend_utf8(input, rest, |cell| cell.is(Tag::Text).then(|| cell.range())) }
            } else if cell.is(Tag::Digits) && column.takes_plain() {
                let integer =
                    move |cell: &Cell| number::short_integer(input, cell.is(Tag::Digits).then(|| cell.range())?);
                column.extend_plain(rest, integer)
            } else if (cell.is(Tag::Fraction) || cell.is(Tag::Digits)) && column.kind == Kind::Float64 {
                column.extend_doubles(rest, move |cell| cell.double(input))
            } else {
                0
            };
            if taken == 0 && !self.one(cell, column, parent, index, depth) {
                break;
            }
            record += taken.max(1);
        }
        record
    }

    /// Gives whether the value fits.
    #[inline(always)]
    fn one(&mut self, cell: Cell, column: &mut Column, parent: &mut Shape, index: usize, depth: usize) -> bool {
        if cell.is(Tag::Absent) {
            column.push_absent().is_ok()
        } else if cell.is(Tag::Text) || cell.is(Tag::Escaped) {
            let string = Quoted { inside: cell.range(), has_escapes: cell.is(Tag::Escaped) };
            string.text(self.parser.input, self.parser.scratch).and_then(|text| column.push_text(text)).is_ok()
        } else {
            self.parser.value(cell.range().start, column, parent, index, depth).is_ok()
        }
    }
}
