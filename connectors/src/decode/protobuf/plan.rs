//! The columns of a message, and how a writer's message is matched with them.

use arrow::datatypes::{DataType, Field};
use prost_reflect::{FieldDescriptor, Kind as Declared, MessageDescriptor};
use tranche_common::{Error, Result};

use crate::decode::column::{Column, Kind};
use crate::decode::fault::Fault;
use crate::limits::{MAX_SCHEMA_FIELDS, MAX_TYPE_DEPTH};
use crate::schema::{TEXT, array_of, map_of, timestamp_type};

const TIMESTAMP: &str = "google.protobuf.Timestamp";
const DECIMAL: &str = "confluent.type.Decimal";

pub(crate) fn columns(message: &MessageDescriptor) -> Result<DataType> {
    let refuse = |why: String| {
        Error::bad_job(format!("{} {why}", message.full_name()))
            .remedy("list the columns that the query reads in schema")
    };
    let mut walk = Walk { open: Vec::new(), visits: 0 };
    match walk.members(message, 0) {
        _ if walk.visits > MAX_SCHEMA_FIELDS => Err(refuse(format!("has over {MAX_SCHEMA_FIELDS} fields"))),
        columns => columns.ok_or_else(|| refuse("has no fields".to_owned())),
    }
}

struct Walk {
    /// The messages around the one at hand.
    open: Vec<MessageDescriptor>,
    visits: usize,
}

impl Walk {
    /// `None` for what no column can hold: a message inside itself, or one with no fields.
    fn members(&mut self, message: &MessageDescriptor, depth: usize) -> Option<DataType> {
        if self.visits > MAX_SCHEMA_FIELDS || depth >= MAX_TYPE_DEPTH || self.open.contains(message) {
            return None;
        }
        self.open.push(message.clone());
        // In the order of the file, where `fields()` goes by number.
        let declared =
            message.descriptor_proto().field.iter().filter_map(|field| message.get_field_by_name(field.name()));
        let fields: Vec<_> =
            declared.filter_map(|field| Some(Field::new(field.name(), self.field(&field, depth)?, true))).collect();
        self.open.pop();
        (!fields.is_empty()).then(|| DataType::Struct(fields.into()))
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Option<DataType> {
        self.visits += 1;
        match field.kind() {
            Declared::Message(entry) if field.is_map() => {
                let key = self.value(entry.map_entry_key_field().kind(), depth + 1)?;
                Some(map_of(key, self.value(entry.map_entry_value_field().kind(), depth + 1)?))
            }
            kind if field.is_list() => self.value(kind, depth + 1).map(array_of),
            kind => self.value(kind, depth),
        }
    }

    fn value(&mut self, kind: Declared, depth: usize) -> Option<DataType> {
        Some(match kind {
            Declared::Bool => DataType::Boolean,
            Declared::Int32 | Declared::Sint32 | Declared::Sfixed32 => DataType::Int32,
            Declared::Int64 | Declared::Sint64 | Declared::Sfixed64 | Declared::Uint32 | Declared::Fixed32 => {
                DataType::Int64
            }
            Declared::Uint64 | Declared::Fixed64 => DataType::UInt64,
            Declared::Float => DataType::Float32,
            Declared::Double => DataType::Float64,
            Declared::String | Declared::Enum(_) => TEXT,
            Declared::Bytes => DataType::Binary,
            Declared::Message(message) => match (message.full_name(), wrapped(&message)) {
                (TIMESTAMP, _) => timestamp_type(),
                // Each value has a scale of its own, so only text holds them all.
                (DECIMAL, _) => TEXT,
                (_, Some(inner)) => return self.value(inner, depth),
                _ => return self.members(&message, depth + 1),
            },
        })
    }
}

/// The type inside `google.protobuf.Int64Value` and its like.
fn wrapped(message: &MessageDescriptor) -> Option<Declared> {
    let is_wrapper = message.parent_file().name() == "google/protobuf/wrappers.proto";
    message.get_field(1).filter(|_| is_wrapper).map(|field| field.kind())
}

pub(super) struct MessagePlan {
    /// By rising number. It has the fields that are read, and the others of their oneofs.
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
    Timestamp,
    Decimal,
    Refuse(Fault),
}

impl MessagePlan {
    /// Fields are matched by number if the writer's message is a version of the pinned one, and else by name.
    pub(super) fn new(writer: &MessageDescriptor, pinned: Option<&MessageDescriptor>, members: &[Column]) -> Self {
        let pinned = pinned.filter(|pinned| pinned.full_name() == writer.full_name());
        let named = |message: &MessageDescriptor, name| {
            message.get_field_by_name(name).or(message.get_field_by_json_name(name))
        };
        let mut targets: Vec<(u32, Target)> = Vec::new();
        for (member, column) in members.iter().enumerate() {
            let twin = pinned.and_then(|pinned| named(pinned, column.name()));
            let field =
                twin.as_ref().map_or_else(|| named(writer, column.name()), |twin| writer.get_field(twin.number()));
            targets.extend(
                field.map(|field| (field.number(), Target::new(member, &field, twin.map(|twin| twin.kind()), column))),
            );
        }
        let members_by_number: Vec<_> = targets.iter().map(|(number, target)| (*number, target.member)).collect();
        let fields = writer.fields().map(|field| {
            let number = field.number();
            let is_rival = |other: u32| {
                other != number
                    && field.containing_oneof().is_some_and(|oneof| oneof.fields().any(|f| f.number() == other))
            };
            let rivals =
                members_by_number.iter().filter(|(other, _)| is_rival(*other)).map(|(_, member)| *member).collect();
            let target = targets.iter().position(|(read, _)| *read == number).map(|place| targets.swap_remove(place).1);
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
    fn new(member: usize, field: &FieldDescriptor, twin: Option<Declared>, column: &Column) -> Self {
        let (cardinality, value) = match (field.kind(), column.kind) {
            (Declared::Message(entry), Kind::Map) if field.is_map() => {
                let twin = twin.as_ref().and_then(Declared::as_message).and_then(|entry| entry.get_field(2));
                let parts = [
                    (entry.map_entry_key_field(), None),
                    (entry.map_entry_value_field(), twin.map(|twin| twin.kind())),
                ];
                let fields = parts.into_iter().enumerate().map(|(member, (part, twin))| {
                    let value = ValuePlan::new(part.kind(), twin, &column.children[member]);
                    let target = Some(Self { member, cardinality: Cardinality::Implicit, value });
                    FieldPlan { number: part.number(), rivals: Vec::new(), target }
                });
                (Cardinality::Map, ValuePlan::Message(MessagePlan { fields: fields.collect() }))
            }
            (kind, Kind::List) if field.is_list() => {
                (Cardinality::Repeated, ValuePlan::new(kind, twin, &column.children[0]))
            }
            _ if field.is_map() => (Cardinality::Optional, ValuePlan::Refuse(column.mismatch("a map"))),
            _ if field.is_list() => (Cardinality::Optional, ValuePlan::Refuse(column.mismatch("a repeated field"))),
            (kind, _) if field.supports_presence() => (Cardinality::Optional, ValuePlan::new(kind, twin, column)),
            (kind, _) => (Cardinality::Implicit, ValuePlan::new(kind, twin, column)),
        };
        Self { member, cardinality, value }
    }
}

impl ValuePlan {
    fn new(kind: Declared, twin: Option<Declared>, column: &Column) -> Self {
        match kind {
            Declared::Message(message) if column.kind == Kind::Struct => Self::Message(MessagePlan::new(
                &message,
                twin.as_ref().and_then(Declared::as_message),
                &column.children,
            )),
            Declared::Message(message) => match (message.full_name(), wrapped(&message)) {
                (TIMESTAMP, _) if column.kind == Kind::Timestamp => Self::Timestamp,
                (DECIMAL, _) => Self::Decimal,
                (_, Some(inner)) => Self::Wrapper(inner),
                (name, None) => Self::Refuse(column.mismatch(format_args!("the message {name}"))),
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
