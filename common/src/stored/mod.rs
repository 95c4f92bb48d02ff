//! The forms in which journals and markers hold things. Releases have written them, so they are frozen: a working type
//! may change at will, and only its conversion follows.
//!
//! A field may be added if it is left out while empty. If a release that ignored it would go wrong, it also raises the
//! format of the entries that hold it.

mod marker;
mod plan;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use marker::{Marker, RejectedOffsets, Rejections, Report, StagedFile, StateFile};
pub use plan::{Clock, JournaledPlan, Partition, Shards};
pub use text::JsonText;

use crate::{BatchId, ExecutorId, JobId, LaneId, Offset, PlanDigest, StageId, Timestamp, TopicId};

/// The stored form of the working type `W`.
pub trait Form<W> {
    fn of(working: &W) -> Self;
    fn restore(self) -> W;
}

/// Declares a stored struct or enum, and converts it to and from a working one that has the same names. Once the two
/// part ways it no longer compiles, and [`Form`] is written by hand.
#[macro_export]
macro_rules! stored_form {
    ($(#[$meta:meta])* $vis:vis struct $name:ident for $working:path { $($(#[$rule:meta])* $field:ident: $kind:ty,)* }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        $vis struct $name { $($(#[$rule])* $field: $kind,)* }

        impl $crate::stored::Form<$working> for $name {
            fn of(working: &$working) -> Self {
                Self { $($field: $crate::stored::Form::of(&working.$field),)* }
            }

            fn restore(self) -> $working {
                $working { $($field: $crate::stored::Form::restore(self.$field),)* }
            }
        }
    };
    ($vis:vis enum $name:ident for $working:ty { $($variant:ident = $word:literal,)* }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $name { $(#[serde(rename = $word)] $variant,)* }

        impl $crate::stored::Form<$working> for $name {
            fn of(working: &$working) -> Self {
                match working { $(<$working>::$variant => Self::$variant,)* }
            }

            fn restore(self) -> $working {
                match self { $(Self::$variant => <$working>::$variant,)* }
            }
        }
    };
}

macro_rules! stored_as_is {
    ($($kind:ty),*) => {$(
        impl Form<$kind> for $kind {
            fn of(working: &Self) -> Self {
                working.clone()
            }

            fn restore(self) -> Self {
                self
            }
        }
    )*};
}

stored_as_is!(JournaledPlan);
stored_as_is!(bool, i32, u32, u64, String, Arc<str>, BTreeMap<String, String>, serde_json::Value);
// Each of these is a bare number or string.
stored_as_is!(BatchId, ExecutorId, JobId, LaneId, Offset, PlanDigest, StageId, Timestamp, TopicId);

impl<W, F: Form<W>> Form<Vec<W>> for Vec<F> {
    fn of(working: &Vec<W>) -> Self {
        working.iter().map(F::of).collect()
    }

    fn restore(self) -> Vec<W> {
        self.into_iter().map(F::restore).collect()
    }
}

impl<W, F: Form<W>> Form<Option<W>> for Option<F> {
    fn of(working: &Option<W>) -> Self {
        working.as_ref().map(F::of)
    }

    fn restore(self) -> Option<W> {
        self.map(F::restore)
    }
}

impl<V, W, E: Form<V>, F: Form<W>> Form<(V, W)> for (E, F) {
    fn of((first, second): &(V, W)) -> Self {
        (E::of(first), F::of(second))
    }

    fn restore(self) -> (V, W) {
        (self.0.restore(), self.1.restore())
    }
}

impl<W, F: Form<W>> Form<Arc<W>> for F {
    fn of(working: &Arc<W>) -> Self {
        F::of(working.as_ref())
    }

    fn restore(self) -> Arc<W> {
        Arc::new(<F as Form<W>>::restore(self))
    }
}
