"""The broker's part of a batch: the ListOffsets and Fetch requests that any reader needs, with no other work.

Clients fetch ahead on threads of their own, so the requests are written out here. Only the wait for an answer is timed.
"""

import contextlib
import io
import socket
import statistics
import struct
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from engine import SLOTS

# An API's key and version.
FETCH, LIST_OFFSETS = (1, 4), (2, 2)
CONSUMER, READ_COMMITTED, LATEST = -1, 1, -1
FETCH_BYTES = 4 << 20


def request(api: tuple[int, int], head: bytes, topic: str, partitions: Sequence[bytes]) -> bytes:
    name = topic.encode()
    body = struct.pack(">hhih", *api, 0, -1) + head
    body += struct.pack(f">ih{len(name)}si", 1, len(name), name, len(partitions)) + b"".join(partitions)
    return struct.pack(">i", len(body)) + body


def exchange(connection: socket.socket, message: bytes) -> io.BytesIO:
    connection.sendall(message)
    with connection.makefile("rb") as stream:
        return io.BytesIO(stream.read(int.from_bytes(stream.read(4))))


def take(answer: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, answer.read(struct.calcsize(layout)))


def partition_answers(answer: io.BytesIO) -> Iterable[int]:
    """Steps to each partition's own fields, which the caller must read."""
    *_, name_length = take(answer, ">iiih")
    for _ in range(take(answer, f">{name_length}xi")[0]):
        partition, error = take(answer, ">ih")
        if error:
            raise RuntimeError(f"the broker answered error {error} for partition {partition}")
        yield partition


def list_offsets(connection: socket.socket, topic: str, partitions: int) -> tuple[float, dict[int, int]]:
    asked = [struct.pack(">iq", partition, LATEST) for partition in range(partitions)]
    message = request(LIST_OFFSETS, struct.pack(">ib", CONSUMER, READ_COMMITTED), topic, asked)
    began = time.monotonic()
    answer = exchange(connection, message)
    seconds = time.monotonic() - began
    return seconds, {partition: take(answer, ">qq")[1] for partition in partition_answers(answer)}


def fetch(pool: ThreadPoolExecutor, connections: list[socket.socket], topic: str, offsets: dict[int, int]) -> float:
    """One request for each slot, all at once."""
    head = struct.pack(">iiiib", CONSUMER, 0, 0, FETCH_BYTES, READ_COMMITTED)
    asked = [struct.pack(">iqi", partition, offset, FETCH_BYTES) for partition, offset in offsets.items()]
    messages = [request(FETCH, head, topic, asked[slot::SLOTS]) for slot in range(SLOTS)]
    began = time.monotonic()
    answers = list(pool.map(exchange, connections, messages))
    seconds = time.monotonic() - began
    for answer in answers:
        for partition in partition_answers(answer):
            *_, aborted = take(answer, ">qqi")
            [size] = take(answer, f">{16 * max(0, aborted)}xi")
            if not answer.read(max(0, size)):
                raise RuntimeError(f"a fetch got no records of partition {partition}")
    return seconds


def follow(bootstrap: str, topic: str, partitions: int, batches: int, interval_s: float) -> dict[str, float]:
    """Reads what is new at each interval. Returns the median times of the later half of the batches."""
    host, port = bootstrap.split(":")
    times: list[tuple[float, float]] = []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(SLOTS) as pool:
        connections = [stack.enter_context(socket.create_connection((host, int(port)), 30)) for _ in range(SLOTS)]
        _, starts = list_offsets(connections[0], topic, partitions)
        deadline = time.monotonic() + 10 * batches * interval_s
        while len(times) < batches:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{topic} gets no input")
            time.sleep(interval_s - time.monotonic() % interval_s)
            listing_s, ends = list_offsets(connections[0], topic, partitions)
            behind = {partition: start for partition, start in starts.items() if start < ends[partition]}
            if len(behind) >= SLOTS:
                times.append((listing_s, fetch(pool, connections, topic, behind)))
                starts = ends
    listing_s, fetching_s = map(statistics.median, zip(*times[batches // 2 :], strict=True))
    return {"bare_fetch_ms": fetching_s * 1000, "bare_offsets_ms": listing_s * 1000}
