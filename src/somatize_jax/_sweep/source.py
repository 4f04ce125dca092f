"""Where a sweep's points come from: one of our samplers, the user's own, or a list."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax import sampler as samplers
from somatize_jax._sweep.ledger import Ledger
from somatize_jax.errors import SweepError
from somatize_jax.sampler.base import searchable
from somatize_jax.sampler.history import History
from somatize_jax.space import Point, Space
from somatize_jax.state import State
from somatize_jax.trials import rules
from somatize_jax.trials.lessons import Lessons


class Source:
    """Gives trials their numbers: `[trials, knobs]`, with NaN for an inactive knob."""

    def __init__(self, sampler: Any, space: Space, n_trials: int | None) -> None:
        self.space, self.sampler, self._listed = searchable(space), sampler, None
        self._lessons: Lessons | None = None
        self.generation = sampler._wave_size(space) if isinstance(sampler, samplers.Base) else None
        """The size of wave that suits the sampler, if one does."""
        if hasattr(sampler, "ask") and not isinstance(sampler, type):
            self.count = rules.trial_count(sampler, space, n_trials, limits.TRIALS)
            self.guided = rules.learns(sampler)
            return
        if not isinstance(sampler, Iterable) or isinstance(sampler, str | Mapping):
            raise SweepError(f"a sweep takes a Sampler or a list of points, not {sampler!r}.")
        self._listed = self._numbers(map(space.point, sampler))
        self.count, self.guided = len(self._listed), False
        if not self.count or n_trials not in (None, self.count):
            raise SweepError(
                f"a list of points is run as given, and this one has {self.count}. "
                + ("Leave n_trials out." if self.count else "List at least one.")
            )

    def __str__(self) -> str:
        if self._listed is not None:
            return f"list:{hashlib.sha256(self._listed.tobytes()).hexdigest()[:32]}"
        ours = isinstance(self.sampler, samplers.Base)
        return str(self.sampler) if ours else type(self.sampler).__qualname__

    def numbers(self, trials: range, ledger: Ledger) -> np.ndarray:
        """The numbers of these trials: fewer, if the sampler runs out."""
        if self._listed is not None:
            return self._listed[trials.start : trials.stop]
        if not isinstance(self.sampler, samplers.Base):
            return self._numbers(self._ask_each(trials, ledger))
        history = self._history(ledger) if self.guided else None
        return self.sampler._ask_numbers(self.space, trials, history)

    def _history(self, ledger: Ledger) -> History:
        if self._lessons is None:
            room = self.sampler._history_capacity(self.count)
            empty = History.empty(self.space, room, len(ledger.objectives.names))
            self._lessons = Lessons(empty, ledger.rules.budget, ledger.steps)
        return self._lessons.learn(ledger.ended)

    def _ask_each(self, trials: range, ledger: Ledger) -> Iterable[Point]:
        finished: list[tuple[Point, Any]] = [
            (ledger.point(index), ledger.score(index)) for index in ledger.where(State.COMPLETED)
        ]
        for trial in trials:
            if (asked := self.sampler.ask(self.space, trial, list(finished))) is None:
                return
            finished.append((self.space.point(asked), None))
            yield finished[-1][0]

    def _numbers(self, points: Iterable[Point]) -> np.ndarray:
        return np.array([point.numbers for point in points]).reshape(-1, len(self.space))
