"""A journal in a folder that many workers share, with nobody in charge.

NFS promises that a file's writes are seen by whoever opens it after it was closed, and it does not
make appending atomic. So every use is: take the lock, open, read what is new, write at the known
end, close, and let go.
"""

import contextlib
import functools
import json
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import filelock

from somatize_jax.errors import StoreError
from somatize_jax.space import Space
from somatize_jax.store import header as headers
from somatize_jax.store.book import Book, Entry
from somatize_jax.store.journal import Journal

JOURNAL = "journal.jsonl"
_BLOCK = 2**22
_ENCODE = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=str).encode


class Folder(Journal):
    """`journal.jsonl`, with one entry to a line."""

    folder: pathlib.Path

    def __init__(self, folder: pathlib.Path, space: Space) -> None:
        super().__init__(Book(space))
        self.folder, self._path = folder, str(folder / JOURNAL)
        self._read = self._depth = 0
        self._lock, self._ask_lock = lock(folder, "journal"), lock(folder, "ask")
        self._token = os.urandom(8)  # tells this study from a later one in the same folder
        self._writable = os.access(folder, os.W_OK)

    @classmethod
    def open(cls, store: str | os.PathLike[str], space: Space, header: headers.Header) -> "Folder":
        """The journal of a folder, which is made if it is new, and must have this header if not."""
        folder = located(store)
        if not (folder / headers.FILE).exists():
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                with lock(folder, "journal"):
                    if headers.FILE not in os.listdir(folder):
                        (folder / JOURNAL).open("ab").close()
                        text = json.dumps(header, indent=1, allow_nan=False).encode()
                        replace(folder / headers.FILE, lambda file: file.write(text + b"\n"))
        headers.refuse_another(folder, headers.read(folder), header)
        return cls(folder, space)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attached, (self.folder, self.book.space, self._token)

    def __enter__(self) -> Book:
        self._threads.acquire()
        self._depth += 1
        try:
            if self._depth == 1:
                with writing(self.folder):
                    if self._writable:
                        self._lock.acquire(poll_interval=0.001)
                    self._catch_up()
        except BaseException:
            self._forget()
            self.__exit__()
            raise
        return self.book

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._lock.release(force=True)
        self._threads.release()

    def append(self, *entries: Entry) -> None:
        """Add entries, inside a `with`. An ending is on the disk before this returns."""
        data = "".join([_ENCODE(entry) + "\n" for entry in entries]).encode()
        try:
            with writing(self.folder), open(self._path, "r+b", buffering=0) as file:
                # Whatever lies past the last whole line was left by a worker that died writing.
                if file.seek(0, os.SEEK_END) > self._read:
                    file.truncate(file.seek(self._read))
                left = memoryview(data)
                while left:
                    left = left[file.write(left) :]
                if entries[-1]["do"] not in ("start", "report"):
                    os.fsync(file.fileno())
            self._read += len(data)
            super().append(*entries)
        except BaseException:
            self._forget()  # the file alone knows how much of that happened
            raise

    @contextlib.contextmanager
    def asking(self, patience: float) -> Iterator[None]:
        """Keeps others from choosing a point, but lets them report, while a sampler thinks.

        After `patience` seconds it goes ahead anyway. That risks a repeated point, where waiting
        on a worker that has stalled would hold up them all.
        """
        with self._askers, contextlib.ExitStack() as held:
            with writing(self.folder), contextlib.suppress(filelock.Timeout):
                held.enter_context(self._ask_lock.acquire(patience, poll_interval=0.002))
            yield

    def _forget(self) -> None:
        self.book, self._read = Book(self.book.space), 0

    def _catch_up(self) -> None:
        with open(self._path, "rb") as file:
            if (size := file.seek(0, os.SEEK_END)) == self._read:
                return
            if size < self._read:
                raise StoreError(f"{self._path} has been cut short or replaced while in use.")
            file.seek(self._read)
            while lines := [line for line in file.readlines(_BLOCK) if line.endswith(b"\n")]:
                self._apply(lines)

    def _apply(self, lines: list[bytes]) -> None:
        try:
            entries = json.loads(b"[%b]" % b",".join(lines))  # three times as fast as one by one
        except ValueError:
            entries = None
        for number, line in enumerate(lines):
            try:
                if line.strip():
                    self.book.apply(entries[number] if entries else json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise StoreError(
                    f"{self._path} is damaged at byte {self._read}, in {line[:80]!r}: {error!r}. "
                    "The lines before it are whole."
                ) from None
            self._read += len(line)


def located(store: str | os.PathLike[str]) -> pathlib.Path:
    """The folder that a user named, which stays the same if they change directory."""
    if not isinstance(store, str | os.PathLike) or not str(store) or "://" in str(store):
        raise StoreError(f"store= takes the path of a folder, not {store!r}.")
    return pathlib.Path(store).expanduser().absolute()


def lock(folder: pathlib.Path, name: str) -> filelock.BaseFileLock:
    """A lock that the system lets go of when its holder dies."""
    return filelock.FileLock(folder / f"{name}.lock", thread_local=False)


def replace(path: pathlib.Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Write a file so that a reader, or a crash, finds all of the old one or all of the new."""
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextlib.contextmanager
def writing(folder: pathlib.Path) -> Iterator[None]:
    """Turn the system's refusal, such as a full disk, into an error that says what it means."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot use the store {folder}: {error}. What was recorded before is safe: "
            "put that right and run again."
        ) from error


@functools.lru_cache(4)
def _attached(folder: pathlib.Path, space: Space, token: bytes) -> Folder:
    """The one journal that a process of an executor uses for all the trials of a study."""
    return Folder(folder, space)
