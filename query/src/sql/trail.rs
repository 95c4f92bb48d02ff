//! How far a column's times may trail the watermark, and what becomes of that when an operator holds rows back.
//!
//! An operator that reads such a column takes the watermark to be earlier by the column's delay. So no row that an
//! earlier operator held back is late for a later one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::bounds::Edge;
use super::lineage::{Bound, ColumnRole, TimeBase, Windowing};
use super::window_call::Window;

/// All in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Trail {
    /// A row is late if its time is more than this before the watermark of the last batch.
    pub delay: i64,
    /// The times of one row lie around one instant, each within its spread.
    pub spread: i64,
    /// The column comes from the optional side of an outer join.
    pub may_be_null: bool,
}

impl Trail {
    /// Absent unless the watermark of event time follows a column with this role.
    pub fn of(role: &ColumnRole) -> Option<Self> {
        let (edge, of) = match role {
            ColumnRole::Time(TimeBase::Event) => return Some(Self::default()),
            ColumnRole::Trailing(trail) => return Some(*trail),
            ColumnRole::Open(Bound { edge, of }) if !of.is_deferred => (*edge, of),
            ColumnRole::Closed(Bound { edge, of }) => (*edge, of),
            _ => return None,
        };
        let length = match (of.window, edge) {
            _ if of.base != Some(TimeBase::Event) => return None,
            (Window::Fixed(window), _) => window.longest(),
            (Window::Session { .. }, Edge::End) => 0,
            (Window::Session { .. }, Edge::Start) => return None,
        };
        // A window that is still open ends after the watermark.
        let delay = of.delay.saturating_add(if edge == Edge::Start { length } else { 0 }) - 1;
        Some(Self { delay, spread: of.spread.saturating_add(length), may_be_null: false })
    }

    /// The trail of a column that takes its value from either of two.
    pub fn or(self, other: Self) -> Self {
        Self {
            delay: self.delay.max(other.delay),
            spread: self.spread.max(other.spread),
            may_be_null: self.may_be_null || other.may_be_null,
        }
    }
}

/// An operator may give a row until the watermark is `delay` past a time of the row.
pub(crate) struct Hold {
    /// The columns that the time is made from, and its role.
    pub columns: BTreeSet<usize>,
    pub role: ColumnRole,
    pub trail: Trail,
    pub delay: i64,
}

impl Hold {
    /// The role that the column at `place` has in the operator's output.
    pub fn role_after(&self, place: usize, role: &ColumnRole) -> ColumnRole {
        if let ColumnRole::Within(path, role) = role {
            return ColumnRole::Within(path.clone(), Arc::new(self.role_after(place, role)));
        }
        let Some(own) = Trail::of(role) else { return ColumnRole::Plain };
        if let ColumnRole::Open(Bound { edge, of }) | ColumnRole::Closed(Bound { edge, of }) = role
            && matches!(of.window, Window::Fixed(_))
        {
            let delay = match self.role.exact_bound().is_some_and(|held_by| held_by.of == *of) {
                true => of.delay.saturating_add(self.delay.saturating_sub(self.trail.delay)),
                false => self.delay.saturating_add(self.trail.spread).saturating_add(of.spread),
            };
            let of = Windowing { delay: delay.max(of.delay), is_deferred: false, is_held: true, ..of.clone() };
            return ColumnRole::Open(Bound { edge: *edge, of });
        }
        let distance = if self.columns.iter().eq([&place]) { 0 } else { own.spread.saturating_add(self.trail.spread) };
        ColumnRole::Trailing(Trail { delay: own.delay.max(self.delay.saturating_add(distance)), ..own })
    }
}

impl ColumnRole {
    /// The role on the optional side of an outer join. Rows with a null there belong to no window.
    pub fn or_null(&self) -> Self {
        match (self, Trail::of(self)) {
            (Self::Within(path, role), _) => Self::Within(path.clone(), Arc::new(role.or_null())),
            (_, Some(trail)) => Self::Trailing(Trail { may_be_null: true, ..trail }),
            (_, None) => Self::Plain,
        }
    }

    /// The role in a joined row, where the times of this side lie `distance` further from those of the other. Windows
    /// get the `side` in their name, so that they are not taken for the other side's.
    pub fn in_joined_row(&self, side: &str, distance: i64) -> Self {
        let moved = |Bound { edge, of }: &Bound| {
            let (time, spread) = (format!("{side}{}", of.time).into(), of.spread.saturating_add(distance));
            Bound { edge: *edge, of: Windowing { time, spread, ..of.clone() } }
        };
        match self {
            Self::Within(path, role) => Self::Within(path.clone(), Arc::new(role.in_joined_row(side, distance))),
            Self::Trailing(trail) => Self::Trailing(Trail { spread: trail.spread.saturating_add(distance), ..*trail }),
            Self::Open(bound) => Self::Open(moved(bound)),
            Self::Closed(bound) => Self::Closed(moved(bound)),
            Self::Window(bounds) => {
                Self::Window(bounds.each_ref().map(|bound| bound.in_joined_row(side, distance)).into())
            }
            Self::Plain | Self::Time(_) | Self::BeforeEnd(..) => Self::Plain,
        }
    }

    /// The bound that this is, if its [`Trail`] passes it at the very watermark that closes its window.
    pub fn exact_bound(&self) -> Option<&Bound> {
        let (Self::Open(bound) | Self::Closed(bound)) = self else { return None };
        let is_even = matches!(bound.of.window, Window::Fixed(window) if window.is_even());
        (bound.edge == Edge::End || is_even).then_some(bound)
    }
}
