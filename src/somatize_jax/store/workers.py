"""Who is running a trial, and whether they are still alive."""

import contextlib
import functools
import hashlib
import itertools
import os
import pathlib
import threading
import time
import weakref

_HERE: weakref.WeakValueDictionary[str, "Worker"] = weakref.WeakValueDictionary()


class Worker:
    """One `Study` in one process. Its name is `machine-pid-birth-token`.

    On the same machine, the system says at once whether that process lives. From elsewhere only
    its heartbeat shows, which is timed on the watcher's own clock so that clocks need not agree.
    """

    def __init__(self, folder: pathlib.Path | None, lease: float) -> None:
        self.pid, self._lease = os.getpid(), lease
        self.name = f"{_machine()}-{self.pid}-{_birth(self.pid)}-{os.urandom(4).hex()}"
        self._beats = folder and folder / "workers"
        self._seen: dict[str, tuple[bytes, float]] = {}
        _HERE[self.name] = self
        if self._beats:
            stop = threading.Event()
            beat = threading.Thread(
                target=_beat, args=(self._beats / self.name, lease / 6, stop), daemon=True
            )
            beat.start()
            weakref.finalize(self, _retire, self._beats / self.name, self.pid, stop)

    def sees_dead(self, other: str) -> bool:
        """Whether another worker has died, or has been silent for a whole lease."""
        if not other:  # a trial that was being added when its process died
            return True
        machine, pid, birth, _ = other.split("-")
        if machine == _machine() != "0":
            if _birth(int(pid)) != birth:
                return self._bury(other)
            if int(pid) == self.pid:
                return other not in _HERE
        if self._beats is None:
            return other not in _HERE
        beat = b""
        with contextlib.suppress(OSError):
            beat = (self._beats / other).read_bytes()
        if other not in self._seen or self._seen[other][0] != beat:
            self._seen[other] = beat, time.monotonic()
        return time.monotonic() - self._seen[other][1] > self._lease and self._bury(other)

    def _bury(self, other: str) -> bool:
        self._seen.pop(other, None)
        if self._beats and other.replace("-", "").isalnum():
            with contextlib.suppress(OSError):
                (self._beats / other).unlink()
        return True


def _beat(path: pathlib.Path, pause: float, stop: threading.Event) -> None:
    for count in itertools.count():
        with contextlib.suppress(OSError):  # the next entry in the journal reports a full disk
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{count}\n")
        if stop.wait(pause):
            return


def _retire(path: pathlib.Path, pid: int, stop: threading.Event) -> None:
    if pid == os.getpid():  # and not a child that was forked from it
        stop.set()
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


def _birth(pid: int) -> str:
    """When a living process started, which tells it from a later one with its id. Else "0"."""
    try:
        state, *fields = pathlib.Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return "0"
    return "0" if state in b"ZX" else fields[18].decode()
