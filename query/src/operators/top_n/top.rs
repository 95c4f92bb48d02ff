//! A key's first rows, and their ranks.

use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};

use crate::operators::over::call_in;
use crate::operators::shared::sets::{Multiset, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

/// Which rows are a key's first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub by: Ranking,
    pub most: i64,
    /// By [`Ranking`]. A rank that is not read is given as 1.
    pub is_read: [bool; 3],
}

/// Copies of a row that have the same ranks. A key's places are in order.
#[derive(Clone)]
pub(super) struct Place {
    pub row: Row,
    /// By [`Ranking`].
    pub ranks: [i64; 3],
    pub copies: i64,
}

impl Ranking {
    pub const ALL: [Self; 3] = [Self::RowNumber, Self::Rank, Self::DenseRank];

    pub fn of(call: &Expr) -> Option<Self> {
        let WindowFunctionDefinition::WindowUDF(function) = &call_in(call).ok()?.fun else { return None };
        [row_number_udwf(), rank_udwf(), dense_rank_udwf()]
            .iter()
            .position(|own| own == function)
            .map(|at| Self::ALL[at])
    }
}

impl Cut {
    pub fn add_top(self, set: &Multiset, places: &mut Vec<Place>) {
        let (mut ranks, mut last) = ([1, 0, 0], None::<&Row>);
        for (row, copies) in set.iter().filter(|&(_, copies)| copies > 0) {
            if !last.replace(row).is_some_and(|last| last.is_peer_of(row.bytes())) {
                ranks = [ranks[0], ranks[0], ranks[2] + 1];
            }
            if ranks[self.by as usize] > self.most {
                return;
            }
            let copies = if self.by == Ranking::RowNumber { copies.min(self.most - (ranks[0] - 1)) } else { copies };
            let (rows, each) = if self.is_read[0] { (copies, 1) } else { (1, copies) };
            for _ in 0..rows {
                let given = std::array::from_fn(|ranking| if self.is_read[ranking] { ranks[ranking] } else { 1 });
                places.push(Place { row: row.clone(), ranks: given, copies: each });
                ranks[0] += each;
            }
        }
    }

    /// Whether a row with these bytes is plainly not among the first of `set`.
    #[inline]
    pub fn leaves_out(self, set: &Multiset, bytes: &[u8]) -> bool {
        let Some((last, _)) = set.iter().next_back() else { return false };
        match self.by {
            Ranking::RowNumber => bytes >= last.bytes() && set.all_copies() >= self.most,
            Ranking::Rank => bytes > last.bytes() && !last.is_peer_of(bytes) && set.all_copies() >= self.most,
            Ranking::DenseRank => false,
        }
    }

    /// Takes out the rows that are not among the first. Gives by how many bytes the set has grown.
    #[inline]
    pub fn trim(self, set: &mut Multiset) -> isize {
        let mut growth = 0;
        if self.by == Ranking::RowNumber {
            while set.iter().next_back().is_some_and(|(_, copies)| set.all_copies() - copies >= self.most) {
                growth += set.pop(true);
            }
            return growth;
        }
        let mut top = Vec::new();
        Self { is_read: [false; 3], ..self }.add_top(set, &mut top);
        (top.len()..set.len()).map(|_| set.pop(true)).sum()
    }
}
