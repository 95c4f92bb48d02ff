//! The column that `USING` or `NATURAL` makes of two. In an outer join it is that of whichever side has the row.
//!
//! DataFusion has no such column. It takes a bare name for the left side's, and `*` for that of the table whose name sorts
//! first. So a join where that matters is marked in the syntax tree, and given a merged column while the query is planned.
//! Afterwards each use of that column is replaced by its value.

mod marks;
mod merged;

pub(super) use self::marks::mark;
pub(super) use self::merged::{MergedColumns, unmark};

/// A marked join is in parentheses, under an alias that begins with this. The alias is its merged columns' table.
const MARK: &str = "#using";
/// Ends the alias of a join whose columns `*` lists.
const STARRED: char = '*';
