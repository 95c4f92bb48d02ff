//! The functions that a translation takes apart, and the steps that it makes of them.

use arrow::datatypes::DataType;

use super::arithmetic::integer;
use super::arrays::found;
use super::maps::{map_from, value_at};
use super::{Function, Lowering, Text, custom, function, strict, within_limit};
use crate::SqlResult;
use crate::lower::kernel::{Body, Row, RowFunction};
use crate::lower::types::{array_of, entry_of, item_of, map_of, members_of, struct_of, timestamp, wider, widest};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const fn lambda(names: Text, signature: Text, summary: Text) -> Function {
    function(names, signature, summary, Lowering::Syntax)
}

const fn form(names: Text, signature: Text, summary: Text) -> Function {
    function(names, signature, summary, Lowering::Form)
}

const STEP: &str = "items ARRAY<T> -> ANY";

pub(super) const FUNCTIONS: &[Function] = &[
    lambda(
        "transform",
        "array ARRAY<T>, f LAMBDA -> ARRAY<U>",
        "The result of `item -> ...` or `(item, index) -> ...` for each",
    ),
    lambda("filter", "array ARRAY<T>, f LAMBDA -> ARRAY<T>", "The items for which it holds"),
    lambda("exists", "array ARRAY<T>, f LAMBDA -> BOOLEAN", "Whether it holds for some item"),
    lambda("forall", "array ARRAY<T>, f LAMBDA -> BOOLEAN", "Whether it holds for every item"),
    lambda(
        "aggregate reduce",
        "array ARRAY<T>, first U, f LAMBDA, finish LAMBDA? -> ANY",
        "The total that `(total, item) -> ...` makes",
    ),
    lambda("zip_with", "one ARRAY<T>, other ARRAY<U>, f LAMBDA -> ARRAY<V>", "The result for the items at each place"),
    lambda(
        "array_sort",
        "array ARRAY<T>, f LAMBDA -> ARRAY<T>",
        "In the order of `(one, other) -> ...`, which gives -1, 0 or 1",
    ),
    lambda("map_filter", "map MAP<K,V>, f LAMBDA -> MAP<K,V>", "The entries for which `(key, value) -> ...` holds"),
    lambda("transform_keys", "map MAP<K,V>, f LAMBDA -> MAP<U,V>", "With new keys"),
    lambda("transform_values", "map MAP<K,V>, f LAMBDA -> MAP<K,U>", "With new values"),
    lambda(
        "map_zip_with",
        "one MAP<K,V>, other MAP<K,U>, f LAMBDA -> MAP<K,T>",
        "The result of `(key, one, other) -> ...` for each key",
    ),
    form(
        "explode explode_outer",
        "items ANY -> ROWS",
        "A row for each item or entry. `_outer` keeps a row that has none",
    ),
    form("posexplode posexplode_outer", "items ANY -> ROWS", "As `explode`, after the place from 0"),
    form("inline inline_outer", "structs ARRAY<T> -> ROWS", "A row for each struct, with a column for each member"),
    form("json_tuple", "json STRING, key STRING... -> ROWS", "A column for each key"),
    form("stack", "rows INT, value ANY... -> ROWS", "The values, laid out in so many rows"),
    form(
        "window",
        "time TIMESTAMP, length STRING, slide STRING?, offset STRING? -> ANY",
        "In GROUP BY: a window, with a `start` and an `end`",
    ),
    form("session_window", "time TIMESTAMP, gap STRING -> ANY", "In GROUP BY: a session, with a `start` and an `end`"),
    custom("window_time", "window ANY -> TIMESTAMP", "The last microsecond of a window", |call| {
        let end = call.call("__member", [call.args[0].clone(), Arg::literal("end")])?;
        call.call("__before_end", [end, Arg::literal("1")])
    }),
    custom("__before_end", "end TIMESTAMP, microseconds BIGINT -> TIMESTAMP", "", |mut call| {
        call.args[1] = Arg::literal(call.constant(1)?);
        call.kernel(timestamp(), Body::Strict(|row| Ok(row.int(0).saturating_sub(row.int(1)).into())))
    }),
    custom("__window", "start TIMESTAMP, end TIMESTAMP -> ANY", "", |call| {
        call.kernel(
            struct_of([("start", timestamp()), ("end", timestamp())]),
            Body::Strict(|row| Ok(Value::list(row.all()))),
        )
    }),
    custom("__array", "array ARRAY<T> -> ARRAY<T>", "", |call| Ok(call.args[0].clone())),
    strict("__only", "totals ARRAY<T> -> T", "", |row| Ok(row.at(0).item(0).into())),
    strict("__any", "results ARRAY<BOOLEAN> -> BOOLEAN", "", |row| {
        Ok(found(row.items(0).contains(&true.into()), row.items(0)))
    }),
    strict("__all", "results ARRAY<BOOLEAN> -> BOOLEAN", "", |row| {
        match found(row.items(0).contains(&false.into()), row.items(0)) {
            Value::Bool(has_false) => Ok((!has_false).into()),
            unknown => Ok(unknown),
        }
    }),
    custom("__kept", STEP, "", |call| {
        let body: RowFunction =
            |row| Ok(Value::list(row.items(0).iter().filter(|pair| pair.item(1).is_true()).map(|pair| pair.item(0))));
        step(call, body, |pair| (pair[1] == DataType::Boolean).then(|| array_of(pair[0].clone())))
    }),
    custom("__with_keys", STEP, "", |call| {
        let body: RowFunction = |row| map_from(each(row, |pair| [pair.item(1), pair.item(0).item(1)]), row.result);
        step(call, body, |pair| Some(map_of(pair[1].clone(), types_in(&pair[0])[1].clone())))
    }),
    custom("__with_values", STEP, "", |call| {
        let body: RowFunction = |row| Ok(Value::List(each(row, |pair| [pair.item(0).item(0), pair.item(1)])));
        step(call, body, |pair| Some(map_of(types_in(&pair[0])[0].clone(), pair[1].clone())))
    }),
    custom("__pairs", STEP, "", |call| {
        let item = item_of(&call.args[0].of).cloned().unwrap_or(DataType::Null);
        let body = Body::Strict(|row| {
            within_limit(row.items(0).len().pow(2) as i64)?;
            Ok(Value::list(
                row.items(0).iter().flat_map(|one| row.items(0).iter().map(move |other| Value::list([one, other]))),
            ))
        });
        call.kernel(array_of(struct_of([("one", item.clone()), ("other", item)])), body)
    }),
    custom("__sorted", STEP, "", |call| {
        // Each item has been compared with each. Its place follows from how many are less.
        let body: RowFunction = |row| {
            let mut items = Vec::from_iter(row.items(0).chunks(row.items(0).len().isqrt().max(1)));
            items.sort_by_cached_key(|pairs| pairs.iter().filter(|pair| pair.item(1).int() > 0).count());
            Ok(Value::list(items.iter().map(|pairs| pairs[0].item(0).item(0))))
        };
        step(call, body, |pair| pair[1].is_integer().then(|| array_of(types_in(&pair[0])[0].clone())))
    }),
    custom("__zipped_maps", "one MAP<K,V>, other MAP<K,U> -> ANY", "", |call| {
        let ((key, one), (other_key, other)) =
            entry_of(&call.args[0].of).zip(entry_of(&call.args[1].of)).ok_or_else(|| call.misused())?;
        let members =
            [("key", wider(key, other_key).unwrap_or(DataType::Null)), ("one", one.clone()), ("other", other.clone())];
        let body = Body::Strict(|row| {
            let new = row.items(1).iter().filter(|entry| value_at(row.items(0), entry.item(0)).is_none());
            let keys = row.items(0).iter().chain(new).map(|entry| entry.item(0));
            Ok(Value::list(
                keys.map(|key| Value::list([Some(key), value_at(row.items(0), key), value_at(row.items(1), key)])),
            ))
        });
        call.kernel(array_of(struct_of(members)), body)
    }),
    custom("__positioned", STEP, "", |call| with_places(call, false, true, |row| placed(row, false, true))),
    custom("__members_positioned", STEP, "", |call| with_places(call, true, true, |row| placed(row, true, true))),
    custom("__numbered", STEP, "", |call| with_places(call, false, false, |row| placed(row, false, false))),
    custom("__members_numbered", STEP, "", |call| with_places(call, true, false, |row| placed(row, true, false))),
    custom("__stack", "rows INT, value ANY, more ANY... -> ANY", "", stack),
];

fn types_in(parent: &DataType) -> Vec<DataType> {
    members_of(parent).into_iter().flatten().map(|member| member.data_type().clone()).collect()
}

/// The items are pairs of an item and the lambda's result. `result` has their types.
fn step(call: Call, body: RowFunction, result: fn(&[DataType]) -> Option<DataType>) -> SqlResult<Arg> {
    let result = item_of(&call.args[0].of).and_then(|pair| result(&types_in(pair)));
    let mistyped = || {
        tranche_syntax::refusal(
            "->",
            "the result of this lambda has the wrong type",
            "give a filter a BOOLEAN, and an order an INT",
        )
    };
    call.kernel(result.ok_or_else(mistyped)?, Body::Strict(body))
}

fn each<'a>(row: Row<'a>, entry: fn(&'a Value<'a>) -> [&'a Value<'a>; 2]) -> Vec<Value<'a>> {
    row.items(0).iter().map(|pair| Value::list(entry(pair))).collect()
}

/// A position comes first and counts from 0. An ordinal comes last and counts from 1.
fn with_places(call: Call, spreads: bool, is_position: bool, body: RowFunction) -> SqlResult<Arg> {
    let item = item_of(&call.args[0].of).ok_or_else(|| call.misused())?;
    let mut members = match members_of(item).filter(|_| spreads) {
        Some(members) => {
            Vec::from_iter(members.iter().map(|member| (member.name().as_str(), member.data_type().clone())))
        }
        None => vec![("col", item.clone())],
    };
    members.insert(
        if is_position { 0 } else { members.len() },
        (if is_position { "pos" } else { "ordinality" }, DataType::Int32),
    );
    let result = array_of(struct_of(members));
    call.kernel(result, Body::Strict(body))
}

fn placed(row: Row, spreads: bool, is_position: bool) -> crate::lower::kernel::Outcome {
    let width = item_of(row.result).and_then(members_of).map_or(1, |members| members.len()) - 1;
    Ok(Value::list(row.items(0).iter().enumerate().map(|(place, item)| {
        let mut members =
            Vec::from_iter((0..width).map(|member| if spreads { item.item(member) } else { item }.clone()));
        members.insert(if is_position { 0 } else { width }, (place + usize::from(!is_position)).into());
        Value::List(members)
    })))
}

fn stack(mut call: Call) -> SqlResult<Arg> {
    let count = call.args.len() - 1;
    let rows =
        integer(&call.constant(0)?).filter(|rows| (1..=count as i64).contains(rows)).ok_or_else(|| call.misused())?;
    let width = count.div_ceil(rows as usize);
    let column = |place: usize| {
        Some((format!("col{place}"), widest(call.args[1 + place..].iter().step_by(width).map(|value| &value.of))?))
    };
    let columns = (0..width).map(column).collect::<Option<Vec<_>>>().ok_or_else(|| call.misused())?;
    for (value, (_, of)) in call.args[1..].iter_mut().zip(columns.iter().cycle()) {
        *value = value.clone().to(of)?;
    }
    let body = Body::Lenient(|row| {
        let (rows, width) = (row.int(0) as usize, (row.types.len() - 1).div_ceil(row.int(0) as usize));
        Ok(Value::list((0..rows).map(|line| Value::list((0..width).map(|place| row.at(1 + line * width + place))))))
    });
    call.kernel(array_of(struct_of(columns)), body)
}
