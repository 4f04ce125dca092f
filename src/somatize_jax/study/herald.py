"""Telling listeners what has happened."""

from collections.abc import Callable
from typing import Any

import numpy as np

from somatize_jax.state import State
from somatize_jax.store.book import Book, Bookmark
from somatize_jax.study import events
from somatize_jax.trials.objectives import Objectives

_ENDINGS = {
    State.COMPLETED: events.TrialCompleted,
    State.PRUNED: events.TrialPruned,
    State.FAILED: events.TrialFailed,
}


class Herald:
    """Holds the listeners, and follows the best trials without looking at any trial twice."""

    def __init__(self, objectives: Objectives) -> None:
        self.listeners: list[Callable[[events.Event], Any]] = []
        self._objectives, self._mark = objectives, Bookmark()
        self._front: dict[int, np.ndarray] = {}

    def subscribe(self, listener: Callable[[events.Event], Any]) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""
        self.listeners.append(listener)
        return lambda: self.listeners.remove(listener)

    def tell(self, *happened: events.Event) -> None:
        """Call every listener with each event."""
        for event in happened:
            for listener in list(self.listeners):
                listener(event)

    __call__ = tell

    def __reduce__(self) -> tuple[Any, ...]:
        return Herald, (self._objectives,)  # listeners stay in their own process

    def of_ending(self, book: Book, index: int, total: int | None) -> list[events.Event]:
        """The events that follow from a trial's end."""
        if not self.listeners:
            return []
        if self._mark.lost(book):
            self._front = {}
        with self._mark.news(book) as new:
            for other in new:
                if book.rows[other].state is State.COMPLETED:
                    self._offer(other, self._objectives.losses(np.array(book.rows[other].scores)))
        trial, single = book.trial(index), self._front and len(self._objectives.goals) == 1
        best: Any = book.rows[next(iter(self._front))].score if single else None
        updated = [events.BestUpdated(trial)] if index in self._front else []
        return [
            _ENDINGS[trial.state](trial),
            *updated,
            events.StudyProgress(len(book.ended), total, best),
        ]

    def _offer(self, index: int, losses: np.ndarray) -> None:
        if not any((other <= losses).all() for other in self._front.values()):
            self._front = {at: other for at, other in self._front.items() if (other < losses).any()}
            self._front[index] = losses
