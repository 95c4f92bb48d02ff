//! Flink's `TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), ...))`, and its HOP and SESSION.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tranche_syntax::nodes::{self, last_name, simple_name, take_positional, unnamed};

use super::{Clauses, before, inclusive};
use crate::error::{SqlResult, refusal};

/// Begins the name of a call that was written in Flink's way.
const MARK: &str = "__flink_";
const PARAMETERS: [&str; 7] = ["data", "timecol", "slide", "step", "size", "gap", "offset"];

fn is_word(token: &TokenWithSpan, word: &str) -> bool {
    matches!(&token.token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

/// Makes each such call one that parses: `TUMBLE(t, ts, ...)`, with a session's keys last. There are no spaces.
pub(in crate::sql) fn flatten(tokens: &mut Vec<TokenWithSpan>) -> SqlResult<()> {
    // From the last, so that an inner call comes first.
    for place in (0..tokens.len()).rev() {
        let function = ["tumble", "hop", "session", "cumulate"]
            .into_iter()
            .find(|name| tokens.get(place).is_some_and(|of| is_word(of, name)));
        let Some((function, (mut arguments, close))) =
            function.and_then(|name| Some((name, arguments_at(tokens, place + 1)?)))
        else {
            continue;
        };
        let name_of = |argument: &[TokenWithSpan]| match argument {
            [name, arrow, ..] if arrow.token == Token::RArrow => {
                PARAMETERS.iter().position(|known| name.to_string().trim_matches('`').eq_ignore_ascii_case(known))
            }
            _ => None,
        };
        arguments.sort_by_key(|argument| name_of(argument));
        arguments
            .iter_mut()
            .filter(|argument| name_of(argument).is_some())
            .for_each(|argument| _ = argument.drain(..2));
        let [table, time, ..] = &mut arguments[..] else { continue };
        if time.len() < 2 || !is_word(&time[0], "descriptor") {
            continue;
        } else if function == "cumulate" {
            let remedy =
                "GROUP BY a TUMBLE of the longest length in update mode, which writes the total so far in each batch";
            return Err(refusal(function, "CUMULATE is not supported", remedy));
        }
        time.remove(0);
        if table.first().is_some_and(|first| is_word(first, "table")) {
            table.remove(0);
        }
        if let Some(partition) = table.iter().rposition(|token| is_word(token, "partition")).filter(|&place| place == 1)
        {
            let keys = table.split_off(partition);
            arguments.push(keys.into_iter().skip(2).collect());
        }
        let is_wrapped = place >= 2 && is_word(&tokens[place - 2], "table") && tokens[place - 1].token == Token::LParen;
        let is_wrapped = is_wrapped && tokens.get(close + 1).is_some_and(|next| next.token == Token::RParen);
        let span = tokens[place].span;
        let spanned = |token| TokenWithSpan::new(token, span);
        let call = [Token::make_word(&format!("{MARK}{function}"), None), Token::LParen].map(spanned).into_iter();
        let call = call.chain(arguments.join(&spanned(Token::Comma))).chain([spanned(Token::RParen)]);
        tokens.splice(if is_wrapped { place - 2..close + 2 } else { place..close + 1 }, call);
    }
    Ok(())
}

/// The arguments in the parentheses that open at `open`, and where those close.
fn arguments_at(tokens: &[TokenWithSpan], open: usize) -> Option<(Vec<Vec<TokenWithSpan>>, usize)> {
    tokens.get(open).filter(|token| token.token == Token::LParen)?;
    let (mut arguments, mut depth) = (vec![Vec::new()], 0);
    for (place, token) in tokens.iter().enumerate().skip(open + 1) {
        match (&token.token, depth) {
            (Token::RParen, 0) => return Some((arguments, place)),
            (Token::Comma, 0) => arguments.push(Vec::new()),
            (other, _) => {
                depth += i32::from(*other == Token::LParen) - i32::from(*other == Token::RParen);
                arguments.last_mut()?.push(token.clone());
            }
        }
    }
    None
}

pub(super) fn rewrite(clauses: &mut Clauses) -> SqlResult<()> {
    let (mut from, mut found) = (std::mem::take(&mut clauses.select.from), Vec::new());
    let mut tables = Vec::from_iter(from.iter_mut());
    while let Some(joined) = tables.pop() {
        for table in joined.joins.iter_mut().map(|join| &mut join.relation).chain([&mut joined.relation]) {
            match table {
                TableFactor::NestedJoin { table_with_joins, .. } => tables.push(table_with_joins),
                TableFactor::Table { name, args: Some(call), .. } => {
                    let Some(function) = simple_name(name).and_then(|name| Some(name.strip_prefix(MARK)?.to_owned()))
                    else {
                        continue;
                    };
                    *name = Ident::new(&function).into();
                    let mut arguments = take_positional(&mut call.args).unwrap_or_default();
                    if let Some(Expr::Nested(time)) = arguments.get_mut(1) {
                        arguments[1] = nodes::take(time);
                    }
                    let is_session = function == "session" && arguments.len() > 2;
                    if is_session {
                        check_keys(arguments.split_off(3), clauses)?;
                        arguments[2] = inclusive(nodes::take(&mut arguments[2]));
                    }
                    call.args = arguments.into_iter().map(unnamed).collect();
                    found.push(is_session);
                }
                _ => {}
            }
        }
    }
    clauses.select.from = from;
    if found.is_empty() {
        return Ok(());
    }
    let early = i64::from(found.contains(&true));
    for key in clauses.keys().into_iter().flatten() {
        *key = as_end(key, "window_time").unwrap_or(nodes::take(key));
    }
    if let Some(keys) = clauses.keys() {
        let mut seen = BTreeSet::new();
        keys.retain(|key| seen.insert(key.to_string()));
    }
    clauses.replace(&|part| {
        let earlier =
            |name: &str, micros| Some((before(as_end(part, name).filter(|_| micros > 0)?, micros), name.to_owned()));
        earlier("window_time", 1000 + early).or_else(|| earlier("window_end", early))
    })
}

/// `window_end` of the same table, if `expr` is the column `name`.
fn as_end(expr: &Expr, name: &str) -> Option<Expr> {
    match expr {
        Expr::Identifier(own) if own.value == name => Some(nodes::column("window_end")),
        Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[1].value == name => {
            Some(Expr::CompoundIdentifier(vec![parts[0].clone(), Ident::new("window_end")]))
        }
        _ => None,
    }
}

/// Tranche takes a session's key from the GROUP BY.
fn check_keys(partition: Vec<Expr>, clauses: &mut Clauses) -> SqlResult<()> {
    let names = |keys: &[Expr]| {
        let keys =
            keys.iter().flat_map(|key| if let Expr::Tuple(keys) = key { keys } else { std::slice::from_ref(key) });
        let names = keys.map(|key| last_name(key).map_or_else(|| key.to_string(), |name| name.value.clone()));
        BTreeSet::from_iter(names.filter(|name| !["window_start", "window_end", "window_time"].contains(&&**name)))
    };
    if clauses.keys().is_some_and(|keys| !keys.is_empty() && names(keys) == names(&partition)) {
        return Ok(());
    }
    let remedy = "GROUP BY window_start, window_end and just the keys of its PARTITION BY, in the same SELECT";
    Err(refusal("session", "SESSION must be grouped by the keys that it is partitioned by", remedy))
}
