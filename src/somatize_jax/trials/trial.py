"""A trial, as plain data."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from somatize_jax.reason import Reason
from somatize_jax.space import Point
from somatize_jax.state import State


@dataclasses.dataclass(frozen=True)
class Trial:
    """What became of one point."""

    index: int
    params: Point
    state: State
    score: Any
    """Its validation score as far as it got, or a tuple of several. None if it never reported."""
    metrics: Mapping[str, Sequence[float]] = dataclasses.field(repr=False)
    """Each metric's reports, in order."""
    duration: float = dataclasses.field(compare=False)
    """Seconds. In a sweep, its share of the time of the chunks that it ran in."""
    reason: Reason | None = None
    """Why it was pruned, or why `stop=` ended it early."""
    error: str | None = None
    """Why it failed."""
    fold_scores: Sequence[float] = dataclasses.field(default=(), repr=False)
    """The scores of which `score` is the mean: every repeat of the first fold, then of the next."""
    started: float | None = dataclasses.field(default=None, repr=False, compare=False)
    """When its latest attempt began, in seconds since 1970, if that is known."""

    @property
    def stderr(self) -> float | None:
        """The standard error of the mean of `fold_scores`. None with fewer than two."""
        if len(self.fold_scores) < 2:
            return None
        if not all(map(math.isfinite, self.fold_scores)):
            return math.nan
        return statistics.stdev(self.fold_scores) / math.sqrt(len(self.fold_scores))
