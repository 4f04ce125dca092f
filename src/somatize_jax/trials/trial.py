"""A row of the table of trials, as users read it."""

import copy
import dataclasses
import math
import pathlib
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from somatize_jax import limits, splitmix
from somatize_jax._jax import arrays
from somatize_jax.reason import Reason
from somatize_jax.space import Point
from somatize_jax.state import State


@dataclasses.dataclass(frozen=True)
class Trial:
    """What became of one point.

    Attributes:
        index: Its position in the search, counted from 0.
        params: Its point, in the space that was searched when it ran.
        state: Where it stands.
        score: Its score as far as it got, or a tuple of several. None if it has none.
        metrics: Each metric's reports, in order. With folds, each report is their mean.
        duration: Seconds. In a sweep, its share of the time of the chunks that it ran in.
        reason: Why it was pruned or discarded, or why `stop=` ended it early.
        error: Why it failed.
        fold_scores: The scores of which `score` is the mean: every repeat of the first fold, then
            of the next.
        started: When its latest attempt began, in seconds since 1970, if that is known.
        schedule: The `(report, point)` pairs that led to its state. Only population-based training
            gives more than one, and `params` is then the last.
        feasible: Whether its metrics meet the search's constraints. True if there are none.
        notes: What it gave to `note`.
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
    feasible: bool = dataclasses.field(default=True, repr=False)
    notes: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    # The table sets these for a study's trial. They cost too much to turn into values unasked.
    _study_seed: ClassVar[int | None] = None
    _home: ClassVar[Any] = None  # gives the folder that holds each trial's own

    def __deepcopy__(self, memo: dict[int, Any]) -> "Trial":
        """A copy whose points are still points, and not plain dicts."""
        memo |= {id(point): point for point in (self.params, *dict(self.schedule).values())}
        memo[id(self._home)] = self._home
        copied = copy.copy(self)
        vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    @property
    def seed(self) -> int | None:
        """The `seed` that it ran with. None in a sweep, and for a trial that was run elsewhere."""
        if self._study_seed is None:
            return None
        return trial_seeds(np.array([self._study_seed], np.uint64), np.array([self.index])).item()

    @property
    def dir(self) -> pathlib.Path | None:
        """Its own folder, which exists if the trial used it. None in a sweep."""
        return self._home and self._home() / str(self.index)

    @property
    def stderr(self) -> float | None:
        """The standard error of the mean of `fold_scores`. None with fewer than two."""
        if len(self.fold_scores) < 2:
            return None
        if not all(map(math.isfinite, self.fold_scores)):
            return math.nan
        return statistics.stdev(self.fold_scores) / math.sqrt(len(self.fold_scores))


def trial_seeds(study_seeds: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The seed below 2^32 that each of some trials gets from the seed of its study."""
    room = limits.capacity(len(indices), 16)
    keys = arrays.padded(splitmix.key(study_seeds), room)
    path = np.stack([np.ones(room, np.uint32), arrays.padded(indices.astype(np.uint32), room)])
    return np.asarray(splitmix.descend.on_host_unoptimized(keys, path))[: len(indices), 1]
