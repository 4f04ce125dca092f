"""A study's trials as columns. Each that has ended is read once."""

import numpy as np

from somatize_jax import limits
from somatize_jax._jax import arrays
from somatize_jax.report.view import Columns
from somatize_jax.store.book import Book, Bookmark
from somatize_jax.trials.rules import Rules


class Tally:
    """Keeps the columns up to date, so that a loop may look at its best trial after each one."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._mark = rules, Bookmark()

    def columns(self, book: Book) -> Columns:
        """The columns as they stand now."""
        count, objectives = len(book.rows), len(self._rules.objectives.goals)
        if self._mark.lost(book):
            codes, scores = np.zeros(0, np.int8), np.zeros((0, objectives))
            self._kept = Columns(codes, scores, codes, np.zeros(0, int), np.zeros(0))
        self._kept = Columns(*(arrays.padded(x, limits.capacity(count)) for x in self._kept))
        with self._mark.news(book) as new:
            self._read(book, [*new, *book.running, *book.pending])
        return Columns(*(column[:count].copy() for column in self._kept))

    def _read(self, book: Book, indices: list[int]) -> None:
        kept, at, rows = self._kept, np.array(indices, int), [book.rows[i] for i in indices]
        kept.states[at] = [row.state.code for row in rows]
        kept.scores[at] = book.scores(indices, kept.scores.shape[1])
        kept.reasons[at] = [why.kind.code if (why := row.reason) else 0 for row in rows]
        kept.reports[at] = [len(row.reports.get(self._rules.watched, ())) for row in rows]
        kept.durations[at] = [row.seconds for row in rows]
