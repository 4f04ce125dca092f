"""A genetic algorithm for several objectives.

Its selection is that of Deb et al., "A Fast and Elitist Multiobjective Genetic Algorithm: NSGA-II"
(2002).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goals
from somatize_jax.pareto import sorting
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.generational import Generational
from somatize_jax.sampler._model.guided import Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.space import Space

_CANDIDATES = 4  # the later ones are for when the first has been tried


class _Population(NamedTuple):
    """The survivors, best first. An empty place has NaN losses."""

    units: Array  # [population, knobs]
    losses: Array  # [objectives, population]


@scheme.scheme("nsga2:{seed}:{goal}:population:{population}")
class Nsga2(Generational[_Population]):
    """Breeds from the trials on the best fronts, preferring those with the most room.

    `Sampler.nsga2` makes one, and explains its fields.
    """

    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()
    population: int = scheme.count(2, 2**16, default=50, static=True)

    def _wave_size(self, space: Space) -> int:
        return self.population

    def _generation_size(self, state: _Population) -> int:
        return self.population

    def _largest_generation(self, knobs: int) -> int:
        return self.population

    def _first_state(self, observations: Observations) -> _Population:
        units = jnp.full((self.population, observations.cube.knobs), jnp.nan, jnp.float64)
        losses = jnp.full((len(observations.losses), self.population), jnp.nan, jnp.float64)
        return _Population(units, losses)

    def _advance(self, state: _Population, generation: Observations, rng: Rng) -> _Population:
        units = jnp.vstack([state.units, generation.units(generation.index, jnp.float64)])
        new_losses = jnp.where(generation.completed, generation.losses, jnp.nan)
        if len(generation.violations):  # any feasible trial then beats any infeasible one
            penalty = 1e200 * (1 + generation.infeasibility().astype(jnp.float64))
            new_losses = jnp.where(generation.infeasible, penalty, new_losses)
        losses = jnp.hstack([state.losses, new_losses])
        fronts = sorting.ranks(losses)
        keys = fronts, arrays.sortable(-sorting.crowding(losses, fronts)), jnp.arange(len(units))
        survivors = lax.sort(keys, num_keys=3)[2][: self.population]
        return _Population(units[survivors], losses[:, survivors])

    def _offspring(self, cube: Cube, state: _Population) -> Propose:
        alive = (~jnp.isnan(state.losses[0])).sum(dtype=jnp.float32)
        units = jnp.where(alive > 0, state.units, jnp.nan).astype(jnp.float32)

        def propose(request: Request) -> tuple[Array, Array]:
            rng, shape = request.rng, (_CANDIDATES, cube.knobs)
            # The better of two places drawn at random wins a tournament.
            first, second = rng.uniform(2, _CANDIDATES), rng.uniform(2, _CANDIDATES)
            winners = jnp.minimum(first, second) * alive
            parents = arrays.look_up(units, winners.astype(jnp.int32))
            swapped = rng.uniform(*shape) < 0.5
            child = jnp.where(swapped, parents[0], parents[1])
            apart = jnp.nan_to_num(jnp.abs(parents[0] - parents[1]))
            expected = np.arange(1, _CANDIDATES + 1)[:, None]  # mutations in each candidate
            mutates = rng.uniform(*shape) * cube.varies.sum() < expected
            width = jnp.where(mutates, jnp.maximum(0.1, 1 / cube.levels), 0)
            width = jnp.maximum(width, jnp.where(rng.uniform(*shape) < 0.5, 0.25 * apart, 0))
            moved = jnp.where(cube.choice, child, jnp.clip(child + rng.step(width, *shape), 0, 1))
            afresh = jnp.isnan(child) | (mutates & (cube.choice | (rng.uniform(*shape) < 0.5)))
            children = jnp.where(afresh, rng.uniform(*shape), moved)
            return cube.numbers(children), jnp.zeros(_CANDIDATES)

        return propose
