"""Functions that SQL calls."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Function:
    """The engine reads these fields."""

    body: Callable[..., Any]
    name: str
    returns: str
    version: str
    deterministic: bool
    rows: bool
    polars: bool
    least_arguments: int
    most_arguments: int | None

    def call(self, arrays: list[pa.Array], length: int, returns: pa.DataType) -> pa.Array:
        if self.rows:
            columns = [array.to_pylist(maps_as_pydicts="lossy") for array in arrays]
            result = list(map(self.body, *columns)) if columns else [self.body() for _ in range(length)]
        elif self.polars:
            import polars

            result = self.body(*map(polars.Series, arrays))
        else:
            result = self.body(*arrays)
        try:
            array = as_array(result, returns)
        except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
            raise TypeError(f"the result does not fit the type {self.returns}: {error}") from None
        if len(array) != length:
            raise ValueError(f"the result has {len(array)} values for {length} rows")
        return array


def function(
    *,
    returns: str,
    rows: bool = False,
    polars: bool = False,
    deterministic: bool = False,
    version: str | int = 1,
    name: str | None = None,
) -> Callable[[F], F]:
    """Lets SQL call a function, which stays as it is for Python.

    It takes a pyarrow array for each argument and gives one of the type `returns`. With `polars` those are Series, and
    with `rows` plain values. Only a `deterministic` one may stand before a shuffle. Raise its `version` when its
    results change.
    """

    def declare(body: F) -> F:
        parameters = inspect.signature(body).parameters.values()
        positional = [of for of in parameters if of.kind in (of.POSITIONAL_ONLY, of.POSITIONAL_OR_KEYWORD)]
        least = sum(of.default is of.empty for of in positional)
        most = None if any(of.kind == of.VAR_POSITIONAL for of in parameters) else len(positional)
        if inspect.iscoroutinefunction(body):
            raise TypeError("SQL cannot await a function; call asyncio.run inside a plain one")
        if rows and polars:
            raise TypeError("a function takes rows or Polars Series, and not both")
        if not rows and most == 0:
            raise TypeError("a function of no arrays cannot tell how many rows there are; set rows=True")
        least = least if rows else max(least, 1)
        called = (name or body.__name__).lower()
        declared = Function(body, called, returns, str(version), deterministic, rows, polars, least, most)
        body.__dict__["_tranche"] = declared
        return body

    return declare


def as_array(values: Any, wanted: pa.DataType) -> pa.Array:
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "__arrow_c_array__"):
        values = pa.chunked_array(values)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    elif isinstance(values, list | tuple):
        if pa.types.is_nested(wanted) or pa.types.is_integer(wanted):
            check_all(values, wanted)
        values = pa.array(values, wanted)
    elif isinstance(values, str | bytes | Mapping | pa.Scalar) or not hasattr(values, "__len__"):
        raise TypeError(f"it is one {type(values).__name__}, and not an array; for a value a row, set rows=True")
    elif not isinstance(values, pa.Array):
        values = pa.array(values)
    check_members(values.type, wanted)
    return values if values.type == wanted else values.cast(wanted)


def check_all(values: Any, wanted: pa.DataType) -> None:
    """pyarrow would drop a fraction or a misspelt key, and take text for a list of its letters."""
    kinds = set(map(type, values))
    if pa.types.is_integer(wanted):
        if any(issubclass(kind, float) for kind in kinds) and any(isinstance(of, float) and of % 1 for of in values):
            raise ValueError("a number is not whole")
    elif pa.types.is_struct(wanted):
        records = [value for value in values if isinstance(value, Mapping)]
        if unknown := {key for record in records for key in record} - {member.name for member in wanted}:
            raise ValueError(f"there is no member {unknown.pop()!r}")
        for member in wanted:
            check_all([record.get(member.name) for record in records], member.type)
    elif pa.types.is_map(wanted):
        check_all([item for value in values if value for item in dict(value).values()], wanted.item_type)
    elif pa.types.is_list(wanted):
        if kinds & {str, bytes, dict}:
            raise TypeError("a value is not a list")
        check_all([item for value in values if value is not None for item in value], wanted.value_type)


def check_members(found: pa.DataType, wanted: pa.DataType) -> None:
    """A cast would fill a missing member with nulls."""
    if pa.types.is_struct(found) and pa.types.is_struct(wanted):
        names = [member.name for member in found]
        if sorted(names) != sorted(member.name for member in wanted):
            raise ValueError(f"its members are {', '.join(names)}")
        for member in wanted:
            check_members(found.field(member.name).type, member.type)
    elif hasattr(found, "value_field") and hasattr(wanted, "value_field"):
        check_members(found.value_type, wanted.value_type)
