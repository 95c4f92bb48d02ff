//! What each column of a plan means in terms of the sources, whatever it has been renamed to on the way.
//!
//! State is matched to a query by these meanings, and the roles say which columns the watermark has a hold on.

use std::sync::Arc;

use super::bounds::{BoundCall, Edge};
use super::trail::Trail;
use super::window_call::Window;
use crate::error::SqlResult;
use crate::meaning::Meaning;
use crate::window::{FixedWindow, Grid};

#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    pub meaning: Meaning,
    pub role: ColumnRole,
    /// The column is, or was computed from, a bound that holds no real value yet: see [`BoundCall::is_deferred`].
    pub is_deferred: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnRole {
    Plain,
    Time(TimeBase),
    /// An event time in rows that an operator may have held back.
    Trailing(Trail),
    /// A struct whose member at this path has the role.
    Within(Arc<[String]>, Arc<Self>),
    /// A bound of a row's window.
    Open(Bound),
    /// A bound of a window whose aggregate has been emitted. All of that window's rows come in one batch.
    Closed(Bound),
    /// So many microseconds before the end of such a window, as `window_time` is.
    BeforeEnd(Windowing, i64),
    /// Spark's struct of a window's `start` and `end`, with the role of each.
    Window(Arc<[Self; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeBase {
    Event,
    Batch,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bound {
    pub edge: Edge,
    pub of: Windowing,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Windowing {
    pub window: Window,
    /// The meaning of the time that the windows are on.
    pub time: Arc<str>,
    pub is_deferred: bool,
    /// Absent if no watermark follows that time.
    pub base: Option<TimeBase>,
    /// How far the watermark must be past a window's end before all its rows have come out of the windows below.
    pub delay: i64,
    /// The [`Trail::spread`] of that time.
    pub spread: i64,
    /// The rows have passed a join or OVER since they were put in these windows.
    pub is_held: bool,
}

impl Lineage {
    pub fn named(name: impl AsRef<str>) -> Self {
        Self { meaning: Meaning::word(name.as_ref()), role: ColumnRole::Plain, is_deferred: false }
    }

    /// A source's column, which is or holds the event time if `event_time` is its name or a path into it.
    pub fn of_source(name: &str, event_time: Option<&str>) -> Self {
        let time = ColumnRole::Time(TimeBase::Event);
        let role = match event_time.and_then(|path| path.strip_prefix(name)) {
            Some("") => time,
            Some(path) if path.starts_with('.') => {
                ColumnRole::Within(path[1..].split('.').map(str::to_owned).collect(), Arc::new(time))
            }
            _ => ColumnRole::Plain,
        };
        Self { role, ..Self::named(name) }
    }

    /// Which bound of a row's window in `windowing` this column is, if any.
    pub fn edge_of(&self, windowing: &Windowing) -> Option<Edge> {
        match &self.role {
            ColumnRole::Open(bound) if bound.of == *windowing => Some(bound.edge),
            _ => None,
        }
    }

    /// The bound of closed windows that this column is, if rows that agree on it always come out in one batch.
    pub fn fixes_batch(&self) -> Option<&Bound> {
        let role = if let ColumnRole::Window(bounds) = &self.role { &bounds[1] } else { &self.role };
        let ColumnRole::Closed(bound) = role else { return None };
        (bound.edge == Edge::End || matches!(bound.of.window, Window::Fixed(_))).then_some(bound)
    }
}

impl ColumnRole {
    /// The role of the member of a struct that these names lead to.
    pub fn member(&self, names: &[&str]) -> Self {
        let (path, role) = match (self, names) {
            (Self::Within(path, role), _) => (path, role),
            (Self::Window(bounds), [name]) => return bounds[usize::from(*name == "end")].clone(),
            _ => return Self::Plain,
        };
        match path.split_at_checked(names.len()) {
            Some((passed, [])) if passed == names => role.as_ref().clone(),
            Some((passed, rest)) if passed == names => Self::Within(rest.into(), role.clone()),
            _ => Self::Plain,
        }
    }
}

impl Bound {
    /// Whether windows that agree on these two bounds come out in one batch.
    pub fn closes_with(&self, other: &Self) -> bool {
        let closing = |Self { edge, of }: &Self| (*edge, of.window, of.base, of.delay);
        closing(self) == closing(other)
    }
}

impl Windowing {
    pub(super) fn new(call: &BoundCall, time: &Lineage) -> SqlResult<Self> {
        let trail = Trail::of(&time.role).unwrap_or_default();
        let (base, delay) = match &time.role {
            ColumnRole::Time(base) => (Some(*base), 0),
            ColumnRole::Trailing(_) | ColumnRole::Open(Bound { of: Self { is_held: true, .. }, .. }) => {
                (Some(TimeBase::Event), trail.delay)
            }
            ColumnRole::Closed(Bound { edge: Edge::End, of }) => (of.base, of.delay),
            ColumnRole::BeforeEnd(of, micros) => (of.base, of.delay.saturating_add(micros - 1)),
            ColumnRole::Closed(Bound {
                edge: Edge::Start,
                of: Self { window: Window::Fixed(fine), base, delay, .. },
            }) => (*base, delay.saturating_add(overhang(*fine, call.window))),
            _ => (None, 0),
        };
        let (window, is_deferred, time) = (call.window, call.is_deferred, time.meaning.text()?.into());
        Ok(Self { window, time, is_deferred, base, delay, spread: trail.spread, is_held: false })
    }

    /// Such as `tumble(ts, 1m)`. State signatures hold it.
    pub fn describe(&self) -> String {
        self.window.describe(&self.time)
    }

    /// The windows that an aggregate with these keys is over.
    pub fn of_keys(keys: &[Lineage]) -> Option<&Self> {
        let open = keys.iter().filter_map(|key| match &key.role {
            ColumnRole::Open(bound) => Some(&bound.of),
            _ => None,
        });
        open.min_by_key(|windowing| (!windowing.is_deferred, windowing.base.is_none()))
    }
}

/// How far past the end of a coarse window the last fine window that starts in it may end.
fn overhang(fine: FixedWindow, coarse: Window) -> i64 {
    match (fine.grid, coarse) {
        (Grid::Even(fine_offset), Window::Fixed(coarse @ FixedWindow { grid: Grid::Even(offset), .. }))
            if coarse.pane() % fine.slide == 0 && (offset - fine_offset) % fine.slide == 0 =>
        {
            fine.size - fine.slide
        }
        _ => fine.longest(),
    }
}
