"""Sinks that a user writes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

S = TypeVar("S", bound=Callable[..., Any])


class OffsetRange(NamedTuple):
    """The offsets of one partition, from `start` and up to but not including `until`."""

    source: str
    topic: str
    partition: int
    start: int
    until: int


@dataclass(frozen=True)
class Lane:
    """One executor's share of one batch."""

    id: str
    """The same on a retry, and never that of another lane."""
    batch: int
    ranges: list[OffsetRange]
    """What the lane read. Empty after a shuffle."""
    options: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Commit:
    batch: int
    ranges: list[OffsetRange]
    marker: str
    """Opaque. `Sink.open` must return it unchanged."""


@dataclass(frozen=True)
class SinkSetup:
    job_name: str
    schema: pa.Schema
    options: dict[str, str] = field(default_factory=dict, repr=False)


class SinkWriter(ABC):
    """Writes one lane, batch after batch. It is made and called on one thread of its own."""

    @abstractmethod
    def write(self, table: pa.Table) -> None:
        """Takes some of the lane's rows, in order."""

    @abstractmethod
    def commit(self, commit: Commit) -> None:
        """Makes the rows since the last commit visible and stores the marker, both or neither, even with no rows."""

    @abstractmethod
    def close(self) -> None:
        """Gives up what has not been committed, which must then never appear."""


class Sink(ABC):
    """A store that can commit rows and a short text together, which makes output exactly-once."""

    def __init__(self, setup: SinkSetup) -> None:
        """Is called in each process when the job is planned, and should do no I/O."""
        self.setup = setup

    def verify(self) -> None:
        """Checks that the store is reachable and fits the query, and writes nothing."""

    def prepare(self) -> None:
        """Creates what is missing. The driver may call it more than once."""

    @abstractmethod
    def open(self, name: str) -> tuple[SinkWriter, str | None]:
        """First shuts out whoever opened this name before, and then reads the last marker committed under it."""


def sink(body: S) -> S:
    """Lets a job write to a function of a table and a `Lane`, at least once, or to a subclass of `Sink`."""
    if inspect.isclass(body):
        if not issubclass(body, Sink):
            raise TypeError(f"the class {body.__name__} must derive from tranche.Sink")
    elif inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
        raise TypeError("a sink must have written its rows when it returns, so it cannot be async or yield")
    else:
        try:
            inspect.signature(body).bind("table", "lane")
        except TypeError:
            raise TypeError("a sink takes two arguments: a table and a lane") from None
    setattr(body, "_tranche", sink)  # noqa: B010
    return body
