"""Trials of one group that stand at the same step, and packing their states into chunks."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Cohort(NamedTuple):
    """Some trials, and the row that each has in some arrays. With no arrays, they start afresh."""

    trials: np.ndarray
    arrays: list[Any] | None
    rows: np.ndarray

    @classmethod
    def of(cls, trials: np.ndarray, arrays: list[Any] | None = None) -> Self:
        """Trials that have the arrays' rows in order."""
        return cls(trials, arrays, np.arange(len(trials)))

    def take(self, which: Any) -> Self:
        """Some of its trials. No state is moved until they are packed."""
        return self._replace(trials=self.trials[which], rows=self.rows[which])


def dealt(cohorts: Iterable[Cohort], size: int) -> Iterator[list[Cohort]]:
    """The same trials in hands of `size`, but for the last. Only one is made at a time."""
    hand: list[Cohort] = []
    room = size
    for cohort in cohorts:
        start = 0
        while start < len(cohort.trials):
            hand.append(cohort.take(slice(start, start + room)))
            start, room = start + room, room - len(hand[-1].trials)
            if not room:
                yield hand
                hand, room = [], size
    if hand:
        yield hand


def trials_of(hand: list[Cohort]) -> np.ndarray:
    """The trials of several cohorts."""
    return np.concatenate([cohort.trials for cohort in hand])


def packed_on_host(hand: list[Cohort]) -> list[np.ndarray]:
    """The states of several cohorts, as one row for each trial."""
    each = ([np.asarray(array)[one.rows] for array in one.arrays or ()] for one in hand)
    return [x[0] if len(x) == 1 else np.concatenate(x) for x in zip(*each, strict=True)]


def packed_on_device(hand: list[Cohort]) -> list[Array]:
    """The same, with no state leaving its device, and no shape that depends on who survived."""
    width = sum(len(cohort.rows) for cohort in hand)
    packed, start = _gather(hand[0].arrays, np.resize(hand[0].rows, width)), len(hand[0].rows)
    for cohort in hand[1:]:
        rows = np.full(width, -1)
        rows[start : (start := start + len(cohort.rows))] = cohort.rows
        packed = _overlay(packed, cohort.arrays, rows)
    return packed


def where(lanes: Any, new: list[Any], old: list[Any], xp: Any) -> list[Any]:
    """The rows of `new` in some lanes, and those of `old` in the rest."""
    pairs = zip(new, old, strict=True)
    return [xp.where(lanes.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]


@jax.jit
def _gather(arrays: list[Array], rows: Array) -> list[Array]:
    return [array[rows] for array in arrays]


@functools.partial(jax.jit, donate_argnums=0)
def _overlay(packed: list[Array], arrays: list[Array], rows: Array) -> list[Array]:
    return where(rows >= 0, _gather(arrays, rows), packed, jnp)
