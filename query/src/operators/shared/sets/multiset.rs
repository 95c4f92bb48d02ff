//! Rows in order, each with its number of copies.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::Arc;

use smallvec::SmallVec;

/// Up to this many rows, a sorted list is smaller than a tree and as fast.
const FEW: usize = 32;
/// What a row takes besides its bytes: its counts of references, and its place in a list or a tree.
const ROW_BYTES: usize = 72;

/// Cheap to clone. Rows compare by their bytes.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    bytes: Arc<[u8]>,
    /// As [`Mark`](super::Mark) says.
    pub mark: i64,
}

/// No row has 0 copies. One has fewer only in a part of a log, or if its source took it back before giving it.
#[derive(Default)]
pub(crate) struct Multiset {
    few: SmallVec<[(Row, i64); 1]>,
    /// Takes the place of `few`.
    many: Option<Box<Tree>>,
}

#[derive(Default)]
struct Tree {
    rows: BTreeMap<Row, i64>,
    copies: i64,
}

impl Row {
    pub(super) fn new(bytes: &[u8], mark: i64) -> Self {
        Self { bytes: bytes.into(), mark }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether ORDER BY cannot tell the row from these bytes. Its mark is the length of its order.
    pub fn is_peer_of(&self, other: &[u8]) -> bool {
        other.starts_with(&self.bytes[..self.mark as usize])
    }

    pub fn size(&self) -> usize {
        ROW_BYTES + self.bytes.len()
    }
}

impl Multiset {
    /// `row` makes the row that has these `bytes`, if it is new. Gives by how many bytes the set has grown.
    #[inline]
    pub fn add(&mut self, bytes: &[u8], copies: i64, row: impl FnOnce() -> Row) -> isize {
        if copies == 0 {
            return 0;
        }
        let size = (ROW_BYTES + bytes.len()) as isize;
        if let Some(tree) = &mut self.many {
            tree.copies += copies;
            return match tree.rows.get_mut(bytes) {
                Some(known) if *known == -copies => tree.rows.remove(bytes).map_or(0, |_| -size),
                Some(known) => {
                    *known += copies;
                    0
                }
                None => tree.rows.insert(row(), copies).map_or(size, |_| 0),
            };
        }
        match self.few.binary_search_by(|(known, _)| known.bytes().cmp(bytes)) {
            Ok(place) if self.few[place].1 == -copies => {
                self.few.remove(place);
                -size
            }
            Ok(place) => {
                self.few[place].1 += copies;
                0
            }
            Err(place) => {
                self.few.insert(place, (row(), copies));
                if self.few.len() > FEW {
                    let copies = self.all_copies();
                    self.many =
                        Some(Box::new(Tree { rows: std::mem::take(&mut self.few).into_iter().collect(), copies }));
                }
                size
            }
        }
    }

    /// Takes out all copies of the last row, or the first. Gives by how many bytes the set has grown.
    pub fn pop(&mut self, is_last: bool) -> isize {
        let popped = match &mut self.many {
            Some(tree) => {
                let popped = if is_last { tree.rows.pop_last() } else { tree.rows.pop_first() };
                popped.inspect(|(_, copies)| tree.copies -= copies)
            }
            None if is_last || self.few.is_empty() => self.few.pop(),
            None => Some(self.few.remove(0)),
        };
        popped.map_or(0, |(row, _)| -(row.size() as isize))
    }

    pub fn copies_of(&self, row: &Row) -> i64 {
        self.range(Bound::Included(row), Bound::Unbounded).next().filter(|(own, _)| *own == row).map_or(0, |of| of.1)
    }

    pub fn all_copies(&self) -> i64 {
        self.many.as_ref().map_or_else(|| self.few.iter().map(|(_, copies)| copies).sum(), |tree| tree.copies)
    }

    /// The number of different rows.
    pub fn len(&self) -> usize {
        self.many.as_ref().map_or(self.few.len(), |tree| tree.rows.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Row, i64)> {
        let many = self.many.iter().flat_map(|tree| &tree.rows).map(|(row, &copies)| (row, copies));
        self.few.iter().map(|(row, copies)| (row, *copies)).chain(many)
    }

    /// One of the bounds is absent.
    pub fn range<'a>(
        &'a self,
        from: Bound<&Row>,
        until: Bound<&Row>,
    ) -> impl DoubleEndedIterator<Item = (&'a Row, i64)> + use<'a> {
        let place = |bound: Bound<&Row>, is_end: bool| match bound {
            Bound::Included(row) => self.few.partition_point(|(own, _)| own < row || (is_end && own == row)),
            Bound::Excluded(row) => self.few.partition_point(|(own, _)| own < row || (!is_end && own == row)),
            Bound::Unbounded => self.few.len() * usize::from(is_end),
        };
        let few = self.few[place(from, false)..place(until, true)].iter().map(|(row, copies)| (row, *copies));
        let many = self.many.as_ref().map(|tree| tree.rows.range::<Row, _>((from, until)));
        few.chain(many.into_iter().flatten().map(|(row, &copies)| (row, copies)))
    }
}

impl Borrow<[u8]> for Row {
    fn borrow(&self) -> &[u8] {
        &self.bytes
    }
}

impl Ord for Row {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.bytes, &other.bytes) { Ordering::Equal } else { self.bytes.cmp(&other.bytes) }
    }
}

impl PartialOrd for Row {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Row {}

impl Hash for Row {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes.hash(hasher);
    }
}
