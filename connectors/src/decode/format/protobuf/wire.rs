//! Protobuf's binary encoding, read by a plan.

use prost_reflect::Kind as Declared;

use super::fields::{WireValue, each_field, first_fields, read_wire};
use super::plan::{Cardinality, MessagePlan, Target, ValuePlan};
use crate::decode::binary::{ByteCursor, zigzag};
use crate::decode::column::Column;
use crate::decode::fault::DecodeResult;

pub(super) fn read_struct(bytes: &[u8], plan: &MessagePlan, column: &mut Column) -> DecodeResult {
    let row = column.len();
    read_members(bytes, plan, &mut column.children, row)?;
    column.end_partial_struct()
}

/// Gives a value in `row` to each member that the plan reads, unless it is null.
fn read_members(bytes: &[u8], plan: &MessagePlan, members: &mut [Column], row: usize) -> DecodeResult {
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
            Cardinality::Implicit if member.len() == row => value(&target.value, WireValue::Zero, member),
            _ if needs_merging && is_message(&target.value) && member.len() > row => {
                member.truncate(row);
                value(&target.value, WireValue::Bytes(&merged(bytes, plan, number, target.member)?), member)
            }
            _ => continue,
        };
        finished.map_err(|fault| fault.within(member.name()))?;
    }
    Ok(())
}

fn is_message(plan: &ValuePlan) -> bool {
    matches!(plan, ValuePlan::Message(_) | ValuePlan::Wrapper(_) | ValuePlan::WellKnown(_))
}

/// A message that comes in several parts means the same as those parts end to end.
#[cold]
fn merged(bytes: &[u8], plan: &MessagePlan, wanted: u32, member: usize) -> DecodeResult<Vec<u8>> {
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
fn occurrence(target: &Target, wire: WireValue<'_>, member: &mut Column) -> DecodeResult {
    match (target.cardinality, &target.value, wire) {
        (Cardinality::Map, ValuePlan::Message(entry), _) => {
            let row = member.children[0].len();
            read_members(wire.bytes()?, entry, &mut member.children, row)
        }
        (Cardinality::Repeated, item, WireValue::Bytes(packed)) if let Some(wire_type) = packed_type(item) => {
            let mut input = ByteCursor::new(packed);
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

fn value(plan: &ValuePlan, wire: WireValue<'_>, column: &mut Column) -> DecodeResult {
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
        ValuePlan::WellKnown(known) => known.push(wire, column),
        ValuePlan::Refuse(fault) => Err(fault.clone()),
    }
}

#[inline]
fn scalar(kind: &Declared, wire: WireValue<'_>, column: &mut Column) -> DecodeResult {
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

fn push_unsigned(value: u64, column: &mut Column) -> DecodeResult {
    match i64::try_from(value) {
        Ok(value) => column.push_integer(value),
        Err(_) => column.push_decimal(value.into(), 0),
    }
}
