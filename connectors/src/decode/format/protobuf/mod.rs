//! Protobuf messages, alone or in a registry's framing. No message starts with a zero byte, so each shows which it is.

mod built_in;
mod columns;
mod compile;
mod fields;
mod known;
mod plan;
mod wire;

use std::sync::Arc;

use plan::MessagePlan;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use tranche_common::Result;
use tranche_common::job::Encoding;

use super::contract::Format;
use super::keys;
use crate::decode::binary::{ByteCursor, zigzag};
use crate::decode::column::Column;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::field_match::FieldMatch;
use crate::decode::format_spec::{FormatSpec, OwnKey};
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};
use crate::decode::writer_schemas::WriterSchemas;
use crate::limits::MAX_TYPE_DEPTH;
use crate::registry::Registered;

pub(crate) const NAME: &str = "protobuf";
const SCHEMA_TYPE: &str = "PROTOBUF";
const MESSAGE: OwnKey = OwnKey { name: "message", only_for: "Protobuf", read: |field| field.text() };

pub(in crate::decode) struct ProtobufReader {
    pinned: Option<MessageDescriptor>,
    /// The plan for records that name no schema, or whose schema there is no registry to look up.
    unframed: Option<Plan>,
    writers: Option<WriterSchemas<WriterFile>>,
    /// The index list of the record at hand.
    path: Vec<usize>,
}

struct WriterFile {
    file: FileDescriptor,
    /// By index list. A topic has few.
    plans: Vec<(Vec<usize>, Plan)>,
}

struct Plan {
    message: MessagePlan,
    field_match: Arc<FieldMatch>,
}

impl Plan {
    fn new(writer: &MessageDescriptor, pinned: Option<&MessageDescriptor>, rows: &Column) -> Self {
        let mut field_match = FieldMatch::default();
        Self { message: MessagePlan::new(writer, pinned, rows, &mut field_match), field_match: field_match.into() }
    }
}

impl Format for ProtobufReader {
    const SPEC: FormatSpec = FormatSpec {
        own_keys: &[MESSAGE],
        schema_type: Some(SCHEMA_TYPE),
        // With no registry, a header still says which message of a schema file a record is.
        always_reads_id_headers: true,
        ..FormatSpec::new(NAME, keys::require_file_or_registry)
    };

    /// The pinned message, unless the job's own column list stands in for it.
    type Resolved = Option<MessageDescriptor>;

    async fn resolve(
        encoding: &Encoding,
        declared: Option<PayloadType>,
        subjects: &mut Subjects<'_>,
    ) -> Result<(PayloadType, Self::Resolved)> {
        let name = encoding.options.get(MESSAGE.name).map(String::as_str);
        let (message, rules) = match (&encoding.schema_file, &declared) {
            (Some(path), _) => (compile::message_in_file(path, name)?, None),
            (None, Some(declared)) if name.is_none() && subjects.client.is_some() => {
                return Ok((declared.clone(), None));
            }
            (None, _) => {
                let (found, rules) = subjects.require(SCHEMA_TYPE).await?;
                (compile::message_in_registry(&found, name)?, Some(rules))
            }
        };
        let whole = declared.map_or_else(|| subjects.derive(rules, |rules| columns::columns(&message, rules)), Ok)?;
        Ok((whole, Some(message)))
    }

    fn new(pinned: &Self::Resolved, format: &Arc<PayloadFormat>, _: &[usize], rows: &mut Column) -> Self {
        let unframed = pinned.as_ref().map(|pinned| Plan::new(pinned, None, rows));
        Self {
            pinned: pinned.clone(),
            unframed,
            writers: format.writers.clone().map(WriterSchemas::new),
            path: Vec::new(),
        }
    }

    async fn prepare<'a>(
        &mut self,
        raw: impl Iterator<Item = RawPayload<'a>>,
        subject: &str,
        _: &Column,
    ) -> Result<()> {
        let Some(writers) = &mut self.writers else { return Ok(()) };
        let compile =
            |writer: &Registered| Ok(WriterFile { file: compile::compile_registered(writer)?, plans: Vec::new() });
        let ids = writers.unknown_ids(raw.filter_map(RawPayload::id));
        writers.learn(ids, subject, compile).await
    }

    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        let (plan, body) = self.plan(raw, rows)?;
        wire::read_struct(body, &plan.message, rows)
    }

    fn field_match(&mut self, raw: RawPayload<'_>, rows: &Column) -> Option<Arc<FieldMatch>> {
        Some(self.plan(raw, rows).ok()?.0.field_match.clone())
    }

    fn field_match_of_file(&self) -> Option<&FieldMatch> {
        Some(&self.unframed.as_ref()?.field_match)
    }
}

impl ProtobufReader {
    /// The plan of the message that the record names, and that message's bytes.
    #[inline(always)]
    fn plan<'a>(&mut self, raw: RawPayload<'a>, rows: &Column) -> DecodeResult<(&Plan, &'a [u8])> {
        let (id, body) = match (raw.frame(), raw.header()) {
            (Some((id, rest)), _) => (Some(id), read_path(rest, &mut self.path)?),
            (None, Some((id, indices))) => (Some(id), read_path(indices, &mut self.path).map(|_| raw.bytes)?),
            (None, None) => (None, raw.bytes),
        };
        let Some((id, writers)) = id.zip(self.writers.as_mut()) else {
            let no_schema = || {
                DecodeFault::new("it does not start with a zero byte and a schema's id, and there is no schema_file")
            };
            let plan = self.unframed.as_ref().ok_or_else(no_schema)?;
            if let Some(pinned) = self.pinned.as_ref().filter(|_| id.is_some()) {
                require_same_message(pinned, &self.path)?;
            }
            return Ok((plan, body));
        };
        let WriterFile { file, plans } = writers.plan(id)?;
        let place = match plans.iter().position(|(path, _)| *path == self.path) {
            Some(place) => place,
            None => {
                let missing = || DecodeFault::new(format_args!("schema {id} has no message at index {:?}", self.path));
                let message = message_at(file, &self.path).ok_or_else(missing)?;
                self.pinned.iter().try_for_each(|pinned| require_common_field(pinned, &message))?;
                plans.push((self.path.clone(), Plan::new(&message, self.pinned.as_ref(), rows)));
                plans.len() - 1
            }
        };
        Ok((&plans[place].1, body))
    }
}

/// Whether what follows a schema's id could be an index list and a message.
pub(crate) fn looks_framed(after_id: &[u8]) -> bool {
    read_path(after_id, &mut Vec::new()).is_ok_and(fields::is_well_formed)
}

/// Reads the index list, which is a count and that many indices, and gives what follows it.
fn read_path<'a>(after_id: &'a [u8], path: &mut Vec<usize>) -> DecodeResult<&'a [u8]> {
    let mut input = ByteCursor::new(after_id);
    let mut number = |limit: usize| {
        let number = usize::try_from(zigzag(input.varint()?)).ok().filter(|&number| number <= limit);
        number.ok_or_else(|| DecodeFault::new("its schema's id is not followed by a list of message indices"))
    };
    path.clear();
    match number(MAX_TYPE_DEPTH)? {
        // The short form of the first message.
        0 => path.push(0),
        count => (0..count).try_for_each(|_| number(usize::MAX).map(|index| path.push(index)))?,
    }
    Ok(input.rest())
}

fn message_at(file: &FileDescriptor, path: &[usize]) -> Option<MessageDescriptor> {
    path[1..].iter().try_fold(file.messages().nth(path[0])?, |parent, &index| {
        // A map's entry is a nested message too. Some serializers count those, and some do not.
        let counted = parent.child_messages().nth(index).filter(|child| !child.is_map_entry());
        counted.or_else(|| parent.child_messages().filter(|child| !child.is_map_entry()).nth(index))
    })
}

/// With no registry, the schema file stands for the writer's schema.
fn require_same_message(pinned: &MessageDescriptor, path: &[usize]) -> DecodeResult {
    match message_at(&pinned.parent_file(), path) {
        Some(other) if other != *pinned => Err(DecodeFault::new(format_args!(
            "its index list names {}, not {}",
            other.full_name(),
            pinned.full_name()
        ))),
        _ => Ok(()),
    }
}

/// A topic may mix message types. One that has nothing in common with the columns would be a row of silent nulls.
fn require_common_field(pinned: &MessageDescriptor, written: &MessageDescriptor) -> DecodeResult {
    let (pinned_name, written_name) = (pinned.full_name(), written.full_name());
    if pinned_name == written_name || written.fields().any(|field| pinned.get_field_by_name(field.name()).is_some()) {
        return Ok(());
    }
    Err(DecodeFault::new(format_args!("it is a {written_name}, which has no field of {pinned_name}")))
}
