"""What a related search's scores say of this one's, and how far they can be trusted.

A Gaussian process is fitted to the related scores. This search's are taken to be a multiple of it,
plus a difference that is mostly linear, as it is where an optimum has only moved. See Kennedy and
O'Hagan, "Predicting the Output from a Complex Computer Code When Fast Approximations Are Available"
(2000). Trust is how well the related scores put this search's own trials in order, as in Feurer et
al., "Practical Transfer Learning for Bayesian Optimization" (arXiv 1802.02219).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._jax.arrays import dot
from somatize_jax.sampler._gp.covariance import matern
from somatize_jax.sampler._model import linalg
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.space import Space

_ROOM = 64
_LENGTH = 0.4  # of the kernel, where a range is 1 wide
# Variances, where the related search's typical loss is 1 above its best.
_BOWL, _BUMPS, _NOISE, _RELATIVE_NOISE = 30.0, 0.3, 1e-5, 0.01
_SCALE, _TILT, _OWN_BUMPS = 0.25, 1.0, 0.03


class Transferred(NamedTuple):
    """The losses that this search should have at the related trials' points."""

    losses: np.ndarray  # [trials, objectives]
    deviations: np.ndarray  # [trials, objectives]
    agreement: float  # from -1 to 1


def transferred(
    space: Space, related: tuple[np.ndarray, np.ndarray], own: tuple[np.ndarray, np.ndarray]
) -> Transferred:
    """Each side is its numbers `[trials, knobs]` and its losses `[trials, objectives]`."""
    count = len(related[0])
    room = limits.capacity(max(count, len(own[0])), _ROOM)
    theirs, ours = (x64.to_pairs(arrays.padded(np.hstack(side), room)) for side in (related, own))
    sizes = np.array([count, len(own[0])], np.int32)
    found = map(x64.from_pairs, _transferred.on_host(space, theirs, ours, sizes))
    losses, deviations, agreements = found
    return Transferred(losses.T[:count], deviations.T[:count], float(agreements.mean()))


@x64.kernel()
def _transferred(
    space: Space, related: x64.Pairs, own: x64.Pairs, sizes: np.ndarray
) -> tuple[Array, ...]:
    cube, room = Cube(space), len(related)
    rows = x64.unpack(jnp.concatenate([related, own]))
    is_related, is_own = (jnp.arange(room) < size for size in sizes)
    points = cube.embed(cube.units(rows[:, : cube.knobs])).astype(jnp.float64)
    points = jnp.where(jnp.append(is_related, is_own)[:, None], points, 0)
    points = (points - points[0]) / jnp.sqrt(jnp.maximum(cube.varies.sum(), 1))  # from their best
    inner = dot(points, points.T)
    squared = jnp.maximum(jnp.diag(inner)[:, None] + jnp.diag(inner) - 2 * inner, 0)
    bumps = matern(jnp.sqrt(5 * squared) / _LENGTH)
    first, second = slice(room), slice(room, None)

    def one_objective(losses: Array) -> tuple[Array, ...]:
        theirs, ours = _above_best(losses[first], is_related)[0], losses[second]
        prior = 1 + 3 * inner + _BOWL * inner**2 * cube.knobs + _BUMPS * bumps
        noise = _NOISE + _RELATIVE_NOISE * theirs**2
        shape, unsure = _posterior(prior, first, theirs - 1, noise, is_related)
        shape, expected = shape + 1, shape[second] + 1

        # Pairs of our trials count for as much as the related search tells them apart.
        pairs = is_own[:, None] & is_own
        apart = (expected[:, None] - expected) * pairs
        agreement = (apart * jnp.sign(ours[:, None] - ours)).sum() / (jnp.abs(apart).sum() + 1e-12)

        ours, lowest, unit = _above_best(ours, is_own)
        ratio = (jnp.abs(ours[:, None] - ours) * pairs).sum() / (jnp.abs(apart).sum() + 1e-12)
        ratio = jnp.maximum(ratio, 1e-12)
        prior = 1 + _SCALE * shape[:, None] * shape + _TILT * inner + _OWN_BUMPS * bumps
        noise = _NOISE + _RELATIVE_NOISE * (ours / ratio) ** 2 + unsure[second]
        change, variance = _posterior(prior, second, ours / ratio - expected, noise, is_own)
        guessed = ratio * (shape + change)[first]
        deviations = ratio * jnp.sqrt((variance + unsure)[first])
        return lowest + unit * _unwarped(guessed), unit * deviations, agreement

    return tuple(map(x64.pack, jax.lax.map(one_objective, rows[:, cube.knobs :].T)))


def _above_best(losses: Array, present: Array) -> tuple[Array, Array, Array]:
    """Losses above the lowest, in units of their upper quartile; that lowest; and that unit.

    Far above the unit they are on a logarithmic scale, so that one that blew up counts for little.
    """
    lowest = arrays.lowest(jnp.where(present, losses, jnp.inf))
    excess = jnp.where(present, losses - lowest, 0)
    reaches = ((excess[:, None] >= excess) & present).sum(axis=1) >= 0.75 * present.sum()
    unit = arrays.lowest(jnp.where(reaches & (excess > 0), excess, jnp.inf))
    unit = jnp.where(jnp.isinf(unit), 1, unit)
    return 3 * jnp.arcsinh(excess / unit / 3), lowest, unit


def _unwarped(warped: Array) -> Array:
    return 3 * jnp.sinh(jnp.clip(warped, -30, 30) / 3)


def _posterior(
    prior: Array, known: slice, targets: Array, noise: Array, present: Array
) -> tuple[Array, Array]:
    """The mean and the variance at every point, given the targets at those that are `known`."""
    within = prior[known, known] + jnp.diag(noise)
    matrix = jnp.where(present[:, None] & present, within, jnp.eye(len(within)))
    whitener = linalg.cholesky(matrix)[1] * present
    explained = dot(whitener, prior[known])
    mean = dot(dot(whitener, jnp.where(present, targets, 0)), explained)
    return mean, jnp.maximum(jnp.diag(prior) - (explained**2).sum(axis=0), 0)
