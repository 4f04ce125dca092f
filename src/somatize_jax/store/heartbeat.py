"""A worker's heartbeat, as a program: `python heartbeat.py FILE SECONDS PID`.

It is a process of its own, since a thread would fall silent whenever a trial holds the GIL. It
imports nothing of the library, and ends when its parent does.
"""

import contextlib
import itertools
import os
import sys
import threading


def process_status(pid: int) -> tuple[str, str]:
    """On Linux: a process's state, and when it started. Both are "0" if it cannot be seen."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].decode().split()
    except (OSError, ValueError):
        return "0", "0"
    return ("0", "0") if state in "ZX" else (state, fields[18])


def is_suspended(state: str) -> bool:
    """Whether a process in this state has been stopped, by a signal or a debugger."""
    return state in "Tt"


def beat(path: str, pause: float, pid: int) -> None:
    """Write a new count in a file after each pause, unless the worker is suspended."""
    parent = os.getppid()
    orphaned = threading.Thread(target=os.read, args=(0, 1), daemon=True)
    orphaned.start()  # the parent holds the other end of standard input
    for count in itertools.count(1):
        orphaned.join(pause)
        if not orphaned.is_alive() or os.getppid() != parent:
            return
        if not is_suspended(process_status(pid)[0]):
            # The next entry in the journal reports a full disk.
            with contextlib.suppress(OSError), open(path, "w") as file:
                file.write(f"{count}\n")


if __name__ == "__main__":
    beat(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
