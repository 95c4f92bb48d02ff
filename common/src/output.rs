//! The places that a job writes to. Each has its own writers, markers and staged files.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The section of the job file that an output began under. Its markers and its part of the checkpoint go by this, even
/// after it has been [renamed](crate::job::OutputPins).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum OutputId {
    Sink,
    DeadLetter,
    Named(OutputName),
}

/// The name of an `[output.NAME]`, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OutputName([u8; Self::MAX_LENGTH]);

impl OutputName {
    /// What Kafka's 249 leave for it in the name of a marker topic.
    pub const MAX_LENGTH: usize = 32;

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a name is ASCII").trim_end_matches('\0')
    }
}

impl OutputId {
    /// Absent unless `name` is of ASCII letters, digits, `_` and `-`, and short enough.
    pub fn named(name: &str) -> Option<Self> {
        let mut padded = [0; OutputName::MAX_LENGTH];
        padded.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        (is_plain && !name.is_empty()).then_some(Self::Named(OutputName(padded)))
    }

    /// The keys that lead to the output's section of the job file.
    pub fn section(&self) -> Vec<&str> {
        match self {
            Self::Sink => vec!["sink"],
            Self::DeadLetter => vec!["dead_letter"],
            Self::Named(name) => vec!["output", name.as_str()],
        }
    }

    /// `error`, with the output in front if it has a name.
    pub fn blame(self, error: Error) -> Error {
        if matches!(self, Self::Named(_)) { error.context(self) } else { error }
    }

    /// The message of an error from [`Self::blame`], without the output.
    pub fn cause(self, error: &Error) -> &str {
        error.message.strip_prefix(&format!("{self}: ")).unwrap_or(&error.message)
    }

    /// Whether `error` has come from [`Self::blame`].
    pub fn is_blamed_for(self, error: &Error) -> bool {
        error.message.starts_with(&format!("{self}: "))
    }

    /// What tables and metrics call the output.
    pub fn label(&self) -> &str {
        self.section().pop().unwrap_or_default()
    }
}

/// What messages call the output, after "the".
impl fmt::Display for OutputId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sink => out.write_str("sink"),
            Self::DeadLetter => out.write_str("dead-letter sink"),
            Self::Named(name) => write!(out, "output {}", name.as_str()),
        }
    }
}

impl fmt::Debug for OutputName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(out)
    }
}

/// The section's heading. Journals hold this text.
impl From<OutputId> for String {
    fn from(output: OutputId) -> Self {
        output.section().join(".")
    }
}

impl TryFrom<String> for OutputId {
    type Error = String;

    fn try_from(heading: String) -> Result<Self, String> {
        match heading.as_str() {
            "sink" => Ok(Self::Sink),
            "dead_letter" => Ok(Self::DeadLetter),
            other => other.strip_prefix("output.").and_then(Self::named).ok_or(format!("{other} is no output")),
        }
    }
}
