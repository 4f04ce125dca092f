"""A journal: entries in order, kept in memory or in a file that many workers share.

NFS promises that a file's writes are seen by whoever opens it after it was closed, and it does not
make appending atomic. So a writer takes the lock, opens the file, reads what is new, appends,
closes it and lets go. A reader takes no lock, and so never waits.
"""

import codecs
import collections
import io
import itertools
import json
import math
import os
import pathlib
import threading
import time
from collections.abc import Callable
from typing import IO, TypeVar

from somatize_jax.errors import ReadError, StoreError
from somatize_jax.space import Point, Space
from somatize_jax.store import files
from somatize_jax.store.state import Entry, JournalState
from somatize_jax.trials.table import TrialTable

T = TypeVar("T")
FILE = "journal.jsonl"

_BLOCK = 2**22
_ENCODE = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_DAMAGE = ValueError, LookupError, TypeError, AttributeError, OverflowError


class Journal:
    """A journal in memory, which keeps only the state that its entries add up to."""

    folder: pathlib.Path | None = None

    def __init__(self, table: TrialTable) -> None:
        self.table, self.state = table, JournalState(table)
        self._threads, self._choosers = threading.RLock(), threading.RLock()
        self._unapplied: collections.deque[Entry] = collections.deque()

    def read(self, action: Callable[[], T]) -> T:
        """Call `action` with the state up to date, and no other thread changing it."""
        with self._threads:
            self._catch_up()
            return action()

    def write(self, action: Callable[[], T], deadline: float = math.inf) -> T:
        """The same, with every other worker kept from appending too. `action` may `append`."""
        return self.read(action)

    def choose(self, action: Callable[[], T], deadline: float) -> T:
        """Call `action` while others may report, but may not choose a point."""
        with self._choosers:
            return action()

    def append(self, *entries: Entry) -> None:
        """Add entries, inside `write`."""
        self._unapplied.extend(entries)
        self._apply()

    def _catch_up(self) -> None:
        self._apply()

    def _apply(self) -> None:
        unapplied, apply = self._unapplied, self.state.apply
        while unapplied:
            apply(unapplied[0])
            unapplied.popleft()


class FileJournal(Journal):
    """`journal.jsonl`, with an entry on each line."""

    folder: pathlib.Path

    def __init__(
        self, folder: pathlib.Path, table: TrialTable, migrate: Callable[[], None]
    ) -> None:
        """`migrate` is called before the first entry is added."""
        super().__init__(table)
        self._migrate: Callable[[], None] | None = migrate
        self.folder, self._path = folder, str(folder / FILE)
        self._lock = files.FileLock(folder, "journal")
        self._choosing, self._chooser_stalled = files.FileLock(folder, "ask"), False
        self._converted: bytes | None = None  # the file as UTF-8 lines, if it is not saved so
        # How far the file has been read: in bytes, in entries, and the line that ends there.
        self._offset, self._count, self._last_line = 0, 0, b""
        table.points.read = self._read_point

    def write(self, action: Callable[[], T], deadline: float = math.inf) -> T:
        """Call `action`, which may `append`, with every other worker kept from appending."""
        return self._lock.hold(lambda: self.read(action), deadline)

    def choose(self, action: Callable[[], T], deadline: float) -> T:
        """Call `action`, keeping others from choosing a point meanwhile, but letting them report.

        Past the `deadline` it goes ahead anyway, and does not wait again until the lock has been
        free. That risks a repeated point, where waiting on a stalled worker would hold up them all.
        """

        def held() -> T:
            self._chooser_stalled = False
            return action()

        with self._choosers:
            stalled, self._chooser_stalled = self._chooser_stalled, True
            try:
                return self._choosing.hold(held, None if stalled else deadline)
            except files.LockBusy:
                if not self._chooser_stalled:  # it came from the action
                    raise
            return action()

    def append(self, *entries: Entry) -> None:
        """Add entries, inside `write`. An ending is on the disk before this returns."""
        if self._migrate:
            self._migrate()
            self._migrate = None
        lines = list(map(_line, entries))
        data = b"".join(lines)
        if self._last_line and not self._last_line.endswith(b"\n"):  # an editor dropped it
            data = b"\n" + data
        if converted := self._converted:
            files.replace(self.folder / FILE, lambda file: file.write(converted))
            self._converted = None
        try:
            with open(os.open(self._path, os.O_RDWR | os.O_APPEND), "r+b", buffering=0) as file:
                if file.seek(0, os.SEEK_END) != self._offset:
                    self._remove_torn_line(file)
                left = memoryview(data)
                while left:
                    left = left[file.write(left) :]
                if file.tell() != self._offset + len(data):
                    raise self._lock_failed()
                if entries[-1]["do"] not in ("start", "report"):
                    os.fsync(file.fileno())
        except OSError as error:
            raise files.store_error(self._path, error) from error
        self._take(list(entries), len(data), lines[-1])

    def _remove_torn_line(self, file: IO[bytes]) -> None:
        """Remove what a worker left when it died writing. Anything else there is a living one's."""
        time.sleep(0.05)  # in which a living writer ends its line
        file.seek(self._offset)
        torn = file.read()
        if not torn or b"\n" in torn:
            raise self._lock_failed()
        file.truncate(self._offset)

    def _lock_failed(self) -> StoreError:
        return StoreError(
            f"another worker wrote to {self._path} while this one held its lock, so the file "
            "system's locks do not reach every machine. No line was removed. Mount it with working "
            "fcntl locks (on Lustre, -o flock), or run all the workers on one machine."
        )

    def _catch_up(self) -> None:
        self._apply()
        try:
            try:
                self._read_new_lines()
            except StoreError:  # a reader can see a torn line being replaced, but only once
                self._apply()
                self._read_new_lines()
        except OSError as error:
            raise files.store_error(self._path, error) from error

    def _open(self) -> IO[bytes]:
        """The file or, if an editor saved it in UTF-16 or with CR for newlines, a plain copy."""
        file = open(self._path, "rb")  # noqa: SIM115 - the caller closes it
        first, self._converted = file.readline(), None
        file.seek(0)
        utf16 = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not utf16 and b"\r" not in first.strip():
            return file
        with io.TextIOWrapper(file, "utf-16" if utf16 else "utf-8", "replace") as text:
            self._converted = text.read().encode()
        return io.BytesIO(self._converted)

    def _read_new_lines(self) -> None:
        with self._open() as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                self._find_place(file)
            while lines := file.readlines(_BLOCK):
                at_end = not lines[-1].endswith(b"\n")
                if at_end and not _is_whole(lines[-1]):
                    lines.pop()
                if lines:
                    self._take(self._parse(lines), sum(map(len, lines)), lines[-1])
                if at_end:
                    return

    def _find_place(self, file: IO[bytes]) -> None:
        """Go on after the same entry in a file that has been saved again, as by an editor."""
        file.seek(0)
        line = next(itertools.islice(filter(_content, file), max(self._count - 1, 0), None), b"")
        if not line or _content(self._last_line) not in (_content(line), b""):
            raise StoreError(f"{self._path} has been cut short or replaced while in use.")
        self._offset, self._last_line = file.tell(), line

    def _parse(self, lines: list[bytes]) -> list[Entry]:
        lines = [lines[0].removeprefix(codecs.BOM_UTF8), *lines[1:]]
        lines = list(filter(bytes.strip, lines))
        try:
            entries = json.loads(b"[%b]" % b",".join(lines))  # three times as fast as one by one
            if len(entries) == len(lines):
                return entries
        except ValueError:
            pass
        damaged = next(at for at, line in enumerate(lines) if not _is_whole(line))
        raise self._damaged(self._count + damaged, "it is not JSON")

    def _take(self, entries: list[Entry], size: int, last_line: bytes) -> None:
        unapplied = collections.deque(entries)
        place = self._offset + size, self._count + len(entries), last_line
        # One statement with no call in it, which Ctrl-C cannot split.
        self._unapplied, (self._offset, self._count, self._last_line) = unapplied, place
        self._apply()

    def _apply(self) -> None:
        try:
            super()._apply()
        except _DAMAGE as error:
            raise self._damaged(self._count - len(self._unapplied), repr(error)) from None

    def _damaged(self, entry: int, cause: str) -> StoreError:
        with files.explained(self._path), self._open() as file:
            numbered = ((at, line) for at, line in enumerate(file, 1) if _content(line))
            number, line = next(itertools.islice(numbered, entry, None), (0, b""))
            byte = file.tell() - len(line)
        return StoreError(
            f"{self._path} is damaged at byte {byte}, in line {number}, {line[:80]!r}: {cause}. "
            "The lines before it are whole."
        )

    def _read_point(self, space: Space, name: str) -> Point:
        try:
            return space._read(name)
        except ReadError as error:
            raise StoreError(
                f"{self._path} is damaged, or study.json has been edited, since the point {name!r} "
                f"is not in the space: {error}"
            ) from None


def _line(entry: Entry) -> bytes:
    named = entry | {"point": str(entry["point"])} if "point" in entry else entry
    return f"{_ENCODE(named)}\n".encode()


def _content(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
