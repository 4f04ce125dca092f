"""Showing the record to the sampler, in the form that it takes."""

from typing import Any

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax.reason import Kind
from somatize_jax.sampler.history import History
from somatize_jax.space import Point, Points, Space
from somatize_jax.state import State
from somatize_jax.store.book import Book, Bookmark, Row
from somatize_jax.study.desk import Desk
from somatize_jax.trials.lessons import Ended, Lessons
from somatize_jax.trials.rules import learns


class Proposer:
    """The trials are shown in the order in which they ended, so a resumed study asks the same."""

    def __init__(self, sampler: Any, desk: Desk) -> None:
        self.sampler, self._desk, self._rules = sampler, desk, desk.rules
        self._own = not isinstance(sampler, samplers.Base)
        self.guided = learns(sampler)
        self._mark = Bookmark()
        self._pairs: list[tuple[Point, Any]] = []

    def ask(self, space: Space, index: int, finished: Any) -> Point | None:
        """The sampler's point. One from a user's own sampler is checked against the space."""
        point = self.sampler.ask(space, index, finished)
        return space.point(point) if self._own and point is not None else point

    def finished(self, book: Book) -> Any:
        """What the sampler should be told, as a value that no longer depends on the book."""
        if not self.guided:
            return ()
        if self._mark.lost(book):
            empty = History.empty(book.space, objectives=len(self._rules.objectives.goals))
            self._pairs, self._lessons = [], Lessons(empty, self._rules.budget, self._desk.steps)
        unfinished = [book.point(index) for index in sorted(book.running | book.pending)]
        if self._own:
            with self._mark.news(book) as new:
                completed = [at for at in new if book.rows[at].state is State.COMPLETED]
                self._pairs += [(book.point(at), book.rows[at].score) for at in completed]
            return self._pairs + [(point, None) for point in unfinished]
        history = self._history(book)
        if not unfinished:
            return history
        return history.add(Points.stack(book.space.layout, unfinished, (len(unfinished),)), None)

    def _history(self, book: Book) -> History:
        lessons, new = self._lessons, book.ended[len(self._lessons.history) :]
        if (
            len(new) == 1
            and (row := book.rows[new[0]]).state is State.COMPLETED
            and not lessons.rung
        ):
            lessons.history = lessons.history.add(book.point(new[0]), row.score)  # the usual case
        elif new:
            lessons.learn(lambda first, rung: self._ended(book, book.ended[first:], rung))
        return lessons.history

    def _ended(self, book: Book, indices: list[int], rung: int | None) -> Ended:
        rows, objectives = [book.rows[at] for at in indices], len(self._rules.objectives.goals)
        if rung:
            blank = [np.nan] * objectives
            scores = np.array([self._desk.scores(row, rung) or blank for row in rows])
        else:
            scores = book.scores(indices, objectives)
        return Ended(
            np.array([book.point(index).numbers for index in indices]),
            np.array([(State.FAILED if _diverged(row) else row.state).code for row in rows]),
            np.array([len(row.reports.get(self._rules.watched, ())) for row in rows]),
            scores,
        )


def _diverged(row: Row) -> bool:
    return row.reason is not None and row.reason.kind is Kind.DIVERGED
