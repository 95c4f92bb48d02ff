//! The arithmetic of fixed windows. Times are microseconds, and windows are half-open.

mod zone;

use std::cell::Cell;

use arrow::array::{ArrowPrimitiveType, PrimitiveArray};

pub(crate) use self::zone::Zone;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const HOUR: i64 = 3600 * SECOND;
pub(crate) const DAY: i64 = 24 * HOUR;
/// 5 January 1970.
const FIRST_MONDAY: i64 = 4 * DAY;
/// More than daylight saving adds to a day.
const CLOCK_CHANGE: i64 = 3 * HOUR;

/// `slide` and `size` count the units of `grid`. A *mark* is a point on the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FixedWindow {
    pub slide: i64,
    pub size: i64,
    pub grid: Grid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Grid {
    /// Microseconds from this long after 1970, which is less than a slide.
    Even(i64),
    /// Microseconds on the zone's clock, so windows are longer or shorter where it changes.
    Clock(Zone),
    Months(Zone),
}

impl FixedWindow {
    pub fn with_offset(slide: i64, size: i64, offset: i64) -> Self {
        Self { slide, size, grid: Grid::Even(offset.rem_euclid(slide)) }
    }

    /// Windows keep an even length if the zone's clock never changes, or changes only by whole slides.
    pub fn in_zone(slide: i64, size: i64, zone: Zone) -> Self {
        let first = zone.offsets().next().unwrap_or_default();
        if zone.offsets().all(|offset| (offset - first) % slide == 0) {
            return Self::with_offset(slide, size, week_start(slide) - first);
        }
        Self { slide, size, grid: Grid::Clock(zone) }
    }

    pub fn is_even(self) -> bool {
        matches!(self.grid, Grid::Even(_))
    }

    /// No window lasts longer.
    pub fn longest(self) -> i64 {
        match self.grid {
            Grid::Even(_) => self.size,
            Grid::Clock(_) => self.size.saturating_add(CLOCK_CHANGE),
            Grid::Months(_) => self.size.saturating_mul(31 * DAY).saturating_add(CLOCK_CHANGE),
        }
    }

    /// The longest span whose rows always share all their windows.
    pub fn pane(self) -> i64 {
        let (mut divisor, mut remainder) = (self.size, self.slide);
        while remainder != 0 {
            (divisor, remainder) = (remainder, divisor % remainder);
        }
        divisor
    }

    /// The start of each time's pane.
    pub fn panes<T: ArrowPrimitiveType<Native = i64>>(self, times: &PrimitiveArray<T>) -> PrimitiveArray<T> {
        let pane = self.pane();
        self.map(times, |time| self.instant(self.last_mark(time, pane)))
    }

    /// `of_time` gives one value for all the times of a pane, so most rows need no division and no look-up of a zone.
    pub fn map<T: ArrowPrimitiveType<Native = i64>>(
        self,
        times: &PrimitiveArray<T>,
        of_time: impl Fn(i64) -> i64,
    ) -> PrimitiveArray<T> {
        if self.is_even() {
            let Some(starts) = times.values().first().and_then(|&first| self.panes_around(first)) else {
                return times.unary(of_time);
            };
            let [from, second, third, until] = starts;
            let values = [from, second, third].map(&of_time);
            return times.unary(|time| match (from..until).contains(&time) {
                true => values[usize::from(time >= second) + usize::from(time >= third)],
                false => of_time(time),
            });
        }
        let (pane, last) = (self.pane(), Cell::new((0, 0, 0)));
        times.unary(|time| {
            let (from, until, _) = last.get();
            if !(from..until).contains(&time) {
                let mark = self.last_mark(time, pane);
                last.set((self.instant(mark), self.instant(mark.saturating_add(pane)), of_time(time)));
            }
            last.get().2
        })
    }

    /// The bounds of the pane of `time` and of its two neighbours, if the grid is even and none overflows.
    fn panes_around(self, time: i64) -> Option<[i64; 4]> {
        let (Grid::Even(offset), pane) = (self.grid, self.pane()) else { return None };
        let mark = time.checked_sub(offset)?.div_euclid(pane).checked_sub(1)?.checked_mul(pane)?;
        let from = mark.checked_add(offset)?;
        let until = from.checked_add(pane.checked_mul(3)?)?;
        Some([from, from + pane, until - pane, until])
    }

    #[inline]
    pub fn last_start(self, time: i64) -> i64 {
        self.instant(self.last_mark(time, self.slide))
    }

    #[inline]
    pub fn end(self, start: i64) -> i64 {
        match self.grid {
            Grid::Even(_) => start.saturating_add(self.size),
            _ => self.instant(self.last_mark(start, self.slide).saturating_add(self.size)),
        }
    }

    #[inline]
    pub fn start(self, end: i64) -> i64 {
        match self.grid {
            Grid::Even(_) => end.saturating_sub(self.size),
            _ => self.starts(end.saturating_sub(1)).last().unwrap_or(end),
        }
    }

    /// The starts of the windows that hold `time`, latest first.
    pub fn starts(self, time: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(self.last_mark(time, self.slide)), move |mark| mark.checked_sub(self.slide))
            .take_while(move |&mark| self.instant(mark.saturating_add(self.size)) > time)
            .map(move |mark| self.instant(mark))
    }

    /// The last multiple of `step` that `time` has reached.
    #[inline]
    fn last_mark(self, time: i64, step: i64) -> i64 {
        let shown = match self.grid {
            Grid::Even(offset) => return floor(time.saturating_sub(offset), step),
            Grid::Clock(zone) => zone.reading(time).saturating_sub(week_start(self.slide)),
            Grid::Months(zone) => zone.month(time),
        };
        // A clock that has been put back has already passed the marks of the hour that it repeats.
        let is_passed = |&mark: &i64| self.instant(mark) <= time && self.instant(mark) < i64::MAX;
        let marks = std::iter::successors(Some(floor(shown, step)), |mark| mark.checked_add(step).filter(is_passed));
        marks.last().unwrap_or(shown)
    }

    #[inline]
    fn instant(self, mark: i64) -> i64 {
        match self.grid {
            Grid::Even(offset) => mark.saturating_add(offset),
            Grid::Clock(zone) => zone.instant(mark.saturating_add(week_start(self.slide))),
            Grid::Months(zone) => zone.start_of_month(mark),
        }
    }
}

fn week_start(slide: i64) -> i64 {
    if slide % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 }
}

pub(crate) fn floor(time: i64, step: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(step))
}

#[cfg(test)]
mod tests;
