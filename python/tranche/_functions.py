"""Functions that SQL calls."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from tranche._results import as_array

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
            if len(result) < length:
                raise RuntimeError("the function raised StopIteration")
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
    returns: str,
    *,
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
    if not isinstance(returns, str):
        raise TypeError('name the type of the result as SQL does, as in @tranche.function(returns="TEXT")')

    def declare(body: F) -> F:
        parameters = inspect.signature(body).parameters.values()
        positional = [of for of in parameters if of.kind in (of.POSITIONAL_ONLY, of.POSITIONAL_OR_KEYWORD)]
        least = sum(of.default is of.empty for of in positional)
        most = None if any(of.kind == of.VAR_POSITIONAL for of in parameters) else len(positional)
        if inspect.ismethod(body):
            raise TypeError("a method cannot be declared; call it from a function")
        if inspect.iscoroutinefunction(body):
            raise TypeError("SQL cannot await a function; call asyncio.run inside a plain one")
        if rows and polars:
            raise TypeError("a function takes rows or Polars Series, and not both")
        if not rows and most == 0:
            raise TypeError("a function of no arrays cannot tell how many rows there are; set rows=True")
        least = least if rows else max(least, 1)
        called = (name or body.__name__).lower()
        if called == "<lambda>":
            raise TypeError("a lambda has no name for SQL to call; set name=")
        declared = Function(body, called, returns, str(version), deterministic, rows, polars, least, most)
        body.__dict__["_tranche"] = declared
        return body

    return declare
