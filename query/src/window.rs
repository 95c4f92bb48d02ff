//! The arithmetic of fixed windows. Times are microseconds, and windows are half-open and aligned to 1970.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FixedWindow {
    pub slide: i64,
    pub size: i64,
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
