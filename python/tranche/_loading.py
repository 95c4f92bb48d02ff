"""Loads a job's file of functions, and adapts what it declares to the engine's calls."""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from tranche._errors import Fenced
from tranche._functions import Function
from tranche._sinks import Commit, Lane, OffsetRange, Sink, SinkSetup, sink

Ranges = list[tuple[str, str, int, int, int]]

# The values of sinks' options, which may be passwords, and the folders of the files that have been loaded.
secrets: set[str] = set()
folders: set[Path] = set()
SHORTEST_SECRET = 6


@functools.lru_cache(maxsize=8)
def load(path: Path, source: bytes) -> tuple[list[Function], list[tuple[str, bool, Callable[..., Any]]]]:
    """The functions, and each sink's name, whether it is transactional, and its adapter."""
    # Under its own name, a worker process of the user's can import it.
    module = ModuleType(f"_tranche_{path.stem}" if path.stem in {*sys.modules, *sys.stdlib_module_names} else path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    folders.add(path.parent)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    exec(compile(source, path, "exec"), module.__dict__)  # noqa: S102
    functions: dict[str, Function] = {}
    sinks: list[tuple[str, bool, Callable[..., Any]]] = []
    for name, value in vars(module).items():
        declared = inspect.getattr_static(value, "_tranche", None)
        # `value` is not the declared body if a further decorator wraps that.
        if (
            isinstance(declared, Function)
            and functions.setdefault(declared.name, replace(declared, body=value)).body is not value
        ):
            raise ValueError(f"two functions are named {declared.name}")
        if declared is sink:
            is_class = inspect.isclass(value)
            sinks.append((name, is_class, functools.partial(SinkAdapter if is_class else write_lane, value)))
    return list(functions.values()), sinks


@contextmanager
def forgetting() -> Iterator[None]:
    """Afterwards, the next job loads its own files afresh, even if they have the same names."""
    paths, known = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - known:
            file = Path(getattr(sys.modules[name], "__file__", None) or "/")
            if folders & set(file.parents) and "site-packages" not in file.parts and not name.startswith("tranche"):
                del sys.modules[name]
        sys.path[:] = paths
        load.cache_clear()


def described(error: BaseException) -> str:
    """The exception on the first line, and then its traceback through the user's code."""
    report = traceback.TracebackException.from_exception(error)
    machinery = (str(Path(__file__).parent), str(Path(inspect.getfile(ThreadPoolExecutor)).parent))
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
    headline, whole = f"{type(error).__name__}: {error}", "".join(report.format()).rstrip()
    text = headline if whole == headline else f"{headline}\n{whole}"
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= SHORTEST_SECRET else text
    return text


def finished(call: Callable[..., Any], *arguments: Any) -> None:
    """Calls a sink, which must have done its work when it returns."""
    result = call(*arguments)
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("a sink cannot be async or yield; call asyncio.run inside a plain function")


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
    secrets.update(options.values())
    try:
        finished(body, plain(table), Lane(lane, batch, list(map(OffsetRange._make, ranges)), options))
    except Fenced as error:
        raise RuntimeError("only a SinkWriter can be shut out") from error


class SinkAdapter:
    def __init__(self, kind: type[Sink], job_name: str, schema: pa.Schema, options: dict[str, str]) -> None:
        secrets.update(options.values())
        self.sink = kind(SinkSetup(job_name, plain_schema(schema), options))
        self.verify = functools.partial(finished, self.sink.verify)
        self.prepare = functools.partial(finished, self.sink.prepare)

    def open(self, name: str) -> tuple["WriterAdapter", str | None]:
        writer = WriterAdapter(self.sink, name)
        return writer, writer.marker


class WriterAdapter:
    """Keeps a writer on one thread, as the connections of sqlite3 and others need."""

    def __init__(self, store: Sink, name: str) -> None:
        self.thread = ThreadPoolExecutor(1, "writer")
        self.writer, self.marker = self.thread.submit(store.open, name).result()

    def write(self, table: pa.Table) -> None:
        self.thread.submit(finished, self.writer.write, plain(table)).result()

    def commit(self, batch: int, ranges: Ranges, marker: str) -> None:
        self.thread.submit(
            finished, self.writer.commit, Commit(batch, list(map(OffsetRange._make, ranges)), marker)
        ).result()

    def close(self) -> None:
        self.thread.submit(self.writer.close)
        self.thread.shutdown(wait=False)
