//! The planning that GROUP BY and DISTINCT have in common.

mod aggregates;
mod columns;
mod node;

pub(crate) use self::aggregates::{over_input, plan_aggregates};
pub(crate) use self::columns::{InputColumns, all_columns, by_meaning, is_same, project_input, with_last_column};
pub(crate) use self::node::{Grouping, WindowKey, is_outermost, watermark_base};
