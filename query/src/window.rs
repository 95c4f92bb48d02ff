//! The arithmetic of windows. Times are microseconds, windows are half-open, and fixed ones are aligned to 1970.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Window {
    /// `tumble` has a slide equal to its size.
    Fixed(FixedWindow),
    Session {
        gap: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FixedWindow {
    pub slide: i64,
    pub size: i64,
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

impl FixedWindow {
    /// The longest span whose rows always share all their windows.
    pub fn pane(self) -> i64 {
        let (mut divisor, mut remainder) = (self.size, self.slide);
        while remainder != 0 {
            (divisor, remainder) = (remainder, divisor % remainder);
        }
        divisor
    }

    pub fn last_start(self, time: i64) -> i64 {
        floor(time, self.slide)
    }

    pub fn end(self, start: i64) -> i64 {
        start.saturating_add(self.size)
    }

    /// The starts of the windows that hold `time`, latest first.
    pub fn starts(self, time: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(self.last_start(time)), move |start| start.checked_sub(self.slide))
            .take_while(move |&start| self.end(start) > time)
    }
}

pub(crate) fn floor(time: i64, step: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(step))
}

fn span(micros: i64) -> String {
    let units = [(86_400_000_000, "d"), (3_600_000_000, "h"), (60_000_000, "m"), (1_000_000, "s"), (1000, "ms")];
    let (length, unit) = units.into_iter().find(|(length, _)| micros % length == 0).unwrap_or((1, "us"));
    format!("{}{unit}", micros / length)
}
