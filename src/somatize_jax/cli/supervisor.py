"""`python supervisor.py PROGRAM [ARGUMENTS]`: run a program that must not outlive its study.

Standard input is a pipe from the study. The system closes it however the study ends, even by
SIGKILL, and the program is then ended too. The exit status is the program's, as a shell gives it.
This file is run on its own, so that it starts at once, and imports only the standard library.
"""

import contextlib
import ctypes
import os
import pathlib
import select
import signal
import subprocess
import sys
import time

_GRACE = 5.0  # seconds between SIGTERM and SIGKILL
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36


def main(command: list[str]) -> int:
    """Run the program until it ends or is no longer wanted, and then end all that it started."""
    signalled, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    _prctl(_SET_CHILD_SUBREAPER, 1)  # so that a daemon that it leaves becomes our child
    try:
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            process_group=0,
            preexec_fn=lambda: _prctl(_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"cannot start {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127
    while program.poll() is None:
        ready = select.select([sys.stdin, signalled], [], [])[0]
        if sys.stdin in ready or set(os.read(signalled, 64)) != {signal.SIGCHLD}:
            break
    status = program.poll()
    _end(program)
    if status is None:  # whatever it made of SIGTERM, it did not finish
        return 128 + signal.SIGTERM
    return 128 - status if status < 0 else status


def _end(program: subprocess.Popen[bytes]) -> None:
    deadline, asked = time.monotonic() + _GRACE, set[int]()
    while targets := _living(program):
        overdue = time.monotonic() > deadline
        for target in targets if overdue else targets - asked:
            with contextlib.suppress(OSError):
                os.kill(target, signal.SIGKILL if overdue else signal.SIGTERM)
        asked |= targets
        if time.monotonic() > deadline + _GRACE:  # it is stuck in the kernel, or not ours to kill
            return
        time.sleep(0.01)


def _living(program: subprocess.Popen[bytes]) -> set[int]:
    """What is left to signal: the program's group, as a negative id, and children outside it."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    targets = set()
    with contextlib.suppress(OSError):
        os.killpg(program.pid, 0)
        targets.add(-program.pid)
    for stat in pathlib.Path("/proc").glob("[0-9]*/stat") if _has_children() else ():
        with contextlib.suppress(OSError):
            _, parent, group = stat.read_bytes().rpartition(b")")[2].split()[:3]
            if int(parent) == os.getpid() and int(group) != program.pid:
                targets.add(int(stat.parent.name))
    return targets


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
