//! Avro's binary encoding, read by a plan.

use super::plan::{AvroStep, FieldStep, RecordStep};
use super::scalar_bytes::push_scalar_bytes;
use super::schema::{Scalar, Schema, Type, TypeId};
use crate::decode::binary::{ByteCursor, zigzag};
use crate::decode::column::Column;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::limits::MAX_RECORD_DEPTH;

/// Nulls and empty records take no bytes, so a tiny record could claim any number of them. A record therefore gets
/// credit for its size, and pays for each item of an array or map and each record that it skips.
const ITEM_COST: usize = MAX_RECORD_DEPTH;
const CREDIT_PER_BYTE: usize = 2 * ITEM_COST;
const BASE_CREDIT: usize = 1024 * ITEM_COST;

pub(super) struct Datum<'a> {
    input: ByteCursor<'a>,
    schema: &'a Schema,
    credit: usize,
}

impl<'a> Datum<'a> {
    fn new(bytes: &'a [u8], schema: &'a Schema) -> Self {
        Self { input: ByteCursor::new(bytes), schema, credit: BASE_CREDIT + CREDIT_PER_BYTE * bytes.len() }
    }

    #[inline]
    pub(super) fn read_whole(bytes: &'a [u8], schema: &'a Schema, step: &AvroStep, rows: &mut Column) -> DecodeResult {
        let mut datum = Self::new(bytes, schema);
        datum.value(step, rows, 0)?;
        match datum.input.rest().len() {
            0 => Ok(()),
            left => Err(DecodeFault::new(format_args!("{left} bytes are left after its last field"))),
        }
    }

    /// Whether the bytes have the structure of exactly one value of the schema.
    pub(super) fn is_whole(bytes: &'a [u8], schema: &'a Schema) -> bool {
        let mut datum = Self::new(bytes, schema);
        datum.skip(schema.root, 0).is_ok() && datum.input.rest().is_empty()
    }

    #[inline(always)]
    fn value(&mut self, mut step: &AvroStep, column: &mut Column, depth: usize) -> DecodeResult {
        if let AvroStep::Union(branches) = step {
            step = self.choose(branches, "union")?;
        }
        match step {
            AvroStep::Scalar(Scalar::Int | Scalar::Long) => column.push_integer(self.long()?),
            AvroStep::Scalar(Scalar::String) => {
                let length = self.length()?;
                self.input.push_string(length, column)
            }
            _ => self.other_value(step, column, depth),
        }
    }

    #[inline(never)]
    fn other_value(&mut self, step: &AvroStep, column: &mut Column, depth: usize) -> DecodeResult {
        match step {
            AvroStep::Record(record) => self.record(record, column, depth),
            AvroStep::Null => column.push_absent(),
            AvroStep::Scalar(scalar) => self.scalar(*scalar, column),
            AvroStep::Enum(id) => {
                let Type::Enum(symbols) = &self.schema.types[*id] else { unreachable!("the plan found an enum here") };
                column.push_text(self.choose(symbols, "enum")?)
            }
            AvroStep::Array(item) => {
                self.blocks(|datum| datum.value(item, &mut column.children[0], depth + 1))?;
                column.end_items();
                Ok(())
            }
            AvroStep::Map(value) => {
                self.blocks(|datum| {
                    column.children[0].push_bytes(datum.bytes(None)?)?;
                    datum.value(value, &mut column.children[1], depth + 1)
                })?;
                column.end_items();
                Ok(())
            }
            AvroStep::VariableDecimal => {
                let scale = i32::try_from(self.long()?).unwrap_or(i32::MAX);
                column.push_big_endian_decimal(self.bytes(None)?, scale)
            }
            AvroStep::Union(_) => self.value(step, column, depth),
            AvroStep::Refuse(fault) => Err(fault.clone()),
        }
    }

    fn record(&mut self, record: &RecordStep, column: &mut Column, depth: usize) -> DecodeResult {
        for field in &record.fields {
            match field {
                FieldStep::Skip(id) => self.skip(*id, depth + 1)?,
                FieldStep::Read { member, step } => {
                    let member = &mut column.children[*member];
                    self.value(step, member, depth + 1).map_err(|fault| fault.within(member.name()))?;
                }
            }
        }
        if record.fills_every_member {
            column.end_struct();
            return Ok(());
        }
        for default in &record.defaults {
            let member = &mut column.children[default.member];
            default.push(member).map_err(|fault| fault.within(member.name()))?;
        }
        column.end_partial_struct()
    }

    fn scalar(&mut self, scalar: Scalar, column: &mut Column) -> DecodeResult {
        match scalar {
            Scalar::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => column.push_boolean(byte == 1),
                [byte] => Err(DecodeFault::new(format_args!("the byte {byte} is not a boolean"))),
            },
            Scalar::Date => column.push_days(self.long()?),
            Scalar::Int | Scalar::Long => column.push_integer(self.long()?),
            Scalar::Time(unit) | Scalar::Timestamp(unit) => column.push_time(self.long()?.into(), unit),
            Scalar::Float => column.push_single(f32::from_le_bytes(self.input.array()?)),
            Scalar::Double => column.push_float(f64::from_le_bytes(self.input.array()?)),
            Scalar::String => column.push_bytes(self.bytes(None)?),
            Scalar::Bytes { size } | Scalar::Decimal { size, .. } => {
                push_scalar_bytes(scalar, self.bytes(size)?, column)
            }
            Scalar::Uuid => push_scalar_bytes(scalar, self.bytes(Some(16))?, column),
        }
    }

    /// `depth` counts the records, arrays and maps around the value.
    #[inline(always)]
    fn skip(&mut self, id: TypeId, depth: usize) -> DecodeResult {
        let types = &self.schema.types;
        let skipped = match &types[id] {
            Type::Union(branches) => &types[*self.choose(branches, "union")?],
            other => other,
        };
        match skipped {
            Type::Null => Ok(()),
            Type::Scalar(Scalar::Int | Scalar::Long | Scalar::Date | Scalar::Time(_) | Scalar::Timestamp(_))
            | Type::Enum(_) => self.input.varint().map(drop),
            Type::Scalar(Scalar::String) => self.bytes(None).map(drop),
            other => self.skip_other(other, depth),
        }
    }

    #[inline(never)]
    fn skip_other(&mut self, skipped: &Type, depth: usize) -> DecodeResult {
        let size = match skipped {
            Type::Scalar(Scalar::Boolean) => Some(1),
            Type::Scalar(Scalar::Float) => Some(4),
            Type::Scalar(Scalar::Double) => Some(8),
            Type::Scalar(Scalar::Uuid) => Some(16),
            Type::Scalar(Scalar::Bytes { size } | Scalar::Decimal { size, .. }) => *size,
            _ if depth >= MAX_RECORD_DEPTH => return Err(DecodeFault::too_deep()),
            Type::Array(item) => return self.blocks(|datum| datum.skip(*item, depth + 1)),
            Type::Map(value) => {
                return self.blocks(|datum| datum.bytes(None).and_then(|_| datum.skip(*value, depth + 1)));
            }
            Type::Record(fields) => {
                self.spend(1)?;
                return fields.iter().try_for_each(|field| self.skip(field.type_id, depth + 1));
            }
            _ => unreachable!("`skip` handles the other types, and a union holds no union"),
        };
        self.bytes(size).map(drop)
    }

    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> DecodeResult) -> DecodeResult {
        loop {
            let count = match self.long()? {
                0 => return Ok(()),
                // A negative count is followed by the block's size in bytes.
                count @ ..0 => self.length().map(|_| count.unsigned_abs())?,
                count => count.unsigned_abs(),
            };
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            self.spend(count.saturating_mul(ITEM_COST))?;
            (0..count).try_for_each(|_| item(self))?;
        }
    }

    fn spend(&mut self, cost: usize) -> DecodeResult {
        self.credit =
            self.credit.checked_sub(cost).ok_or_else(|| DecodeFault::new("it claims more items than it can hold"))?;
        Ok(())
    }

    #[inline(always)]
    fn choose<'b, T>(&mut self, choices: &'b [T], kind: &str) -> DecodeResult<&'b T> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.ok_or_else(|| DecodeFault::new(format_args!("its {kind} has no choice {index}")))
    }

    #[inline(always)]
    fn bytes(&mut self, size: Option<usize>) -> DecodeResult<&'a [u8]> {
        let length = size.map_or_else(|| self.length(), Ok)?;
        self.input.take(length)
    }

    #[inline(always)]
    fn length(&mut self) -> DecodeResult<usize> {
        usize::try_from(self.long()?).map_err(|_| DecodeFault::new("a length is negative"))
    }

    #[inline(always)]
    fn long(&mut self) -> DecodeResult<i64> {
        self.input.varint().map(zigzag)
    }
}
