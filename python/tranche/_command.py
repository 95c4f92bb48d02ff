"""The `tranche` command."""

import io
import os
import signal
import sys

# Unlike `-m`, it does not let a file in the current folder stand in for a module.
START = "import sys; sys.path[:] = filter(None, sys.path); import tranche.__main__"
COMMAND = [sys.executable, "-c", START]
# With PR_SET_PDEATHSIG, it gets SIGTERM when its parent ends.
CHILD_COMMAND = [
    *COMMAND[:2],
    START.replace("import tranche", "import ctypes; ctypes.CDLL(None).prctl(1, 15); import tranche"),
]


def main() -> None:
    from tranche import _engine

    # The engine would pass Ctrl-C on to Python's handler as well.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    status = _engine.main(["tranche", *sys.argv[1:]], COMMAND)
    try:
        sys.stdout.flush()
    finally:
        # An orderly exit would wait for a function or a sink that hangs.
        os._exit(status)
