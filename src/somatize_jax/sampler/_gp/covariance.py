"""How alike the scores of two points are expected to be.

It is a Matérn 5/2 kernel with a length for each knob, plus a linear model over a few trends that
let a handful of trials say something about the whole space. Both are matrix products, which XLA
runs many times faster than a sum over the knobs.
"""

import collections
import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax._jax.arrays import dot
from somatize_jax.sampler._model import linalg
from somatize_jax.sampler._model.cube import Cube

JITTER = 3e-5


class Trend(enum.IntEnum):
    """The kinds of column in the linear model."""

    SLOPE = 0  # along each range
    CURVE = 1  # of each range
    WAVE = 2  # cubic and quartic, for each range
    OPTION = 3  # the effect of each option
    BOWL = 4  # the distance from the centre
    FAMILY = 5  # how often an option is chosen, among choices that have the same options


class Features(NamedTuple):
    """Some points, as the covariance sees them."""

    position: Array  # [points, axes]
    trends: Array  # [points, columns]


class Columns(NamedTuple):
    """What the axes and columns of `Features` belong to. One of no knob has `cube.knobs`."""

    axis_knob: np.ndarray
    knob: np.ndarray
    trend: np.ndarray


class Covariance(NamedTuple):
    """The kernel's settings."""

    stretch: Array  # [axes]: one over the squared length
    weights: Array  # [columns]: the variance of each trend
    amplitude: Array
    noise: Array

    def distance(self, a: Features, b: Features) -> Array:
        """`[a, b]`: the Matérn kernel's argument."""
        own, other = ((x.position**2 * self.stretch).sum(axis=1) for x in (a, b))
        squared = own[:, None] + other - 2 * dot(a.position * self.stretch, b.position.T)
        return jnp.sqrt(5 * jnp.maximum(squared, 0))

    def between(self, a: Features, b: Features) -> Array:
        """`[a, b]`."""
        trends = dot(a.trends * self.weights, b.trends.T)
        return self.amplitude * matern(self.distance(a, b)) + trends

    def variance(self, a: Features) -> Array:
        """The diagonal of `between(a, a)`."""
        return self.amplitude + (a.trends**2 * self.weights).sum(axis=1)

    def whitener(self, within: Array, present: Array, doubts: Array) -> Array:
        """The inverse of the Cholesky factor of `within = between(a, a)` plus noise.

        A point that is not present is independent of all the others. `doubts` is the variance
        that each point has beyond the noise.
        """
        eye = jnp.eye(len(within), dtype=bool)
        noisy = jnp.where(eye, within * (1 + JITTER) + self.noise, within) + jnp.diag(doubts)
        matrix = jnp.where(present[:, None] & present, noisy, eye)
        return linalg.cholesky(matrix)[1]


def matern(distance: Array) -> Array:
    """The correlation at a distance."""
    return (1 + distance + distance**2 / 3) * jnp.exp(-distance)


def featurize(cube: Cube, units: Array) -> tuple[Features, Columns]:
    """Points of the unit cube as positions and trends. Each trend has a variance of about 1."""
    centred, counts = cube.centred(units)
    t = 2 * centred  # from -1 to 1
    hot = cube.one_hot(units)
    no_knob = np.array([cube.knobs])
    curve = counts * (1.5 * t**2 - 0.5) * 5**0.5
    ranges = jnp.maximum(cube.varies[cube.ranges].sum(dtype=jnp.float32), 1)
    parts = [
        (Trend.SLOPE, cube.ranges, t * 3**0.5),
        (Trend.CURVE, cube.ranges, curve),
        (Trend.WAVE, cube.ranges, t * (4 * t**2 - 3)),
        (Trend.WAVE, cube.ranges, counts * (8 * t**4 - 8 * t**2 + 1) * 0.7),
        (Trend.OPTION, cube.owners, hot - 1 / cube.levels[cube.owners]),
        (Trend.BOWL, no_knob, curve.sum(axis=1, keepdims=True) / jnp.sqrt(ranges)),
    ]
    for columns in _families(cube):  # [knobs, options]
        surplus = hot[:, columns].sum(axis=1) - len(columns) / columns.shape[1]
        parts.append((Trend.FAMILY, no_knob.repeat(columns.shape[1]), surplus / cube.knobs**0.5))
    trends, knobs, values = zip(*parts, strict=True)
    features = Features(cube.embed(units), jnp.hstack(values))
    axes = np.append(cube.ranges, cube.owners)
    return features, Columns(axes, np.concatenate(knobs), np.repeat(trends, list(map(len, knobs))))


def _families(cube: Cube) -> list[np.ndarray]:
    """The one-hot columns of each set of choices that have the same options, as layers often do."""
    members = collections.defaultdict(list)
    for knob in np.flatnonzero(cube.choice).tolist():
        members[cube.layout[knob].option_names].append(np.flatnonzero(cube.owners == knob))
    return [np.array(columns) for columns in members.values() if len(columns) > 1]
