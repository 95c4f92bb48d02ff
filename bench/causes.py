"""What moves a latency besides the engine: the disk, the broker's JVM and the host."""

import contextlib
import os
import statistics
import time
from pathlib import Path

import psutil

# By figure, how the names of the broker's threads begin. The serial collector runs on the VM thread, in pauses.
THREADS = {"broker_jit_percent": ("C1 Compiler", "C2 Compiler"), "broker_gc_percent": ("VM Thread",)}


def fsync_ms(folder: Path) -> float:
    """The median time to make a small new file durable, with its name."""
    times = []
    directory = os.open(folder, os.O_RDONLY)
    for n in range(50):
        began = time.monotonic()
        with open(folder / f"probe-{n}", "wb", buffering=0) as file:
            file.write(bytes(2048))
            os.fsync(file.fileno())
        os.fsync(directory)
        times.append(time.monotonic() - began)
    os.close(directory)
    return statistics.median(times) * 1000


class Causes:
    """Each figure is in percent of one core, from the making of this until `stop`."""

    def __init__(self, broker_pid: int) -> None:
        self.broker = psutil.Process(broker_pid)
        self.began, self.before = time.monotonic(), self._seconds()

    def _seconds(self) -> dict[str, float]:
        seconds = dict.fromkeys(THREADS, 0.0) | {"stolen_percent": psutil.cpu_times().steal}
        for thread in self.broker.threads():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                name = Path(f"/proc/{self.broker.pid}/task/{thread.id}/comm").read_text()
                for figure, prefixes in THREADS.items():
                    seconds[figure] += (thread.user_time + thread.system_time) * name.startswith(prefixes)
        return seconds

    def stop(self) -> dict[str, float]:
        elapsed = time.monotonic() - self.began
        return {figure: (now - self.before[figure]) / elapsed * 100 for figure, now in self._seconds().items()}
