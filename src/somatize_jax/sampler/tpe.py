"""The tree-structured Parzen estimator (TPE).

See Bergstra et al., "Algorithms for Hyper-Parameter Optimization" (2011). Its densities span all
the knobs at once, as in Falkner et al., "BOHB" (arXiv 1807.01774).
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._jax.arrays import dot
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goals
from somatize_jax.sampler._model import scalarize
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.failures import FailureRegions
from somatize_jax.sampler._model.guided import Guided, Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.random import Random

_GOOD, _BAD = 25, 87  # at most; with the running trials they make 128 bumps
_PRIOR = 0.7  # the weight of the flat prior, where a trial weighs about 1


@scheme.scheme("tpe:{seed}:{goal}:startup:{startup}:candidates:{candidates}:quantile:{quantile}")
class Tpe(Guided):
    """Proposes where the good trials are dense and the others are not.

    Each side is a flat prior plus a bump on each trial. A bump spans all the knobs at once, so
    values that are good only together stay together. `Sampler.tpe` makes one, and explains its
    fields.
    """

    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()
    startup: int = scheme.count(0, default=10)
    candidates: int = scheme.count(1, 2**16, default=24, static=True)
    quantile: float = scheme.real(0, 1, default=0.15)

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        cube = observations.cube
        scored = observations.numeric.sum(dtype=jnp.int32)  # no failure moves the split
        starting = scored < jnp.maximum(self.startup, 1)
        keys = jnp.where(observations.scored, scalarize.sort_keys(observations), jnp.inf)
        best = observations.lowest(keys, _GOOD)
        good_count = jnp.clip(jnp.ceil(x64.unpack(self.quantile) * scored), 1, _GOOD)
        ranks = np.arange(_GOOD, dtype=np.float32) / good_count.astype(jnp.float32)
        weights = jnp.where(best.present & ~starting, 3 * jnp.maximum(1 - ranks, 0) ** 2, 0)
        recent = observations.latest(observations.numeric, _BAD)
        is_good = ((recent.positions[:, None] == best.positions) & (weights > 0)).any(axis=1)
        units = observations.units(jnp.append(best.positions, recent.positions))
        steps = good_widths = _widths(cube, units[:_GOOD], weights)
        bad_widths = jnp.where(cube.choice, 0.2, 0.85 * good_widths + 0.02)
        sharpness = min(1, 20 / cube.knobs)
        several = len(observations.losses) > 1
        if several:  # a front is long, and wide bumps show what its trials have in common
            steps, good_widths, bad_widths = (
                jnp.where(cube.choice, widths, factor * widths)
                for widths, factor in [(steps, 1.5), (good_widths, 2), (bad_widths, 1.6)]
            )
            sharpness = min(1, 7 / cube.knobs)
        failures = FailureRegions.of(observations)

        def propose(request: Request) -> tuple[Array, Array]:
            parents = _parents(units[:_GOOD], weights, request.rng, self.candidates, several)
            drawn = _mutated(cube, parents, steps, request.rng, reflected=not several)
            random = Random.of_fields(seed=self.seed)._unit_points(cube.knobs, request.trial)
            first = np.arange(self.candidates)[:, None] == 0
            numbers = cube.numbers(jnp.where(starting & first, random, drawn))
            candidates = cube.active_units(numbers)

            centres = jnp.vstack([units, request.running.units])
            widths = jnp.where(np.arange(len(centres))[:, None] < _GOOD, good_widths, bad_widths)
            logs = _log_bumps(cube, candidates, centres, widths)
            bumps = jnp.exp(jnp.minimum(logs * sharpness, 80))  # within float32
            bumps *= jnp.concatenate([weights, recent.present & ~is_good, request.running.present])
            ratio = (bumps[:, :_GOOD].sum(axis=1) + _PRIOR) / (bumps[:, _GOOD:].sum(axis=1) + 1)
            safety = jnp.maximum(1 - failures.risk(cube.embed(candidates)), 1e-9)
            return numbers, jnp.where(starting, 1, ratio) * safety

        return propose


def _widths(cube: Cube, good: Array, weights: Array) -> Array:
    """For each range, the width of a bump. For each choice, the chance of drawing it afresh.

    The constants were chosen on the tuning tasks of benchmarks/problems.py.
    """
    counted = jnp.where(jnp.isnan(good), 0, weights[:, None])
    filled = jnp.where(jnp.isnan(good), 0, good)
    n, total, squares = jnp.stack([counted, counted * filled, counted * filled**2]).sum(axis=1)
    spread = jnp.sqrt(jnp.maximum(squares * n - total**2, 0)) / (n + 1e-6)
    floor = jnp.maximum(jnp.maximum(0.03, 0.65 / (n + 2)), 0.44 / cube.levels)
    afresh = 0.65 / ((n + 1) / cube.levels + 0.65)
    return jnp.where(cube.choice, afresh, jnp.maximum(0.4 * spread, floor))


def _parents(centres: Array, weights: Array, rng: Rng, count: int, crossed: bool) -> Array:
    """The centres of bumps that are drawn by their weights, with NaN for the flat prior.

    One that is `crossed` takes half of its knobs from a second bump.
    """
    ends = (np.tri(len(weights), dtype=np.float32) * weights).sum(axis=1)

    def draw(total: Array) -> tuple[Array, Array]:
        which = (rng.uniform(count, 1) * total > ends).sum(axis=1, dtype=jnp.int32)
        return arrays.look_up(centres, jnp.minimum(which, len(ends) - 1)), which == len(ends)

    chosen, from_prior = draw(ends[-1] + _PRIOR)
    if crossed:
        chosen = jnp.where(rng.uniform(*chosen.shape) < 0.5, draw(ends[-1])[0], chosen)
    return jnp.where(from_prior[:, None], jnp.nan, chosen)


def _mutated(cube: Cube, chosen: Array, widths: Array, rng: Rng, reflected: bool) -> Array:
    """Units drawn from the bumps at some centres.

    A draw past a bound is `reflected`, or else lands on the bound, where a front's ends often lie.
    """
    shape = chosen.shape
    moved = chosen + rng.step(widths, *shape)
    if reflected:
        moved = jnp.minimum(jnp.abs(moved), 2 - jnp.abs(moved))
    moved = jnp.clip(moved, 0, 1)
    afresh = jnp.isnan(chosen)
    if not cube.choice.any():
        return jnp.where(afresh, rng.uniform(*shape), moved)
    afresh |= cube.choice & (rng.uniform(*shape) < widths)
    drawn = jnp.where(afresh, rng.uniform(*shape), jnp.where(cube.choice, chosen, moved))
    # Now and then all the candidates take one random option, so none is ever out of reach.
    forced = cube.choice & (rng.uniform(cube.knobs) < 0.15 / cube.choice.sum())
    return jnp.where(forced, rng.uniform(cube.knobs), drawn)


def _log_bumps(cube: Cube, at: Array, centres: Array, widths: Array) -> Array:
    """`[at, centres]`: each bump's log density against the flat prior, as matrix products."""
    (x, counts), (centre, centre_counts) = cube.centred(at), cube.centred(centres)
    width = widths[:, cube.ranges] if cube.choice.any() else widths
    sharp = centre_counts / width**2
    height = -centre_counts * jnp.log(width * math.sqrt(2 * math.pi)) - sharp * centre**2 / 2
    logs = dot(x**2, -sharp.T / 2) + dot(x, (sharp * centre).T) + dot(counts, height.T)
    if not cube.choice.any():
        return logs
    afresh, options = widths[:, cube.owners], cube.levels[cube.owners]
    density = jnp.log(afresh + (1 - afresh) * options * cube.one_hot(centres))
    return logs + dot(cube.one_hot(at), jnp.where(jnp.isnan(centres[:, cube.owners]), 0, density).T)
