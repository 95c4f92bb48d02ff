//! Matches a writer's schema with the columns, once, so that a record needs no look-up by name.

use std::sync::Arc;

use serde_json::Value;

use super::schema::{RecordField, Scalar, Schema, Type, TypeId};
use super::wire::push_scalar_bytes;
use crate::decode::column::{Column, Kind};
use crate::decode::fault::{Attempt, Fault};

/// How one value of the writer's schema goes into one column.
pub(super) enum Step {
    Null,
    Scalar(Scalar),
    /// The enum's place in the writer's schema.
    Enum(TypeId),
    Array(Box<Step>),
    Map(Box<Step>),
    Union(Vec<Step>),
    Record(RecordStep),
    /// The value can never fit. It is a fault only in a record that has such a value.
    Refuse(Fault),
}

#[derive(Default)]
pub(super) struct RecordStep {
    /// In the writer's order.
    pub(super) fields: Vec<FieldStep>,
    /// For members that the writer lacks. Those with no default are null.
    pub(super) defaults: Vec<DefaultStep>,
    pub(super) fills_every_member: bool,
}

pub(super) enum FieldStep {
    Skip(TypeId),
    Read { member: usize, step: Step },
}

pub(super) struct DefaultStep {
    pub(super) member: usize,
    pinned: Arc<Schema>,
    type_id: TypeId,
    value: Value,
}

pub(super) struct Planner<'a> {
    pub(super) writer: &'a Schema,
    /// It gives defaults and aliases.
    pub(super) pinned: Option<&'a Arc<Schema>>,
}

impl Planner<'_> {
    pub(super) fn rows(&self, rows: &Column, is_bare: bool) -> Step {
        let (root, pinned) = (self.writer.root, self.pinned.map(|pinned| pinned.root));
        if is_bare {
            return self.only_member(root, rows, rows.children.first().map(|_| 0), pinned);
        }
        // Null is a row of nulls, which NOT NULL must be asked about. It is not a null row.
        let row = |step| if let Step::Null = step { Step::Record(RecordStep::default()) } else { step };
        match self.value(root, rows, pinned, false) {
            Step::Union(branches) => Step::Union(branches.into_iter().map(row).collect()),
            step => row(step),
        }
    }

    /// `pinned` is the same place in the pinned schema. `has_siblings` says that a union offers other types here.
    fn value(&self, id: TypeId, column: &Column, pinned: Option<TypeId>, has_siblings: bool) -> Step {
        let label = self.writer.label(id);
        let choices = self.pinned.zip(pinned).map_or(Vec::new(), |(schema, id)| schema.choices(id));
        let is_alike = |choice: &TypeId| self.pinned.is_some_and(|schema| schema.label(*choice) == label);
        let twin = choices.iter().copied().find(is_alike).or(choices.first().copied().filter(|_| choices.len() == 1));
        let twin_type = self.pinned.zip(twin).map(|(schema, id)| &schema.types[id]);
        let inner = match twin_type {
            Some(Type::Array(inner) | Type::Map(inner)) => Some(*inner),
            _ => None,
        };
        let is_branch = column.kind == Kind::Struct && (has_siblings || choices.len() > 1);
        let member = column.children.iter().position(|member| member.name() == label);
        match (&self.writer.types[id], column.kind) {
            (Type::Null, _) => Step::Null,
            (Type::Union(branches), _) => {
                let has_siblings = self.writer.choices(id).len() > 1;
                Step::Union(branches.iter().map(|&branch| self.value(branch, column, pinned, has_siblings)).collect())
            }
            _ if is_branch && member.is_some() => self.only_member(id, column, member, twin),
            (Type::Record(fields), Kind::Struct) => match twin_type {
                Some(Type::Record(pinned)) => self.record(fields, column, pinned),
                _ => self.record(fields, column, &[]),
            },
            _ if is_branch && choices.len() > 1 => self.only_member(id, column, None, None),
            (Type::Array(item), Kind::List) => Step::Array(self.value(*item, &column.children[0], inner, false).into()),
            (Type::Map(value), Kind::Map) => Step::Map(self.value(*value, &column.children[1], inner, false).into()),
            (Type::Scalar(scalar), _) if column.children.is_empty() && column.kind != Kind::Struct => {
                Step::Scalar(*scalar)
            }
            (Type::Enum(_), _) => Step::Enum(id),
            _ => Step::Refuse(column.mismatch(format_args!("Avro's {label}"))),
        }
    }

    /// A struct in which the value is one member, if it has that member, and the others are null.
    fn only_member(&self, id: TypeId, column: &Column, member: Option<usize>, pinned: Option<TypeId>) -> Step {
        let read = |member| FieldStep::Read { member, step: self.value(id, &column.children[member], pinned, false) };
        Step::Record(RecordStep { fields: vec![member.map_or(FieldStep::Skip(id), read)], ..RecordStep::default() })
    }

    fn record(&self, written: &[RecordField], column: &Column, pinned: &[RecordField]) -> Step {
        let mut fields: Vec<_> = written.iter().map(|field| FieldStep::Skip(field.type_id)).collect();
        let (mut defaults, mut filled) = (Vec::new(), 0);
        for (member, target) in column.children.iter().enumerate() {
            let twin = pinned.iter().find(|field| field.name == target.name());
            // Either side may be the newer one, and so the one that lists the other's name as an alias.
            let is_renamed = |field: &RecordField| {
                twin.is_some_and(|twin| twin.aliases.contains(&field.name))
                    || field.aliases.iter().any(|alias| alias == target.name())
            };
            let is_free = |field: &RecordField| column.children.iter().all(|other| other.name() != field.name);
            let by_name = written.iter().position(|field| field.name == target.name());
            let place = by_name.or_else(|| written.iter().position(|field| is_renamed(field) && is_free(field)));
            if let Some(place) = place.filter(|&place| matches!(fields[place], FieldStep::Skip(_))) {
                let step = self.value(written[place].type_id, target, twin.map(|twin| twin.type_id), false);
                fields[place] = FieldStep::Read { member, step };
                filled += 1;
            } else if let (Some(pinned), Some(RecordField { type_id, default: Some(value), .. })) = (self.pinned, twin)
            {
                defaults.push(DefaultStep { member, pinned: pinned.clone(), type_id: *type_id, value: value.clone() });
            }
        }
        Step::Record(RecordStep { fields, defaults, fills_every_member: filled == column.children.len() })
    }
}

impl DefaultStep {
    pub(super) fn push(&self, column: &mut Column) -> Attempt {
        push_default(&self.pinned, self.type_id, &self.value, column)
    }
}

fn push_default(schema: &Schema, id: TypeId, value: &Value, column: &mut Column) -> Attempt {
    let scalar = if let Type::Scalar(scalar) = schema.types[id] { Some(scalar) } else { None };
    match (value, &schema.types[id], column.kind) {
        (Value::Null, ..) => return column.push_absent(),
        (_, Type::Union(_), _) => {
            // The default belongs to the first branch that it fits.
            let (row, mut result) = (column.len(), Err(column.mismatch(format_args!("the default {value}"))));
            for choice in schema.choices(id) {
                column.truncate(row);
                result = match column.children.iter_mut().find(|member| member.name() == schema.label(choice)) {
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
