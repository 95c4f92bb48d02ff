//! A window that is called in GROUP BY: Spark's `window` and `session_window`, and Flink's TUMBLE, HOP and SESSION.

use datafusion::sql::sqlparser::ast::{self, Expr, Ident, SelectItem, SelectItemQualifiedWildcardKind};
use tranche_spark::{Vocabulary, spark_call};
use tranche_syntax::each_part;
use tranche_syntax::nodes::{self, called, column, interval, simple_name, take_arguments, text, text_of};

use super::{Clauses, WindowColumns, before, inclusive};
use crate::error::{SqlResult, refusal};

/// A step in FROM. It takes the name of a window function and its arguments after the table, and adds [`BOUNDS`].
pub(in crate::sql) const STEP: &str = "__windowed";
pub(in crate::sql) const BOUNDS: [&str; 2] = ["__window_start", "__window_end"];

const OF_SPARK: [&str; 2] = ["window", "session_window"];
const OF_FLINK: [&str; 3] = ["tumble", "hop", "session"];

/// The window of one SELECT.
struct Grouped {
    function: String,
    arguments: Vec<Expr>,
}

pub(super) fn rewrite(clauses: &mut Clauses, vocabulary: Vocabulary, columns: &WindowColumns) -> SqlResult<()> {
    let Some(window) = Grouped::find(clauses, vocabulary)? else { return Ok(()) };
    window.replace_keys(clauses);
    window.expand_stars(clauses.select);
    clauses.replace(&|part| window.replacement(part))?;
    let from = std::mem::take(&mut clauses.select.from);
    clauses.select.from = vec![nodes::with_step(from, nodes::table_call(STEP, window.step(columns)?, None))];
    Ok(())
}

impl Grouped {
    fn of(call: &Expr) -> Option<Self> {
        Some(Self { function: called(call)?, arguments: take_arguments(&mut call.clone())? })
    }

    fn find(clauses: &mut Clauses, vocabulary: Vocabulary) -> SqlResult<Option<Self>> {
        let mut calls = Vec::new();
        let mut note = |expr: &Expr, names: &[&str]| {
            let is_window = called(expr).is_some_and(|name| names.contains(&&*name) && !(vocabulary.is_taken)(&name));
            calls.extend(is_window.then(|| Self::of(expr)).flatten());
        };
        for key in clauses.keys().into_iter().flatten() {
            note(key, &[&OF_SPARK[..], &OF_FLINK].concat());
        }
        for expr in clauses.select.projection.iter_mut().filter_map(nodes::selected) {
            each_part(expr, &mut |part| {
                note(part, &OF_SPARK);
                Ok(())
            })?;
        }
        let first = calls.pop();
        match first {
            Some(first)
                if calls
                    .iter()
                    .any(|other| (&other.function, &other.arguments) != (&first.function, &first.arguments)) =>
            {
                Err(refusal(&first.function, "one SELECT has two windows", "put one of them in a subquery"))
            }
            first => Ok(first),
        }
    }

    /// Whether `expr` calls the function of this name with the window's arguments.
    fn is_called(&self, expr: &Expr, name: &str) -> bool {
        called(expr).as_deref() == Some(name) && Self::of(expr).is_some_and(|call| call.arguments == self.arguments)
    }

    fn is_name(&self, name: &Ident) -> bool {
        OF_SPARK.contains(&&*self.function) && name.value.eq_ignore_ascii_case(&self.function)
    }

    fn is_whole(&self, expr: &Expr) -> bool {
        self.is_called(expr, &self.function) || matches!(expr, Expr::Identifier(name) if self.is_name(name))
    }

    /// A key may also be the alias or the place of a selected window.
    fn replace_keys(&self, clauses: &mut Clauses) {
        let mut names = Vec::new();
        for (place, item) in clauses.select.projection.iter_mut().enumerate() {
            if nodes::selected(item).is_some_and(|expr| self.is_whole(expr)) {
                names.push((place + 1).to_string());
                names.extend(if let SelectItem::ExprWithAlias { alias, .. } = item {
                    Some(alias.to_string())
                } else {
                    None
                });
            }
        }
        let Some(keys) = clauses.keys() else { return };
        let count = keys.len();
        keys.retain(|key| !self.is_whole(key) && !names.iter().any(|name| name.eq_ignore_ascii_case(&key.to_string())));
        if keys.len() < count {
            keys.extend(BOUNDS.map(column));
        }
    }

    fn expand_stars(&self, select: &mut ast::Select) {
        for mut item in std::mem::take(&mut select.projection) {
            match &mut item {
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _)
                    if simple_name(name).as_ref() == Some(&self.function) =>
                {
                    let member = |name| Expr::CompoundIdentifier(vec![Ident::new(&self.function), Ident::new(name)]);
                    select.projection.extend(["start", "end"].map(|name| SelectItem::UnnamedExpr(member(name))));
                    continue;
                }
                SelectItem::Wildcard(options) => {
                    let [first_element, end] = BOUNDS.map(Ident::new);
                    let others = options
                        .opt_except
                        .take()
                        .into_iter()
                        .flat_map(|of| of.additional_elements.into_iter().chain([of.first_element]));
                    options.opt_except = Some(ast::ExceptSelectItem {
                        first_element,
                        additional_elements: others.chain([end]).collect(),
                    });
                }
                _ => {}
            }
            select.projection.push(item);
        }
    }

    fn is_session(&self) -> bool {
        self.function.starts_with("session")
    }

    fn replacement(&self, part: &Expr) -> Option<(Expr, String)> {
        let (start, early) = (|| column(BOUNDS[0]), i64::from(self.is_session()));
        let end = || if self.is_session() { before(column(BOUNDS[1]), early) } else { column(BOUNDS[1]) };
        let is_helper = |suffix| self.is_called(part, &format!("{}_{suffix}", self.function));
        Some(match part {
            _ if self.is_whole(part) => (spark_call("__window", vec![start(), end()]), self.function.clone()),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && self.is_name(&parts[0]) => {
                let bound = ["start", "end"].iter().position(|name| parts[1].value.eq_ignore_ascii_case(name))?;
                (if bound == 0 { start() } else { end() }, parts[1].value.clone())
            }
            _ if is_helper("start") => (start(), part.to_string()),
            _ if is_helper("end") => (end(), part.to_string()),
            _ if is_helper("rowtime") => (before(column(BOUNDS[1]), 1000 + early), part.to_string()),
            _ => return None,
        })
    }

    fn step(mut self, columns: &WindowColumns) -> SqlResult<Vec<Expr>> {
        let is_sparks = OF_SPARK.contains(&&*self.function);
        for length in self.arguments.iter_mut().skip(1).filter(|_| is_sparks) {
            if let Some(words) = text_of(length).map(str::to_lowercase) {
                *length = interval(words.trim().trim_start_matches("interval").trim());
            }
        }
        let (function, mut arguments) = (self.function.as_str(), self.arguments.clone());
        let name = match (function, &mut arguments[..]) {
            ("session" | "session_window", [_, gap]) => {
                *gap = inclusive(nodes::take(gap));
                "session"
            }
            ("window", [_, _]) | ("tumble", [_, _]) => "tumble",
            ("window", [_, size, slide] | [_, size, slide, _]) => {
                std::mem::swap(size, slide);
                "hop"
            }
            ("hop", [_, _, _]) => "hop",
            _ => {
                let remedy = "give it a time and then its lengths, as in window(ts, '1 minute') or TUMBLE(ts, INTERVAL '1' MINUTE)";
                return Err(refusal(function, format!("{function} has the wrong number of arguments"), remedy));
            }
        };
        if columns.has(&arguments[0]) {
            arguments[0] = spark_call("window_time", vec![nodes::take(&mut arguments[0])]);
        }
        Ok([text(name)].into_iter().chain(arguments).collect())
    }
}
