"""CMA-ES with negative weights (Hansen, arXiv 1604.00772), restarted with a growing population."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax._jax.arrays import dot
from somatize_jax._random.rng import Dice
from somatize_jax.goal import Goal
from somatize_jax.sampler import linear
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.generational import Generational
from somatize_jax.sampler.guided import Propose, Turn
from somatize_jax.space import Space

_GROWTH = 8  # restarts double the population up to this many times the first
# Draws are taken in this order until one is new. The wide ones serve a space with few values.
_REACH = np.array([1.0] * 8 + [2, 2, 4, 4])[:, None]


class Run(NamedTuple):
    """The search distribution in the unit cube, since the last restart."""

    mean: Array
    sigma: Array
    root: Array  # the Cholesky factor of the covariance
    sigma_path: Array
    covariance_path: Array
    elite: Array  # [trials, knobs]: the best of the last generation, who hand down their choices
    population: Array
    age: Array
    best: Array
    stalled: Array  # generations since `best` improved


@scheme.scheme("cmaes:{seed}:{goal}[:population:{population}]")
class Cmaes(Generational):
    """Draws from a normal distribution, which learns the directions in which scores improve."""

    goal: Goal = scheme.direction()
    seed: splitmix.Seed = scheme.seed()
    population: int = scheme.count(0, 2**16, default=0, static=True)

    def generation(self, space: Space) -> int:
        """How many trials a generation has before the first restart."""
        return self._population(len(space))

    def _population(self, knobs: int) -> int:
        return max(4, self.population or 4 + int(3 * math.log(knobs)))

    def _size(self, cube: Cube, state: Run) -> tuple[Array, int]:
        return state.population.astype(jnp.int32), _GROWTH * self._population(cube.knobs)

    def _start(self, evidence: Evidence) -> tuple[Run, int]:
        knobs = evidence.cube.knobs
        return self._run(jnp.full(knobs, 0.5), 0.2, self._population(knobs)), 0

    def _run(self, mean: Array, sigma: float, population: Array | int) -> Run:
        zeros = jnp.zeros_like(mean)
        elite = jnp.full((self._population(len(mean)) // 2, len(mean)), jnp.nan)
        run = Run(mean, sigma, jnp.eye(len(mean)), zeros, zeros, elite, population, 0, jnp.inf, 0)  # type: ignore[arg-type]
        return jax.tree.map(jnp.float64, run)

    def _advance(self, state: Run, generation: Evidence, dice: Dice) -> Run:
        cube, order = generation.cube, generation.order()
        units = generation.units(order, jnp.float64)
        # A knob that the distribution did not set gets a step that no score depends on.
        unset = jnp.isnan(units) | cube.choice | ~cube.varies
        idle = dot(jnp.float64(dice.normal(*units.shape)), state.root.T)
        after = _update(state, cube, jnp.where(unset, idle, (units - state.mean) / state.sigma))

        losses = jnp.where(generation.completed, generation.losses[0], jnp.nan)
        lowest, highest = jnp.nanmin(losses), jnp.nanmax(losses)
        level = (highest - lowest <= 1e-12 * jnp.abs(lowest)) & (generation.completed.sum() > 1)
        progress = (lowest < state.best) | jnp.isinf(state.best)
        stalled = jnp.where(progress, 0, state.stalled) + jnp.where(level, 25, 1)
        after = after._replace(
            elite=units[: len(state.elite)], best=jnp.fmin(state.best, lowest), stalled=stalled
        )

        spread = after.sigma * jnp.linalg.norm(after.root, axis=1)
        settled = ~(jnp.diag(after.root).min() * after.sigma > 1e-14) | (spread.max() < 1e-10)
        spent = settled | (stalled > 100 + 30 * cube.knobs / state.population)
        population = jnp.minimum(2 * state.population, self._size(cube, state)[1])
        restart = self._run(0.1 + 0.8 * dice.uniform(cube.knobs), 0.2, population)
        return jax.tree.map(lambda new, old: jnp.where(spent, new, old), restart, after)

    def _offspring(self, cube: Cube, state: Run) -> Propose:
        def propose(turn: Turn) -> tuple[Array, Array]:
            dice, shape = turn.dice, (len(_REACH), cube.knobs)
            steps = dot(jnp.float64(dice.step(1.0, *shape)), state.root.T)
            # Rounding hides the order in which XLA did the sums, which is not fixed.
            units = jnp.round((state.mean + _REACH * state.sigma * steps) * 2.0**36) * 2.0**-36
            outside = ((units < 0) | (units > 1)) & ~cube.choice & cube.varies
            if cube.choice.any():
                parents = (dice.uniform(*shape) * len(state.elite)).astype(jnp.int32)
                inherited = state.elite[parents, np.arange(cube.knobs)]
                mutates = dice.uniform(*shape) < _REACH * 0.25 / cube.choice.sum()
                options = jnp.where(jnp.isnan(inherited) | mutates, dice.uniform(*shape), inherited)
                units = jnp.where(cube.choice, options, units)
            merits = -1.0 * outside.any(axis=1) - 2 * _REACH[:, 0]
            return cube.numbers(jnp.clip(units, 0, 1)), merits

        return propose


def _update(run: Run, cube: Cube, steps: Array) -> Run:
    """The distribution after a generation's steps `[trials, knobs]`, best first, in sigmas."""
    n, place = cube.knobs, jnp.arange(1.0, len(steps) + 1)
    raw = jnp.where(place <= run.population, jnp.log((run.population + 1) / 2 / place), 0)
    good, bad = (side / side.sum() for side in (jnp.maximum(raw, 0), jnp.minimum(raw, 0)))
    mass = 1 / (good**2).sum()
    c_one = 2 / ((n + 1.3) ** 2 + mass)
    c_mu = jnp.minimum(1 - c_one, 2 * (mass - 1.75 + 1 / mass) / ((n + 2) ** 2 + mass))
    c_path, c_sigma = (4 + mass / n) / (n + 4 + 2 * mass / n), (mass + 2) / (n + mass + 5)
    damping = 1 + c_sigma + 2 * jnp.maximum(0, jnp.sqrt((mass - 1) / (n + 1)) - 1)
    limits = 1 + c_one / c_mu, 1 + 2 / (bad**2).sum() / (mass + 2), (1 - c_one - c_mu) / (n * c_mu)
    bad *= jnp.stack(limits).min()

    # Points from elsewhere, or from an older distribution, count as no more than a long step.
    white = linear.whiten(run.root, jnp.where(raw[:, None] == 0, 0, steps).T).T
    lengths = jnp.maximum(jnp.linalg.norm(white, axis=1), 1e-9)
    longest = n**0.5 + 2 * n / (n + 2)
    white *= jnp.minimum(1, longest / lengths)[:, None]
    steps, lengths = dot(white, run.root.T), jnp.minimum(lengths, longest)

    sigma_path = _faded(run.sigma_path, c_sigma, mass, dot(good, white))
    pace = jnp.linalg.norm(sigma_path) / (n**0.5 * (1 - 1 / (4 * n) + 1 / (21 * n**2)))
    steady = pace / jnp.sqrt(1 - (1 - c_sigma) ** (2 * run.age + 2)) < 1.4 + 2 / (n + 1)
    path = _faded(run.covariance_path, c_path, mass, steady * dot(good, steps))
    kept = 1 - c_one * (1 - ~steady * c_path * (2 - c_path)) - c_mu * (1 - bad.sum())
    weights = good - bad * n / lengths**2
    covariance = (
        kept * dot(run.root, run.root.T)
        + c_one * jnp.outer(path, path)
        + c_mu * dot(steps.T * weights, steps)
    )
    sigma = run.sigma * jnp.exp(jnp.minimum(1, c_sigma / damping * (pace - 1)))

    # No knob spreads far past its bounds, and one with levels keeps a chance of changing level.
    spread = sigma * jnp.sqrt(jnp.diag(covariance))
    least = jnp.where(cube.choice | ~cube.varies, 0, 0.25 / cube.levels)
    root = (jnp.clip(spread, least, 0.5) / spread)[:, None] * linear.cholesky(covariance)
    mean = jnp.clip(run.mean + run.sigma * dot(good, steps), 0, 1)
    return run._replace(
        mean=mean,
        sigma=sigma,
        root=root,
        sigma_path=sigma_path,
        covariance_path=path,
        age=run.age + 1,
    )


def _faded(path: Array, rate: Array, mass: Array, step: Array) -> Array:
    """An evolution path after one more step, scaled so that its variance stays as it was."""
    return (1 - rate) * path + jnp.sqrt(rate * (2 - rate) * mass) * step
