"""The other trials, as pruners and budgets take them. Each that has ended is read once."""

from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax._jax import arrays
from somatize_jax._util import scores
from somatize_jax.pruner import base as pruning
from somatize_jax.state import State
from somatize_jax.store.book import Book, Bookmark
from somatize_jax.trials.rules import Rules


class Completed:
    """The curves of the completed trials."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._mark, self._table = rules, Bookmark(), scores.EMPTY
        self._digests: list[Any] = []

    def digests(self, book: Book) -> list[Any]:
        """What each of the judges needs of them."""
        if self._rules.compares:
            self._catch_up(book)
        if not self._digests:
            self._digests = pruning.digests(self._rules.judges, self._table)
        return self._digests

    def _catch_up(self, book: Book) -> None:
        if self._mark.lost(book):
            self._table, self._digests = scores.EMPTY, []
        with self._mark.news(book) as new:
            if rows := [book.rows[at] for at in new if book.rows[at].state is State.COMPLETED]:
                curves = [row.curve(self._rules.watched) for row in rows]
                self._table, self._digests = scores.extended(self._table, curves), []


class Rung:
    """The score of every trial that has made so many reports, whatever became of it."""

    def __init__(self, rules: Rules, reports: int) -> None:
        self._rules, self._reports, self._mark = rules, reports, Bookmark()
        self._scores, self._reached = np.zeros(0), np.zeros(0, bool)

    def field(self, book: Book) -> tuple[np.ndarray, np.ndarray]:
        """Their indices, ascending, and their scores."""
        rules, size = self._rules, limits.capacity(len(book.rows), 1024)
        if self._mark.lost(book):
            self._scores, self._reached = self._scores[:0], self._reached[:0]
        self._scores = arrays.padded(self._scores, size)
        self._reached = arrays.padded(self._reached, size)
        with self._mark.news(book) as new:
            for at in (*new, *book.running, *book.pending):
                curve = book.rows[at].curve(rules.watched)[: self._reports]
                self._reached[at] = reached = len(curve) == self._reports
                if reached:
                    self._scores[at] = rules.scoring.of(np.array(curve), rules.goal)
        index = self._reached.nonzero()[0]
        return index, self._scores[index]
