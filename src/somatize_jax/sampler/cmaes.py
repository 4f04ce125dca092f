"""The covariance matrix adaptation evolution strategy (CMA-ES).

The update, with its negative weights, is that of Hansen, "The CMA Evolution Strategy: A Tutorial"
(arXiv 1604.00772), whose names for the constants are kept. The restarts are those of Auger and
Hansen, "A Restart CMA Evolution Strategy With Increasing Population Size" (2005).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax._jax.arrays import dot
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goal
from somatize_jax.sampler._model import linalg
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.generational import Generational
from somatize_jax.sampler._model.guided import Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.space import Space

_SIGMA = 0.2  # at the start, and after a restart
_GROWTH = 8  # restarts double the population up to this many times the first
# Draws are taken in this order until one is new. The wide ones serve a space with few values.
_REACH = np.array([1.0] * 8 + [2, 2, 4, 4])[:, None]


class Distribution(NamedTuple):
    """The search distribution in the unit cube, and its course since the last restart.

    It is computed in float64 throughout. The host and an accelerator round float32 differently,
    by enough to show in a point.
    """

    mean: Array
    sigma: Array
    root: Array  # the Cholesky factor of the covariance
    inverse_root: Array
    sigma_path: Array
    covariance_path: Array
    elite: Array  # [trials, knobs]: the best of the last generation, who hand down their choices
    population: Array
    age: Array  # in generations
    best: Array  # the lowest loss
    stalled: Array  # generations since `best` improved


@scheme.scheme("cmaes:{seed}:{goal}[:population:{population}]")
class Cmaes(Generational[Distribution]):
    """Draws from a normal distribution, which learns the directions in which scores improve.

    `Sampler.cmaes` makes one, and explains its fields.
    """

    goal: Goal = scheme.direction()
    seed: splitmix.Seed = scheme.seed()
    population: int = scheme.count(0, 2**16, default=0, static=True)

    def _wave_size(self, space: Space) -> int:
        return self._first_population(len(space))

    def _first_population(self, knobs: int) -> int:
        return max(4, self.population or 4 + int(3 * math.log(knobs)))

    def _generation_size(self, state: Distribution) -> Array:
        return state.population.astype(jnp.int32)

    def _largest_generation(self, knobs: int) -> int:
        return _GROWTH * self._first_population(knobs)

    def _first_state(self, observations: Observations) -> Distribution:
        knobs = observations.cube.knobs
        return self._distribution(jnp.full(knobs, 0.5), _SIGMA, self._first_population(knobs))

    def _distribution(self, mean: Array, sigma: float, population: Array | int) -> Distribution:
        """A round distribution that has seen no generation."""
        knobs = len(mean)
        return Distribution(
            mean=jnp.float64(mean),
            sigma=jnp.float64(sigma),
            root=jnp.eye(knobs),
            inverse_root=jnp.eye(knobs),
            sigma_path=jnp.zeros(knobs),
            covariance_path=jnp.zeros(knobs),
            elite=jnp.full((self._first_population(knobs) // 2, knobs), jnp.nan, jnp.float64),
            population=jnp.float64(population),
            age=jnp.float64(0),
            best=jnp.float64(jnp.inf),
            stalled=jnp.float64(0),
        )

    def _advance(self, state: Distribution, generation: Observations, rng: Rng) -> Distribution:
        cube, order = generation.cube, generation.order()
        units = generation.units(order, jnp.float64)
        # A knob that the distribution did not set gets a step that no score depends on.
        unset = jnp.isnan(units) | cube.choice | ~cube.varies
        neutral = dot(rng.normal(*units.shape), state.root.T)
        steps = jnp.where(unset, neutral, (units - state.mean) / state.sigma)
        failed = generation.failed[order]
        updated = _update(state, cube, steps)
        elite = jnp.where(failed[:, None], units[0], units)[: len(state.elite)]
        # A generation in which every trial failed does not say which way to go.
        all_failed = failed[0]
        updated = _select(all_failed, state, updated._replace(elite=elite))

        losses = jnp.where(generation.feasible, generation.losses[0], jnp.nan)
        lowest, highest = jnp.nanmin(losses), jnp.nanmax(losses)
        flat = (highest - lowest <= 1e-12 * jnp.abs(lowest)) & (generation.feasible.sum() > 1)
        improved = (lowest < state.best) | jnp.isinf(state.best)
        stalled = jnp.where(improved, 0, state.stalled) + jnp.where(flat | all_failed, 25, 1)
        updated = updated._replace(best=jnp.fmin(state.best, lowest), stalled=stalled)

        spread = updated.sigma * jnp.linalg.norm(updated.root, axis=1)
        degenerate = ~(jnp.diag(updated.root).min() * updated.sigma > 1e-14)  # or NaN
        stuck = stalled > 100 + 30 * cube.knobs / state.population
        spent = degenerate | (spread.max() < 1e-10) | stuck
        lost = all_failed & (state.age == 0)  # it began in a region that fails
        doubled = jnp.minimum(2 * state.population, self._largest_generation(cube.knobs))
        mean = 0.1 + 0.8 * jnp.float64(rng.uniform(cube.knobs))
        restarted = self._distribution(mean, _SIGMA, jnp.where(lost, state.population, doubled))
        return _select(spent | lost, restarted, updated)

    def _offspring(self, cube: Cube, state: Distribution) -> Propose:
        def propose(request: Request) -> tuple[Array, Array]:
            rng, shape = request.rng, (len(_REACH), cube.knobs)
            steps = dot(jnp.float64(rng.step(1.0, *shape)), state.root.T)
            # Rounding hides the order in which XLA did the sums, which is not fixed.
            units = jnp.round((state.mean + _REACH * state.sigma * steps) * 2.0**36) * 2.0**-36
            outside = ((units < 0) | (units > 1)) & ~cube.choice & cube.varies
            if cube.choice.any():
                parents = (rng.uniform(*shape) * len(state.elite)).astype(jnp.int32)
                inherited = state.elite[parents, np.arange(cube.knobs)]
                mutates = rng.uniform(*shape) < _REACH * 0.25 / cube.choice.sum()
                options = jnp.where(jnp.isnan(inherited) | mutates, rng.uniform(*shape), inherited)
                units = jnp.where(cube.choice, options, units)
            merits = -1.0 * outside.any(axis=1) - 2 * _REACH[:, 0]
            return cube.numbers(jnp.clip(units, 0, 1)), merits

        return propose


def _select(condition: Array, then: Distribution, otherwise: Distribution) -> Distribution:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), then, otherwise)


def _update(old: Distribution, cube: Cube, steps: Array) -> Distribution:
    """The distribution after a generation's steps `[trials, knobs]`, best first, in sigmas."""
    n, rank = cube.knobs, jnp.arange(1.0, len(steps) + 1)
    raw = jnp.where(rank <= old.population, jnp.log((old.population + 1) / 2 / rank), 0)
    good = jnp.maximum(raw, 0) / jnp.maximum(raw, 0).sum()
    bad = jnp.minimum(raw, 0) / jnp.minimum(raw, 0).sum()
    mu_eff = 1 / (good**2).sum()
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = jnp.minimum(1 - c_1, 2 * (mu_eff - 1.75 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    d_sigma = 1 + c_sigma + 2 * jnp.maximum(0, jnp.sqrt((mu_eff - 1) / (n + 1)) - 1)
    alphas = [1 + c_1 / c_mu, 1 + 2 / (bad**2).sum() / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu)]
    bad *= jnp.stack(alphas).min()

    # Points from elsewhere, or from an older distribution, count as no more than a long step.
    whitened = dot(jnp.where(raw[:, None] == 0, 0, steps), old.inverse_root.T)
    lengths = jnp.maximum(jnp.linalg.norm(whitened, axis=1), 1e-9)
    longest = n**0.5 + 2 * n / (n + 2)
    whitened *= jnp.minimum(1, longest / lengths)[:, None]
    lengths = jnp.minimum(lengths, longest)
    steps = dot(whitened, old.root.T)

    sigma_path = _extend_path(old.sigma_path, c_sigma, mu_eff, dot(good, whitened))
    expected_length = n**0.5 * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    pace = jnp.linalg.norm(sigma_path) / expected_length
    h_sigma = pace / jnp.sqrt(1 - (1 - c_sigma) ** (2 * old.age + 2)) < 1.4 + 2 / (n + 1)
    path = _extend_path(old.covariance_path, c_c, mu_eff, h_sigma * dot(good, steps))
    decay = 1 - c_1 * (1 - ~h_sigma * c_c * (2 - c_c)) - c_mu * (1 - bad.sum())
    weights = good - bad * n / lengths**2
    covariance = (
        decay * dot(old.root, old.root.T)
        + c_1 * jnp.outer(path, path)
        + c_mu * dot(steps.T * weights, steps)
    )
    sigma = old.sigma * jnp.exp(jnp.minimum(1, c_sigma / d_sigma * (pace - 1)))

    # No knob spreads far past its bounds, and one with levels keeps a chance of changing level.
    spread = sigma * jnp.sqrt(jnp.diag(covariance))
    least = jnp.where(cube.choice | ~cube.varies, 0, 0.25 / jnp.float64(cube.levels))
    stretch = jnp.clip(spread, least, 0.5) / spread
    root, inverse_root = linalg.cholesky(covariance)
    return old._replace(
        mean=jnp.clip(old.mean + old.sigma * dot(good, steps), 0, 1),
        sigma=sigma,
        root=stretch[:, None] * root,
        inverse_root=inverse_root / stretch,
        sigma_path=sigma_path,
        covariance_path=path,
        age=old.age + 1,
    )


def _extend_path(path: Array, rate: Array, mu_eff: Array, step: Array) -> Array:
    """An evolution path after one more step, scaled so that its variance stays as it was."""
    return (1 - rate) * path + jnp.sqrt(rate * (2 - rate) * mu_eff) * step
