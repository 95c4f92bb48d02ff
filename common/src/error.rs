//! One error type, whose kind says what happens next. Kinds cross the wire with the text.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the engine, or the user, should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A broker, store, database, registry or peer is away. A started job waits, and no attempt is spent.
    Outage,
    /// This attempt failed and another may not. It counts against `max_attempts`.
    Retry,
    /// A newer attempt shut this one out. No attempt is spent.
    Fenced,
    /// The lane outlasted its sink's transaction. A smaller batch may not.
    TooSlow,
    /// A record does not decode, or an expression or the sink rejects its row.
    BadRecord,
    /// Input that the job has not processed is gone from Kafka.
    LostInput,
    /// The job file, its SQL or a flag is wrong.
    BadJob,
    /// Another driver took the job over.
    Replaced,
    /// The job cannot go on until someone acts: denied access, a damaged checkpoint, too little memory.
    Fatal,
    /// One of Tranche's own invariants broke.
    Bug,
}

impl ErrorKind {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::BadJob => 2,
            Self::BadRecord | Self::LostInput => 3,
            Self::Replaced => 4,
            Self::Outage | Self::Retry | Self::Fenced | Self::TooSlow | Self::Fatal | Self::Bug => 1,
        }
    }

    /// Whether the same work may succeed if it is sent out again.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Outage | Self::Retry | Self::Fenced | Self::TooSlow)
    }
}

/// A cause, and where there is one, a remedy. Neither may hold a secret: both are sent and logged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), remedy: None }
    }

    pub fn outage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Outage, message)
    }

    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Retry, message)
    }

    pub fn fenced(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fenced, message)
    }

    pub fn bad_record(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadRecord, message)
    }

    pub fn lost_input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::LostInput, message)
    }

    pub fn bad_job(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadJob, message)
    }

    pub fn replaced(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Replaced, message)
    }

    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    pub fn bug(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Bug, message)
    }

    #[must_use]
    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.remedy = Some(remedy.to_string());
        self
    }

    /// Says what was being done, in front of the cause.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)?;
        match &self.remedy {
            Some(remedy) => write!(out, "\nremedy: {remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// The innermost cause, for libraries whose outer errors say nothing.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
