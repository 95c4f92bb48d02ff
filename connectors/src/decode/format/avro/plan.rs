//! Matches a writer's schema with the columns, once, so that a record needs no look-up by name.

use std::sync::Arc;

use arrow::datatypes::Fields;

use super::defaults::DefaultStep;
use super::schema::{RecordField, Scalar, Schema, Type, TypeId};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeFault;
use crate::decode::field_match::FieldMatch;
use crate::decode::payload_format::PayloadFormat;
use crate::schema::children;

/// How one value of the writer's schema goes into one column.
pub(super) enum AvroStep {
    Null,
    Scalar(Scalar),
    /// The enum's place in the writer's schema.
    Enum(TypeId),
    Array(Box<AvroStep>),
    Map(Box<AvroStep>),
    Union(Vec<AvroStep>),
    Record(RecordStep),
    /// Debezium's record of a scale and an unscaled value.
    VariableDecimal,
    /// The value can never fit, which is a fault only in a record that has such a value.
    Refuse(DecodeFault),
}

#[derive(Default)]
pub(super) struct RecordStep {
    /// In the writer's order.
    pub(super) fields: Vec<FieldStep>,
    /// The defaults of members that the writer lacks. Those with no default are null.
    pub(super) defaults: Vec<DefaultStep>,
    pub(super) fills_every_member: bool,
}

pub(super) enum FieldStep {
    Skip(TypeId),
    Read { member: usize, step: AvroStep },
}

pub(super) struct AvroPlanner<'a> {
    pub(super) writer: &'a Schema,
    /// The pinned schema gives defaults, aliases, logical types and the branches of unions.
    pub(super) pinned: Option<&'a Arc<Schema>>,
    pub(super) format: &'a PayloadFormat,
    pub(super) field_match: FieldMatch,
}

impl<'a> AvroPlanner<'a> {
    pub(super) fn rows(&mut self, rows: &Column) -> AvroStep {
        let (root, pinned) = (self.writer.root, self.pinned.map(|pinned| pinned.root));
        if self.format.is_bare {
            return self.only_member(root, rows, Some("value"), pinned);
        }
        // Null is a row of nulls, which NOT NULL must be asked about. It is not a null row.
        let row = |step| if let AvroStep::Null = step { AvroStep::Record(RecordStep::default()) } else { step };
        match self.value(root, rows, pinned, &[]) {
            AvroStep::Union(branches) => AvroStep::Union(branches.into_iter().map(row).collect()),
            step => row(step),
        }
    }

    /// `pinned` is the same place in the pinned schema. `siblings` are the writer's choices here, if it has a union.
    fn value(&mut self, id: TypeId, column: &Column, pinned: Option<TypeId>, siblings: &[TypeId]) -> AvroStep {
        let writer = self.writer;
        let choices = self.pinned.zip(pinned).map_or(Vec::new(), |(schema, id)| schema.choices(id));
        let matched = self.pinned.and_then(|schema| schema.branch_for(&choices, writer, id));
        let counterpart = matched.or(choices.first().copied().filter(|_| choices.len() == 1));
        let counterpart_type = self.pinned.zip(counterpart).map(|(schema, id)| &schema.types[id]);
        let inner = match counterpart_type {
            Some(Type::Array(inner) | Type::Map(inner)) => Some(*inner),
            _ => None,
        };
        match (&writer.types[id], column.kind) {
            (Type::Null, _) => AvroStep::Null,
            (Type::Union(branches), _) => {
                let siblings = writer.choices(id);
                AvroStep::Union(branches.iter().map(|&branch| self.value(branch, column, pinned, &siblings)).collect())
            }
            (_, Kind::Struct) if let Some(step) = self.branch(id, column, &choices, siblings) => step,
            (Type::Record(fields), Kind::Struct) => match counterpart_type {
                Some(Type::Record(pinned))
                    if matched.is_some_and(|counterpart| self.is_version(id, fields, counterpart, pinned)) =>
                {
                    self.record(fields, column, pinned)
                }
                Some(Type::Record(pinned))
                    if counterpart.is_some_and(|counterpart| self.are_unnamed(id, counterpart)) =>
                {
                    self.record(fields, column, pinned)
                }
                _ if choices.is_empty() => self.record(fields, column, &[]),
                _ => self.other_record(id, fields, column),
            },
            (Type::Record(fields), _) if is_variable_decimal(writer, id, fields) => AvroStep::VariableDecimal,
            (Type::Array(item), Kind::List) => {
                AvroStep::Array(self.value(*item, &column.children[0], inner, &[]).into())
            }
            (Type::Map(value), Kind::Map) => AvroStep::Map(self.value(*value, &column.children[1], inner, &[]).into()),
            (Type::Scalar(written), _) if column.children.is_empty() && column.kind != Kind::Struct => {
                scalar(*written, counterpart_type.filter(|_| !column.has_own_unit), column)
            }
            (Type::Enum(_), _) => AvroStep::Enum(id),
            _ => AvroStep::Refuse(column.mismatch(format_args!("Avro's {}", writer.label(id)))),
        }
    }

    /// A STRUCT's members, with those of the rows that are not decoded.
    fn members(&self, column: &Column) -> Fields {
        if column.path.is_empty() { self.format.fields.clone() } else { children(column.field.data_type()) }
    }

    /// Reads into a STRUCT that has a member for each branch of a union. `None` if the column is not one of those.
    fn branch(&mut self, id: TypeId, column: &Column, choices: &[TypeId], siblings: &[TypeId]) -> Option<AvroStep> {
        let (writer, pinned, members) = (self.writer, self.pinned, self.members(column));
        if choices.len() < 2 && (siblings.len() < 2 || !self.format.is_declared) {
            return None;
        }
        let pinned_member = |choice: TypeId| pinned?.member_for(choice, &members);
        let matched = pinned.and_then(|schema| schema.branch_for(choices, writer, id));
        if let Some(name) = writer.member_for(id, &members).or_else(|| pinned_member(matched?)) {
            let counterpart = choices.iter().copied().find(|&choice| pinned_member(choice) == Some(name));
            return Some(self.only_member(id, column, Some(name), counterpart));
        }
        let has_branches = choices.iter().any(|&choice| pinned_member(choice).is_some());
        // A declared STRUCT may instead list the fields of the union's records.
        let is_member = |field: &RecordField| members.find(&field.name).is_some();
        let is_flat = matches!(&writer.types[id], Type::Record(fields) if fields.iter().any(is_member));
        if !has_branches || is_flat && self.format.is_declared {
            return None;
        }
        Some(match matched {
            Some(_) => self.only_member(id, column, None, None),
            None => AvroStep::Refuse(
                DecodeFault::new(format_args!(
                    "it is Avro's {}, which is no branch of the pinned union",
                    writer.name(id)
                ))
                .hint("list the columns in schema, with a member of that name"),
            ),
        })
    }

    /// A struct in which the value is the member `name`, if that is decoded, and the others are null.
    fn only_member(&mut self, id: TypeId, column: &Column, name: Option<&str>, pinned: Option<TypeId>) -> AvroStep {
        let field = match column.children.iter().position(|member| Some(member.name()) == name) {
            Some(member) => {
                self.field_match.fill(&column.children[member]);
                FieldStep::Read { member, step: self.value(id, &column.children[member], pinned, &[]) }
            }
            None => FieldStep::Skip(id),
        };
        AvroStep::Record(RecordStep { fields: vec![field], ..RecordStep::default() })
    }

    /// Records in two namespaces that share only their short name are two types.
    fn is_version(&self, id: TypeId, written: &[RecordField], counterpart: TypeId, pinned: &[RecordField]) -> bool {
        let has_moved = |schema: &Arc<Schema>| {
            schema.name(counterpart) != self.writer.name(id) && schema.label(counterpart) == self.writer.label(id)
        };
        let is_shared = |field: &RecordField| {
            pinned.iter().any(|counterpart| counterpart.name == field.name || counterpart.aliases.contains(&field.name))
        };
        !self.pinned.is_some_and(has_moved) || written.iter().any(is_shared)
    }

    /// Kafka Connect numbers the structs that have no name, and numbers them anew when one is added.
    fn are_unnamed(&self, id: TypeId, counterpart: TypeId) -> bool {
        let is_unnamed = |schema: &Schema, id| schema.label(id).starts_with("ConnectDefault");
        is_unnamed(self.writer, id) && self.pinned.is_some_and(|pinned| is_unnamed(pinned, counterpart))
    }

    /// A record of another type than the pinned one gets none of its defaults. It must fill every column, or else one
    /// of those that the job lists itself, which may be meant for several types.
    fn other_record(&mut self, id: TypeId, written: &[RecordField], column: &Column) -> AvroStep {
        let members = self.members(column);
        let lacking =
            Vec::from_iter(members.iter().filter(|member| written.iter().all(|field| field.name != *member.name())));
        match lacking.first() {
            Some(member) if !self.format.is_declared || lacking.len() == members.len() => {
                let (name, member) = (self.writer.name(id), member.name());
                let fault = DecodeFault::new(format_args!(
                    "it is a {name}, which is not the pinned type and has no field {member}"
                ));
                AvroStep::Refuse(fault.hint("to read several types, list the columns of them all in schema"))
            }
            _ => self.record(written, column, &[]),
        }
    }

    fn record(&mut self, written: &[RecordField], column: &Column, pinned: &'a [RecordField]) -> AvroStep {
        let mut fields: Vec<_> = written.iter().map(|field| FieldStep::Skip(field.type_id)).collect();
        let (members, mut defaults, mut filled) = (self.members(column), Vec::new(), 0);
        for (member, target) in column.children.iter().enumerate() {
            let counterpart = pinned.iter().find(|field| field.name == target.name());
            // Either side may be the newer one, and so the one that lists the other's name as an alias.
            let is_renamed = |field: &RecordField| {
                counterpart.is_some_and(|counterpart| counterpart.aliases.contains(&field.name))
                    || field.aliases.iter().any(|alias| alias == target.name())
            };
            let is_free = |field: &RecordField| members.find(&field.name).is_none();
            let by_name = written.iter().position(|field| field.name == target.name());
            let place = by_name.or_else(|| written.iter().position(|field| is_renamed(field) && is_free(field)));
            if let Some(place) = place.filter(|&place| matches!(fields[place], FieldStep::Skip(_))) {
                self.field_match.fill(target);
                let step =
                    self.value(written[place].type_id, target, counterpart.map(|counterpart| counterpart.type_id), &[]);
                fields[place] = FieldStep::Read { member, step };
                filled += 1;
            } else if let (Some(pinned), Some(RecordField { type_id, default: Some(value), .. })) =
                (self.pinned, counterpart)
            {
                defaults.push(DefaultStep { member, pinned: pinned.clone(), type_id: *type_id, value: value.clone() });
            }
        }
        let skipped = written.iter().zip(&fields).filter(|(_, step)| matches!(step, FieldStep::Skip(_)));
        skipped.for_each(|(field, _)| self.field_match.pass_over(column, &field.name));
        AvroStep::Record(RecordStep { fields, defaults, fills_every_member: filled == column.children.len() })
    }
}

/// A value with no logical type has the one that the pinned schema has since given it.
fn scalar(written: Scalar, counterpart: Option<&Type>, column: &Column) -> AvroStep {
    use Scalar::{Bytes, Date, Decimal, Int, Long, Time, Timestamp, Uuid};
    let meant = match (written, counterpart) {
        (Int | Long, Some(&Type::Scalar(logical @ (Date | Time(_) | Timestamp(_))))) => logical,
        (Bytes { size }, Some(&Type::Scalar(Decimal { precision, scale, .. }))) => Decimal { size, precision, scale },
        (Bytes { size: Some(16) }, Some(Type::Scalar(Uuid))) => Uuid,
        _ => written,
    };
    match (meant, column.kind) {
        (Timestamp(_), Kind::Date | Kind::Time) => AvroStep::Refuse(column.mismatch("a timestamp")),
        (Time(_), Kind::Date | Kind::Timestamp) => AvroStep::Refuse(column.mismatch("a time of day")),
        (Date, Kind::Time) => AvroStep::Refuse(column.mismatch("a date")),
        _ => AvroStep::Scalar(meant),
    }
}

fn is_variable_decimal(writer: &Schema, id: TypeId, fields: &[RecordField]) -> bool {
    let parts = fields.iter().map(|field| (field.name.as_str(), writer.name(field.type_id)));
    writer.label(id) == "VariableScaleDecimal" && parts.eq([("scale", "int"), ("value", "bytes")])
}
