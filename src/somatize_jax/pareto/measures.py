"""The measures as users call them: on the host in full precision, or under any trace."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._util.scores import crossing, floats
from somatize_jax.errors import ScoreError
from somatize_jax.goal import read_goals, signs
from somatize_jax.pareto import sorting, volume

_MAX_WORK = 2**38  # comparisons in a sort, or slices in a hypervolume


def ranks(scores: ArrayLike, goals: Sequence[str]) -> np.ndarray | Array:
    """Sort points into fronts. It works on the host, and under any trace.

    Front 0 is the Pareto front, front 1 is the Pareto front of the rest, and so on.
    See Deb et al., "A fast and elitist multiobjective genetic algorithm: NSGA-II" (2002).

    Args:
        scores: `[points, objectives]`.
        goals: `"min"` or `"max"` for each objective.

    Returns:
        Each point's front. Equal points share one. A point with a NaN gets the number of points,
        which is after every front.

    Raises:
        ScoreError: If the scores do not have a column for each goal, or are too many to sort.

    Examples:
        >>> ranks([[1, 4], [2, 2], [3, 3]], ["min", "min"]).tolist()
        [0, 0, 1]
    """
    found, count = _run(_ranks, scores, goals)
    return found[:count].clip(max=count)


def front(scores: ArrayLike, goals: Sequence[str]) -> np.ndarray:
    """Say which points are on the Pareto front. It is faster than `ranks`, but cannot be traced.

    Args:
        scores: `[points, objectives]`.
        goals: `"min"` or `"max"` for each objective.

    Returns:
        A bool for each point. A point with a NaN is never on the front.

    Raises:
        ScoreError: If the scores do not have a column for each goal, or are too many to sort.

    Examples:
        >>> front([[1, 4], [2, 2], [3, 3]], ["min", "min"]).tolist()
        [True, True, False]
    """
    sign = _signs(goals)
    scores = floats(scores)
    if scores.ndim > 1:
        _check_columns(scores.shape, len(sign))
    losses = scores.reshape(-1, len(sign)) * sign
    left = np.flatnonzero(~np.isnan(losses).any(axis=1))
    # A few good points rule most of the others out, and only the rest need sorting.
    with np.errstate(invalid="ignore", over="ignore"):
        for good in losses[left[np.argsort(losses[left].sum(axis=1))[:16]]]:
            left = left[~((losses[left] >= good).all(axis=1) & (losses[left] > good).any(axis=1))]
    found = np.zeros(len(losses), bool)
    found[left] = len(sign) == 1 or ranks(losses[left] * sign, goals) == 0
    return found


def crowding(scores: ArrayLike, goals: Sequence[str]) -> np.ndarray | Array:
    """Measure how much room each point has on its own front. It works under any trace.

    See Deb et al., "A fast and elitist multiobjective genetic algorithm: NSGA-II" (2002).

    Args:
        scores: `[points, objectives]`.
        goals: `"min"` or `"max"` for each objective.

    Returns:
        Each point's crowding distance: the gap between its two neighbours, as a share of the
        front's range, summed over the objectives. It is infinite at a front's ends, and 0 for a
        point with a NaN.

    Raises:
        ScoreError: If the scores do not have a column for each goal, or are too many to sort.

    Examples:
        >>> crowding([[0, 8], [1, 4], [3, 2], [4, 0]], ["min", "min"]).tolist()
        [inf, 1.5, 1.25, inf]
    """
    found, count = _run(_crowding, scores, goals)
    return _floats(found)[:count]


def hypervolume(scores: ArrayLike, reference: ArrayLike, goals: Sequence[str]) -> float | Array:
    """Measure the volume that the points dominate, exactly. It works under any trace.

    See While et al., "A faster algorithm for calculating hypervolume" (2006).

    Args:
        scores: `[points, objectives]`.
        reference: A score for each objective. Only the volume that is better than it counts.
        goals: `"min"` or `"max"` for each objective.

    Returns:
        The volume. More is better, whatever the goals are.

    Raises:
        ScoreError: If the scores or the reference do not match the goals, or the front is so large
            that it would take hours.

    Examples:
        >>> float(hypervolume([[1, 3], [2, 2]], [4, 4], ["min", "min"]))
        5.0
    """
    objectives = len(_signs(goals))
    if not x64.traced(reference):
        reference = floats(reference)
    if np.shape(reference) != (objectives,):
        raise ScoreError(
            f"the reference needs a score for each of {goals}, not {np.shape(reference)}."
        )
    if not x64.traced(scores):
        table = _table(scores, objectives)
        scores = table[front(table, goals)]
        if len(scores) ** (objectives - 1) > _MAX_WORK:
            raise ScoreError(
                f"the exact hypervolume of a front of {len(scores):,} points in {objectives} "
                "objectives would take hours. Use fewer of either."
            )
    found, _ = _run(_hypervolume, scores, goals, crossing(reference))
    return _floats(found)[()]  # type: ignore[return-value]


def _signs(goals: Sequence[str]) -> np.ndarray:
    return np.atleast_1d(signs(read_goals(goals)))


def _run(
    kernel: x64.Kernel[..., Array], scores: ArrayLike, goals: Sequence[str], *more: x64.Pairs
) -> tuple[Array, int]:
    """A kernel's answer for padded scores, and how many of them are real."""
    sign = _signs(goals)
    scores = _table(scores, len(sign))
    if x64.traced(scores, more):
        return kernel(crossing(scores), np.int32(len(scores)), sign, *more), len(scores)
    padded = x64.to_pairs(arrays.padded(scores, limits.capacity(len(scores), 16, 2**10)))
    return kernel.on_host(padded, np.int32(len(scores)), sign, *more), len(scores)


def _table(scores: ArrayLike, objectives: int) -> np.ndarray | Array:
    scores = jnp.asarray(scores) if x64.traced(scores) else floats(scores)
    if scores.shape == (0,):
        return scores.reshape(0, objectives)
    _check_columns(scores.shape, objectives)
    if objectives > 2 and len(scores) ** 2 > _MAX_WORK:
        raise ScoreError(
            f"with more than 2 goals at most 524,288 points sort, not {len(scores):,}."
        )
    return scores


def _check_columns(shape: tuple[int, ...], objectives: int) -> None:
    if shape[1:] != (objectives,):
        raise ScoreError(f"{objectives} goals need scores [points, {objectives}], not {shape}.")


def _floats(pairs: x64.Pairs) -> np.ndarray | Array:
    return x64.narrow(pairs, x64.widest(float)) if x64.traced(pairs) else x64.from_pairs(pairs)


def _on_losses(function: Callable[..., Array]) -> x64.Kernel[..., Array]:
    """A function of losses `[objectives, points]` as a kernel of padded scores."""

    def kernel(scores: x64.Pairs, count: Array, sign: Array, *more: x64.Pairs) -> Array:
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
