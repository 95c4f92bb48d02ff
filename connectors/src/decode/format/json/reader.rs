//! JSON to columns in one pass. The whole record's syntax is checked, but only the columns' values are converted.

use super::connect;
use super::scan::{self, blanks, expected, peek};
use super::shape::{self, Shape};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::excerpt::excerpt;

pub(crate) struct JsonReader {
    shape: Shape,
    /// Where a string with escapes is put together.
    scratch: Vec<u8>,
    /// An array of objects gives a row for each.
    takes_arrays: bool,
}

impl JsonReader {
    /// Every call of [`Self::read`] must pass these same `rows`.
    pub(crate) fn new(rows: &Column) -> Self {
        Self { shape: Shape::new(rows), scratch: Vec::new(), takes_arrays: false }
    }

    pub(super) fn taking_arrays(self, takes_arrays: bool) -> Self {
        Self { takes_arrays, ..self }
    }

    /// What reads single values of `input`, and the shape of the rows.
    pub(super) fn parts<'a>(&'a mut self, input: &'a [u8]) -> (Parser<'a>, &'a mut Shape) {
        (Parser { input, scratch: &mut self.scratch }, &mut self.shape)
    }

    /// Adds one row. After a fault, the caller truncates `rows`.
    #[inline]
    pub(crate) fn read(&mut self, input: &[u8], rows: &mut Column) -> DecodeResult {
        let mut parser = Parser { input, scratch: &mut self.scratch };
        let end = match peek(input, 0) {
            b'{' => parser.object(0, rows, &mut self.shape, 0)?,
            _ => parser.unusual_start(rows, &mut self.shape, self.takes_arrays)?,
        };
        match blanks(input, end) {
            end if end == input.len() => Ok(()),
            end => Err(expected("the record to end after one object", input, end)),
        }
    }
}

/// Adds any one value of valid JSON to `column`.
pub(crate) fn push_value(json: &[u8], column: &mut Column) -> DecodeResult {
    let mut parser = Parser { input: json, scratch: &mut Vec::new() };
    parser.value(0, column, &mut Shape::around(column), 0, 0).map(drop)
}

pub(super) struct Parser<'a> {
    pub(super) input: &'a [u8],
    pub(super) scratch: &'a mut Vec<u8>,
}

impl Parser<'_> {
    #[inline(never)]
    fn unusual_start(&mut self, rows: &mut Column, shape: &mut Shape, takes_arrays: bool) -> DecodeResult<usize> {
        let (input, at) = (self.input, scan::start(self.input));
        match input[at..] {
            [b'{', ..] => self.object(at, rows, shape, 0),
            [b'[', ..] if takes_arrays => scan::items(input, at, |item| match peek(input, item) {
                b'{' => self.object(item, rows, shape, 1),
                _ => Err(expected("a JSON object for each event", input, item)),
            }),
            // The text `null` is a row of nulls. It is not a tombstone, which has no text at all.
            [b'n', b'u', b'l', b'l', ..] => rows.end_partial_struct().map(|()| at + 4),
            [] => Err(DecodeFault::new("the record is empty, which is not JSON")),
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, b'{', ..] => {
                Err(DecodeFault::new("the record is UTF-16, not UTF-8"))
            }
            _ => Err(DecodeFault::new(format_args!("expected a JSON object, found {}", excerpt(&input[at..])))),
        }
    }

    /// `at` is the opening brace. `depth` counts the objects and arrays around it, which the schema bounds.
    fn object(&mut self, at: usize, column: &mut Column, shape: &mut Shape, depth: usize) -> DecodeResult<usize> {
        let (input, row) = (self.input, column.len());
        let members = &mut column.children[..];
        let (mut at, mut field, mut filled) = (at + 1, shape::START, 0);
        loop {
            (field, at) = match shape.predict(field, input, at) {
                Some(predicted) => predicted,
                None => match blanks(input, at) {
                    end if peek(input, end) == b'}' => {
                        at = end + 1;
                        break;
                    }
                    _ => self.next_field(at, field, shape)?,
                },
            };
            let index = Shape::column(field);
            let Some(member) = members.get_mut(index) else {
                at = scan::skip(input, at, depth + 1)?;
                continue;
            };
            // Of a name that repeats, the last value counts.
            if member.len() > row {
                member.truncate(row);
            } else {
                filled += 1;
            }
            at = self.value(at, member, shape, index, depth + 1).map_err(|fault| fault.within(member.name()))?;
        }
        if filled == members.len() {
            column.end_struct();
        } else {
            column.end_partial_struct()?;
        }
        Ok(at)
    }

    #[inline(never)]
    fn next_field(&mut self, at: usize, previous: usize, shape: &mut Shape) -> DecodeResult<(usize, usize)> {
        let input = self.input;
        if let Some(recalled) = shape.recall(previous, input, at) {
            return Ok(recalled);
        }
        let mut next = blanks(input, at);
        if previous != shape::START {
            if peek(input, next) != b',' {
                return Err(expected("',' or '}'", input, next));
            }
            next = blanks(input, next + 1);
        }
        let (name, value) = scan::name(input, next)?;
        // A name with half a surrogate pair is in no schema. It is passed over like any other unknown name.
        let name = name.text(input, self.scratch).unwrap_or("\0");
        Ok((shape.learn(previous, name, input, at, value), value))
    }

    /// `column` is child `index` of the column that `parent` mirrors.
    #[inline(always)]
    pub(super) fn value(
        &mut self,
        at: usize,
        column: &mut Column,
        parent: &mut Shape,
        index: usize,
        depth: usize,
    ) -> DecodeResult<usize> {
        let input = self.input;
        match peek(input, at) {
            b'"' => {
                let string = scan::string(input, at)?;
                let end = string.end();
                if column.kind == Kind::Text && !string.has_escapes {
                    // SAFETY: `scan::string` has checked that these bytes are valid UTF-8.
                    unsafe { column.push_utf8(input, string.inside) };
                } else {
                    column.push_text(string.text(input, self.scratch)?)?;
                }
                Ok(end)
            }
            b'0'..=b'9' | b'-' => match scan::small_integer(input, at) {
                Some((value, end)) if column.try_push_plain(value) => Ok(end),
                _ => self.number(at, column),
            },
            _ => self.other_value(at, column, parent, index, depth),
        }
    }

    #[inline(never)]
    fn number(&self, at: usize, column: &mut Column) -> DecodeResult<usize> {
        let end = scan::number(self.input, at).or_else(|fault| scan::non_finite(self.input, at).ok_or(fault))?;
        column.push_number(&self.input[at..end]).map(|()| end)
    }

    #[inline(never)]
    fn other_value(
        &mut self,
        at: usize,
        column: &mut Column,
        parent: &mut Shape,
        index: usize,
        depth: usize,
    ) -> DecodeResult<usize> {
        let input = self.input;
        let end;
        match (peek(input, at), column.kind) {
            (b' ' | b'\t' | b'\n' | b'\r', _) => return self.value(blanks(input, at), column, parent, index, depth),
            (b'{', Kind::Struct) => return self.object(at, column, &mut parent.children[index], depth),
            (b'{', Kind::Map) => {
                let shape = &mut parent.children[index];
                end = scan::members(input, at, |name, value| {
                    column.children[0].push_text(name.text(input, self.scratch)?)?;
                    self.value(value, &mut column.children[1], shape, 1, depth + 1)
                })?;
                column.end_items();
            }
            (b'[', Kind::List) => {
                let shape = &mut parent.children[index];
                end = scan::items(input, at, |item| self.value(item, &mut column.children[0], shape, 0, depth + 1))?;
                column.end_items();
            }
            (b'{' | b'[', Kind::Text) => {
                end = scan::skip(input, at, depth)?;
                // SAFETY: valid JSON is ASCII outside its strings, and `scan::skip` has checked each of those.
                unsafe { column.push_utf8(input, at..end) };
            }
            (b'{', _) if column.is_number() => {
                end = scan::skip(input, at, depth)?;
                connect::push_variable_scale(&input[at..end], column)?;
            }
            (b'{', _) => return Err(column.mismatch("an object")),
            (b'[', _) => return Err(column.mismatch("an array")),
            (b't', _) => {
                end = scan::literal(input, at, b"true")?;
                column.push_boolean(true)?;
            }
            (b'f', _) => {
                end = scan::literal(input, at, b"false")?;
                column.push_boolean(false)?;
            }
            (b'n', _) => {
                end = scan::literal(input, at, b"null")?;
                column.push_absent()?;
            }
            _ => {
                end = scan::non_finite(input, at).ok_or_else(|| expected("a value", input, at))?;
                column.push_number(&input[at..end])?;
            }
        }
        Ok(end)
    }
}
