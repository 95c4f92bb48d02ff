"""Testing and running a job from Python."""

import base64
import datetime
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from tranche._command import CHILD_COMMAND
from tranche._errors import JobError
from tranche._loading import forgetting, plain

Records: TypeAlias = os.PathLike[str] | str | pa.Table | Iterable[Mapping[str, Any] | str]


def test(
    job: os.PathLike[str] | str,
    inputs: Mapping[str, Records] | None = None,
    /,
    *,
    output: str | None = None,
    batch_rows: int | None = None,
    now: datetime.datetime | None = None,
    **named_inputs: Records,
) -> pa.Table:
    """Runs a job in this process, as `tranche test` does, and gives the rows of its only output, or of `output`.

    Each source or table is named by a keyword, or in `inputs`. Its records are a file's path, a table, or a list of
    dicts or of lines.
    """
    from tranche import _engine

    flags = {"output": output, "batch-rows": batch_rows, "now": now and now.isoformat()}
    words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    with tempfile.TemporaryDirectory() as folder, forgetting():
        for place, (name, records) in enumerate({**(inputs or {}), **named_inputs}.items()):
            if not isinstance(records, os.PathLike | str):
                path = Path(folder, f"{name if name.isidentifier() else place}.jsonl")
                path.write_text("".join(f"{line}\n" for line in lines(records)), "utf-8")
                records = path
            words.append(f"--input={name}={os.fspath(records)}")
        outputs = dict(_engine.test([*words, "--", os.fspath(job)]))
    if len(outputs) > 1:
        raise JobError(f"the job has several outputs; set output to one of: {', '.join(outputs)}", 2)
    return plain(outputs.popitem()[1])


# pytest would otherwise collect it wherever it is imported.
test.__dict__["__test__"] = False


def lines(records: Any) -> Iterator[str]:
    if isinstance(records, Mapping):
        raise TypeError("records are a list of dicts, and not one dict")
    if hasattr(records, "__arrow_c_stream__"):
        records = pa.table(records).to_pylist(maps_as_pydicts="strict")
    for record in records:
        if not isinstance(record, str):
            yield as_json(record)
        else:
            is_one_line = record.strip() and len(record.splitlines()) == 1
            yield record if is_one_line else as_json({"_value": record})


def as_json(value: Any) -> str:
    """A Decimal keeps its digits, which `json` has no way to do."""
    match value:
        case Mapping():
            return "{" + ",".join(f"{json.dumps(str(key))}:{as_json(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ",".join(map(as_json, value)) + "]"
        case Decimal():
            return str(value)
        case datetime.date() | datetime.time():
            return json.dumps(value.isoformat())
        case bytes():
            return json.dumps(base64.b64encode(value).decode())
        case _ if hasattr(value, "tolist"):
            return as_json(value.tolist())
    return json.dumps(value)


def run(job: os.PathLike[str] | str, *flags: str, until_caught_up: bool = False, drain: bool = False) -> None:
    """Runs a job as `tranche run` does, with any of its `flags`, and raises `JobError` if it fails.

    Ctrl-C lets the batch commit, and then raises `KeyboardInterrupt`. A second one stops the job at once.
    """
    words = [
        *CHILD_COMMAND,
        "run",
        *flags,
        *["--until-caught-up"] * until_caught_up,
        *["--drain"] * drain,
        "--",
        os.fspath(job),
    ]
    last_lines: deque[str] = deque(maxlen=200)
    interruptions = 0
    # In a group of its own it gets Ctrl-C once, from here, in a notebook as in a terminal. It ends if we do.
    process = subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, errors="replace", start_new_session=True
    )

    def copy_log() -> None:
        for line in process.stderr or ():
            last_lines.append(line)
            sys.stderr.write(line)

    # A process that the job's file has started may keep the pipe open.
    (copier := threading.Thread(target=copy_log, daemon=True)).start()
    while process.returncode is None:
        try:
            process.wait()
        except KeyboardInterrupt:
            interruptions += 1
            process.send_signal(signal.SIGINT)
    copier.join(timeout=1)
    if interruptions:
        raise KeyboardInterrupt
    if process.returncode:
        _, found, error = "".join(["\n", *last_lines]).rpartition("\nerror: ")
        raise JobError(
            error.strip() if found else f"the job ended with status {process.returncode}", process.returncode
        )
