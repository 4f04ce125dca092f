"""Showing the record to the sampler, in the form that it takes."""

from typing import Any

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax.history import History
from somatize_jax.reason import Kind
from somatize_jax.rules import one_rung
from somatize_jax.space import Point, Points, Space
from somatize_jax.state import State
from somatize_jax.store.book import Book, Row
from somatize_jax.study.desk import Desk


class Proposer:
    """The trials are shown in the order in which they ended, so a resumed study asks the same."""

    def __init__(self, sampler: Any, desk: Desk) -> None:
        self.sampler, self._desk, self._objectives = sampler, desk, desk.rules.objectives
        self._own = not isinstance(sampler, samplers.Base)
        self.guided = self._own or sampler.guided
        budget = desk.rules.budget
        self._rungs = (
            budget.rungs(desk.steps)
            if budget and desk.steps and budget.brackets(desk.steps).any()
            else None
        )
        self._ended: list[int] = []
        self._history: History | None = None
        self._read = 0
        self._pairs: list[tuple[Point, Any]] = []

    def ask(self, space: Space, index: int, finished: Any) -> Point | None:
        """The sampler's point. One from a user's own sampler is checked against the space."""
        point = self.sampler.ask(space, index, finished)
        return space.point(point) if self._own and point is not None else point

    def finished(self, book: Book) -> Any:
        """What the sampler should be told, as a value that no longer depends on the book."""
        if not self.guided:
            return ()
        if self._ended is not book.ended or self._rungs:
            self._ended, self._read, self._pairs = book.ended, 0, []
            self._history = History.empty(book.space, objectives=len(self._objectives.goals))
        new, self._read = book.ended[self._read :], len(book.ended)
        unfinished = [book.point(index) for index in sorted(book.running | book.pending)]
        if self._own:
            completed = [index for index in new if book.rows[index].state is State.COMPLETED]
            self._pairs += [(book.point(index), book.rows[index].score) for index in completed]
            return self._pairs + [(point, None) for point in unfinished]
        assert self._history is not None
        self._history = history = self._extended(self._history, book, new)
        running = (
            Points.stack(book.space.layout, unfinished, (len(unfinished),)) if unfinished else None
        )
        return history if running is None else history.add(running, None)

    def _extended(self, history: History, book: Book, new: list[int]) -> History:
        rows, watched = [book.rows[index] for index in new], self._desk.watched
        if not rows:
            return history
        if len(rows) == 1 and rows[0].state is State.COMPLETED and not self._rungs:
            return history.add(book.point(new[0]), rows[0].score)
        scores = book.scores(new, len(self._objectives.goals))
        states = np.array([row.state.code for row in rows])
        steps = np.array([len(row.reports.get(watched, ())) for row in rows])
        failed = [row.state is State.FAILED or _diverged(row) for row in rows]
        if self._rungs:

            def scores_at(reached: np.ndarray, rung: int) -> Any:
                found = [self._desk.scores(rows[at], rung) for at in np.flatnonzero(reached)]
                blank = [np.nan] * scores.shape[1]
                return np.reshape([each or blank for each in found], (-1, scores.shape[1]))

            states, steps = one_rung(self._rungs, len(book.space), steps, scores, scores_at)
        points = Points.stack(book.space.layout, list(map(book.point, new)), (len(new),))
        return history.add(points, scores, np.where(failed, State.FAILED.code, states), steps)


def _diverged(row: Row) -> bool:
    return row.reason is not None and row.reason.kind is Kind.DIVERGED
