"""A function's result as an array of the declared type. By itself pyarrow would drop, cut or invent much in silence."""

import datetime
import numbers
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

GREATEST_REAL = 3.4028235e38

# A cast stays within one of these.
FAMILIES: list[Callable[[pa.DataType], bool]] = [
    lambda of: types.is_integer(of) or types.is_floating(of) or types.is_decimal(of),
    lambda of: types.is_string(of) or types.is_large_string(of) or types.is_string_view(of),
    lambda of: types.is_binary(of) or types.is_large_binary(of) or types.is_binary_view(of),
    lambda of: types.is_list(of) or types.is_large_list(of) or types.is_fixed_size_list(of) or types.is_map(of),
    types.is_boolean,
    types.is_date,
    types.is_time,
    types.is_timestamp,
    types.is_struct,
]


def as_array(values: Any, wanted: pa.DataType) -> pa.Array:
    if getattr(values, "ndim", 1) > 1 and hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, list | tuple):
        check_values(values, wanted)
        return pa.array(values, wanted)
    if isinstance(values, str | bytes | Mapping | pa.Scalar) or not hasattr(values, "__len__"):
        raise TypeError(f"it is one {type(values).__name__}, and not an array; for a value a row, set rows=True")
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "__arrow_c_array__"):
        values = pa.chunked_array(values)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    elif not isinstance(values, pa.Array):
        values = pa.array(values)
    if types.is_dictionary(values.type):
        values = as_array(values.dictionary, wanted).take(values.indices)
    if values.type == wanted:
        return values
    check_type(values.type, wanted)
    if (types.is_float32(wanted) or types.is_integer(wanted)) and types.is_float64(values.type):
        check_values(list(pc.min_max(values.filter(pc.is_finite(values))).as_py().values()), wanted)
    return values.cast(wanted)


def check_values(values: Sequence[Any], wanted: pa.DataType) -> None:
    kinds = set(map(type, values)) - {type(None)}

    def require(test: Callable[[Any], bool], what: str) -> None:
        for value in values:
            if value is not None and not test(value):
                raise ValueError(f"a value of the class {type(value).__name__} is not {what}")

    if types.is_integer(wanted) and kinds - {int}:
        require(lambda value: isinstance(value, numbers.Real | Decimal) and value % 1 == 0, "a whole number")
        require(lambda value: not isinstance(value, float) or abs(value) < 2**53, "exact at this size")
    elif types.is_float32(wanted):
        require(lambda value: not GREATEST_REAL < abs(value) < float("inf"), "in range")
    elif types.is_timestamp(wanted) and kinds - {datetime.datetime}:
        require(lambda value: not isinstance(value, numbers.Number), "a datetime")
    elif types.is_date(wanted) and kinds - {datetime.date}:
        require(lambda value: not isinstance(value, numbers.Number | datetime.datetime), "a date")
    elif types.is_time(wanted):
        require(lambda value: isinstance(value, datetime.time) and value.tzinfo is None, "a time with no zone")
    elif types.is_struct(wanted):
        require(lambda value: isinstance(value, Mapping | tuple), "a dict or a tuple")
        names = [member.name for member in wanted]
        records = [
            of if isinstance(of, Mapping) else dict(zip(names, of, strict=True)) for of in values if of is not None
        ]
        if unknown := {key for record in records for key in record} - set(names):
            raise ValueError(f"there is no member {unknown.pop()!r}")
        for member in wanted:
            check_values([record.get(member.name) for record in records], member.type)
    elif types.is_map(wanted):
        entries = [dict(value) for value in values if value is not None]
        check_values([key for entry in entries for key in entry], wanted.key_type)
        check_values([item for entry in entries for item in entry.values()], wanted.item_type)
    elif types.is_list(wanted):
        require(lambda value: not isinstance(value, str | bytes | Mapping) and hasattr(value, "__len__"), "a list")
        check_values([item for value in values if value is not None for item in value], wanted.value_type)


def check_type(found: pa.DataType, wanted: pa.DataType) -> None:
    found = found.value_type if types.is_dictionary(found) else found
    if types.is_null(found):
        return
    if not any(is_member(found) and is_member(wanted) for is_member in FAMILIES):
        raise TypeError(f"it has {found}")
    if types.is_struct(wanted):
        names = [member.name for member in found]
        if sorted(names) != sorted(member.name for member in wanted):
            raise ValueError(f"its members are {', '.join(names)}")
        for member in wanted:
            check_type(found.field(member.name).type, member.type)
    elif types.is_nested(wanted):
        check_type(found.field(0).type, wanted.field(0).type)
