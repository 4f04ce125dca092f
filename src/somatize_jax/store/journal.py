"""A journal in memory, and what a journal in a folder shares with it."""

import contextlib
import pathlib
import threading
from typing import Any

from somatize_jax.store.book import Book, Entry


class Journal:
    """Entries in order, and the book that they add up to.

    `with journal as book:` gives the book up to date and keeps everyone else from appending.
    """

    folder: pathlib.Path | None = None

    def __init__(self, book: Book) -> None:
        self.book = book
        self._threads, self._askers = threading.RLock(), threading.RLock()

    def __enter__(self) -> Book:
        self._threads.acquire()
        return self.book

    def __exit__(self, *_: object) -> None:
        self._threads.release()

    def append(self, *entries: Entry) -> None:
        """Add entries, inside a `with`."""
        for entry in entries:
            self.book.apply(entry)

    def asking(self, patience: float) -> contextlib.AbstractContextManager[Any]:
        """Keeps others from choosing a point, but lets them report, while a sampler thinks."""
        return self._askers
