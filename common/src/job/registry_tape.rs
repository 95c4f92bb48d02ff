//! A schema registry's answers, kept with a sample of records so that they can be decoded without it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// By a request's path and query, the status and the body of its reply.
pub type RegistryAnswers = BTreeMap<String, (u16, String)>;

/// Clones share their answers.
#[derive(Clone, Debug, Default)]
pub struct RegistryTape {
    /// The tape answers, and the registry is never asked. The default records.
    pub is_playing: bool,
    answers: Arc<Mutex<RegistryAnswers>>,
}

impl RegistryTape {
    pub fn playing(answers: RegistryAnswers) -> Self {
        Self { is_playing: true, answers: Arc::new(Mutex::new(answers)) }
    }

    pub fn answers(&self) -> MutexGuard<'_, RegistryAnswers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for RegistryTape {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.answers, &other.answers)
    }
}

impl Eq for RegistryTape {}
