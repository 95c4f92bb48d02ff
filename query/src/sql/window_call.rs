//! A call of `tumble`, `hop` or `session`, with its spans in microseconds.

use crate::window::FixedWindow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Window {
    /// `tumble` has a slide equal to its size.
    Fixed(FixedWindow),
    Session {
        gap: i64,
    },
}

impl Window {
    pub fn function(self) -> &'static str {
        match self {
            Self::Fixed(FixedWindow { slide, size }) if slide == size => "tumble",
            Self::Fixed(_) => "hop",
            Self::Session { .. } => "session",
        }
    }

    /// Such as `tumble(ts, 1m)`. It is part of the state's signature, so its form never changes.
    pub fn describe(self, time: &str) -> String {
        let spans = match self {
            Self::Fixed(FixedWindow { slide, size }) if slide != size => format!("{}, {}", span(slide), span(size)),
            Self::Fixed(FixedWindow { size: length, .. }) | Self::Session { gap: length } => span(length),
        };
        format!("{}({time}, {spans})", self.function())
    }
}

fn span(micros: i64) -> String {
    let units = [(86_400_000_000, "d"), (3_600_000_000, "h"), (60_000_000, "m"), (1_000_000, "s"), (1000, "ms")];
    let (length, unit) = units.into_iter().find(|(length, _)| micros % length == 0).unwrap_or((1, "us"));
    format!("{}{unit}", micros / length)
}
