//! Finds the subject of a source's keys or values, and pins its schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tranche_common::job::{Source, Subscription};
use tranche_common::{Error, Result};

use super::part::Part;
use super::writer_schemas::WriterRegistry;
use crate::registry::{Registered, RegistryClient};

/// How a schema becomes columns. A job keeps the rules that it began with, because its state and sinks have their
/// types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rules {
    /// Those of 0.1.0, which must not change.
    First,
    Second,
}

/// The type of a whole payload: a struct of its columns, or one bare value.
#[derive(Clone)]
pub(super) struct PayloadType {
    pub(super) data_type: DataType,
    /// The type that the newest rules give, if the job's rules are earlier and give another.
    pub(super) newer: Option<DataType>,
}

impl PayloadType {
    pub(super) fn of(data_type: DataType) -> Self {
        Self { data_type, newer: None }
    }
}

/// What a checkpoint holds for a subject, as JSON.
#[derive(Serialize, Deserialize)]
struct Pin {
    schema_type: String,
    schema: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    references: Vec<(String, String)>,
    /// [`SECOND_RULES`], or absent for the first.
    rules: Option<String>,
}

const SECOND_RULES: &str = "2";

impl Pin {
    fn open(self) -> Result<(Registered, Rules)> {
        let Self { schema_type, schema, references, rules } = self;
        Ok((Registered { schema_type, schema, references }, Rules::pinned(rules.as_deref())?))
    }
}

impl Rules {
    fn pinned(name: Option<&str>) -> Result<Self> {
        match name {
            None => Ok(Self::First),
            Some(SECOND_RULES) => Ok(Self::Second),
            Some(_) => {
                Err(Error::fatal("a later release pinned this job's schema").remedy("run the job with that release"))
            }
        }
    }
}

pub(super) struct Subjects<'a> {
    pub(super) client: Option<Arc<RegistryClient>>,
    pub(super) pinned: &'a mut BTreeMap<String, String>,
    pub(super) source: &'a Source,
    pub(super) part: Part,
    /// The job has a checkpoint, and `pinned` is what that holds.
    pub(super) is_resumed: bool,
}

impl Subjects<'_> {
    pub(super) fn writer_registry(&self, schema_type: Option<&'static str>) -> Option<WriterRegistry> {
        Some(WriterRegistry { client: self.client.clone()?, schema_type: schema_type? })
    }

    /// The columns of a schema, by the rules that its subject was pinned with. A schema file has no `pinned` rules.
    pub(super) fn derive(
        &mut self,
        pinned: Option<Rules>,
        columns: impl Fn(Rules) -> Result<DataType>,
    ) -> Result<PayloadType> {
        let (first, second) = (columns(Rules::First), columns(Rules::Second));
        // No job can have begun with rules that refuse its schema.
        let Some(first) = first.ok().filter(|first| second.as_ref().ok() != Some(first)) else {
            return Ok(PayloadType::of(second?));
        };
        match pinned.map_or_else(|| self.rules_for_file(), Ok)? {
            Rules::First => Ok(PayloadType { data_type: first, newer: second.ok() }),
            Rules::Second => Ok(PayloadType::of(second?)),
        }
    }

    /// A schema file is not pinned, but its rules are. Call this only for a file on which the rules differ.
    fn rules_for_file(&mut self) -> Result<Rules> {
        let key = format!("source {} {} rules", self.source.name, self.part.name());
        if !self.is_resumed {
            self.pinned.insert(key.clone(), SECOND_RULES.to_owned());
        }
        Rules::pinned(self.pinned.get(&key).map(String::as_str))
    }

    fn topics(&self) -> Vec<&String> {
        match &self.source.subscription {
            Subscription::Topics(topics) => topics.iter().collect(),
            Subscription::Assign(partitions) => partitions.keys().collect(),
            Subscription::Pattern(_) => Vec::new(),
        }
    }

    fn usual_subject(&self) -> String {
        self.part.subject(self.topics().first().map_or("TOPIC", |topic| topic))
    }

    /// Whether one of Confluent's three naming strategies gives `subject` for this source.
    fn is_ours(&self, subject: &str, record_name: Option<&str>) -> bool {
        let by_record = record_name.and_then(|name| subject.strip_suffix(name)?.strip_suffix('-'));
        let topic = subject.strip_suffix(&self.part.subject("")).or(by_record);
        record_name == Some(subject) || topic.is_some_and(|topic| self.source.subscription.includes_topic(topic))
    }

    pub(super) async fn require(&mut self, schema_type: &str) -> Result<(Registered, Rules)> {
        if self.client.is_none() {
            return Err(Error::bad_job("there is no schema").remedy("set schema or schema_file, or add [registry]"));
        }
        match self.find(None).await? {
            Some(found) if found.0.schema_type == schema_type => Ok(found),
            Some((found, _)) => {
                Err(Error::bad_job(format!("the topic's schema is {}, not {schema_type}", found.schema_type))
                    .remedy(format!("set format = \"{}\"", found.schema_type.to_lowercase())))
            }
            None => Err(Error::bad_job(format!("the schema registry has no subject {}", self.usual_subject()))
                .remedy("check the registry's url and the topic's name, or list the columns in schema")),
        }
    }

    pub(super) async fn find(&mut self, record_name: Option<&str>) -> Result<Option<(Registered, Rules)>> {
        let Some(client) = self.client.clone() else { return Ok(None) };
        let mut candidates = Vec::from_iter(self.topics().iter().map(|topic| self.part.subject(topic)));
        if let Some(name) = record_name {
            candidates.extend(self.topics().iter().map(|topic| format!("{topic}-{name}")).chain([name.to_owned()]));
        }
        let mut known =
            candidates.iter().chain(self.pinned.keys().filter(|subject| self.is_ours(subject, record_name)));
        if let Some(pinned) = known.find_map(|subject| self.pinned.get(subject)) {
            let damaged = |error| Error::fatal(format!("the schema that the checkpoint pins is damaged: {error}"));
            return serde_json::from_str::<Pin>(pinned).map_err(damaged)?.open().map(Some);
        }
        if let Subscription::Pattern(_) = self.source.subscription {
            candidates = client.subjects().await?;
            candidates.retain(|subject| self.is_ours(subject, record_name));
            candidates.sort();
        }
        for subject in candidates {
            if let Some(Registered { schema_type, schema, references }) = client.latest(&subject).await? {
                let pin = Pin { schema_type, schema, references, rules: Some(SECOND_RULES.to_owned()) };
                self.pinned.insert(subject, serde_json::to_string(&pin).map_err(Error::bug)?);
                return pin.open().map(Some);
            }
        }
        Ok(None)
    }
}
