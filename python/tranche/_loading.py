"""Loads a job's file of functions, and adapts what it declares to the engine's calls."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from tranche._functions import Function
from tranche._sinks import Commit, Lane, OffsetRange, Sink, SinkSetup, sink

Ranges = list[tuple[str, str, int, int, int]]


@functools.lru_cache(maxsize=8)
def load(path: Path, source: bytes) -> tuple[list[Function], list[tuple[str, bool, Callable[..., Any]]]]:
    """The functions, and each sink's name, whether it is transactional, and its adapter."""
    module = ModuleType(f"_tranche_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    exec(compile(source, path, "exec"), module.__dict__)  # noqa: S102
    functions: dict[str, Function] = {}
    sinks: list[tuple[str, bool, Callable[..., Any]]] = []
    for name, value in vars(module).items():
        declared = inspect.getattr_static(value, "_tranche", None)
        if isinstance(declared, Function) and functions.setdefault(declared.name, declared) is not declared:
            raise ValueError(f"two functions are named {declared.name}")
        if declared is sink:
            is_class = inspect.isclass(value)
            sinks.append((name, is_class, functools.partial(SinkAdapter if is_class else write_lane, value)))
    return list(functions.values()), sinks


def described(error: BaseException) -> str:
    """The exception on the first line, and then its traceback through the user's code."""
    report = traceback.TracebackException.from_exception(error)
    machinery = (str(Path(__file__).parent), str(Path(inspect.getfile(ThreadPoolExecutor)).parent))
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
    headline, whole = f"{type(error).__name__}: {error}", "".join(report.format()).rstrip()
    return headline if whole == headline else f"{headline}\n{whole}"


def without_views(of: pa.DataType) -> pa.DataType:
    """Few of pyarrow's functions, and few libraries, take text that is held as views."""
    if pa.types.is_struct(of):
        return pa.struct([member.with_type(without_views(member.type)) for member in of])
    if pa.types.is_map(of):
        return pa.map_(without_views(of.key_type), without_views(of.item_type))
    if pa.types.is_list(of):
        return pa.list_(without_views(of.value_type))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(of, of)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(column.name, without_views(column.type)) for column in schema])


def plain(table: pa.Table) -> pa.Table:
    return table.cast(plain_schema(table.schema))


def write_lane(body: Any, table: pa.Table, lane: str, batch: int, ranges: Ranges, options: dict[str, str]) -> None:
    body(plain(table), Lane(lane, batch, list(map(OffsetRange._make, ranges)), options))


class SinkAdapter:
    def __init__(self, kind: type[Sink], job_name: str, schema: pa.Schema, options: dict[str, str]) -> None:
        self.sink = kind(SinkSetup(job_name, plain_schema(schema), options))
        self.verify, self.prepare = self.sink.verify, self.sink.prepare

    def open(self, name: str) -> tuple["WriterAdapter", str | None]:
        writer = WriterAdapter(self.sink, name)
        return writer, writer.marker


class WriterAdapter:
    """Keeps a writer on one thread, as the connections of sqlite3 and others need."""

    def __init__(self, store: Sink, name: str) -> None:
        self.thread = ThreadPoolExecutor(1, "writer")
        self.writer, self.marker = self.thread.submit(store.open, name).result()

    def write(self, table: pa.Table) -> None:
        self.thread.submit(self.writer.write, plain(table)).result()

    def commit(self, batch: int, ranges: Ranges, marker: str) -> None:
        self.thread.submit(self.writer.commit, Commit(batch, list(map(OffsetRange._make, ranges)), marker)).result()

    def close(self) -> None:
        self.thread.submit(self.writer.close)
        self.thread.shutdown(wait=False)
