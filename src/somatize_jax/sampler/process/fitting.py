"""Learning a covariance, and a warp of the scores, by a few steps up their posterior."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax._jax.arrays import dot, flattened
from somatize_jax.sampler import linear
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.process.covariance import (
    Columns,
    Covariance,
    Places,
    matern,
    place,
)

PESSIMISM = 0.65  # an unknown point is expected to be this many deviations worse than average
STEPS, RATE = 12, 0.33


class Logs(NamedTuple):
    """The logarithms of what is learned."""

    lengths: Any  # [knobs], relative to `length`
    length: Any  # for five knobs; it grows with the root of their number
    trends: Any  # [Trend]
    amplitude: Any
    noise: Any
    knee: Any


# A normal prior on each. These were chosen on the tuning tasks of benchmarks/problems.py.
MEAN = Logs(0.0, -0.8, (-2.1, -3.6, -2.5, -2.1, -0.6, -1.0), 0.7, -4.7, 1.3)
SPREAD = Logs(0.9, 0.7, (2.2, 2.2, 1.5, 1.5, 1.0, 1.0), 1.2, 2.0, 1.5)


class Warp(NamedTuple):
    """Linear up to the knee and logarithmic beyond it, so that very bad scores count for less."""

    knee: Array
    mean: Array
    spread: Array

    def undo(self, residual: Array) -> Array:
        """The excess that has this residual."""
        return self.knee * jnp.expm1((residual + PESSIMISM) * self.spread + self.mean)


class Model(NamedTuple):
    """A fitted process."""

    covariance: Covariance
    warp: Warp
    residuals: Array  # [trials]: the warped scores, less the prior mean


def fit(cube: Cube, units: Array, excess: Array, present: Array) -> Model:
    """The model for some trials, given how far each one's loss is above the lowest."""
    places, columns = place(cube, units)
    (mean, unravel), (spread, _) = (_flat(logs, cube.knobs) for logs in (MEAN, SPREAD))

    def model(z: Array) -> tuple[Model, Array]:
        logs = unravel(mean + spread * z)
        warp, residuals, stretching = _warp(logs.knee, excess, present)
        return Model(_covariance(cube, columns, logs), warp, residuals), stretching

    def adam(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        z, first, second = carry
        (current, _), pull_back = jax.vjp(model, z)
        (pulled,) = pull_back((_gradient(current, places, present), -jnp.float32(1)))
        gradient = z + jnp.nan_to_num(pulled)
        first, second = 0.6 * first + 0.4 * gradient, 0.9 * second + 0.1 * gradient**2
        turn = step.astype(jnp.float32) + 1
        change = first / (1 - 0.6**turn) / (jnp.sqrt(second / (1 - 0.9**turn)) + 0.3)
        return z - RATE * change, first, second

    start = (jnp.zeros_like(mean),) * 3
    z, _, _ = lax.fori_loop(jnp.int32(0), jnp.int32(STEPS), adam, start)
    return model(z)[0]


def _flat(logs: Logs, knobs: int) -> tuple[Array, Any]:
    wide = logs._replace(lengths=np.full(knobs, logs.lengths))
    return flattened(Logs(*(np.array(x, np.float32) for x in wide)))


def _covariance(cube: Cube, columns: Columns, logs: Logs) -> Covariance:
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
    stretching = -((warped + log_knee + jnp.log(spread)) * (present & (excess > 0))).sum()
    residuals = ((warped - mean) / spread - PESSIMISM) * present
    return Warp(jnp.exp(log_knee), mean, spread), residuals, stretching


def _gradient(model: Model, at: Places, present: Array) -> Model:
    """Of the negative log likelihood. By hand, it needs fewer products than by autodiff."""
    covariance = model.covariance
    factor = covariance.factor(covariance.between(at, at), present)
    sides = jnp.hstack([jnp.diag(present.astype(jnp.float32)), model.residuals[:, None]])
    solved = linear.solve(factor, sides)
    alpha = solved[:, -1]
    by_entry = (solved[:, :-1] - alpha[:, None] * alpha) / 2
    distance = covariance.distance(at, at)
    by_square = by_entry * covariance.amplitude * (-5 / 6) * (1 + distance) * jnp.exp(-distance)
    pulls = by_square.sum(axis=1)[:, None] * at.position - dot(by_square, at.position)
    by_setting = Covariance(
        stretch=2 * (at.position * pulls).sum(axis=0),
        weights=(at.trends * dot(by_entry, at.trends)).sum(axis=0),
        amplitude=(by_entry * matern(distance)).sum(),
        noise=jnp.trace(by_entry),
    )
    return Model(by_setting, jax.tree.map(jnp.zeros_like, model.warp), alpha)
