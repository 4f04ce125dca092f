"""Where a sweep's points come from: one of our samplers, the user's own, or a list."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from somatize_jax import limits, rules
from somatize_jax import sampler as samplers
from somatize_jax.errors import SweepError
from somatize_jax.space import Point, Space
from somatize_jax.space.points import masked
from somatize_jax.state import State
from somatize_jax.sweep.ledger import Ledger

_DRAWN_AT_ONCE = 2**15


class Source:
    """Gives trials their numbers: `[trials, knobs]`, with NaN for an inactive knob."""

    def __init__(self, sampler: Any, space: Space, n_trials: int | None) -> None:
        self._space, self._sampler, self._listed = space, sampler, None
        if hasattr(sampler, "ask") and not isinstance(sampler, type):
            self.count = rules.trial_count(sampler, space, n_trials, limits.TRIALS)
            self.guided = not isinstance(sampler, samplers.Base) or sampler.guided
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

    def numbers(self, trials: range, ledger: Ledger) -> np.ndarray:
        """The numbers of these trials: fewer, if the sampler runs out."""
        if self._listed is not None:
            return self._listed[trials.start : trials.stop]
        if not isinstance(self._sampler, samplers.Base):
            return self._numbers(self._ask_each(trials, ledger))
        size = min(len(trials), _DRAWN_AT_ONCE)
        parts = (range(start, start + size) for start in trials[::size])
        drawn = [masked(self._sampler.ask_many(self._space, part).drawn) for part in parts]
        return np.concatenate(drawn)[: len(trials)]

    def _ask_each(self, trials: range, ledger: Ledger) -> Iterable[Point]:
        finished: list[tuple[Point, float | None]] = [
            (ledger.point(index), float(ledger.scores[index]))
            for index in ledger.where(State.COMPLETED)
        ]
        for trial in trials:
            if (asked := self._sampler.ask(self._space, trial, list(finished))) is None:
                return
            finished.append((self._space.point(asked), None))
            yield finished[-1][0]

    def _numbers(self, points: Iterable[Point]) -> np.ndarray:
        return np.array([point.numbers for point in points]).reshape(-1, len(self._space))
