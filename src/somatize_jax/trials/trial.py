"""A row of the table of trials, as users read it."""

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
    """What became of one point.

    Attributes:
        index: Its position in the search, counted from 0.
        params: Its point.
        state: Where it stands.
        score: Its score as far as it got, or a tuple of several. None if it has none.
        metrics: Each metric's reports, in order. With folds, each report is their mean.
        duration: Seconds. In a sweep, its share of the time of the chunks that it ran in.
        reason: Why it was pruned, or why `stop=` ended it early.
        error: Why it failed.
        fold_scores: The scores of which `score` is the mean: every repeat of the first fold, then
            of the next.
        started: When its latest attempt began, in seconds since 1970, if that is known.
        schedule: The `(report, point)` pairs that led to its state. Only population-based training
            gives more than one, and `params` is then the last.
    """

    index: int
    params: Point
    state: State
    score: Any
    metrics: Mapping[str, Sequence[float]] = dataclasses.field(repr=False)
    duration: float = dataclasses.field(compare=False)
    reason: Reason | None = None
    error: str | None = None
    fold_scores: Sequence[float] = dataclasses.field(default=(), repr=False)
    started: float | None = dataclasses.field(default=None, repr=False, compare=False)
    schedule: Sequence[tuple[int, Point]] = dataclasses.field(default=(), repr=False)

    @property
    def stderr(self) -> float | None:
        """The standard error of the mean of `fold_scores`. None with fewer than two."""
        if len(self.fold_scores) < 2:
            return None
        if not all(map(math.isfinite, self.fold_scores)):
            return math.nan
        return statistics.stdev(self.fold_scores) / math.sqrt(len(self.fold_scores))
