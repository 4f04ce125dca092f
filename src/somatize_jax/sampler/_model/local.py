"""A local search around the best trials, for `Sampler.auto` and for the wide waves of a sweep.

It steps from a good trial in the directions in which the good trials spread, as CMA-ES does, and a
cheap surrogate picks among a few such steps, as in Regis and Shoemaker, "A Stochastic Radial Basis
Function Method for the Global Optimization of Expensive Functions" (2007). Both work in the best
trials' own coordinates, so a narrow, slanted valley is no harder than a bowl. There is no state and
no generation, so it can take over any history, and propose any number of points side by side.

The constants were chosen on the tuning tasks of benchmarks/problems.py.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._jax.arrays import dot
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goals
from somatize_jax.sampler._model import linalg, scalarize
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.guided import PROPOSAL_WORD, Context, Guided, Propose
from somatize_jax.sampler._model.observations import FAILED, PRUNED, Observations
from somatize_jax.sampler.history import History
from somatize_jax.space import Space

_TRIALS, _LATEST = 128, 32  # the surrogate sees the latest trials, and the best of the others
_CANDIDATES = 16
_SHORTEST, _LONGEST = 0.27, 3.6  # of a step, in the elite's standard deviations
_EXPLORING, _CROSSING = 0.13, 0.2  # shares of the points
_LENGTH, _NOISE = 8.0, 1e-4  # of the surrogate's kernel
_BLOCK = 64  # points of a wave that are worked on at once

Offer = Callable[[Rng], tuple[Array, Array]]
"""Gives the numbers `[candidates, knobs]` of the candidates for one point, and their merits."""


@scheme.scheme("local:{seed}:{goal}")
class Local(Guided):
    """Proposes the most promising of a few steps from one of the best trials."""

    _avoids_failures = False
    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        offer = fit(observations)
        return lambda request: offer(request.rng)

    def _ranked_candidates(self, space: Space, index: np.ndarray, history: History) -> np.ndarray:
        """`[candidates, trials, knobs]`: for each trial on its own, some numbers, best first."""
        pairs, merits = self._on_host(_offer_many, space, index, history)
        order = np.argsort(-merits, axis=1, kind="stable")
        return np.take_along_axis(x64.from_pairs(pairs), order[..., None], axis=1).swapaxes(0, 1)


@x64.kernel()
def _offer_many(
    sampler: Local, space: Space, index: Array, context: Context
) -> tuple[Array, Array]:
    cube, history = Cube(space), context.history
    offer = fit(Observations(cube, history._table, history._size, sampler.goal))

    def for_trial(trial: Array) -> tuple[Array, Array]:
        numbers, merits = offer(sampler._rng(PROPOSAL_WORD, trial))
        return x64.pack(cube.masked(numbers)), merits

    return lax.map(for_trial, index, batch_size=min(len(index), _BLOCK))


class _Elite(NamedTuple):
    """The best trials, and the normal distribution that fits them. It is all float64."""

    units: Array  # [trials, knobs], best first
    size: Array  # how many of them belong
    mean: Array
    root: Array  # the Cholesky factor of the covariance
    inverse_root: Array

    @classmethod
    def of(cls, cube: Cube, units: Array, scored: Array, most: int) -> "_Elite":
        size = jnp.clip(0.35 * scored, 2, min(most, _TRIALS - _LATEST))
        rank = np.arange(_TRIALS)
        weights = jnp.where(rank < scored, jnp.maximum(size - rank, 0), 0)[:, None]
        counts = ~jnp.isnan(units) & ~cube.choice & cube.varies
        totals = (weights * counts).sum(axis=0)
        weights = weights * counts / jnp.maximum(totals, 1e-9)  # [trials, knobs]
        mean = jnp.where(counts, weights * units, 0).sum(axis=0)
        offsets = jnp.where(counts, jnp.sqrt(weights) * (units - mean), 0)
        covariance = dot(offsets.T, offsets)
        # Few trials show false correlations, and a knob with levels must be able to change level.
        shrinkage = jnp.minimum(1, 0.004 * (cube.knobs / size) ** 2 + 1e-12)
        least = jnp.where(totals > 0, 0.3 / cube.levels + 1e-14, 0.3)
        diagonal = shrinkage * jnp.diag(covariance) + least**2
        covariance = (1 - shrinkage) * covariance + jnp.diag(diagonal)
        return cls(units, size, mean, *linalg.cholesky(covariance))

    def member(self, quantile: Array) -> Array:
        return arrays.look_up(self.units, (quantile * self.size).astype(jnp.int32))

    def embed(self, cube: Cube, units: Array) -> Array:
        """float32 coordinates in which the elite is a round cloud with a radius of about 1."""
        offsets = jnp.where(jnp.isnan(units) | cube.choice | ~cube.varies, 0, units - self.mean)
        whitened = jnp.clip(dot(offsets, self.inverse_root.T), -30, 30).astype(jnp.float32)
        return jnp.hstack([whitened, 3 * cube.one_hot(units)]) / cube.knobs**0.5


def fit(observations: Observations, count: int = _CANDIDATES) -> Offer:
    """In a kernel: learn from the trials that have ended, and give a way to offer candidates."""
    cube, keys = observations.cube, scalarize.sort_keys(observations)
    latest = (keys < jnp.inf) & (observations.index >= observations.size - _LATEST)
    positions, present = observations.lowest(jnp.where(latest, -1, keys), _TRIALS)
    negated, order = lax.top_k(jnp.where(present, -keys[positions], -jnp.inf), _TRIALS)
    keys, present = jnp.minimum(-negated, FAILED), present[order]
    scored = observations.scored.sum(dtype=jnp.int32)
    constrained = len(observations.violations) > 0
    most = 2 + 2 * cube.knobs if constrained else 15 + 6 * cube.knobs
    elite = _Elite.of(cube, observations.units(positions[order], jnp.float64), scored, most)

    # The surrogate's targets are nearly linear among the elite, and the worst far from any trial.
    edge = keys[elite.size.astype(jnp.int32)]
    targets = jnp.where(present, jnp.log1p(jnp.minimum(keys / (edge + 1e-30), 40)), 0)
    targets = jnp.where(present, targets - targets.max(), 0)
    if constrained:
        targets, bounds = _constrained_targets(observations, positions[order], present, elite)
    centres, eye = elite.embed(cube, elite.units), np.eye(_TRIALS, dtype=bool)
    within = jnp.where(present[:, None] & present, _kernel(centres, centres), 0)
    whitener = linalg.cholesky(jnp.where(eye, 1 + _NOISE, within))[1]
    coefficients = jnp.nan_to_num(dot(dot(whitener, targets.T).T, whitener))

    def offer(rng: Rng) -> tuple[Array, Array]:
        exploring = rng.uniform(1) < _EXPLORING
        drawn = _step(cube, elite, exploring, rng, count)
        # The last candidate is anywhere, and serves only if all the others have been tried.
        last = jnp.arange(count) == count - 1
        afresh = jnp.isnan(drawn) | last[:, None] | (scored == 0)
        numbers = cube.numbers(jnp.where(afresh, rng.uniform(*drawn.shape), drawn))
        if cube.layout.rules:
            last |= cube.breaks_a_rule(numbers)
            numbers = cube.mended(numbers, rng)
        at = elite.embed(cube, cube.units(cube.masked(numbers), jnp.float64))
        predicted = dot(_kernel(at, centres), coefficients.T)
        if constrained:
            past = jnp.maximum(predicted[:, 1:] - bounds, 0).sum(axis=1)
            predicted = jnp.where(past > 0, 100 + past, predicted[:, 0])
        return numbers, jnp.where(last, -1e9, jnp.where(exploring, 0, -predicted))

    return offer


def _constrained_targets(
    observations: Observations, positions: Array, present: Array, elite: _Elite
) -> tuple[Array, Array]:
    """`[1 + constraints, trials]`: the score and the violations to fit; and where the bounds lie.

    Each is fitted on its own. As one ranking they would make a cliff, which keeps the search away
    from the bound on which the optimum usually lies.
    """
    scores = observations.score_keys()[positions]
    values = jnp.vstack([scores - scores[0], observations.violations[:, positions]])
    usable = jnp.isfinite(values) & (present & (scores < PRUNED))
    in_elite = usable & (np.arange(_TRIALS) <= elite.size)
    sizes = jnp.where(in_elite, jnp.abs(values), 0).sum(axis=1, keepdims=True)
    unit = 2 * sizes / (in_elite.sum(axis=1, keepdims=True) + 1e-9) + 1e-300
    warped = jnp.arcsinh(jnp.clip(values / unit, -40, 40)).astype(jnp.float32)
    worst = jnp.max(warped, axis=1, keepdims=True, where=usable, initial=0)
    return jnp.where(usable, warped - worst, 0), -worst[1:, 0]


def _kernel(a: Array, b: Array) -> Array:
    """`[a, b]`: the inverse multiquadric."""
    squared = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * dot(a, b.T)
    return lax.rsqrt(1 + jnp.maximum(squared, 0) / _LENGTH**2)


def _step(cube: Cube, elite: _Elite, exploring: Array, rng: Rng, count: int) -> Array:
    """The units `[candidates, knobs]` for one point, with NaN for what is to be drawn afresh.

    The candidates share a step length, and half the time a parent. Otherwise the surrogate would
    choose much the same for every point of a wave.
    """
    shape = count, cube.knobs
    ranks = jnp.where(rng.uniform(1) < 0.5, rng.uniform(1), rng.uniform(count))
    parents, mates = elite.member(ranks**4), elite.member(rng.uniform(count))
    length = _SHORTEST * (_LONGEST / _SHORTEST) ** rng.uniform(1).astype(jnp.float64)
    steps = length * dot(rng.step(1.0, *shape).astype(jnp.float64), elite.root.T)
    luck = rng.uniform(*shape)
    few = (luck < 1.8 / cube.knobs) | (luck == luck.min(axis=1, keepdims=True))
    crossed = jnp.where(rng.uniform(*shape) < 0.4, mates, parents)

    moved = jnp.where(rng.uniform(1) < _CROSSING, crossed + few * steps, parents + steps)
    moved = jnp.where(cube.choice, crossed, moved)
    jumped = jnp.where(cube.choice, jnp.nan, parents + rng.step(0.17, *shape))
    return jnp.clip(jnp.where(exploring, jnp.where(few, jumped, parents), moved), 0, 1)
