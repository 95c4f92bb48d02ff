//! A call of `tumble`, `hop` or `session`, with its spans in microseconds.

use crate::window::{FixedWindow, Grid};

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
            Self::Fixed(FixedWindow { slide, size, .. }) if slide == size => "tumble",
            Self::Fixed(_) => "hop",
            Self::Session { .. } => "session",
        }
    }

    /// Such as `tumble(ts, 1m)`. It is part of the state's signature, so its form never changes.
    pub fn describe(self, time: &str) -> String {
        let arguments = match self {
            Self::Session { gap } => span(gap),
            Self::Fixed(FixedWindow { slide, size, grid }) => {
                let length = |units| if matches!(grid, Grid::Months(_)) { format!("{units}mo") } else { span(units) };
                let lengths = if slide == size { length(size) } else { format!("{}, {}", length(slide), length(size)) };
                match grid {
                    Grid::Even(0) => lengths,
                    Grid::Even(offset) => format!("{lengths}, offset {}", span(offset)),
                    Grid::Clock(zone) | Grid::Months(zone) => format!("{lengths}, {zone}"),
                }
            }
        };
        format!("{}({time}, {arguments})", self.function())
    }
}

/// Such as `90s`. Signatures hold it.
pub(crate) fn span(micros: i64) -> String {
    let units = [(86_400_000_000, "d"), (3_600_000_000, "h"), (60_000_000, "m"), (1_000_000, "s"), (1000, "ms")];
    let (length, unit) = units.into_iter().find(|(length, _)| micros % length == 0).unwrap_or((1, "us"));
    format!("{}{unit}", micros / length)
}
