//! A column that holds one of Spark's windows. Operators know a window by its two bounds, so those stand in for it.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, JoinConstraint, JoinOperator, SelectItem};
use tranche_spark::spark_call;
use tranche_syntax::each_part;
use tranche_syntax::nodes::{self, last_name, text};

use crate::error::SqlResult;

/// The names that the SELECTs so far have given to windows, in lower case.
#[derive(Default)]
pub(super) struct WindowColumns(BTreeSet<String>);

fn bounds(window: &Expr) -> [Expr; 2] {
    ["start", "end"].map(|bound| spark_call("__member", vec![window.clone(), text(bound)]))
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

impl WindowColumns {
    pub fn has(&self, column: &Expr) -> bool {
        last_name(column).is_some_and(|name| self.0.contains(&name.value.to_lowercase()))
    }

    /// `select` has been rewritten.
    pub fn note(&mut self, select: &ast::Select) {
        for item in &select.projection {
            let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
            if self.has(expr) || tranche_spark::spark_called(expr) == Some("__window") {
                self.0.insert(alias.value.to_lowercase());
            }
        }
    }

    /// In GROUP BY, PARTITION BY and the equalities of joins.
    pub fn spell_out(&self, select: &mut ast::Select) -> SqlResult<()> {
        let with_bounds = |keys: &mut Vec<Expr>| {
            keys.extend(Vec::from_iter(keys.iter().filter(|key| self.has(key)).flat_map(bounds)))
        };
        if let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            with_bounds(keys);
        }
        let joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
        let conditions = joins.filter_map(|join| {
            use JoinOperator::*;
            match &mut join.join_operator {
                Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
                    if let JoinConstraint::On(condition) = on {
                        Some(condition)
                    } else {
                        None
                    }
                }
                _ => None,
            }
        });
        for expr in select.projection.iter_mut().filter_map(nodes::selected).chain(conditions) {
            each_part(expr, &mut |part| {
                match part {
                    Expr::Function(ast::Function { over: Some(ast::WindowType::WindowSpec(over)), .. }) => {
                        with_bounds(&mut over.partition_by)
                    }
                    Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if self.has(left) && self.has(right) => {
                        let ([start, end], [other_start, other_end]) = (bounds(left), bounds(right));
                        let equal = |one, other| binary(one, BinaryOperator::Eq, other);
                        *part = binary(equal(start, other_start), BinaryOperator::And, equal(end, other_end));
                    }
                    _ => {}
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
