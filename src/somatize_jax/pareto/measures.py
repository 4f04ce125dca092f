"""The measures as users call them: on the host in full precision, or under any trace."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._util.scores import crossing, floats
from somatize_jax.errors import ScoreError
from somatize_jax.goal import read_goals, signs
from somatize_jax.pareto import sorting, volume

_WORK = 2**38


def ranks(scores: Any, goals: Sequence[str]) -> Any:
    """The front of each row of `scores[points, objectives]`. Front 0 is the Pareto front.

    Equal points share a front. A point with a NaN gets the number of points, after every front.
    """
    found, count = _run(_ranks, scores, goals)
    return found[:count].clip(max=count)


def front(scores: Any, goals: Sequence[str]) -> np.ndarray:
    """On the host: which points are on the Pareto front. For many, it is faster than `ranks`."""
    sign = np.atleast_1d(signs(read_goals(goals)))
    losses = floats(scores).reshape(-1, len(sign)) * sign
    left = np.flatnonzero(~np.isnan(losses).any(axis=1))
    # A few good points rule most of the others out, and only the rest need sorting.
    with np.errstate(invalid="ignore", over="ignore"):
        for good in losses[left[np.argsort(losses[left].sum(axis=1))[:16]]]:
            left = left[~((losses[left] >= good).all(axis=1) & (losses[left] > good).any(axis=1))]
    found = np.zeros(len(losses), bool)
    found[left] = len(sign) == 1 or ranks(losses[left] * sign, goals) == 0
    return found


def crowding(scores: Any, goals: Sequence[str]) -> Any:
    """Each point's crowding distance on its own front, which is infinite at the front's ends."""
    found, count = _run(_crowding, scores, goals)
    return _floats(found)[:count]


def hypervolume(scores: Any, reference: Any, goals: Sequence[str]) -> Any:
    """The volume that the points dominate and that is better than `reference`."""
    reference = reference if x64.traced(reference) else floats(reference)
    if np.shape(reference) != (np.size(signs(read_goals(goals))),):
        raise ScoreError(
            f"the reference needs a score for each of {goals}, not {np.shape(reference)}."
        )
    if not x64.traced(scores):
        scores = _table(scores, len(reference))
        scores = scores[front(scores, goals)]
        if len(scores) ** (len(reference) - 1) > _WORK:
            raise ScoreError(
                f"the exact hypervolume of a front of {len(scores):,} points in {len(reference)} "
                "objectives would take hours. Use fewer of either."
            )
    return _floats(_run(_hypervolume, scores, goals, crossing(reference))[0])[()]


def _run(kernel: Any, scores: Any, goals: Sequence[str], *more: Any) -> tuple[Any, int]:
    """A kernel's answer for padded scores, and how many of them are real."""
    sign = np.atleast_1d(signs(read_goals(goals)))
    scores = _table(scores, len(sign))
    if x64.traced(scores, more):
        return kernel(crossing(scores), np.int32(len(scores)), sign, *more), len(scores)
    padded = x64.to_pairs(arrays.padded(scores, limits.capacity(len(scores), 16, 2**10)))
    return kernel.on_host(padded, np.int32(len(scores)), sign, *more), len(scores)


def _table(scores: Any, objectives: int) -> Any:
    scores = jnp.asarray(scores) if x64.traced(scores) else floats(scores)
    if scores.shape == (0,):
        return scores.reshape(0, objectives)
    if scores.ndim != 2 or scores.shape[1] != objectives:
        raise ScoreError(
            f"{objectives} goals need scores [points, {objectives}], not {scores.shape}."
        )
    if objectives > 2 and len(scores) ** 2 > _WORK:
        raise ScoreError(
            f"with more than 2 goals at most 524,288 points sort, not {len(scores):,}."
        )
    return scores


def _floats(pairs: Any) -> Any:
    return x64.narrow(pairs, x64.widest(float)) if x64.traced(pairs) else x64.from_pairs(pairs)


def _on_losses(function: Callable[..., Array]) -> x64.Kernel[..., Array]:
    def kernel(scores: Any, count: Array, sign: Array, *more: Any) -> Array:
        losses = jnp.where(jnp.arange(len(scores)) < count, (x64.unpack(scores) * sign).T, jnp.nan)
        return function(losses, *(x64.unpack(x) * sign for x in more))

    return x64.kernel(effort="small")(kernel)


_ranks = _on_losses(sorting.ranks)


@_on_losses
def _crowding(losses: Array) -> Array:
    return x64.pack(sorting.crowding(losses, sorting.ranks(losses)))


@_on_losses
def _hypervolume(losses: Array, reference: Array) -> Array:
    counted = (losses < reference[:, None]).all(axis=0)
    return x64.pack(volume.volume(jnp.where(counted, reference[:, None] - losses, 0), counted))
