"""Locks and writes that hold on a file system which many machines share."""

import contextlib
import errno
import os
import pathlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

from somatize_jax._util.waiting import Wait
from somatize_jax.errors import StoreError

T = TypeVar("T")
Location = str | os.PathLike[str]

# A record lock belongs to a whole process, so its threads need a lock of their own for each path.
_THREAD_LOCKS: weakref.WeakValueDictionary[tuple[int, str], threading.RLock]
_THREAD_LOCKS, _REGISTRY = weakref.WeakValueDictionary(), threading.Lock()


class LockBusy(StoreError):
    """Another worker held a lock for longer than there was time to wait."""


class FileLock:
    """A record lock of `fcntl`, which the system lets go of when its holder dies.

    On GPFS and NFS this kind reaches other machines, where `flock` may be silently local.
    """

    def __init__(self, folder: pathlib.Path, name: str) -> None:
        self._path = os.path.realpath(folder / f"{name}.lock")
        self._busy = (
            f"{self._path}, which another worker holds. If that worker is suspended, "
            "let it go on or kill it."
        )
        self._pid = 0

    def hold(self, action: Callable[[], T], deadline: float | None) -> T:
        """Call `action` with the lock held. With no `deadline`, the lock must be free at once.

        Unlike a context manager in Python, this leaves no moment at which Ctrl-C keeps the lock.
        """
        threads, wait = self._thread_lock(), None if deadline is None else Wait(deadline)
        try:
            while not threads.acquire(timeout=0.01):
                self._pause(wait)
            with self._open() as file:  # closing the file lets go
                while not self._try(file):
                    self._pause(wait)
                return action()
        finally:
            try:  # noqa: SIM105 - `suppress` is a call, in which Ctrl-C could come
                threads.release()
            except RuntimeError:
                pass  # it was never acquired

    def _thread_lock(self) -> threading.RLock:
        if self._pid != os.getpid():
            with _REGISTRY:
                self._threads = _THREAD_LOCKS.setdefault(
                    (os.getpid(), self._path), threading.RLock()
                )
            self._pid = os.getpid()
        return self._threads

    def _pause(self, wait: Wait | None) -> None:
        if wait is None or not wait.pause(self._busy):
            raise LockBusy(f"could not lock {self._busy}")

    def _open(self) -> IO[bytes]:
        try:
            return open(self._path, "ab", buffering=0)
        except OSError as error:
            raise store_error(self._path, error) from error

    def _try(self, file: IO[bytes]) -> bool:
        try:
            _lock(file.fileno())
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise StoreError(
                f"cannot lock {self._path}: {error.strerror}. A store needs a file system with "
                "fcntl locks, so mount it with them, or choose another folder."
            ) from error
        return True


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def locate(store: Location) -> pathlib.Path:
    """The folder that a user named, which stays the same if they change directory."""
    if not isinstance(store, str | os.PathLike) or not str(store) or "://" in str(store):
        raise StoreError(f"store= takes the path of a folder, not {store!r}.")
    return pathlib.Path(store).expanduser().absolute()


def replace(path: pathlib.Path, write: Callable[[IO[bytes]], object]) -> None:
    """Write a file so that a reader, or a crash, finds all of the old one or all of the new."""
    draft = path.with_suffix(".draft")
    with explained(path):
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could undo the rename
        finally:
            os.close(folder)


@contextlib.contextmanager
def explained(path: Location) -> Iterator[None]:
    """Turn the system's refusal to use a file into a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise store_error(path, error) from error


def store_error(path: Location, error: OSError) -> StoreError:
    """What the system's refusal to use a file means for the store."""
    if not isinstance(error, FileNotFoundError):
        return StoreError(
            f"cannot use {path}: {error.strerror or error}. What was recorded before is safe: "
            "put that right and run again."
        )
    folder = pathlib.Path(path).parent
    gone = path if folder.exists() else folder
    return StoreError(
        f"{gone} is missing, and what it held with it. It was moved, deleted or unmounted: "
        "put it back, or start again in a new folder."
    )
