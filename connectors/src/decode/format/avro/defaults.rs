//! The pinned schema's defaults, for the fields that a writer lacks.

use std::sync::Arc;

use serde_json::Value;

use super::scalar_bytes::push_scalar_bytes;
use super::schema::{Scalar, Schema, Type, TypeId};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeResult;

pub(super) struct DefaultStep {
    pub(super) member: usize,
    pub(super) pinned: Arc<Schema>,
    pub(super) type_id: TypeId,
    pub(super) value: Value,
}

impl DefaultStep {
    pub(super) fn push(&self, column: &mut Column) -> DecodeResult {
        push_default(&self.pinned, self.type_id, &self.value, column)
    }
}

fn push_default(schema: &Schema, id: TypeId, value: &Value, column: &mut Column) -> DecodeResult {
    let scalar = if let Type::Scalar(scalar) = schema.types[id] { Some(scalar) } else { None };
    match (value, &schema.types[id], column.kind) {
        (Value::Null, ..) => return column.push_absent(),
        (_, Type::Union(_), _) => {
            // The default belongs to the first branch that it fits.
            let (row, mut result) = (column.len(), Err(column.mismatch(format_args!("the default {value}"))));
            let (members, mut choices) = (crate::schema::children(column.field.data_type()), schema.choices(id));
            choices.sort_by_key(|&choice| !is_written_for(value, &schema.types[choice]));
            for choice in choices {
                column.truncate(row);
                result = match column
                    .children
                    .iter_mut()
                    .find(|member| Some(member.name()) == schema.member_for(choice, &members))
                {
                    Some(member) if column.kind == Kind::Struct => {
                        push_default(schema, choice, value, member).and_then(|()| column.end_partial_struct())
                    }
                    _ => push_default(schema, choice, value, column),
                };
                if result.is_ok() {
                    break;
                }
            }
            return result;
        }
        (Value::Bool(value), ..) => return column.push_boolean(*value),
        (Value::Number(number), ..) => {
            return match (number.as_i64(), scalar) {
                (Some(days), Some(Scalar::Date)) => column.push_days(days),
                (Some(ticks), Some(Scalar::Time(unit) | Scalar::Timestamp(unit))) => {
                    column.push_time(ticks.into(), unit)
                }
                (Some(integer), _) => column.push_integer(integer),
                (None, _) => column.push_float(number.as_f64().unwrap_or(f64::NAN)),
            };
        }
        (
            Value::String(text),
            Type::Scalar(scalar @ (Scalar::Bytes { .. } | Scalar::Decimal { .. } | Scalar::Uuid)),
            _,
        ) => {
            // Each character stands for one byte.
            return push_scalar_bytes(*scalar, &Vec::from_iter(text.chars().map(|byte| byte as u8)), column);
        }
        (Value::String(text), ..) => return column.push_bytes(text.as_bytes()),
        (Value::Array(items), Type::Array(item), Kind::List) => {
            items.iter().try_for_each(|value| push_default(schema, *item, value, &mut column.children[0]))?;
        }
        (Value::Object(entries), Type::Map(item), Kind::Map) => {
            for (key, value) in entries {
                column.children[0].push_text(key)?;
                push_default(schema, *item, value, &mut column.children[1])?;
            }
        }
        (Value::Object(entries), Type::Record(fields), Kind::Struct) => {
            for member in &mut column.children {
                let Some(field) = fields.iter().find(|field| field.name == member.name()) else { continue };
                if let Some(value) = entries.get(&field.name).or(field.default.as_ref()) {
                    push_default(schema, field.type_id, value, member)?;
                }
            }
            return column.end_partial_struct();
        }
        _ => return Err(column.mismatch(format_args!("the default {value}"))),
    }
    column.end_items();
    Ok(())
}

/// Whether the JSON is of the kind that the type's defaults are.
fn is_written_for(value: &Value, avro: &Type) -> bool {
    match avro {
        Type::Scalar(Scalar::Boolean) => value.is_boolean(),
        Type::Scalar(Scalar::Float | Scalar::Double) => value.is_number(),
        Type::Scalar(Scalar::Int | Scalar::Long | Scalar::Date | Scalar::Time(_) | Scalar::Timestamp(_)) => {
            value.is_i64()
        }
        Type::Scalar(_) | Type::Enum(_) => value.is_string(),
        Type::Array(_) => value.is_array(),
        _ => value.is_object(),
    }
}
