//! Small operations on the expressions of a plan.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::SqlResult;

pub(crate) fn columns_of(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

pub(crate) fn operands(expr: &Expr) -> Vec<&Expr> {
    let mut operands = Vec::new();
    let _ = expr.apply_children(|operand| {
        operands.push(operand);
        Ok(TreeNodeRecursion::Continue)
    });
    operands
}

/// `expr` with other operands, in the order of [`operands`].
pub(crate) fn with_operands(expr: &Expr, operands: impl IntoIterator<Item = Expr>) -> SqlResult<Expr> {
    let mut operands = operands.into_iter();
    Ok(expr.clone().map_children(|old| Ok(Transformed::yes(operands.next().unwrap_or(old))))?.data)
}

/// Rewrites each of the node's own expressions, and keeps the names of its columns.
pub(crate) fn rewrite_keeping_names(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> SqlResult<Transformed<Expr>>,
) -> SqlResult<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let mut keeping_name = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        _ => keeping_name(expr),
    })
}

/// The text of a literal, also under the cast that coercion gave it.
pub(crate) fn literal_text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Literal(value, _) => value.try_as_str().flatten(),
        Expr::Cast(cast) if cast.field.data_type().is_string() => literal_text(&cast.expr),
        _ => None,
    }
}
