"""Learning a covariance, and a warp of the scores, by a few steps up their posterior."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax._jax.arrays import dot, flattened
from somatize_jax.sampler._gp.covariance import (
    Columns,
    Covariance,
    Features,
    featurize,
    matern,
)
from somatize_jax.sampler._model.cube import Cube

PESSIMISM = 0.65  # an unknown point is expected to be this many deviations worse than average
STEPS, RATE = 12, 0.33


T = TypeVar("T")


class LogParams(NamedTuple, Generic[T]):
    """The logarithms of what is learned."""

    lengths: T  # [knobs], relative to `length`
    length: T  # for five knobs; it grows with the root of their number
    trends: T  # [Trend]
    amplitude: T
    noise: T
    knee: T


Prior = LogParams[float | tuple[float, ...]]
# A normal prior on each. These were chosen on the tuning tasks of benchmarks/problems.py.
MEAN: Prior = LogParams(0.0, -0.8, (-2.1, -3.6, -2.5, -2.1, -0.6, -1.0), 0.7, -4.7, 1.3)
SPREAD: Prior = LogParams(0.9, 0.7, (2.2, 2.2, 1.5, 1.5, 1.0, 1.0), 1.2, 2.0, 1.5)


class Warp(NamedTuple):
    """Linear up to the knee and logarithmic beyond it, so that very bad scores count for less."""

    knee: Array
    mean: Array
    spread: Array

    def apply(self, excess: Array) -> Array:
        """The residual that an excess has. Below 0 it goes on in a straight line."""
        warped = jnp.log1p(jnp.maximum(excess, 0) / self.knee) + jnp.minimum(excess, 0) / self.knee
        return (warped - self.mean) / self.spread - PESSIMISM

    def undo(self, residual: Array) -> Array:
        """The excess that has this residual."""
        return self.knee * jnp.expm1((residual + PESSIMISM) * self.spread + self.mean)


class Model(NamedTuple):
    """A fitted process."""

    covariance: Covariance
    warp: Warp
    residuals: Array  # [trials]: the warped scores, less the prior mean
    doubts: Array  # [trials]: the variance of a residual that is only a forecast


def fit(cube: Cube, units: Array, excess: Array, doubts: Array, present: Array) -> Model:
    """The model for some trials, given how far each one's loss is above the lowest.

    The `doubts` are standard deviations of `log(1 + excess)`.
    """
    features, columns = featurize(cube, units)
    mean, unravel = _flat(MEAN, cube.knobs)
    spread, _ = _flat(SPREAD, cube.knobs)
    usual, _, _ = _warp(jnp.float32(MEAN.knee), excess, present)
    variances = (
        doubts * (1 + excess) / (usual.knee + excess) / jnp.maximum(usual.spread, 0.01)
    ) ** 2

    def model(z: Array) -> tuple[Model, Array]:
        """The model at `z` deviations from the prior's mean, and its warp's log Jacobian."""
        logs = unravel(mean + spread * z)
        warp, residuals, log_jacobian = _warp(logs.knee, excess, present)
        return Model(_covariance(cube, columns, logs), warp, residuals, variances), log_jacobian

    def adam(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, first, second = carry
        (current, _), pull_back = jax.vjp(model, z)
        (pulled,) = pull_back((_gradient(current, features, present), -jnp.float32(1)))
        gradient = z + jnp.nan_to_num(pulled)
        first = 0.6 * first + 0.4 * gradient
        second = 0.9 * second + 0.1 * gradient**2
        t = step.astype(jnp.float32) + 1
        change = first / (1 - 0.6**t) / (jnp.sqrt(second / (1 - 0.9**t)) + 0.3)
        return z - RATE * change, first, second

    start = (jnp.zeros_like(mean),) * 3
    z, _, _ = lax.fori_loop(jnp.int32(0), jnp.int32(STEPS), adam, start)
    return model(z)[0]


def lower_quartile(excess: Array, present: Array) -> Array:
    """`[targets, 1]`: of the values above 0 in `excess[targets, trials]`, or else infinity."""
    above = present & (excess > 0)
    ascending = -lax.top_k(jnp.where(above, -excess, -jnp.inf), excess.shape[1])[0]
    quarter = above.sum(axis=1, keepdims=True) // 4
    return jnp.take_along_axis(ascending, quarter, axis=1, mode="clip")


def _flat(logs: Prior, knobs: int) -> tuple[Array, Callable[[Array], LogParams[Array]]]:
    wide = logs._replace(lengths=tuple(np.full(knobs, logs.lengths)))
    start: list[Any] = [np.array(x, np.float32) for x in wide]
    return flattened(LogParams(*start))


def _covariance(cube: Cube, columns: Columns, logs: LogParams[Array]) -> Covariance:
    relevance = jnp.exp(-logs.lengths) * cube.varies
    shares = jnp.append(relevance / (relevance.sum() + 1e-9), jnp.float32(1))
    knobs = jnp.maximum(cube.varies.sum(dtype=jnp.float32), 1)
    stretch = 5 / knobs * jnp.exp(-2 * (logs.lengths + logs.length))
    weights = jnp.exp(logs.trends)[columns.trend] * shares[columns.knob]
    return Covariance(
        stretch[columns.axis_knob], weights, jnp.exp(logs.amplitude), jnp.exp(logs.noise)
    )


def _warp(log_knee: Array, excess: Array, present: Array) -> tuple[Warp, Array, Array]:
    """The warp, the residuals, and the log of how much it stretches the scores."""
    count = jnp.maximum(present.sum(dtype=jnp.float32), 1)
    warped = jnp.log1p(excess * jnp.exp(-log_knee))
    mean = (warped * present).sum() / count
    spread = jnp.sqrt(((warped - mean) ** 2 * present).sum() / count + 1e-12)
    # The best trial is left out: its slope would reward a knee that shrinks without end.
    log_jacobian = -((warped + log_knee + jnp.log(spread)) * (present & (excess > 0))).sum()
    residuals = ((warped - mean) / spread - PESSIMISM) * present
    return Warp(jnp.exp(log_knee), mean, spread), residuals, log_jacobian


def _gradient(model: Model, at: Features, present: Array) -> Model:
    """Of the negative log likelihood. By hand, it needs fewer products than by autodiff."""
    covariance = model.covariance
    whitener = covariance.whitener(covariance.between(at, at), present, model.doubts) * present
    alpha = dot(dot(whitener, model.residuals), whitener)
    by_entry = (dot(whitener.T, whitener) - alpha[:, None] * alpha) / 2
    distance = covariance.distance(at, at)
    by_square = by_entry * covariance.amplitude * (-5 / 6) * (1 + distance) * jnp.exp(-distance)
    pulls = by_square.sum(axis=1)[:, None] * at.position - dot(by_square, at.position)
    by_setting = Covariance(
        stretch=2 * (at.position * pulls).sum(axis=0),
        weights=(at.trends * dot(by_entry, at.trends)).sum(axis=0),
        amplitude=(by_entry * matern(distance)).sum(),
        noise=jnp.trace(by_entry),
    )
    return Model(by_setting, jax.tree.map(jnp.zeros_like, model.warp), alpha, jnp.zeros_like(alpha))
