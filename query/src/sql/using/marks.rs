//! Finds the joins that need a merged column, and the bare names that DataFusion would take for another.

use std::collections::BTreeMap;

use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{
    self, GroupByExpr, JoinConstraint, JoinOperator, NamedWindowExpr, PipeOperator, SelectItem, SetExpr, TableFactor,
    TableWithJoins,
};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, rewritten};

use super::{MARK, STARRED};
use crate::error::{SqlResult, refusal};

pub(in crate::sql) fn mark(query: &mut SyntaxTree) -> SqlResult<()> {
    query.walk(&mut MarkJoins::default())
}

#[derive(Default)]
struct MarkJoins {
    marked: usize,
    /// Inside an expression, a name that is ambiguous is looked for in the outer query.
    open_exprs: usize,
    has_lateral: bool,
}

/// The table of each key's merged column.
type Tables = BTreeMap<String, String>;

impl SyntaxVisitor for MarkJoins {
    fn enter_expr(&mut self, _: &ast::Expr) -> SqlResult<()> {
        self.open_exprs += 1;
        Ok(())
    }

    fn leave_expr(&mut self, _: &mut ast::Expr) -> SqlResult<()> {
        self.open_exprs -= 1;
        Ok(())
    }

    fn enter_table(&mut self, table: &TableFactor) -> SqlResult<()> {
        self.has_lateral |= matches!(table, TableFactor::Derived { lateral: true, .. });
        Ok(())
    }

    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        let is_outer = |join| merging(join).is_some_and(|(kind, _)| kind != JoinType::Inner);
        if query.pipe_operators.iter().any(|step| matches!(step, PipeOperator::Join(join) if is_outer(join))) {
            return Err(refusal("join", "after |>, an outer join cannot merge columns", "write its condition with ON"));
        }
        let mut bodies = vec![&mut *query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => self.mark_select(select)?,
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
                _ => {}
            }
        }
        Ok(())
    }
}

impl MarkJoins {
    fn mark_select(&mut self, select: &mut ast::Select) -> SqlResult<()> {
        let joins = Vec::from_iter(select.from.iter().flat_map(merging_joins));
        let is_correlated = self.open_exprs > 0 || self.has_lateral;
        if joins.is_empty() {
            return Ok(());
        } else if is_correlated && joins.iter().any(|(_, constraint)| **constraint == JoinConstraint::Natural) {
            return Err(refusal(
                "natural",
                "in a subquery, NATURAL could take a key for the outer query's",
                "write USING",
            ));
        }
        let keys = joins.iter().flat_map(|(_, constraint)| keys_of(constraint));
        let unmarked = Tables::from_iter(keys.map(|key| (key, MARK.to_owned())));
        let names_key = qualify(&mut select.clone(), &unmarked, is_correlated)?;
        let is_star = |item: &SelectItem| matches!(item, SelectItem::Wildcard(_));
        let has_star = select.projection.is_empty() || select.projection.iter().any(is_star);
        let is_needed = |kind| match kind {
            JoinType::Inner => names_key,
            JoinType::Left => names_key || has_star,
            _ => true,
        };
        let mut tables = Tables::new();
        for from in &mut select.from {
            self.mark_joins(from, &is_needed, has_star, &mut tables);
        }
        qualify(select, &tables, is_correlated).map(drop)
    }

    /// Gives whether it marked any. Once one is marked all later ones are, since they meet its column.
    fn mark_joins(
        &mut self,
        from: &mut TableWithJoins,
        is_needed: &dyn Fn(JoinType) -> bool,
        has_star: bool,
        tables: &mut Tables,
    ) -> bool {
        let mark_within = |this: &mut Self, table: &mut TableFactor, tables: &mut Tables| match table {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                this.mark_joins(table_with_joins, is_needed, has_star, tables)
            }
            _ => false,
        };
        let mut has_marked = mark_within(self, &mut from.relation, tables);
        for mut join in std::mem::take(&mut from.joins) {
            has_marked |= mark_within(self, &mut join.relation, tables);
            let keys = merging(&join).filter(|(kind, _)| has_marked || is_needed(*kind)).map(|(_, on)| keys_of(on));
            from.joins.push(join);
            let Some(keys) = keys else { continue };
            // A later name sorts first. A query has at most 100 joins.
            let name = format!("{MARK}{}{}", 999 - self.marked, String::from_iter(has_star.then_some(STARRED)));
            tables.extend(keys.into_iter().map(|key| (key, name.clone())));
            let alias =
                Some(ast::TableAlias { explicit: false, name: ast::Ident::new(name), columns: Vec::new(), at: None });
            let relation = TableFactor::NestedJoin { table_with_joins: Box::new(from.clone()), alias };
            (*from, has_marked, self.marked) = (TableWithJoins { relation, joins: Vec::new() }, true, self.marked + 1);
        }
        has_marked
    }
}

fn merging_joins(from: &TableWithJoins) -> Vec<(JoinType, &JoinConstraint)> {
    let tables = from.joins.iter().map(|join| &join.relation).chain([&from.relation]);
    let nested = tables.flat_map(|table| match table {
        TableFactor::NestedJoin { table_with_joins, .. } => merging_joins(table_with_joins),
        _ => Vec::new(),
    });
    from.joins.iter().filter_map(merging).chain(nested).collect()
}

fn merging(join: &ast::Join) -> Option<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    let (kind, constraint) = match &join.join_operator {
        Join(constraint) | Inner(constraint) => (JoinType::Inner, constraint),
        Left(constraint) | LeftOuter(constraint) | AsOf { constraint, .. } => (JoinType::Left, constraint),
        Right(constraint) | RightOuter(constraint) => (JoinType::Right, constraint),
        FullOuter(constraint) => (JoinType::Full, constraint),
        _ => return None,
    };
    matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural).then_some((kind, constraint))
}

fn keys_of(constraint: &JoinConstraint) -> Vec<String> {
    let JoinConstraint::Using(names) = constraint else { return Vec::new() };
    names.iter().filter_map(|name| Some(name.0.first()?.as_ident()?.value.clone())).collect()
}

/// Names the merged column wherever DataFusion would refuse a bare key or take it for another. Gives whether it did.
fn qualify(select: &mut ast::Select, tables: &Tables, is_correlated: bool) -> SqlResult<bool> {
    let mut keys = QualifyKeys { tables: tables.clone(), open_queries: 0, has_qualified: false };
    let qualify = |keys: &mut QualifyKeys, expr: &mut ast::Expr| rewritten(expr, keys).map(|new| *expr = new);
    select.selection.iter_mut().try_for_each(|condition| qualify(&mut keys, condition))?;

    // Later clauses look among the selected columns first, which may have only one side's key.
    let (mut selects_one_side, mut aliases) = (false, Vec::new());
    for item in &mut select.projection {
        selects_one_side |= match &*item {
            SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => {
                parts.last().is_some_and(|name| tables.contains_key(&name.value))
            }
            other => matches!(other, SelectItem::QualifiedWildcard(..)),
        };
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            aliases.push(alias.value.clone());
        }
        if let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }, true) = (item, is_correlated) {
            qualify(&mut keys, expr)?;
        }
    }
    if selects_one_side || is_correlated {
        keys.tables.retain(|key, _| !aliases.contains(key));
        let mut exprs = Vec::from_iter(select.having.iter_mut().chain(&mut select.qualify));
        if let GroupByExpr::Expressions(group, _) = &mut select.group_by {
            exprs.extend(group);
        }
        for ast::NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                exprs.extend(window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|by| &mut by.expr)));
            }
        }
        exprs.into_iter().try_for_each(|expr| qualify(&mut keys, expr))?;
    }
    Ok(keys.has_qualified)
}

/// Leaves subqueries alone.
struct QualifyKeys {
    tables: Tables,
    open_queries: usize,
    has_qualified: bool,
}

impl SyntaxVisitor for QualifyKeys {
    fn enter_query(&mut self, _: &ast::Query) -> SqlResult<()> {
        self.open_queries += 1;
        Ok(())
    }

    fn leave_query(&mut self, _: &mut ast::Query) -> SqlResult<()> {
        self.open_queries -= 1;
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> SqlResult<()> {
        if let (ast::Expr::Identifier(name), 0) = (&*expr, self.open_queries)
            && let Some(table) = self.tables.get(&name.value)
        {
            *expr = ast::Expr::CompoundIdentifier(vec![ast::Ident::new(table), name.clone()]);
            self.has_qualified = true;
        }
        Ok(())
    }
}
