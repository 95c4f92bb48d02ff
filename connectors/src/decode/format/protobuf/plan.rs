//! How a writer's message is matched with the columns.

use prost_reflect::{FieldDescriptor, Kind as Declared, MessageDescriptor};

use super::known::{WellKnown, wrapped};
use crate::decode::column::{Column, Kind};
use crate::decode::fault::DecodeFault;
use crate::decode::field_match::FieldMatch;

pub(super) struct MessagePlan {
    /// By rising number: the fields that are read, and the others of their oneofs.
    pub(super) fields: Vec<FieldPlan>,
}

pub(super) struct FieldPlan {
    pub(super) number: u32,
    /// The members that lose their value when this field is set, because they share its oneof.
    pub(super) rivals: Vec<usize>,
    pub(super) target: Option<Target>,
}

pub(super) struct Target {
    pub(super) member: usize,
    pub(super) cardinality: Cardinality,
    pub(super) value: ValuePlan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cardinality {
    /// Null if absent.
    Optional,
    /// The type's zero if absent, since a writer leaves zeros out.
    Implicit,
    Repeated,
    /// The value's plan is that of an entry, whose two fields go to the map's children.
    Map,
}

pub(super) enum ValuePlan {
    /// Any kind but a message.
    Scalar(Declared),
    /// By rising number. A number with no name is read as the number.
    Enum(Vec<(i32, String)>),
    Message(MessagePlan),
    Wrapper(Declared),
    WellKnown(WellKnown),
    Refuse(DecodeFault),
}

impl MessagePlan {
    /// Fields are matched by number if the writer's message is a version of the pinned one, and else by name.
    pub(super) fn new(
        writer: &MessageDescriptor,
        pinned: Option<&MessageDescriptor>,
        parent: &Column,
        field_match: &mut FieldMatch,
    ) -> Self {
        let pinned = pinned.filter(|pinned| pinned.full_name() == writer.full_name());
        let named = |message: &MessageDescriptor, name| {
            message.get_field_by_name(name).or(message.get_field_by_json_name(name))
        };
        let (mut targets, mut all) = (Vec::<(u32, Target)>::new(), Vec::from_iter(writer.fields()));
        for (member, column) in parent.children.iter().enumerate() {
            let counterpart = pinned.and_then(|pinned| named(pinned, column.name()));
            let written = counterpart
                .as_ref()
                .map_or_else(|| named(writer, column.name()), |counterpart| writer.get_field(counterpart.number()));
            // A field that the writer's version lacks is read as the pinned version reads it: as absent.
            all.extend(counterpart.clone().filter(|_| written.is_none()));
            let Some(field) = written.or(counterpart.clone()) else { continue };
            field_match.fill(column);
            targets.push((
                field.number(),
                Target::new(member, &field, counterpart.map(|counterpart| counterpart.kind()), column, field_match),
            ));
        }
        let members_by_number: Vec<_> = targets.iter().map(|(number, target)| (*number, target.member)).collect();
        let fields = all.iter().map(|field| {
            let number = field.number();
            let is_rival = |other: u32| {
                other != number
                    && field.containing_oneof().is_some_and(|oneof| oneof.fields().any(|f| f.number() == other))
            };
            let rivals =
                members_by_number.iter().filter(|(other, _)| is_rival(*other)).map(|(_, member)| *member).collect();
            let target = targets.iter().position(|(read, _)| *read == number).map(|place| targets.swap_remove(place).1);
            if target.is_none() {
                field_match.pass_over(parent, field.name());
            }
            FieldPlan { number, rivals, target }
        });
        let mut fields: Vec<_> = fields.filter(|field| field.target.is_some() || !field.rivals.is_empty()).collect();
        fields.sort_by_key(|field| field.number);
        Self { fields }
    }

    #[inline]
    pub(super) fn field(&self, number: u32) -> Option<&FieldPlan> {
        self.fields.binary_search_by_key(&number, |field| field.number).ok().map(|place| &self.fields[place])
    }
}

impl Target {
    fn new(
        member: usize,
        field: &FieldDescriptor,
        counterpart: Option<Declared>,
        column: &Column,
        field_match: &mut FieldMatch,
    ) -> Self {
        let (cardinality, value) = match (field.kind(), column.kind) {
            (Declared::Message(entry), Kind::Map) if field.is_map() => {
                let counterpart =
                    counterpart.as_ref().and_then(Declared::as_message).and_then(|entry| entry.get_field(2));
                let parts = [
                    (entry.map_entry_key_field(), None),
                    (entry.map_entry_value_field(), counterpart.map(|counterpart| counterpart.kind())),
                ];
                let fields = parts.into_iter().enumerate().map(|(member, (part, counterpart))| {
                    let value = ValuePlan::new(part.kind(), counterpart, &column.children[member], field_match);
                    let target = Some(Self { member, cardinality: Cardinality::Implicit, value });
                    FieldPlan { number: part.number(), rivals: Vec::new(), target }
                });
                (Cardinality::Map, ValuePlan::Message(MessagePlan { fields: fields.collect() }))
            }
            (kind, Kind::List) if field.is_list() => {
                (Cardinality::Repeated, ValuePlan::new(kind, counterpart, &column.children[0], field_match))
            }
            _ if field.is_map() => (Cardinality::Optional, ValuePlan::Refuse(column.mismatch("a map"))),
            _ if field.is_list() => (Cardinality::Optional, ValuePlan::Refuse(column.mismatch("a repeated field"))),
            (kind, _) if field.supports_presence() => {
                (Cardinality::Optional, ValuePlan::new(kind, counterpart, column, field_match))
            }
            (kind, _) => (Cardinality::Implicit, ValuePlan::new(kind, counterpart, column, field_match)),
        };
        Self { member, cardinality, value }
    }
}

impl ValuePlan {
    fn new(kind: Declared, counterpart: Option<Declared>, column: &Column, field_match: &mut FieldMatch) -> Self {
        match kind {
            Declared::Message(message) => match (WellKnown::of(&message), wrapped(&message)) {
                (Some(known), _) if known.fits(&message, column) => {
                    field_match.fill_all(column);
                    Self::WellKnown(known)
                }
                _ if column.kind == Kind::Struct => Self::Message(MessagePlan::new(
                    &message,
                    counterpart.as_ref().and_then(Declared::as_message),
                    column,
                    field_match,
                )),
                (_, Some(inner)) => Self::Wrapper(inner),
                _ => Self::Refuse(column.mismatch(format_args!("the message {}", message.full_name()))),
            },
            Declared::Enum(values) if column.kind == Kind::Text => {
                let mut names: Vec<_> =
                    values.values().map(|value| (value.number(), value.name().to_owned())).collect();
                names.sort_by_key(|(number, _)| *number);
                names.dedup_by_key(|(number, _)| *number);
                Self::Enum(names)
            }
            Declared::Enum(_) => Self::Scalar(Declared::Int32),
            scalar => Self::Scalar(scalar),
        }
    }
}
