//! Avro schemas (specification 1.12), as a list of types that refer to each other by place.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::Fields;
use serde_json::Value;
use tranche_common::job::EpochUnit;

pub(super) type TypeId = usize;

pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
    /// The full names of records, enums and fixed types.
    pub(super) names: HashMap<TypeId, String>,
    /// The other names of those types, in full.
    pub(super) aliases: HashMap<TypeId, Vec<String>>,
    /// The strings that Debezium says are instants.
    pub(super) instants: HashSet<TypeId>,
}

pub(super) enum Type {
    Null,
    Scalar(Scalar),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<RecordField>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// `fixed` if it has a size.
    Bytes {
        size: Option<usize>,
    },
    Decimal {
        size: Option<usize>,
        precision: u8,
        scale: u8,
    },
    /// As sixteen fixed bytes. The other spelling is a string.
    Uuid,
    Date,
    Time(EpochUnit),
    Timestamp(EpochUnit),
}

pub(super) struct RecordField {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) type_id: TypeId,
    pub(super) default: Option<Value>,
}

impl Schema {
    pub(crate) fn full_name(&self) -> Option<&str> {
        self.names.get(&self.root).map(String::as_str)
    }

    /// What a union's branch is called: its name without the namespace, or else its type.
    pub(super) fn label(&self, id: TypeId) -> &str {
        if let Some(name) = self.names.get(&id) {
            return name.rsplit('.').next().unwrap_or(name);
        }
        match &self.types[id] {
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Scalar(Scalar::Boolean) => "boolean",
            Type::Scalar(Scalar::Int | Scalar::Date | Scalar::Time(EpochUnit::Millis)) => "int",
            Type::Scalar(Scalar::Long | Scalar::Time(_) | Scalar::Timestamp(_)) => "long",
            Type::Scalar(Scalar::Float) => "float",
            Type::Scalar(Scalar::Double) => "double",
            Type::Scalar(Scalar::String) => "string",
            Type::Scalar(_) => "bytes",
            _ => "null",
        }
    }

    /// The full name of a record, enum or fixed type, or else the label.
    pub(super) fn name(&self, id: TypeId) -> &str {
        self.names.get(&id).map_or_else(|| self.label(id), String::as_str)
    }

    /// The one of `members` that is named for this branch of a union.
    pub(super) fn member_for(&self, id: TypeId, members: &Fields) -> Option<&str> {
        [self.name(id), self.label(id)].into_iter().find(|name| members.find(name).is_some())
    }

    /// The one of `choices` that reads the writer's type: the same type, then a renamed one, then the first promotion.
    pub(super) fn branch_for(&self, choices: &[TypeId], writer: &Self, written: TypeId) -> Option<TypeId> {
        let find = |fits: &dyn Fn(TypeId) -> bool| choices.iter().copied().find(|&choice| fits(choice));
        let promotions: &[&str] = match writer.name(written) {
            "int" => &["long", "float", "double"],
            "long" => &["float", "double"],
            "float" => &["double"],
            "string" => &["bytes"],
            "bytes" => &["string"],
            _ => &[],
        };
        find(&|choice| self.name(choice) == writer.name(written))
            .or_else(|| find(&|choice| self.is_renamed(choice, writer, written)))
            .or_else(|| find(&|choice| promotions.contains(&self.name(choice))))
    }

    /// Either side may be the newer one, and so the one with the alias. A type may also move to another namespace,
    /// unless a schema has both names, which are then two types.
    pub(super) fn is_renamed(&self, id: TypeId, writer: &Self, written: TypeId) -> bool {
        let (Some(own), Some(other)) = (self.names.get(&id), writer.names.get(&written)) else { return false };
        let has_alias = |schema: &Self, id, name| schema.aliases.get(&id).is_some_and(|all| all.contains(name));
        let defines = |schema: &Self, name| schema.names.values().any(|known| known == name);
        has_alias(self, id, other)
            || has_alias(writer, written, own)
            || self.label(id) == writer.label(written) && !defines(self, other) && !defines(writer, own)
    }

    /// The types that a value of this type can have, other than null.
    pub(super) fn choices(&self, id: TypeId) -> Vec<TypeId> {
        let mut choices = match &self.types[id] {
            Type::Union(branches) => branches.clone(),
            _ => vec![id],
        };
        choices.retain(|&choice| !matches!(self.types[choice], Type::Null));
        choices
    }
}
