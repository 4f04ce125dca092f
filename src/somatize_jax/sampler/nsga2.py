"""NSGA-II (Deb et al., 2002)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Dice
from somatize_jax.goal import Goals
from somatize_jax.pareto import sorting
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.generational import Generational
from somatize_jax.sampler.guided import Propose, Turn
from somatize_jax.space import Space

_CANDIDATES = 4  # the later ones are for when the first has been tried


class _Population(NamedTuple):
    """The survivors, best first. An empty place has NaN losses."""

    units: Array  # [population, knobs]
    losses: Array  # [objectives, population]


@scheme.scheme("nsga2:{seed}:{goal}:population:{population}")
class Nsga2(Generational):
    """Breeds from the trials on the best fronts, preferring those with the most room."""

    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()
    population: int = scheme.count(2, 2**16, default=50, static=True)

    def generation(self, space: Space) -> int:
        """How many trials a generation has."""
        return self.population

    def _size(self, cube: Cube, state: _Population) -> tuple[int, int]:
        return self.population, self.population

    def _start(self, evidence: Evidence) -> tuple[_Population, int]:
        units = jnp.full((self.population, evidence.cube.knobs), jnp.nan)
        return _Population(units, jnp.full((len(evidence.losses), self.population), jnp.nan)), 0

    def _advance(self, state: _Population, generation: Evidence, dice: Dice) -> _Population:
        units = jnp.vstack([state.units, generation.units(generation.index, jnp.float64)])
        losses = jnp.hstack(
            [state.losses, jnp.where(generation.completed, generation.losses, jnp.nan)]
        )
        fronts = sorting.ranks(losses)
        keys = fronts, arrays.sortable(-sorting.crowding(losses, fronts)), jnp.arange(len(units))
        survivors = lax.sort(keys, num_keys=3)[2][: self.population]
        return _Population(units[survivors], losses[:, survivors])

    def _offspring(self, cube: Cube, state: _Population) -> Propose:
        alive = (~jnp.isnan(state.losses[0])).sum(dtype=jnp.float32)
        units = jnp.where(alive > 0, state.units, jnp.nan).astype(jnp.float32)

        def propose(turn: Turn) -> tuple[Array, Array]:
            dice, shape = turn.dice, (_CANDIDATES, cube.knobs)
            # The better of two places drawn at random wins a tournament.
            first, second = dice.uniform(2, _CANDIDATES), dice.uniform(2, _CANDIDATES)
            winners = jnp.minimum(first, second) * alive
            parents = arrays.look_up(units, winners.astype(jnp.int32))
            swapped = dice.uniform(*shape) < 0.5
            child = jnp.where(swapped, parents[0], parents[1])
            apart = jnp.nan_to_num(jnp.abs(parents[0] - parents[1]))
            expected = np.arange(1, _CANDIDATES + 1)[:, None]  # mutations in each candidate
            mutates = dice.uniform(*shape) * cube.varies.sum() < expected
            width = jnp.where(mutates, jnp.maximum(0.1, 1 / cube.levels), 0)
            width = jnp.maximum(width, jnp.where(dice.uniform(*shape) < 0.5, 0.25 * apart, 0))
            moved = jnp.where(cube.choice, child, jnp.clip(child + dice.step(width, *shape), 0, 1))
            afresh = jnp.isnan(child) | (mutates & (cube.choice | (dice.uniform(*shape) < 0.5)))
            children = jnp.where(afresh, dice.uniform(*shape), moved)
            return cube.numbers(children), jnp.zeros(_CANDIDATES)

        return propose
