//! Protobuf's binary encoding, read by a plan.

use prost_reflect::Kind as Declared;

use super::plan::{Cardinality, MessagePlan, Target, ValuePlan};
use crate::decode::binary::{Input, zigzag};
use crate::decode::column::Column;
use crate::decode::fault::{Attempt, Fault};
use crate::limits::MAX_RECORD_DEPTH;

const END_OF_GROUP: u64 = 4;

#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// With a length, or the inside of a group.
    Bytes(&'a [u8]),
    /// What an absent field of any type reads as.
    Zero,
}

pub(super) fn read_struct(bytes: &[u8], plan: &MessagePlan, column: &mut Column) -> Attempt {
    let row = column.len();
    read_members(bytes, plan, &mut column.children, row)?;
    column.end_partial_struct()
}

pub(super) fn is_well_formed(bytes: &[u8]) -> bool {
    each_field(bytes, |_, _| Ok(())).is_ok()
}

/// Gives a value in `row` to each member that the plan reads, unless it is null.
fn read_members(bytes: &[u8], plan: &MessagePlan, members: &mut [Column], row: usize) -> Attempt {
    let mut needs_merging = false;
    each_field(bytes, |number, wire| {
        let Some(field) = plan.field(number) else { return Ok(()) };
        field.rivals.iter().for_each(|&rival| members[rival].truncate(row));
        let Some(target) = &field.target else { return Ok(()) };
        let member = &mut members[target.member];
        if member.len() > row {
            needs_merging |= is_message(&target.value);
            member.truncate(row);
        }
        occurrence(target, wire, member).map_err(|fault| fault.within(member.name()))
    })?;
    for (number, target) in plan.fields.iter().filter_map(|field| Some((field.number, field.target.as_ref()?))) {
        let member = &mut members[target.member];
        let finished = match target.cardinality {
            Cardinality::Repeated | Cardinality::Map => {
                member.end_items();
                continue;
            }
            Cardinality::Implicit if member.len() == row => value(&target.value, Wire::Zero, member),
            _ if needs_merging && is_message(&target.value) && member.len() > row => {
                member.truncate(row);
                value(&target.value, Wire::Bytes(&merged(bytes, plan, number, target.member)?), member)
            }
            _ => continue,
        };
        finished.map_err(|fault| fault.within(member.name()))?;
    }
    Ok(())
}

fn is_message(plan: &ValuePlan) -> bool {
    matches!(plan, ValuePlan::Message(_) | ValuePlan::Wrapper(_) | ValuePlan::Known(_))
}

/// A message that comes in several parts means the same as those parts end to end.
#[cold]
fn merged(bytes: &[u8], plan: &MessagePlan, wanted: u32, member: usize) -> Attempt<Vec<u8>> {
    let mut parts = Vec::new();
    each_field(bytes, |number, wire| {
        if number == wanted {
            parts.extend_from_slice(wire.bytes()?);
        } else if plan.field(number).is_some_and(|field| field.rivals.contains(&member)) {
            parts.clear();
        }
        Ok(())
    })?;
    Ok(parts)
}

#[inline]
fn occurrence(target: &Target, wire: Wire<'_>, member: &mut Column) -> Attempt {
    match (target.cardinality, &target.value, wire) {
        (Cardinality::Map, ValuePlan::Message(entry), _) => {
            let row = member.children[0].len();
            read_members(wire.bytes()?, entry, &mut member.children, row)
        }
        (Cardinality::Repeated, item, Wire::Bytes(packed)) if let Some(wire_type) = packed_type(item) => {
            let mut input = Input::new(packed);
            while !input.rest().is_empty() {
                value(item, read_wire(&mut input, wire_type, 0)?, &mut member.children[0])?;
            }
            Ok(())
        }
        (Cardinality::Repeated, item, _) => value(item, wire, &mut member.children[0]),
        (_, single, _) => value(single, wire, member),
    }
}

fn packed_type(item: &ValuePlan) -> Option<u64> {
    match item {
        ValuePlan::Scalar(Declared::String | Declared::Bytes) => None,
        ValuePlan::Scalar(kind) => Some(kind.wire_type() as u64),
        ValuePlan::Enum(_) => Some(0),
        _ => None,
    }
}

fn value(plan: &ValuePlan, wire: Wire<'_>, column: &mut Column) -> Attempt {
    match plan {
        ValuePlan::Scalar(kind) => scalar(kind, wire, column),
        ValuePlan::Enum(names) => {
            let number = wire.varint()? as i32;
            match names.binary_search_by_key(&number, |(number, _)| *number) {
                Ok(place) => column.push_text(&names[place].1),
                Err(_) => column.push_integer(number.into()),
            }
        }
        ValuePlan::Message(message) => read_struct(wire.bytes()?, message, column),
        ValuePlan::Wrapper(kind) => scalar(kind, first_fields::<1>(wire)?[0], column),
        ValuePlan::Known(known) => known.push(wire, column),
        ValuePlan::Refuse(fault) => Err(fault.clone()),
    }
}

#[inline]
fn scalar(kind: &Declared, wire: Wire<'_>, column: &mut Column) -> Attempt {
    let integer = match kind {
        Declared::String | Declared::Bytes | Declared::Message(_) => return column.push_bytes(wire.bytes()?),
        Declared::Bool => return column.push_boolean(wire.varint()? != 0),
        Declared::Float => return column.push_single(f32::from_bits(wire.fixed32()?)),
        Declared::Double => return column.push_float(f64::from_bits(wire.fixed64()?)),
        Declared::Uint64 => return push_unsigned(wire.varint()?, column),
        Declared::Fixed64 => return push_unsigned(wire.fixed64()?, column),
        Declared::Int64 => wire.varint()? as i64,
        Declared::Int32 | Declared::Enum(_) => (wire.varint()? as i32).into(),
        Declared::Uint32 => (wire.varint()? as u32).into(),
        Declared::Sint64 => zigzag(wire.varint()?),
        Declared::Sint32 => zigzag((wire.varint()? as u32).into()),
        Declared::Fixed32 => wire.fixed32()?.into(),
        Declared::Sfixed32 => (wire.fixed32()? as i32).into(),
        Declared::Sfixed64 => wire.fixed64()? as i64,
    };
    column.push_integer(integer)
}

fn push_unsigned(value: u64, column: &mut Column) -> Attempt {
    match i64::try_from(value) {
        Ok(value) => column.push_integer(value),
        Err(_) => column.push_decimal(value.into(), 0),
    }
}

/// Fields 1 to `N` of a well-known message.
pub(super) fn first_fields<const N: usize>(message: Wire<'_>) -> Attempt<[Wire<'_>; N]> {
    let mut fields = [Wire::Zero; N];
    each_field(message.bytes()?, |number, wire| {
        if let Some(field) = fields.get_mut(number as usize - 1) {
            *field = wire;
        }
        Ok(())
    })?;
    Ok(fields)
}

#[inline(always)]
pub(super) fn each_field<'a>(bytes: &'a [u8], mut read: impl FnMut(u32, Wire<'a>) -> Attempt) -> Attempt {
    let mut input = Input::new(bytes);
    while !input.rest().is_empty() {
        let tag = input.varint()?;
        let number = u32::try_from(tag).ok().map(|tag| tag >> 3).filter(|&number| number != 0);
        let number =
            number.ok_or_else(|| Fault::new(format_args!("it is not Protobuf: no field has the tag {tag}")))?;
        read(number, read_wire(&mut input, tag, 0)?)?;
    }
    Ok(())
}

/// `depth` counts groups, the only nesting that is followed without a column to bound it.
#[inline(always)]
fn read_wire<'a>(input: &mut Input<'a>, tag: u64, depth: usize) -> Attempt<Wire<'a>> {
    Ok(match tag & 7 {
        0 => Wire::Varint(input.varint()?),
        1 => Wire::Fixed64(u64::from_le_bytes(input.array()?)),
        2 => {
            let length = usize::try_from(input.varint()?).unwrap_or(usize::MAX);
            Wire::Bytes(input.take(length)?)
        }
        3 => Wire::Bytes(group(input, tag & !7 | END_OF_GROUP, depth + 1)?),
        5 => Wire::Fixed32(u32::from_le_bytes(input.array()?)),
        other => return Err(Fault::new(format_args!("it is not Protobuf: a field has wire type {other}"))),
    })
}

#[inline(never)]
fn group<'a>(input: &mut Input<'a>, end_tag: u64, depth: usize) -> Attempt<&'a [u8]> {
    if depth >= MAX_RECORD_DEPTH {
        return Err(Fault::too_deep());
    }
    let start = input.rest();
    loop {
        let inside = &start[..start.len() - input.rest().len()];
        match input.varint()? {
            tag if tag == end_tag => return Ok(inside),
            tag => read_wire(input, tag, depth)?,
        };
    }
}

impl<'a> Wire<'a> {
    pub(super) fn varint(self) -> Attempt<u64> {
        match self {
            Self::Varint(value) => Ok(value),
            other => other.zero(0),
        }
    }

    pub(super) fn fixed64(self) -> Attempt<u64> {
        match self {
            Self::Fixed64(value) => Ok(value),
            other => other.zero(0),
        }
    }

    fn fixed32(self) -> Attempt<u32> {
        match self {
            Self::Fixed32(value) => Ok(value),
            other => other.zero(0),
        }
    }

    pub(super) fn bytes(self) -> Attempt<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            other => other.zero(&[][..]),
        }
    }

    fn zero<T>(self, zero: T) -> Attempt<T> {
        match self {
            Self::Zero => Ok(zero),
            _ => Err(Fault::new("the field was written as another type than its schema declares")),
        }
    }
}
