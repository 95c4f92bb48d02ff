//! Functions of arrays.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;

use super::time::shifts::shifted;
use super::{Function, custom, lenient, strict, trying, within_limit};
use crate::SqlResult;
use crate::lower::kernel::{Body, Fault, Outcome, Row};
use crate::lower::types::{DAY, DAYS, MONTHS, array_of, is_date_or_timestamp, is_interval, item_of, struct_of, widest};
use crate::lower::value::Value;
use crate::lower::{Arg, Call};

const SAME: &str = "array ARRAY<T> -> ARRAY<T>";
const WITH_ITEM: &str = "array ARRAY<T>, item T -> ARRAY<T>";
const OF_TWO: &str = "one ARRAY<T>, other ARRAY<T> -> ARRAY<T>";
const AT: &str = "array ARRAY<T>, place INT -> T";

pub(super) const FUNCTIONS: &[Function] = &[
    lenient("array", "item T... -> ARRAY<T>", "An array of these", |row| Ok(Value::list(row.all()))),
    strict("size cardinality array_size", "array ARRAY<T> -> INT", "How many items", |row| {
        Ok(row.items(0).len().into())
    }),
    strict("[]", AT, "Written `array[place]`, from 0. It fails past the end", |row| {
        item_at(row, usize::try_from(row.int(1)).ok())
    }),
    strict("get", AT, "An item, from 0, or null past the end", |row| Ok(row.at(0).item(row.int(1) as usize).into())),
    strict("element_at", AT, "An item, from 1, or from the end if negative", element_at),
    trying("try_element_at", AT, element_at),
    strict("array_contains", "array ARRAY<T>, item T -> BOOLEAN", "Whether it has the item", |row| {
        Ok(found(row.items(0).contains(row.at(1)), row.items(0)))
    }),
    strict("array_position", "array ARRAY<T>, item T -> BIGINT", "Its first place, from 1, or else 0", |row| {
        Ok(row.items(0).iter().position(|item| item == row.at(1)).map_or(0, |place| place + 1).into())
    }),
    strict("arrays_overlap", "one ARRAY<T>, other ARRAY<T> -> BOOLEAN", "Whether they share an item", |row| {
        let (one, other) = (row.items(0), BTreeSet::from_iter(row.items(1)));
        let is_found = present(one).any(|item| other.contains(item));
        let is_known = is_found
            || one.is_empty()
            || other.is_empty()
            || !(one.contains(&Value::Null) || other.contains(&Value::Null));
        Ok(is_known.then_some(is_found).into())
    }),
    strict("array_max", "array ARRAY<T> -> T", "The greatest item", |row| Ok(present(row.items(0)).max().into())),
    strict("array_min", "array ARRAY<T> -> T", "The least item", |row| Ok(present(row.items(0)).min().into())),
    strict(
        "array_join",
        "array ARRAY<STRING>, separator STRING, null STRING? -> STRING",
        "Its items as one text",
        |row| {
            let texts = row.items(0).iter().filter_map(|item| if item.is_null() { row.get(2) } else { Some(item) });
            Ok(Vec::from_iter(texts.map(Value::text)).join(row.text(1)).into())
        },
    ),
    lenient("array_append", WITH_ITEM, "With one more at the end", |row| {
        Ok(unless_null(row, row.items(0).iter().chain([row.at(1)])))
    }),
    lenient("array_prepend", WITH_ITEM, "With one more at the start", |row| {
        Ok(unless_null(row, [row.at(1)].into_iter().chain(row.items(0))))
    }),
    lenient(
        "array_insert",
        "array ARRAY<T>, place INT, item T -> ARRAY<T>",
        "With one more at a place, from 1",
        inserted,
    ),
    strict("array_remove", WITH_ITEM, "Without that item", |row| {
        Ok(Value::list(row.items(0).iter().filter(|item| *item != row.at(1))))
    }),
    strict("array_compact", SAME, "Without nulls", |row| Ok(Value::list(present(row.items(0))))),
    strict("array_distinct", SAME, "With each item once", |row| Ok(distinct(row.items(0).iter()))),
    strict("array_union", OF_TWO, "The items of either, once", |row| {
        Ok(distinct(row.items(0).iter().chain(row.items(1))))
    }),
    strict("array_intersect", OF_TWO, "The items of both, once", |row| shared(row, true)),
    strict("array_except", OF_TWO, "The items of only the first, once", |row| shared(row, false)),
    lenient("array_repeat", "item T, times INT -> ARRAY<T>", "The item so many times", |row| {
        let times = within_limit(row.int(1))?;
        within_limit((times * (row.bytes(0).len() + row.items(0).len())) as i64)?;
        Ok((!row.at(1).is_null()).then(|| Value::list(std::iter::repeat_n(row.at(0), times))).into())
    }),
    strict("reverse", SAME, "Backwards", |row| Ok(Value::list(row.items(0).iter().rev()))),
    strict("sort_array", "array ARRAY<T>, ascending BOOLEAN? -> ARRAY<T>", "In order, with nulls least", |row| {
        let mut items = row.items(0).to_vec();
        items.sort_by(|one, other| if row.get(1).is_none_or(Value::is_true) { one.cmp(other) } else { other.cmp(one) });
        Ok(Value::List(items))
    }),
    strict("array_sort", SAME, "In order, with nulls last", |row| {
        let mut items = row.items(0).to_vec();
        items.sort_by(|one, other| (one.is_null(), one).cmp(&(other.is_null(), other)));
        Ok(Value::List(items))
    }),
    strict(
        "slice",
        "array ARRAY<T>, start INT, length INT -> ARRAY<T>",
        "A part, from 1, or from the end if negative",
        |row| {
            let length =
                usize::try_from(row.int(2)).map_err(|_| format!("a slice cannot have the length {}", row.int(2)))?;
            let start = place_from_one(row.int(1), row.items(0).len())?;
            Ok(Value::list(row.items(0).iter().skip(start.unwrap_or(usize::MAX)).take(length)))
        },
    ),
    strict("flatten", "arrays ARRAY<ARRAY<T>> -> ARRAY<T>", "The items of all of them", |row| {
        Ok((!row.items(0).contains(&Value::Null))
            .then(|| Value::list(row.items(0).iter().flat_map(Value::items)))
            .into())
    }),
    custom("arrays_zip", "array ANY, more ANY... -> ANY", "Structs of the items at each place", zipped),
    custom(
        "sequence",
        "first ANY, last ANY, step ANY? -> ANY",
        "The integers, dates or times from one to another",
        sequence,
    ),
];

fn present<'a>(items: &'a [Value<'a>]) -> impl Iterator<Item = &'a Value<'a>> {
    items.iter().filter(|item| !item.is_null())
}

/// What is not found among nulls is unknown.
pub(super) fn found<'a>(is_found: bool, items: &[Value]) -> Value<'a> {
    (is_found || !items.iter().any(Value::is_null)).then_some(is_found).into()
}

fn unless_null<'a>(row: Row<'a>, items: impl Iterator<Item = &'a Value<'a>>) -> Value<'a> {
    (!row.at(0).is_null()).then(|| Value::list(items)).into()
}

/// Absent past either end.
pub(super) fn place_from_one(place: i64, length: usize) -> Result<Option<usize>, Fault> {
    match place {
        0 => Err(Fault::Setting("the first place is 1 here, and not 0".to_owned())),
        1.. => Ok(Some(place as usize - 1).filter(|&place| place < length)),
        _ => Ok(length.checked_sub(-place as usize)),
    }
}

fn item_at(row: Row, place: Option<usize>) -> Outcome {
    let missing = || {
        format!(
            "an array of {} items has none at {}; get and try_element_at give null then",
            row.items(0).len(),
            row.int(1)
        )
    };
    Ok(place.and_then(|place| row.items(0).get(place)).ok_or_else(missing)?.into())
}

fn element_at(row: Row) -> Outcome {
    item_at(row, place_from_one(row.int(1), row.items(0).len())?)
}

fn distinct<'a>(items: impl Iterator<Item = &'a Value<'a>>) -> Value<'a> {
    let mut seen = BTreeSet::new();
    Value::list(items.filter(|item| seen.insert(*item)))
}

fn shared(row: Row, is_wanted: bool) -> Outcome {
    let other = BTreeSet::from_iter(row.items(1));
    Ok(distinct(row.items(0).iter().filter(|item| other.contains(item) == is_wanted)))
}

/// Nulls fill the gap to a place past either end.
fn inserted(row: Row) -> Outcome {
    if row.at(0).is_null() || row.at(1).is_null() {
        return Ok(Value::Null);
    }
    let (mut items, place) = (row.items(0).to_vec(), within_limit(row.int(1).abs())?);
    place_from_one(row.int(1), 0)?;
    let from_its_end = |items: &mut Vec<Value>| (row.int(1) < 0).then(|| items.reverse());
    from_its_end(&mut items);
    items.resize(items.len().max(place - 1), Value::Null);
    items.insert(place - 1, row.at(2).clone());
    from_its_end(&mut items);
    Ok(Value::List(items))
}

/// A member has its column's name, or else its place.
fn zipped(call: Call) -> SqlResult<Arg> {
    let members = call.args.iter().enumerate().map(|(place, array)| {
        Some((
            array.expr.try_as_col().map_or(place.to_string(), |column| column.name.clone()),
            item_of(&array.of)?.clone(),
        ))
    });
    let result = array_of(struct_of(members.collect::<Option<Vec<_>>>().ok_or_else(|| call.misused())?));
    let body = Body::Strict(|row| {
        let longest = row.all().map(|array| array.items().len()).max().unwrap_or(0);
        Ok(Value::list((0..longest).map(|place| Value::list(row.all().map(|array| array.item(place))))))
    });
    call.kernel(result, body)
}

fn sequence(mut call: Call) -> SqlResult<Arg> {
    let step = call.args.get(2).map(|step| step.of.clone()).filter(is_interval);
    let ends = if step.is_some() { 2 } else { call.args.len() };
    let of = widest(call.args[..ends].iter().map(|end| &end.of)).filter(|of| match &step {
        None => of.is_integer() || (is_date_or_timestamp(of) && ends == 2),
        Some(step) => is_date_or_timestamp(of) && (*of != DataType::Date32 || [MONTHS, DAYS].contains(step)),
    });
    let of = of.ok_or_else(|| call.misused())?;
    for end in &mut call.args[..ends] {
        *end = end.clone().to(&of)?;
    }
    let body = Body::Strict(|row| {
        let (unit, default) = match row.types[0] {
            DataType::Date32 => (DAY, DAY),
            DataType::Timestamp(..) => (1, DAY),
            _ => (1, 1),
        };
        let (first, last) = (row.int(0).saturating_mul(unit), row.int(1).saturating_mul(unit));
        let step = row.int_or(2, if first <= last { default } else { -default });
        if first != last && step.signum() != last.cmp(&first) as i64 {
            return Err(
                format!("a sequence from {} in steps of {step} never reaches {}", row.int(0), row.int(1)).into()
            );
        }
        let is_months = row.types.get(2) == Some(&MONTHS);
        let shortest = if is_months { step.saturating_mul(28 * DAY) } else { step };
        let most = within_limit(
            last.abs_diff(first).checked_div(shortest.unsigned_abs()).unwrap_or(0).min(i64::MAX as u64) as i64,
        )?;
        let nth = |count: i64| {
            if is_months {
                shifted(first, step * count, 0).ok()
            } else {
                Some(first.wrapping_add(step.wrapping_mul(count)))
            }
        };
        let items =
            (0..=most as i64).map_while(nth).take_while(|item| (first.min(last)..=first.max(last)).contains(item));
        Ok(Value::list(items.map(|item| item / unit)))
    });
    call.kernel(array_of(of), body)
}
