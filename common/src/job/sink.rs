//! The sink of an output. Each type of sink has its own settings, which only its connector can read.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

/// Two are equal only if all that the job file said of them is, secrets included.
#[derive(Clone, Debug, PartialEq)]
pub struct SinkSettings {
    /// The section's `type`.
    pub type_name: &'static str,
    /// What the connector read from the section.
    pub own: AnySettings,
    pub exclusive: Option<Exclusive>,
    /// The columns by which the sink holds one row for each key. Empty if it only adds rows.
    pub key: Vec<String>,
    /// Present if staged files wait over several batches.
    pub publishing: Option<Publishing>,
    /// The sink takes repeated rows, however they are cut into batches.
    pub takes_any_repeat: bool,
}

/// `publish_every` and `file_size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publishing {
    pub every: Duration,
    pub file_bytes: u64,
}

/// A place that no other output of the job may write to, since two sinks in one place would take each other's markers,
/// files or columns for their own.
#[derive(Clone, Debug, PartialEq)]
pub struct Exclusive {
    /// The job file's key that names the place.
    pub key: &'static str,
    pub place: AnySettings,
}

/// A value of a type that this crate does not know. It prints and compares as that type does.
#[derive(Clone, Debug)]
pub struct AnySettings(Arc<dyn Comparable>);

trait Comparable: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl AnySettings {
    /// A password in `settings` must be a [`Secret`](super::Secret), so that it is never printed.
    pub fn new(settings: impl Any + Debug + PartialEq + Send + Sync) -> Self {
        Self(Arc::new(settings))
    }

    /// `None` if the value is of another type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.as_any().downcast_ref()
    }

    fn as_any(&self) -> &dyn Any {
        &*self.0
    }
}

impl PartialEq for AnySettings {
    fn eq(&self, other: &Self) -> bool {
        Comparable::equals(&*self.0, other.as_any())
    }
}
