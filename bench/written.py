"""How much a job writes to its state folder. It deletes the files that it has merged, so the folder is watched."""

import contextlib
import threading
from pathlib import Path
from typing import Self

LOOK_EVERY_S = 0.2


class Written:
    def __init__(self, folder: Path) -> None:
        self._folder, self._has_ended = folder, threading.Event()
        self._sizes: dict[Path, int] = {}
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._thread.join()
        self._look()

    def amplification(self) -> float:
        """The bytes of all files, for each byte of deltas."""
        return sum(self._sizes.values()) / sum(size for path, size in self._sizes.items() if path.suffix == ".delta")

    def _watch(self) -> None:
        while not self._has_ended.wait(LOOK_EVERY_S):
            self._look()

    def _look(self) -> None:
        for path in self._folder.glob("*/*"):
            if path.suffix in (".delta", ".snapshot") and path not in self._sizes:
                with contextlib.suppress(FileNotFoundError):
                    self._sizes[path] = path.stat().st_size
