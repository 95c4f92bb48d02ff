//! Protobuf messages, alone or in a registry's framing. No message starts with a zero byte, so each shows which it is.

mod built_in;
mod columns;
mod compile;
mod known;
mod plan;
mod wire;

use std::sync::Arc;

pub(super) use columns::columns;
pub(super) use compile::{message_in_file, message_in_registry};
use plan::MessagePlan;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use tranche_common::Result;

use super::binary::{Input, zigzag};
use super::column::Column;
use super::fault::{Attempt, Fault};
use super::part::Sent;
use super::survey::Survey;
use super::writers::{WriterSource, Writers};
use crate::limits::MAX_TYPE_DEPTH;
use crate::registry::Registered;

pub(super) struct ProtobufReader {
    pinned: Option<MessageDescriptor>,
    /// For records that name no schema, or whose schema there is no registry to look up.
    unframed: Option<Plan>,
    writers: Option<Writers<WriterFile>>,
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
    survey: Arc<Survey>,
}

impl Plan {
    fn new(writer: &MessageDescriptor, pinned: Option<&MessageDescriptor>, rows: &Column) -> Self {
        let mut survey = Survey::default();
        Self { message: MessagePlan::new(writer, pinned, rows, &mut survey), survey: survey.into() }
    }
}

impl ProtobufReader {
    pub(super) fn new(pinned: Option<MessageDescriptor>, source: Option<WriterSource>, rows: &Column) -> Self {
        let unframed = pinned.as_ref().map(|pinned| Plan::new(pinned, None, rows));
        Self { pinned, unframed, writers: source.map(Writers::new), path: Vec::new() }
    }

    pub(super) async fn prepare<'a>(&mut self, sent: impl Iterator<Item = Sent<'a>>, subject: &str) -> Result<()> {
        let Some(writers) = &mut self.writers else { return Ok(()) };
        let compile =
            |writer: &Registered| Ok(WriterFile { file: compile::compile_registered(writer)?, plans: Vec::new() });
        let ids = writers.unknown_ids(sent.filter_map(Sent::id));
        writers.learn(ids, subject, compile).await
    }

    pub(super) fn read(&mut self, sent: Sent<'_>, rows: &mut Column) -> Attempt {
        let (plan, body) = self.plan(sent, rows)?;
        wire::read_struct(body, &plan.message, rows)
    }

    pub(super) fn survey(&mut self, sent: Sent<'_>, rows: &Column) -> Option<Arc<Survey>> {
        Some(self.plan(sent, rows).ok()?.0.survey.clone())
    }

    pub(super) fn survey_of_file(&self) -> Option<&Survey> {
        Some(&self.unframed.as_ref()?.survey)
    }

    /// The plan of the message that the record names, and that message's bytes.
    #[inline(always)]
    fn plan<'a>(&mut self, sent: Sent<'a>, rows: &Column) -> Attempt<(&Plan, &'a [u8])> {
        let (id, body) = match (sent.frame(), sent.header) {
            (Some((id, rest)), _) => (Some(id), read_path(rest, &mut self.path)?),
            (None, Some((id, indices))) => (Some(id), read_path(indices, &mut self.path).map(|_| sent.bytes)?),
            (None, None) => (None, sent.bytes),
        };
        let Some((id, writers)) = id.zip(self.writers.as_mut()) else {
            let no_schema =
                || Fault::new("it does not start with a zero byte and a schema's id, and there is no schema_file");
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
                let missing = || Fault::new(format_args!("schema {id} has no message at index {:?}", self.path));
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
    read_path(after_id, &mut Vec::new()).is_ok_and(wire::is_well_formed)
}

/// Reads the index list, which is a count and that many indices, and gives what follows it.
fn read_path<'a>(after_id: &'a [u8], path: &mut Vec<usize>) -> Attempt<&'a [u8]> {
    let mut input = Input::new(after_id);
    let mut number = |limit: usize| {
        let number = usize::try_from(zigzag(input.varint()?)).ok().filter(|&number| number <= limit);
        number.ok_or_else(|| Fault::new("its schema's id is not followed by a list of message indices"))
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
fn require_same_message(pinned: &MessageDescriptor, path: &[usize]) -> Attempt {
    match message_at(&pinned.parent_file(), path) {
        Some(other) if other != *pinned => {
            Err(Fault::new(format_args!("its index list names {}, not {}", other.full_name(), pinned.full_name())))
        }
        _ => Ok(()),
    }
}

/// A topic may mix message types. One that has nothing in common with the columns would be a row of silent nulls.
fn require_common_field(pinned: &MessageDescriptor, written: &MessageDescriptor) -> Attempt {
    let (pinned_name, written_name) = (pinned.full_name(), written.full_name());
    if pinned_name == written_name || written.fields().any(|field| pinned.get_field_by_name(field.name()).is_some()) {
        return Ok(());
    }
    Err(Fault::new(format_args!("it is a {written_name}, which has no field of {pinned_name}")))
}
