//! Calls of Spark's functions: plain ones, aggregates and those with lambdas.

use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArgumentClause, FunctionArguments, Ident};
use tranche_syntax::nodes::{call, called, take, take_arguments, text, unnamed};
use tranche_syntax::refusal;

use super::{Vocabulary, spark_call};
use crate::SqlResult;
use crate::functions::{self, Kind};
use crate::lower::lambda::{EACH, EACH_BESIDE, EACH_MEMBER, EACH_MEMBER_BESIDE, FOLD};
use crate::lower::{CARRIER, STAND_IN};

/// Their first argument may be a bare unit of time.
const WITH_UNIT: [(&str, &str); 7] = [
    ("timestampadd", "timestampadd"),
    ("dateadd", "timestampadd"),
    ("date_add", "timestampadd"),
    ("timestampdiff", "timestampdiff"),
    ("timediff", "timestampdiff"),
    ("datediff", "timestampdiff"),
    ("date_diff", "timestampdiff"),
];

pub(super) fn translate(expr: &mut Expr, vocabulary: Vocabulary) -> SqlResult<()> {
    let name = called(expr).unwrap_or_else(|| expr.to_string().split('(').next().unwrap_or_default().to_owned());
    if name == STAND_IN || vocabulary.leaves(&name, expr) {
        return Ok(());
    }
    let Some(kind) = functions::kind_of(&name) else {
        // A column may have the name of a function that needs no parentheses.
        let is_bare = matches!(expr, Expr::Function(ast::Function { args: FunctionArguments::None, .. }));
        return if vocabulary.is_spark && !is_bare { Err(functions::unknown(&name)) } else { Ok(()) };
    };
    let has_clauses = has_clauses(expr);
    let mut arguments = take_arguments(expr).ok_or_else(|| {
        refusal(&name, format!("{name} takes no named argument here"), "give its arguments by position")
    })?;
    if !vocabulary.is_spark {
        check_plain(&name, &arguments)?;
        if !arguments.iter().any(|argument| matches!(argument, Expr::Lambda(_))) {
            arguments.iter_mut().for_each(keep_digits);
        }
    }
    *expr = match kind {
        Kind::Aggregate => aggregate(&name, take(expr), arguments),
        Kind::Form => return Err(functions::misplaced(&name)),
        _ if has_clauses => {
            return Err(refusal(
                &name,
                format!("{name} takes only arguments"),
                "remove its DISTINCT, ORDER BY, FILTER or OVER; for RETURNING, CAST its result",
            ));
        }
        _ if arguments.iter().any(|argument| matches!(argument, Expr::Lambda(_))) => with_lambda(&name, arguments)?,
        _ => match (&*name, &mut arguments[..], WITH_UNIT.iter().find(|(written, _)| *written == name)) {
            (_, [Expr::Identifier(unit), _, _], Some((_, function))) => {
                arguments[0] = text(&unit.value);
                spark_call(function, arguments)
            }
            // As Flink has it.
            ("to_timestamp_ltz", [_, Expr::Value(places)], _) if ["0", "3"].contains(&&*places.to_string()) => {
                let function = if places.to_string() == "0" { "timestamp_seconds" } else { "timestamp_millis" };
                spark_call(function, vec![arguments.swap_remove(0)])
            }
            ("proctime", [], _) => call("now", Vec::new()),
            ("curdate", [], _) => call("current_date", Vec::new()),
            ("unix_timestamp", [], _) => spark_call(&name, vec![call("now", Vec::new())]),
            ("localtimestamp", [], _) => spark_call("to_timestamp_ntz", vec![call("now", Vec::new())]),
            _ => spark_call(&name, arguments),
        },
    };
    Ok(())
}

/// The default dialect would make a DOUBLE of a literal such as 0.05.
fn keep_digits(argument: &mut Expr) {
    let (Expr::Value(_) | Expr::UnaryOp { .. }) = argument else { return };
    let written = argument.to_string();
    if written.contains('.') && written.len() < 39 && written.parse::<f64>().is_ok() {
        *argument = spark_call("__number", vec![text(written)]);
    }
}

fn has_clauses(expr: &Expr) -> bool {
    let Expr::Function(call) = expr else { return false };
    let has_inner = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    has_inner
        || call.filter.is_some()
        || call.over.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty()
}

/// Refuses the calls whose meaning is in doubt, unless the job has asked for Spark's.
fn check_plain(name: &str, arguments: &[Expr]) -> SqlResult<()> {
    let is_lone_symbol = |pattern: &Expr| {
        tranche_syntax::nodes::text_of(pattern)
            .is_some_and(|text| !text.is_empty() && text.chars().all(|mark| ".|^$".contains(mark)))
    };
    let (doubt, remedy) = match (name, arguments) {
        ("convert_timezone", _) => (
            "gives a time with no zone, which a sink would take for one in UTC",
            "write time AT TIME ZONE 'Europe/Berlin'",
        ),
        ("listagg", [_]) => ("puts nothing between the values in Spark, and a comma in Flink", "give the separator"),
        ("regexp_extract", [_, _]) => {
            ("gives group 1 in Spark, and the whole match in Flink", "give the group: 1, or 0")
        }
        ("split", [_, pattern, ..]) if is_lone_symbol(pattern) => (
            "takes a regular expression in Spark, and plain text in Flink",
            "write string_to_array(text, delimiter) for plain text",
        ),
        _ => return Ok(()),
    };
    Err(refusal(name, format!("this use of {name} {doubt}"), remedy))
}

/// DataFusion plans the call's clauses under another name, and the lowering takes them from there.
fn aggregate(name: &str, mut carrier: Expr, arguments: Vec<Expr>) -> Expr {
    if let Expr::Function(call) = &mut carrier {
        call.name = Ident::new(CARRIER).into();
        if let FunctionArguments::List(list) = &mut call.args {
            let is_counted = |argument: &Expr| !(name == "count" && matches!(argument, Expr::Wildcard(_)));
            list.args = arguments.into_iter().filter(is_counted).map(unnamed).collect();
            let order = std::mem::take(&mut call.within_group);
            list.clauses.extend((!order.is_empty()).then_some(FunctionArgumentClause::OrderBy(order)));
        }
    }
    spark_call(name, vec![carrier])
}

fn with_lambda(name: &str, mut arguments: Vec<Expr>) -> SqlResult<Expr> {
    let lambdas = arguments.split_off(arguments.iter().position(|of| matches!(of, Expr::Lambda(_))).unwrap_or(0));
    let (counts, mut lambdas) = ((arguments.len(), lambdas.len()), lambdas.into_iter());
    // What makes the items, how the lambda goes over them, and what makes the result.
    let (before, each, after): (Option<&str>, &str, &[&str]) = match (name, counts) {
        ("transform", (1, 1)) => (None, EACH, &[]),
        ("filter", (1, 1)) => (None, EACH_BESIDE, &["__kept"]),
        ("exists", (1, 1)) => (None, EACH, &["__any"]),
        ("forall", (1, 1)) => (None, EACH, &["__all"]),
        ("zip_with", (2, 1)) => (Some("arrays_zip"), EACH_MEMBER, &[]),
        ("array_sort", (1, 1)) => (Some("__pairs"), EACH_MEMBER_BESIDE, &["__sorted"]),
        ("map_filter", (1, 1)) => (Some("map_entries"), EACH_MEMBER_BESIDE, &["__kept", "map_from_entries"]),
        ("transform_keys", (1, 1)) => (Some("map_entries"), EACH_MEMBER_BESIDE, &["__with_keys"]),
        ("transform_values", (1, 1)) => (Some("map_entries"), EACH_MEMBER_BESIDE, &["__with_values"]),
        ("map_zip_with", (2, 1)) => (Some("__zipped_maps"), EACH_MEMBER_BESIDE, &["__with_values"]),
        ("aggregate" | "reduce", (2, 1 | 2)) => (None, FOLD, &["__only"]),
        _ => return Err(functions::misused(name, "these arguments")),
    };
    if let Some(before) = before {
        arguments = vec![spark_call(before, arguments)];
    }
    arguments.extend(lambdas.next());
    let items = lambdas.fold(call(each, arguments), |folded, finish| call(EACH, vec![folded, finish]));
    Ok(after.iter().fold(items, |items, step| spark_call(step, vec![items])))
}
