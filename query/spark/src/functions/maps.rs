//! Functions of maps and structs.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use tranche_syntax::refusal;

use super::casts::text_of;
use super::{Function, Lowering, custom, function, strict};
use crate::SqlResult;
use crate::lower::kernel::{Body, Outcome, Row};
use crate::lower::types::{STRING, array_of, entry_of, item_of, map_of, members_of, struct_of, widest};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const AT_KEY: &str = "map MAP<K,V>, key K -> V";

pub(super) const FUNCTIONS: &[Function] = &[
    custom(
        "map",
        "key_or_value ANY... -> ANY",
        "A map of keys and values in turn. No key may be null, or come twice",
        map,
    ),
    strict("[] element_at try_element_at", AT_KEY, "The value of a key, or null", |row| {
        Ok(value_at(row.items(0), row.at(1)).into())
    }),
    strict("size cardinality", "map MAP<K,V> -> INT", "How many entries", |row| Ok(row.items(0).len().into())),
    strict("map_contains_key", "map MAP<K,V>, key K -> BOOLEAN", "Whether it has the key", |row| {
        Ok(value_at(row.items(0), row.at(1)).is_some().into())
    }),
    strict("map_keys", "map MAP<K,V> -> ARRAY<K>", "Its keys", |row| Ok(members(row.items(0), 0))),
    strict("map_values", "map MAP<K,V> -> ARRAY<V>", "Its values", |row| Ok(members(row.items(0), 1))),
    custom("map_entries", "map MAP<K,V> -> ANY", "Structs of a key and a value", |call| {
        let (key, value) = entry_of(&call.args[0].of).ok_or_else(|| call.misused())?;
        let entries = array_of(struct_of([("key", key.clone()), ("value", value.clone())]));
        call.kernel(entries, Body::Strict(|row| Ok(row.at(0).into())))
    }),
    strict("map_concat", "map MAP<K,V>, more MAP<K,V>... -> MAP<K,V>", "The entries of all", |row| {
        map_from(row.all().flat_map(Value::items).cloned().collect(), row.result)
    }),
    strict(
        "map_from_arrays",
        "keys ARRAY<K>, values ARRAY<V> -> MAP<K,V>",
        "A map of the items at each place",
        |row| {
            let (keys, values) = (row.items(0), row.items(1));
            if keys.len() != values.len() {
                return Err(format!("a map cannot have {} keys and {} values", keys.len(), values.len()).into());
            }
            map_from(keys.iter().zip(values).map(|(key, value)| Value::list([key, value])).collect(), row.result)
        },
    ),
    custom("map_from_entries", "entries ARRAY<T> -> ANY", "A map of structs of a key and a value", |call| {
        let Some([key, value]) = item_of(&call.args[0].of).and_then(members_of).map(|of| &of[..]) else {
            return Err(call.misused());
        };
        let result = map_of(key.data_type().clone(), value.data_type().clone());
        call.kernel(
            result,
            Body::Strict(|row| {
                if row.items(0).contains(&Value::Null) {
                    Ok(Value::Null)
                } else {
                    map_from(row.items(0).to_vec(), row.result)
                }
            }),
        )
    }),
    function("struct", "member ANY... -> ANY", "A struct. A member may have an alias", Lowering::Syntax),
    custom(
        "named_struct",
        "name STRING, value ANY, more ANY... -> ANY",
        "A struct of names and values in turn",
        |call| call.typed(named_struct(call.exprs())),
    ),
    custom("__member []", "parent ANY, name STRING -> ANY", "Written `struct['name']` or `struct.name`", member),
];

pub(super) fn value_at<'a>(entries: &'a [Value<'a>], key: &Value) -> Option<&'a Value<'a>> {
    entries.iter().find(|entry| entry.item(0) == key).map(|entry| entry.item(1))
}

pub(super) fn members<'a>(structs: &'a [Value<'a>], place: usize) -> Value<'a> {
    Value::list(structs.iter().map(|parent| parent.item(place)))
}

pub(super) fn map_from<'a>(entries: Vec<Value<'a>>, map: &DataType) -> Outcome<'a> {
    let mut seen = BTreeSet::new();
    if let Some(key) = entries.iter().map(|entry| entry.item(0)).find(|key| key.is_null() || !seen.insert(*key)) {
        let key = text_of(key, entry_of(map).map_or(&STRING, |(key, _)| key))?;
        return Err(format!("a map cannot have a null key, or one twice, as it would have {key}").into());
    }
    Ok(Value::List(entries))
}

fn map(mut call: Call) -> SqlResult<Arg> {
    let every_other = |first| widest(call.args.iter().skip(first).step_by(2).map(|argument| &argument.of));
    let (Some(key), Some(value), 0) = (every_other(0), every_other(1), call.args.len() % 2) else {
        return Err(call.misused());
    };
    let typed = call.args.into_iter().zip([&key, &value].into_iter().cycle()).map(|(argument, of)| argument.to(of));
    call.args = typed.collect::<SqlResult<_>>()?;
    let body = Body::Lenient(|row| {
        map_from(Vec::from_iter(row.all()).chunks(2).map(|entry| Value::list(entry.to_vec())).collect(), row.result)
    });
    call.kernel(map_of(key, value), body)
}

/// A struct's member, that of each struct in an array, or a map's value.
fn member(mut call: Call) -> SqlResult<Arg> {
    let parent = call.args[0].clone();
    if entry_of(&parent.of).is_some() {
        return call.call("element_at", call.args.clone());
    }
    let name = call.constant_text(1)?;
    let members = members_of(item_of(&parent.of).unwrap_or(&parent.of)).cloned().unwrap_or_default();
    let place = members
        .find(&name)
        .map(|(place, _)| place)
        .or_else(|| members.iter().position(|of| of.name().to_lowercase() == name.to_lowercase()));
    let Some(place) = place else {
        let reason = format!("a value of the type {} has no member {name}", crate::lower::types::type_name(&parent.of));
        return Err(refusal(&name, reason, "name a member of a struct; from_json makes one of text"));
    };
    if item_of(&parent.of).is_none() {
        return call.typed(get_field(parent.expr, members[place].name().as_str()));
    }
    call.args[1] = Arg::literal(place as i32);
    call.kernel(array_of(members[place].data_type().clone()), Body::Strict(of_each))
}

fn of_each(row: Row) -> Outcome {
    Ok(members(row.items(0), row.int(1) as usize))
}
