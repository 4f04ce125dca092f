"""Trials of one group that stand at the same step, and their states."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Cohort(NamedTuple):
    """Some trials, and arrays that have a row for each. With no arrays, they are yet to start."""

    trials: np.ndarray
    arrays: list[Any] | None

    def take(self, rows: Any, xp: Any) -> "Cohort":
        """Some of its rows. `xp` is the module that handles the arrays."""
        arrays = None if self.arrays is None else [xp.asarray(array)[rows] for array in self.arrays]
        return Cohort(self.trials[rows], arrays)


def join(cohorts: list[Cohort], xp: Any) -> Cohort:
    """Several cohorts as one."""
    if len(cohorts) == 1:
        return cohorts[0]
    trials = np.concatenate([cohort.trials for cohort in cohorts])
    if cohorts[0].arrays is None:
        return Cohort(trials, None)
    columns = zip(*(cohort.arrays or () for cohort in cohorts), strict=True)
    return Cohort(trials, [xp.concatenate(column) for column in columns])


def regroup(cohorts: Iterable[Cohort], size: int, xp: Any) -> Iterator[Cohort]:
    """The same trials in cohorts of `size`, but for the last. Only one is made at a time."""
    parts: list[Cohort] = []
    room = size
    for cohort in cohorts:
        start = 0
        while start < len(cohort.trials):
            parts.append(cohort.take(slice(start, start + room), xp))
            start, room = start + room, room - len(parts[-1].trials)
            if not room:
                yield join(parts, xp)
                parts, room = [], size
    if parts:
        yield join(parts, xp)
