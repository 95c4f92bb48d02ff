"""Starts an engine's processes, accounts for their CPU time and memory, and ends them."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
from results import DISTURBED_CORES

ATTEMPTS = 3


class Processes:
    """Each command leads a process group, so that whatever it starts ends with it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def start(self, *command: object, **environment: str) -> int:
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self.started.append(process)
        return process.pid

    def tree(self) -> list[psutil.Process]:
        roots = [psutil.Process(process.pid) for process in self.started]
        return [member for root in roots for member in (root, *root.children(recursive=True))]

    def all_ended(self) -> bool:
        return all(psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE for process in self.started)

    def cpu_seconds(self) -> float:
        total = 0.0
        for member in self.tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
        return total

    def peak_bytes(self) -> int:
        """The sum of each living process's greatest resident size."""
        statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in self.tree())
        return 1024 * sum(int(peak) for status in statuses for peak in re.findall(r"VmHWM:\s*(\d+)", status))

    def wait(
        self, limit_s: float, has_workers: bool = False, watch: Callable[[], None] = lambda: None
    ) -> tuple[float, int]:
        """Waits for the only command. Returns its CPU seconds, children included, and its peak resident bytes.

        The kernel adds a child's time to its parent's only if the parent waits for it, and nothing waits for PySpark's
        workers. So with `has_workers` the whole tree is also read as it runs. `watch` is called a hundred times a second.
        """
        [process] = self.started
        deadline = time.monotonic() + limit_s
        peak_kb, tree_cpu_s, tree_bytes, next_look = 0, 0.0, 0, 0.0
        while time.monotonic() < deadline:
            # Not `ru_maxrss`: a child's starts from the peak of its parent.
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_kb = int(found[1])
            if has_workers and time.monotonic() >= next_look:
                next_look = time.monotonic() + 0.1
                tree_cpu_s = max(tree_cpu_s, self.cpu_seconds())
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    tree_bytes = max(tree_bytes, self.peak_bytes())
            watch()
            pid, status, usage = os.wait4(process.pid, os.WNOHANG)
            if pid and status:
                raise self.failure(f"exit status {os.waitstatus_to_exitcode(status)}")
            if pid:
                return max(usage.ru_utime + usage.ru_stime, tree_cpu_s), max(peak_kb * 1024, tree_bytes)
            time.sleep(0.01)
        raise self.failure(f"still running after {limit_s} s")

    def failure(self, reason: str) -> RuntimeError:
        return RuntimeError(f"{reason}\n{(self.folder / 'log').read_text(errors='replace')[-4000:]}")


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float
    broker_cpu_s: float
    other_cores: float


class Meter:
    """Splits the machine's busy time into the engine's, the broker's, our own and everyone else's.

    Other servers that the job needs count with the broker.
    """

    def __init__(self, *server_pids: int) -> None:
        self.servers = [psutil.Process(pid) for pid in server_pids]
        self.before = self._clocks()

    def _clocks(self) -> list[float]:
        machine = psutil.cpu_times()
        wall = time.monotonic()
        busy = wall * (psutil.cpu_count() or 1) - machine.idle - machine.iowait
        return [wall, busy, sum(sum(server.cpu_times()[:2]) for server in self.servers), time.process_time()]

    def stop(self, engine_cpu_s: float) -> Usage:
        wall, busy, broker, own = (now - then for now, then in zip(self._clocks(), self.before, strict=True))
        return Usage(wall, engine_cpu_s, broker, max(0.0, busy - engine_cpu_s - broker - own) / wall)


def undisturbed(measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Repeats a measurement during which other processes were busy, and keeps the quietest attempt."""
    attempts = []
    for _ in range(ATTEMPTS):
        attempts.append(measure())
        if attempts[-1]["other_cores"] < DISTURBED_CORES:
            break
        print(f"  disturbed: other processes used {attempts[-1]['other_cores']:.2f} cores", file=sys.stderr)
    return min(attempts, key=lambda attempt: attempt["other_cores"])
