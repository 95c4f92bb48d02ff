//! `LATERAL VIEW`, `CROSS JOIN UNNEST` and `explode` in SELECT, each as a step after the tables that it reads.

use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator, SelectItem, TableAlias, TableAliasColumnDef,
    TableFactor, TableWithJoins, Value,
};
use tranche_syntax::nodes::{self, called, simple_name, take_arguments, take_positional, text};
use tranche_syntax::{SyntaxTree, SyntaxVisitor, any_part, refusal};

use super::{TableNames, Vocabulary};
use crate::SqlResult;
use crate::functions::{self, Kind};
use crate::lower::GENERATE;
use crate::lower::generators::is_generator;

pub fn with_generators(query: &mut SyntaxTree, vocabulary: Vocabulary) -> SqlResult<()> {
    let mut tables = TableNames::default();
    query.walk(&mut tables)?;
    query.walk(&mut Generators { vocabulary, tables, count: 0 })
}

struct Generators<'a> {
    vocabulary: Vocabulary<'a>,
    tables: TableNames,
    count: usize,
}

struct Generator {
    name: String,
    arguments: Vec<Expr>,
    table: Option<Ident>,
    columns: Vec<Ident>,
}

impl Generators<'_> {
    /// The generator that `expr` calls, which loses its arguments.
    fn called(&self, expr: &mut Expr) -> Option<(String, Vec<Expr>)> {
        let name = called(expr).filter(|name| is_generator(name) && !(self.vocabulary.is_taken)(name))?;
        Some((name, take_arguments(expr)?))
    }

    fn in_from(&self, table: &mut TableFactor) -> Option<Generator> {
        let (name, arguments, alias) = match table {
            TableFactor::UNNEST { array_exprs, alias, with_ordinality, with_offset: false, .. } => {
                // DataFusion has its own way with constants.
                let reads_columns = |array: &mut Expr| any_part(array, &|part| nodes::last_name(part).is_some());
                let [array] = &mut array_exprs[..] else { return None };
                let name = if *with_ordinality { "__unnest_numbered" } else { "__unnest" };
                reads_columns(array).then(|| (name.to_owned(), std::mem::take(array_exprs), alias))?
            }
            TableFactor::Function { name, args, alias, .. }
            | TableFactor::Table { name, args: Some(ast::TableFunctionArgs { args, .. }), alias, .. } => {
                (simple_name(name).filter(|name| is_generator(name))?, take_positional(args)?, alias)
            }
            _ => return None,
        };
        let (table, columns) = alias.take().map(|alias| (alias.name, alias.columns)).unzip();
        Some(Generator { name, arguments, table, columns: columns.into_iter().flatten().map(|of| of.name).collect() })
    }

    /// Gives the name of the table that has the new columns.
    fn add(&mut self, from: &mut Vec<TableWithJoins>, generator: Generator, is_outer: bool) -> Ident {
        let Generator { name, arguments, table, columns } = generator;
        self.count += 1;
        let table = table.unwrap_or_else(|| Ident::new(format!("__generated{}", self.count)));
        self.tables.0.insert(table.value.clone());
        let columns = columns.into_iter().map(|name| TableAliasColumnDef { name, data_type: None }).collect();
        let alias = TableAlias { explicit: false, name: table.clone(), columns, at: None };
        let settings = [text(name), Expr::value(Value::Boolean(is_outer))];
        let step = nodes::table_call(GENERATE, settings.into_iter().chain(arguments).collect(), Some(alias));
        *from = vec![nodes::with_step(std::mem::take(from), step)];
        table
    }

    fn rewrite_from(&mut self, select: &mut ast::Select) -> SqlResult<()> {
        for TableWithJoins { mut relation, joins } in std::mem::take(&mut select.from) {
            match self.in_from(&mut relation) {
                Some(generator) => _ = self.add(&mut select.from, generator, false),
                None => select.from.push(TableWithJoins { relation, joins: Vec::new() }),
            }
            for mut join in joins {
                let mut last = select.from.split_off(select.from.len() - 1);
                match self.in_from(&mut join.relation) {
                    Some(generator) => _ = self.add(&mut last, generator, is_outer(&join.join_operator)?),
                    None => last[0].joins.push(join),
                }
                select.from.extend(last);
            }
        }
        for mut view in std::mem::take(&mut select.lateral_views) {
            let (name, arguments) = self.called(&mut view.lateral_view).ok_or_else(|| {
                let remedy = "call explode, posexplode, inline, json_tuple or stack, with arguments by position";
                refusal("lateral", "LATERAL VIEW does not know this function", remedy)
            })?;
            // sqlparser takes AS for the table's name if there is no other.
            let table = view.lateral_view_name.0.pop().and_then(|part| part.as_ident().cloned());
            let table = table.filter(|table| !table.value.eq_ignore_ascii_case("as"));
            self.add(
                &mut select.from,
                Generator { name, arguments, table, columns: view.lateral_col_alias },
                view.outer,
            );
        }
        Ok(())
    }

    /// The struct in `name.*`, unless that is a table.
    fn struct_named(&self, name: &ast::ObjectName) -> Option<Expr> {
        let parts = name.0.iter().map(|part| part.as_ident().cloned()).collect::<Option<Vec<_>>>()?;
        match &parts[..] {
            _ if !self.vocabulary.is_spark => None,
            [only] if self.tables.has_in_any_case(&only.value) => None,
            [only] => Some(Expr::Identifier(only.clone())),
            _ => Some(Expr::CompoundIdentifier(parts)),
        }
    }

    fn rewrite_projection(&mut self, select: &mut ast::Select) {
        let is_aggregate = |part: &Expr| {
            matches!(part, Expr::Function(call) if call.over.is_some())
                || called(part).is_some_and(|name| functions::kind_of(&name) == Some(Kind::Aggregate))
        };
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            || select.projection.iter_mut().filter_map(nodes::selected).any(|expr| any_part(expr, &is_aggregate));
        let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        for mut item in std::mem::take(&mut select.projection) {
            if let SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) = &mut item
                && let Some(parent) = self.struct_named(name).filter(|_| !is_grouped && !has_star)
            {
                let members = Generator {
                    name: "__members".to_owned(),
                    arguments: vec![parent],
                    table: None,
                    columns: Vec::new(),
                };
                *name = self.add(&mut select.from, members, false).into();
            }
            let name = nodes::selected(&mut item).and_then(|expr| called(expr)).unwrap_or_default();
            // As DataFusion's `unnest`, it follows the aggregates and adds nothing to `*`.
            let unnest =
                name.strip_prefix("explode").filter(|_| is_grouped || has_star).map(|outer| format!("unnest{outer}"));
            let found = nodes::selected(&mut item).filter(|_| unnest.is_some() || !(is_grouped || has_star));
            let Some((name, arguments)) = found.and_then(|expr| self.called(expr)) else {
                select.projection.push(item);
                continue;
            };
            let aliases = match item {
                SelectItem::ExprWithAlias { alias, .. } => vec![alias],
                SelectItem::ExprWithAliases { aliases, .. } => aliases,
                _ => Vec::new(),
            };
            if let Some(unnest) = unnest {
                let expr = nodes::call(&unnest, vec![super::spark_call("__array", arguments)]);
                let alias = aliases.into_iter().next().unwrap_or(Ident::new("col"));
                select.projection.push(SelectItem::ExprWithAlias { expr, alias });
                continue;
            }
            // An alias may be the name of a column that the rest of the SELECT reads.
            let hidden = |place: usize| Ident::new(format!("__column{}_{place}", self.count));
            let columns = Vec::from_iter((0..aliases.len()).map(hidden));
            let table =
                self.add(&mut select.from, Generator { name, arguments, table: None, columns: columns.clone() }, false);
            if aliases.is_empty() {
                let table = ast::SelectItemQualifiedWildcardKind::ObjectName(table.into());
                select.projection.push(SelectItem::QualifiedWildcard(table, Default::default()));
            }
            let renamed = |(column, alias)| SelectItem::ExprWithAlias { expr: Expr::Identifier(column), alias };
            select.projection.extend(columns.into_iter().zip(aliases).map(renamed));
        }
    }
}

fn is_outer(operator: &JoinOperator) -> SqlResult<bool> {
    let always = |on: &JoinConstraint| match on {
        JoinConstraint::On(Expr::Value(value)) => value.value == Value::Boolean(true),
        other => *other == JoinConstraint::None,
    };
    match operator {
        JoinOperator::CrossJoin(on) | JoinOperator::Join(on) | JoinOperator::Inner(on) if always(on) => Ok(false),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) if always(on) => Ok(true),
        _ => Err(refusal(
            "join",
            "the items of an array can only be joined to their row by CROSS JOIN, or by LEFT JOIN ... ON TRUE",
            "put the condition in WHERE",
        )),
    }
}

impl SyntaxVisitor for Generators<'_> {
    fn leave_query(&mut self, query: &mut ast::Query) -> SqlResult<()> {
        for select in nodes::selects(&mut query.body) {
            self.rewrite_from(select)?;
            self.rewrite_projection(select);
        }
        Ok(())
    }
}
