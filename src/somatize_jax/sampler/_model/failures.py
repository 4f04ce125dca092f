"""Learning where trials fail, so that a search can keep out.

A trial may fail because of its point, as when a learning rate diverges, or for no reason in it,
as when a machine is lost. Only failures that stick together say something of a region, so two
patterns count:

- A *wall* is a surface with failures beyond it and no scored trial: a threshold on one knob, an
  option, or a quadric that logistic regression finds. It holds whatever the other knobs are.
- A *cluster* is a place to which several failures are nearer than any scored trial.

The more failures lie alone among scored trials, the more it takes to believe in either. Only the
latest trials are read, so a region that was ruled out by bad luck is tried again in the end.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._jax.arrays import dot
from somatize_jax.goal import Goals, signs
from somatize_jax.sampler._model.cube import Cube, axis_count
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.history import History

_WINDOW = 128  # trials
_WALLS = 4
_WALL_FAILURES = 3  # at the least
_REGRESSION_STEPS = 40


class _Wall(NamedTuple):
    """The risk rises from 0 to 1 as `_quadratic(point) @ normal` goes from `start` by `width`."""

    normal: Array
    start: Array  # at the furthest scored trial
    width: Array  # from there to the nearest failure


class _Trials(NamedTuple):
    points: Array  # [trials, axes]
    failed: Array
    scored: Array

    def failures_near(self, points: Array) -> Array:
        """How many failures are nearer to each point than any scored trial is."""
        distances = (self.points**2).sum(axis=1) - 2 * dot(points, self.points.T)  # less a constant
        nearest = jnp.min(distances, axis=1, where=self.scored, initial=jnp.inf, keepdims=True)
        return (self.failed & (distances < nearest)).sum(axis=1, dtype=jnp.float32)


class _Regions(NamedTuple):
    """The walls and clusters among the latest trials."""

    any: Array  # whether there may be one. If not, the other fields mean nothing
    trials: _Trials
    walls: _Wall  # stacked
    cluster_size: Array

    @classmethod
    def none(cls, axes: int) -> "_Regions":
        zeros: Any = functools.partial(np.zeros, dtype=np.float32)
        nobody: Any = np.zeros(_WINDOW, bool)
        trials = _Trials(zeros((_WINDOW, axes)), nobody, nobody)
        walls = _Wall(zeros((_WALLS, 2 * axes)), zeros(_WALLS), zeros(_WALLS))
        return cls(nobody[0], trials, walls, zeros(()))


class FailureRegions(NamedTuple):
    """Where trials fail, as one float32 vector, which is cheap to hand from kernel to kernel.

    Learning it takes as long to compile as all of TPE, and most searches never need to. So on the
    host it has a kernel of its own, which is called only once some trials have failed.
    """

    packed: Array | np.ndarray

    @classmethod
    def of(cls, observations: Observations) -> "FailureRegions":
        """In a kernel: learn the regions. That costs next to nothing until two trials fail."""
        if observations.failure_regions is not None:
            return cls(observations.failure_regions)
        return lax.cond(
            observations.failed.sum(dtype=jnp.int32) > 1,
            lambda: cls(arrays.flattened(_learn(observations))[0]),
            lambda: _no_regions(axis_count(observations.cube.layout)),
        )

    @classmethod
    def on_host(cls, history: History, goal: Goals) -> "FailureRegions":
        """The same for a history that is ready for a kernel."""
        if history._most_failures() > 1:
            return _learned.on_host(history, signs(goal))
        return _no_regions(axis_count(history.space.layout))

    def risk(self, points: Array) -> Array:
        """From 0 to 1: how surely each of `points[count, axes]`, from `Cube.embed`, will fail."""

        def estimate() -> Array:
            unpack = arrays.flattened(_Regions.none(points.shape[1]))[1]
            _, trials, walls, cluster_size = unpack(jnp.asarray(self.packed))
            past = (dot(_quadratic(points), walls.normal.T) - walls.start).clip(0)
            in_cluster = trials.failures_near(points) >= cluster_size
            return jnp.where(in_cluster, 1, (past / walls.width).max(axis=1).clip(0, 1))

        return lax.cond(self.packed[0] > 0, estimate, lambda: jnp.zeros(len(points), jnp.float32))


@x64.kernel()
def _learned(history: History, goal: Any) -> FailureRegions:
    cube = Cube(history.space)
    return FailureRegions.of(Observations(cube, history._table, history._size, goal))


@functools.lru_cache(16)
def _no_regions(axes: int) -> FailureRegions:
    size = sum(map(np.size, jax.tree.leaves(_Regions.none(axes))))
    return FailureRegions(arrays.aligned((size,), np.float32))


def _learn(observations: Observations) -> _Regions:
    positions, present = observations.latest(observations.ended, _WINDOW)
    failed = present & observations.failed[positions]
    points = observations.cube.embed(observations.units(positions))
    trials = _Trials(points, failed, present & ~failed)
    lone = (failed & (trials.failures_near(points) < 2)).sum(dtype=jnp.float32)
    evidence_needed = 2.5 + jnp.minimum(lone, 6)

    def add_wall(unexplained: Array, _: None) -> tuple[Array, _Wall]:
        return _best_wall(trials._replace(failed=unexplained), evidence_needed)

    walls = lax.scan(add_wall, failed, length=_WALLS)[1]
    cluster_size = 2 + 16 * lone / present.sum(dtype=jnp.float32)
    return _Regions(trials.scored.any(), trials, walls, cluster_size)


def _quadratic(points: Array) -> Array:
    return jnp.hstack([points, 3 * points**2])


def _best_wall(trials: _Trials, evidence_needed: Array) -> tuple[Array, _Wall]:
    """The failures that the likeliest wall leaves unexplained, and that wall.

    Its evidence is the log-likelihood that it gains over failures that strike at random. With too
    little, the wall lies at infinity.
    """
    points, failed, scored = trials
    axes, features = points.shape[1], _quadratic(points)
    fitted = _logistic_regression(features, failed, failed | scored)
    heights = jnp.hstack([points, -points, dot(features, fitted)[:, None]])  # [trials, walls]
    starts = jnp.max(heights, axis=0, where=scored[:, None], initial=-jnp.inf)
    beyond = failed[:, None] & (heights > starts)

    explained = beyond.sum(axis=0, dtype=jnp.float32)
    failures, successes = failed.sum(dtype=jnp.float32), scored.sum(dtype=jnp.float32)
    evidence = _entropy(failures, successes) - _entropy(failures - explained, successes)
    evidence = evidence.at[-1].add(-0.5 * axes)  # the quadric has that much more freedom
    evidence = jnp.where(explained >= _WALL_FAILURES, evidence, 0)
    best = arrays.first_lowest(-evidence)
    holds = evidence[best] > evidence_needed

    along_axis = jnp.where(best < axes, 1, -1) * (np.arange(2 * axes) == best % axes)
    normal = jnp.where(best == 2 * axes, fitted, along_axis.astype(jnp.float32))
    width = jnp.min(heights[:, best] - starts[best], where=beyond[:, best], initial=jnp.inf)
    wall = _Wall(normal, jnp.where(holds, starts[best], jnp.inf), width)
    return failed & ~(beyond[:, best] & holds), wall


def _entropy(failures: Array, successes: Array) -> Array:
    """The negative log-likelihood of some outcomes, if all have the same chance of failing."""

    def x_log_x(count: Array) -> Array:
        return count * jnp.log(jnp.maximum(count, 1))

    return x_log_x(failures + successes) - x_log_x(failures) - x_log_x(successes)


def _logistic_regression(features: Array, labels: Array, present: Array) -> Array:
    """The coefficients of `features[trials, columns]`, by gradient descent with momentum."""
    weights = present.astype(jnp.float32)
    count = jnp.maximum(weights.sum(), 1)
    centred = (features - dot(weights, features) / count) * weights[:, None]
    scaled = centred / jnp.sqrt((centred**2).sum() / count + 1e-12)
    design = jnp.hstack([scaled, weights[:, None]])  # the last column is the intercept's

    def descend(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        coefficients, velocity = carry
        errors = lax.logistic(dot(design, coefficients)) - labels
        velocity = 0.9 * velocity - 4 * dot(errors, design) / count
        return coefficients + velocity, velocity

    zeros = jnp.zeros(design.shape[1], jnp.float32)
    return lax.fori_loop(0, _REGRESSION_STEPS, descend, (zeros, zeros))[0][:-1]
