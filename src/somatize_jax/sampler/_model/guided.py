"""The base class of the samplers that learn from a history.

A scheme implements `_fit`, which reads the observations once and returns a function that offers
candidates. This module does the rest: it reads `finished`, takes the best candidate that has not
been tried, and proposes a batch.
"""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from somatize_jax import limits, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goals
from somatize_jax.sampler import base
from somatize_jax.sampler._model.batches import Running, Taken, propose_batch
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.failures import FailureRegions
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.history import Finished, History, as_history
from somatize_jax.space import Points, Space, scale
from somatize_jax.space.points import masked

# Words 0 and 1 of a seed are for random search and for a sweep's models.
PROPOSAL_WORD, GENERATION_WORD = 2, 3

_WALKERS = 32
_REAL_LEVELS = 2**20

T = TypeVar("T")
IsTried = Callable[[Array], Array]
"""From numbers `[..., knobs]` to whether each is tried or running, or breaks a rule."""


class Context(NamedTuple):
    """What a guided sampler's kernel is given."""

    history: History
    state: x64.Pairs | None = None  # of a generational sampler, if the host has worked it out
    failure_regions: Array | np.ndarray | None = None  # likewise


class Request(NamedTuple):
    """What is known when one point is proposed, beyond the model."""

    trial: Array
    rng: Rng
    running: Running
    is_tried: IsTried


Propose = Callable[[Request], tuple[Array, Array]]
"""Gives the numbers `[candidates, knobs]` of some candidates, and a merit for each."""


class Guided(base.Base):
    """A sampler whose points depend on the history."""

    guided = True
    _min_capacity: ClassVar[int] = 1024  # a smaller history is padded, to save compiling for each
    _evolves: ClassVar[bool] = False  # whether it has a state that follows from every trial
    _avoids_failures: ClassVar[bool] = True  # whether it reads `FailureRegions`
    goal: Goals
    seed: splitmix.Seed

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        """In a kernel: learn from the trials that have ended, once for a whole batch."""
        raise NotImplementedError

    def _delegate(self, history: History) -> "Guided":
        """The sampler that does the work for such a history."""
        return self

    def _state(self, history: History) -> x64.Pairs | None:
        """On the host: what `_fit` would otherwise have to work out from the whole history."""
        return None

    def _needs_every_trial(self, history: History) -> bool:
        return history._shape.finite or self._delegate(history)._evolves

    def _history_capacity(self, n_trials: int) -> int | None:
        return limits.capacity(n_trials) if self._min_capacity > 1 else None

    def _ask_numbers(self, space: Space, trials: range, history: History | None) -> np.ndarray:
        return masked(self.ask_many(space, trials, () if history is None else history).drawn)

    def _ask_one(self, space: Space, trial: int, finished: Finished) -> np.ndarray:
        return x64.from_pairs(self._on_host(base.draw_numbers, space, np.uint32(trial), finished))

    def _on_host(
        self, kernel: x64.Kernel[..., T], space: Space, index: ArrayLike, finished: Finished
    ) -> T:
        history = as_history(finished, space, self._objectives)
        if history._buffer is None:
            history = history._with_buffer()
        sampler = self._delegate(history)
        state = sampler._state(history)

        def run(lent: History) -> T:
            regions = None
            if sampler._avoids_failures:
                regions = FailureRegions.on_host(lent, self.goal).packed
            return kernel.on_host(sampler, space, index, Context(lent, state, regions))

        return history._lend(space, sampler._min_capacity, run)

    def _draw(self, space: Space, index: Array | np.ndarray, finished: Finished) -> Points:
        history = as_history(finished, space, self._objectives)
        sampler = self._delegate(history)
        concrete = history._buffer is not None and not x64.traced(sampler, history.space)
        state = sampler._state(history) if concrete else None
        context = Context(history._for_kernel(history.space, sampler._min_capacity), state)
        return base.draw_points(sampler, space, index, context)

    @property
    def _objectives(self) -> int:
        if isinstance(self.goal, str):
            return 1
        return len(self.goal) if isinstance(self.goal, tuple) else np.size(self.goal)

    def _rng(self, word: int, number: ArrayLike) -> Rng:
        return Rng(splitmix.output(splitmix.output(splitmix.state(self.seed), word), number))

    def _propose(self, space: Space, index: Array, context: Context) -> tuple[Array, Array]:
        history = context.history
        cube = Cube(space)
        observations = Observations(cube, history._table, history._size, self.goal)
        observations.failure_regions = context.failure_regions
        propose = self._fit(observations, context.state)

        def propose_one(trial: Array, running: Running, *in_batch: Taken) -> Array:
            def is_tried(numbers: Array) -> Array:
                hashes = cube.hashes(numbers)
                taken = [Taken(observations.hashes, observations.tried), *in_batch]
                ruled_out = [some.include(hashes) for some in taken]
                if space.layout.rules:
                    ruled_out.append(cube.breaks_a_rule(numbers))
                return functools.reduce(jnp.logical_or, ruled_out)

            rng = self._rng(PROPOSAL_WORD, trial)
            candidates, merits = propose(Request(trial, rng, running, is_tried))
            candidates, merits = _with_defaults(cube, trial, candidates, merits)
            best = _best_untried(candidates, merits, is_tried)
            if space.layout.rules:  # if every candidate broke one
                best = cube.mended(best, rng)
            return _any_untried(cube, rng, is_tried, best) if history._shape.finite else best

        numbers = propose_batch(propose_one, cube, index, Running.of(observations))
        valid = ~history.overflowed & (history.space.table == space.table).all()
        return numbers, valid & ~cube.breaks_a_rule(numbers) if space.layout.rules else valid


def _with_defaults(
    cube: Cube, trial: Array, candidates: Array, merits: Array
) -> tuple[Array, Array]:
    """For trial 0, the first candidate takes the declared defaults, and becomes the best."""
    is_first = np.arange(len(candidates)) == 0
    declared = (trial == 0) & is_first[:, None] & ~jnp.isnan(cube.row.default)
    candidates = jnp.where(declared, cube.row.default, candidates)
    return candidates, jnp.where(declared.any(axis=1), jnp.inf, merits)


def _best_untried(candidates: Array, merits: Array, is_tried: IsTried) -> Array:
    """The best is nearly always new, so candidates are looked up in the history one at a time."""

    def best_is_tried(costs: Array) -> Array:
        return is_tried(candidates[arrays.first_lowest(costs)]) & (costs.min() < jnp.inf)

    def drop_best(costs: Array) -> Array:
        return costs.at[arrays.first_lowest(costs)].set(jnp.inf)

    costs = lax.while_loop(best_is_tried, drop_best, jnp.where(merits > -1e30, -merits, 1e30))
    return candidates[arrays.first_lowest(costs)]


def _any_untried(cube: Cube, rng: Rng, is_tried: IsTried, preferred: Array) -> Array:
    """The numbers `preferred` if that point is untried or every point is tried, or else any other.

    Counting like an odometer, through the active knobs only, goes round every point once. Walkers
    set out from random places, and each stops where another began.
    """
    discrete, row, knob = np.array(cube.forms.discrete), cube.row, np.arange(cube.knobs)
    counts = jnp.where(cube.varies, _REAL_LEVELS, 1)
    counts = jnp.where(discrete, scale.levels(cube.forms, row), counts)
    stride = jnp.where(discrete, row.stride, (row.high - row.low) / _REAL_LEVELS)
    numbers_at = functools.partial(scale.counted, cube.forms, row._replace(stride=stride))
    starts = jnp.floor(rng.uniform(_WALKERS, cube.knobs) * counts)
    start_hashes = cube.hashes(numbers_at(starts))

    def walk(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        levels, stopped, _ = search
        has_room = scale.active(cube.layout, numbers_at(levels)) & (levels < counts - 1)
        turning = jnp.where(has_room, knob, -1).max(axis=1, keepdims=True)
        levels = jnp.where(knob > turning, 0, levels + (knob == turning))
        numbers = numbers_at(levels)
        untried = ~is_tried(numbers)
        stopped |= (cube.hashes(numbers)[:, None] == start_hashes).any(axis=1) | untried.any()
        found = jnp.where(untried.any(), numbers[arrays.first_lowest(~untried)], preferred)
        return levels, stopped, found

    start = starts, jnp.full(_WALKERS, ~is_tried(preferred)), preferred
    return lax.while_loop(lambda search: ~search[1].all(), walk, start)[2]
