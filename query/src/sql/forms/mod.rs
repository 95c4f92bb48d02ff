//! The ways in which Spark and Flink write a window, each rewritten as one of `tumble`, `hop` and `session`.

mod grouped;
mod table_calls;
mod window_columns;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, OrderByKind, SetExpr};
use tranche_spark::{Vocabulary, spark_call};
use tranche_syntax::nodes::{self, interval, text};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, each_part};

pub(super) use self::grouped::{BOUNDS, STEP};
pub(super) use self::table_calls::flatten as flatten_table_calls;
use self::window_columns::WindowColumns;
use crate::error::SqlResult;

pub(super) fn rewrite_windows(query: &mut SyntaxTree, vocabulary: Vocabulary) -> SqlResult<()> {
    query.walk(&mut Forms { vocabulary, columns: WindowColumns::default() })
}

struct Forms<'a> {
    vocabulary: Vocabulary<'a>,
    columns: WindowColumns,
}

impl SyntaxVisitor for Forms<'_> {
    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        let mut order = match (&mut query.order_by, &*query.body) {
            (Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), .. }), SetExpr::Select(_)) => &mut keys[..],
            _ => &mut [],
        };
        for select in nodes::selects(&mut query.body) {
            let mut clauses = Clauses { select, order: std::mem::take(&mut order) };
            table_calls::rewrite(&mut clauses)?;
            grouped::rewrite(&mut clauses, self.vocabulary, &self.columns)?;
            self.columns.spell_out(clauses.select)?;
            self.columns.note(clauses.select);
        }
        Ok(())
    }
}

struct Clauses<'a> {
    select: &'a mut ast::Select,
    order: &'a mut [ast::OrderByExpr],
}

impl Clauses<'_> {
    fn keys(&mut self) -> Option<&mut Vec<Expr>> {
        if let ast::GroupByExpr::Expressions(keys, _) = &mut self.select.group_by { Some(keys) } else { None }
    }

    /// Replaces parts of what follows the grouping. `new` gives the replacement of a part, and a name for its column.
    fn replace(&mut self, new: &dyn Fn(&Expr) -> Option<(Expr, String)>) -> SqlResult<()> {
        let replace = |expr: &mut Expr| {
            each_part(expr, &mut |part| {
                if let Some((replacement, _)) = new(part) {
                    *part = replacement;
                }
                Ok(())
            })
        };
        for item in &mut self.select.projection {
            let Some(expr) = nodes::selected(item) else { continue };
            let written = expr.to_string();
            let name = new(expr).map(|(_, name)| name).or(nodes::last_name(expr).map(|name| name.value.clone()));
            replace(expr)?;
            if expr.to_string() != written {
                nodes::name_item(item, name.unwrap_or(written));
            }
        }
        self.select.having.iter_mut().chain(self.order.iter_mut().map(|key| &mut key.expr)).try_for_each(replace)
    }
}

/// In Spark and Flink a row that comes just at a session's end extends it. So the gap is longer by a microsecond.
fn inclusive(gap: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(gap), op: BinaryOperator::Plus, right: Box::new(interval("1 microsecond")) }
}

/// A time shortly before a window's end, on which a further window can close.
fn before(end: Expr, micros: i64) -> Expr {
    spark_call("__before_end", vec![end, text(micros.to_string())])
}
