"""Ranking trials that have several objectives by many directions. It runs inside a kernel.

Each direction is a Chebyshev scalarisation, as in Knowles, "ParEGO: A Hybrid Algorithm with On-Line
Landscape Approximation for Expensive Multiobjective Optimization Problems" (2006).
"""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax.sampler._model.observations import PRUNED, Observations, directions

_FIRST = 16  # trials
_DIRECTIONS = 48


def sort_keys(observations: Observations) -> Array:
    """`Observations.sort_keys`, in which the objectives keep their weights as a search goes on.

    A feasible trial's key is how far it is from being the best in some direction.
    """
    keys, feasible = observations.sort_keys(), observations.feasible
    if len(observations.losses) == 1:
        return keys
    scaled, shares = _scaled_excess(observations), directions(len(observations.losses), _DIRECTIONS)
    weighted = scaled * (shares / shares.sum(axis=1, keepdims=True))[..., None]
    along = weighted.max(axis=1) + 0.2 * scaled.mean(axis=0)  # [directions, capacity]
    best = jnp.min(along, axis=1, keepdims=True, where=feasible, initial=PRUNED)
    return jnp.where(feasible, (along - best).min(axis=0), keys)


def _scaled_excess(observations: Observations) -> Array:
    """`[objectives, capacity]`: each loss above the lowest, in units of the first trials' median.

    A unit that followed the later trials would shrink for the objective that they favour, which
    would then count for more still, until the search had only one end of the front.
    """
    positions, present = observations.earliest(observations.completed, _FIRST)
    first = observations.excess[:, positions]
    above = present & (first > 0)
    ascending = -lax.top_k(jnp.where(above, -first, -jnp.inf), _FIRST)[0]
    middle = above.sum(axis=1, keepdims=True, dtype=jnp.int32) // 2
    median = jnp.take_along_axis(ascending, middle, axis=1, mode="clip")
    # An objective in which the first trials all tie is scaled by its worst.
    unit = jnp.fmin(median, observations.excess.max(axis=1, keepdims=True) + 1e-30)
    return jnp.minimum(observations.excess / unit, PRUNED / 100)
