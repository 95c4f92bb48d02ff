//! Names in any case, and the names of columns that have no alias.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ptr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::logical_expr::{self, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr, TableFactor};
use datafusion::sql::sqlparser::parser::Parser;
use tranche_syntax::nodes::{self, called, last_name, name_item};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, any_part, each_part};

use super::{TableNames, Vocabulary};
use crate::functions::{self, Kind};
use crate::{SparkSyntax, SqlResult};

/// DataFusion's names keep their case, so each name is given one spelling throughout a query.
#[derive(Default)]
pub struct Spellings {
    /// By the name in lower case: as the tables have it, or else as the query first does.
    chosen: BTreeMap<String, String>,
    of_tables: BTreeSet<String>,
    /// As the outermost SELECT that names a column writes it.
    selected: BTreeMap<String, String>,
    tables: TableNames,
    /// What follows a dot and is no column. It may be a map's key, whose case matters.
    members: HashSet<usize>,
}

impl Spellings {
    pub fn of<'a>(tables: impl Iterator<Item = (&'a str, &'a SchemaRef)>) -> Self {
        let mut spellings = Self::default();
        for (name, schema) in tables {
            spellings.add_fields(schema.fields());
            spellings.add(name);
        }
        spellings
    }

    fn add(&mut self, name: &str) {
        self.chosen.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
        self.of_tables.insert(name.to_owned());
    }

    fn add_fields(&mut self, fields: &Fields) {
        fields.iter().for_each(|field| self.add(field.name()));
        for field in fields {
            if let DataType::Struct(members) = field.data_type() {
                self.add_fields(members);
            }
        }
    }

    pub fn apply(&mut self, query: &mut SyntaxTree) -> SqlResult<()> {
        query.walk(&mut Selected(&mut self.selected))?;
        query.walk(&mut self.tables)?;
        query.walk(self)
    }

    /// `plan`, with its columns spelt as the query selects them.
    pub fn restore(&self, plan: LogicalPlan) -> SqlResult<LogicalPlan> {
        let written = |name: &String| self.selected.get(&name.to_lowercase()).filter(|written| *written != name);
        if plan.schema().fields().iter().all(|field| written(field.name()).is_none()) {
            return Ok(plan);
        }
        let columns = plan.schema().columns().into_iter().map(|column| match written(&column.name) {
            Some(name) => logical_expr::Expr::Column(column).alias(name),
            None => logical_expr::Expr::Column(column),
        });
        Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
    }
}

impl SyntaxVisitor for Spellings {
    fn enter_expr(&mut self, expr: &Expr) -> SqlResult<()> {
        let path = match expr {
            Expr::CompoundIdentifier(parts) => parts.iter().map(Some).collect(),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let steps = access_chain
                    .iter()
                    .map(|step| if let ast::AccessExpr::Dot(member) = step { Some(member) } else { None });
                let names = [Some(&**root)].into_iter().chain(steps);
                names.map(|step| if let Some(Expr::Identifier(name)) = step { Some(name) } else { None }).collect()
            }
            _ => Vec::new(),
        };
        let is_qualified =
            path.first().copied().flatten().is_some_and(|first| self.tables.has_in_any_case(&first.value));
        self.members.extend(
            path.into_iter().skip(1 + usize::from(is_qualified)).flatten().map(|name| ptr::from_ref(name).addr()),
        );
        Ok(())
    }

    fn name(&mut self, name: &mut Ident) {
        if !self.members.remove(&ptr::from_ref(name).addr()) && !self.of_tables.contains(&name.value) {
            name.value = self.chosen.entry(name.value.to_lowercase()).or_insert_with(|| name.value.clone()).clone();
        }
    }
}

struct Selected<'a>(&'a mut BTreeMap<String, String>);

impl SyntaxVisitor for Selected<'_> {
    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        for item in nodes::selects(&mut query.body).into_iter().flat_map(|select| &select.projection) {
            let name = match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias),
                SelectItem::UnnamedExpr(expr) => last_name(expr),
                _ => None,
            };
            self.0.extend(name.map(|name| (name.value.to_lowercase(), name.value.clone())));
        }
        Ok(())
    }
}

/// Gives an alias to each selected expression that would otherwise be named after its lowering.
pub fn name_columns(query: &mut SyntaxTree, vocabulary: Vocabulary) -> SqlResult<()> {
    query.walk(&mut NameColumns(vocabulary))
}

struct NameColumns<'a>(Vocabulary<'a>);

impl SyntaxVisitor for NameColumns<'_> {
    fn enter_select(&mut self, select: &mut ast::Select) -> SqlResult<()> {
        let is_spark = self.0.is_spark;
        let is_sparks = |part: &Expr| match part {
            Expr::RLike { .. } | Expr::BinaryOp { op: ast::BinaryOperator::DuckIntegerDivide, .. } => true,
            _ => called(part).is_some_and(|name| !self.0.leaves(&name, part) && functions::kind_of(&name).is_some()),
        };
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let is_form = called(expr).is_some_and(|name| functions::kind_of(&name) == Some(Kind::Form));
            if !is_form && !matches!(expr, Expr::Identifier(_)) && (is_spark || any_part(expr, &is_sparks)) {
                let name = name_of(expr);
                name_item(item, name);
            }
        }
        if is_spark {
            let tables = select
                .from
                .iter_mut()
                .flat_map(|from| from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]));
            tables.for_each(name_values);
            prefer_aliases_in_having(select)?;
        }
        Ok(())
    }
}

/// In `sum(amount) AS amount ... HAVING amount > 1`, DataFusion would take the name for the table's column.
fn prefer_aliases_in_having(select: &mut ast::Select) -> SqlResult<()> {
    let is_aggregate =
        |part: &Expr| called(part).is_some_and(|name| functions::kind_of(&name) == Some(Kind::Aggregate));
    let Some(condition) = &mut select.having else { return Ok(()) };
    if any_part(condition, &is_aggregate) {
        return Ok(());
    }
    let keys = if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by { &keys[..] } else { &[] };
    each_part(condition, &mut |part| {
        let Expr::Identifier(name) = part.clone() else { return Ok(()) };
        let is_it = |other: &Ident| other.value.to_lowercase() == name.value.to_lowercase();
        for item in select.projection.iter_mut().filter(|_| !keys.iter().filter_map(last_name).any(is_it)) {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && is_it(alias)
                && any_part(expr, &is_aggregate)
            {
                *part = Expr::Nested(Box::new(expr.clone()));
            }
        }
        Ok(())
    })
}

fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Cast { expr: inner, .. } if last_name(inner).is_some() => name_of(inner),
        _ if let Some(name) = last_name(expr) => name.value.clone(),
        _ if let Some(text) = nodes::text_of(expr) => text.to_owned(),
        Expr::BinaryOp { left, op: ast::BinaryOperator::DuckIntegerDivide, right } => format!("({left} DIV {right})"),
        Expr::BinaryOp { .. } => format!("({expr})"),
        Expr::Function(_) if expr.to_string().eq_ignore_ascii_case("count(*)") => "count(1)".to_owned(),
        _ => expr.to_string(),
    }
}

/// The columns of VALUES are `col1` and so on.
fn name_values(table: &mut TableFactor) {
    let TableFactor::Derived { subquery, alias, .. } = table else { return };
    let SetExpr::Values(values) = &*subquery.body else { return };
    let unnamed = || ast::TableAlias { explicit: false, name: Ident::new("__values"), columns: Vec::new(), at: None };
    let columns = &mut alias.get_or_insert_with(unnamed).columns;
    let count = values.rows.first().filter(|_| columns.is_empty()).map_or(0, |row| row.content.len());
    columns.extend((1..=count).map(|place| ast::TableAliasColumnDef::from_name(format!("col{place}"))));
}

/// Makes `query` a table in FROM, whose columns get their final types before anything reads them.
pub(super) fn select_all_of(query: &mut Box<ast::Query>) -> SqlResult<()> {
    let mut outer = Parser::new(&SparkSyntax).try_with_sql("SELECT * FROM (SELECT 1)")?.parse_query()?;
    if let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        std::mem::swap(subquery, query);
        *query = outer;
    }
    Ok(())
}
