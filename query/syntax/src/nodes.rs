//! Makes and takes apart the nodes that rewrites of a syntax tree need.

use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, JoinConstraint, JoinOperator, SelectItem,
    SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
};

pub fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

pub fn column(name: &str) -> Expr {
    Expr::Identifier(Ident::new(name))
}

/// `length` is like `1 minute`.
pub fn interval(length: impl Into<String>) -> Expr {
    Expr::Interval(ast::Interval {
        value: Box::new(text(length)),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub fn unnamed(expr: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))
}

pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(unnamed).collect();
    Expr::Function(ast::Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

/// In lower case. Absent if the name has dots.
pub fn simple_name(name: &ast::ObjectName) -> Option<String> {
    match &name.0[..] {
        [only] => Some(only.as_ident()?.value.to_lowercase()),
        _ => None,
    }
}

/// The [`simple_name`] of the function that `expr` calls.
pub fn called(expr: &Expr) -> Option<String> {
    if let Expr::Function(call) = expr { simple_name(&call.name) } else { None }
}

/// The last part of a column's or a member's name.
pub fn last_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            ast::AccessExpr::Dot(member) => last_name(member),
            ast::AccessExpr::Subscript(_) => None,
        },
        Expr::Nested(inner) => last_name(inner),
        _ => None,
    }
}

pub fn expr_of(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr) } else { None }
}

/// Takes the arguments out of a list, unless one has a name.
pub fn take_positional(arguments: &mut Vec<FunctionArg>) -> Option<Vec<Expr>> {
    if !arguments.iter().all(|argument| matches!(argument, FunctionArg::Unnamed(_))) {
        return None;
    }
    let star = ast::helpers::attached_token::AttachedToken::empty;
    let exprs = arguments.drain(..).filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => Some(Expr::QualifiedWildcard(table, star())),
        FunctionArg::Unnamed(_) => Some(Expr::Wildcard(star())),
        _ => None,
    });
    Some(exprs.collect())
}

/// Takes the arguments out of a call, as [`take_positional`].
pub fn take_arguments(expr: &mut Expr) -> Option<Vec<Expr>> {
    match expr {
        Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => take_positional(&mut list.args),
        Expr::Function(ast::Function { args: FunctionArguments::None, .. }) => Some(Vec::new()),
        _ => None,
    }
}

pub fn selected(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr)
        | SelectItem::ExprWithAlias { expr, .. }
        | SelectItem::ExprWithAliases { expr, .. } => Some(expr),
        _ => None,
    }
}

/// Gives `item` this name, unless it has an alias.
pub fn name_item(item: &mut SelectItem, name: impl Into<String>) {
    if let SelectItem::UnnamedExpr(expr) = item {
        *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::new(name) };
    }
}

/// The SELECTs of a query's own body, the first one last.
pub fn selects(body: &mut SetExpr) -> Vec<&mut ast::Select> {
    match body {
        SetExpr::Select(select) => vec![select],
        SetExpr::SetOperation { left, right, .. } => selects(right).into_iter().chain(selects(left)).collect(),
        _ => Vec::new(),
    }
}

pub fn table_call(name: &str, arguments: Vec<Expr>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name: Ident::new(name).into(),
        alias,
        args: Some(ast::TableFunctionArgs { args: arguments.into_iter().map(unnamed).collect(), settings: None }),
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// One table with the rows of all of `from` and the columns that `step` adds to them. `step` is a [`table_call`] that a
/// planner of relations knows, and gets back from [`take_step`].
pub fn with_step(from: Vec<TableWithJoins>, step: TableFactor) -> TableWithJoins {
    let nested = |tables: TableWithJoins| match tables.joins.is_empty() {
        true => tables.relation,
        false => TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias: None },
    };
    let mut tables = from.into_iter().map(nested).chain([step]);
    let relation = tables.next().expect("there is the step");
    let crossed =
        |relation| ast::Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
    TableWithJoins {
        relation: nested(TableWithJoins { relation, joins: tables.map(crossed).collect() }),
        joins: vec![],
    }
}

/// The arguments and the alias of the last step of `table`, if it has this name. `table` is left as the rows before it.
pub fn take_step(table: &mut TableFactor, step: &str) -> Option<(Vec<Expr>, Option<TableAlias>)> {
    let TableFactor::NestedJoin { table_with_joins, alias: None } = table else { return None };
    let is_it = |join: &mut ast::Join| matches!(&join.relation, TableFactor::Table { name, .. } if simple_name(name).as_deref() == Some(step));
    let TableFactor::Table { args, alias, .. } = table_with_joins.joins.pop_if(is_it)?.relation else { return None };
    Some((take_positional(&mut args?.args)?, alias))
}
