//! The planning that GROUP BY and DISTINCT have in common.

mod aggregates;
mod columns;
mod node;

pub(crate) use self::aggregates::plan_aggregates;
pub(crate) use self::columns::{InputColumns, all_columns, is_same};
pub(crate) use self::node::{Grouping, WindowKey, is_outermost, watermark_base};
