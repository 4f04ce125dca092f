"""Who is running a trial, and whether they are still alive.

A worker's name is `machine-pid-birth-token`. On the same machine, the system says at once whether
that process lives and runs. From elsewhere only its heartbeat shows, which is timed on the
watcher's own clock so that clocks need not agree.
"""

import contextlib
import functools
import hashlib
import os
import pathlib
import platform
import re
import subprocess
import sys
import time
import weakref

from somatize_jax.store import files, heartbeat

_NAME = re.compile(r"(\w+)-(\d+)-(\w+)-\w+")


class Worker:
    """One `Study` in one process."""

    def __init__(self, folder: pathlib.Path | None, lease: float) -> None:
        self.pid, self._folder, self._lease = os.getpid(), folder, lease
        birth = heartbeat.process_status(self.pid)[1]
        if birth == "0":  # then the host's name must tell equal process ids apart
            birth = platform.node().encode().hex()[-32:] or "0"
        self._process = f"{_machine()}-{self.pid}-{birth}-"
        self.name = self._process + os.urandom(4).hex()
        self._seen: dict[str, tuple[bytes, float]] = {}  # each other's last beat, and since when
        self._heart: subprocess.Popen[bytes] | None = None

    def beat(self) -> None:
        """Start the heartbeat, unless it is going."""
        if self._folder is None or (self._heart and self._heart.poll() is None):
            return
        self.rest()
        path, pause = self._folder / "workers" / self.name, min(self._lease / 6, 1)
        with files.explained(path.parent):
            path.parent.mkdir(exist_ok=True)
            path.write_text("0\n")
            self._heart = subprocess.Popen(
                [sys.executable, "-I", "-S", heartbeat.__file__, path, str(pause), str(self.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of a terminal's Ctrl-C
            )
        self._stop = weakref.finalize(self, _stop, self._heart, path, self.pid)

    def rest(self) -> None:
        """Stop the heartbeat, while this worker holds no trial."""
        if self._heart:
            self._stop()
            self._heart = None

    def shares_process(self, other: str | None) -> bool:
        """Whether a worker is, or was, in this process."""
        return other is not None and other.startswith(self._process)

    def sees_dead(self, other: str | None) -> bool:
        """Whether a worker of another process has died, or has been silent for a whole lease."""
        if other is None or self._folder is None:  # a process died while it added a trial
            return True
        path, alive = self._folder / "workers" / other, _known_alive(other)
        if alive is None:
            beat = b""
            with contextlib.suppress(OSError):
                beat = path.read_bytes()
            if other not in self._seen or self._seen[other][0] != beat:
                self._seen[other] = beat, time.monotonic()
            alive = time.monotonic() - self._seen[other][1] <= self._lease
        else:
            self._seen.pop(other, None)
        if not alive and _NAME.fullmatch(other):
            with contextlib.suppress(OSError):
                path.unlink()
        return not alive


def is_lost(folder: pathlib.Path, worker: str | None, lease: float) -> bool:
    """Whether a worker seems dead at a glance. It trusts the clocks, so is only to show."""
    if worker is None:
        return True
    if (alive := _known_alive(worker)) is not None:
        return not alive
    try:
        return time.time() - (folder / "workers" / worker).stat().st_mtime > lease
    except OSError:
        return True


def _known_alive(worker: str) -> bool | None:
    """True if the system shows a worker running, False if it shows it gone, and otherwise None."""
    parts = _NAME.fullmatch(worker)
    if not parts:
        return False
    if parts[1] != _machine() or parts[1] == "0":
        return None
    state, birth = heartbeat.process_status(int(parts[2]))
    if birth == parts[3]:
        return None if heartbeat.is_suspended(state) else True
    if birth == "0":
        try:
            os.kill(int(parts[2]), 0)  # which sends no signal
        except PermissionError:  # it is another user's, whom `hidepid` keeps out of sight
            return None
        except (OSError, OverflowError):
            pass
    return False


def _stop(heart: subprocess.Popen[bytes], path: pathlib.Path, pid: int) -> None:
    if pid == os.getpid():  # and not a child that was forked from it
        with heart:
            heart.kill()
        with contextlib.suppress(OSError):
            path.unlink()


@functools.cache
def _machine() -> str:
    """A name for where process ids mean the same: one boot, and one container. "0" if unknown."""
    try:
        boot = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text()
        return hashlib.sha256((boot + os.readlink("/proc/self/ns/pid")).encode()).hexdigest()[:10]
    except OSError:
        return "0"
