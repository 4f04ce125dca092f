"""What the samplers that learn from a history share: batches, and never repeating a point."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import splitmix, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._random.rng import Dice
from somatize_jax._util import checks
from somatize_jax.errors import SamplerError
from somatize_jax.goal import Goals
from somatize_jax.sampler import base
from somatize_jax.sampler.batches import Running, batch
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.finished import history_of
from somatize_jax.sampler.history import History
from somatize_jax.sampler.unvisited import unvisited
from somatize_jax.space import Point, Space

_DICE = 2  # words 0 and 1 of a seed are for random search and for a sweep's models
G = TypeVar("G", bound="Guided")


class Told(NamedTuple):
    """A history, and what a sampler has already worked out from it."""

    history: History
    summary: x64.Pairs | None = None


class Turn(NamedTuple):
    """What is known at one proposal, beyond the model."""

    trial: Array
    dice: Dice
    running: Running
    tried: Callable[[Array], Array]  # from numbers `[candidates, knobs]`


Propose = Callable[[Turn], tuple[Array, Array]]
"""Gives the numbers `[candidates, knobs]` of some candidates, and a merit for each."""


class Guided(base.Base):
    """A sampler whose points depend on the history."""

    guided = True
    least_capacity: ClassVar[int] = 1024
    """Smaller histories are padded to this on the host, to save compiling for each."""
    _watched: ClassVar[int] = 16
    goal: Goals
    seed: splitmix.Seed

    def ask(self, space: Space, trial: int, finished: Any = ()) -> Point | None:
        """The point for a trial, given what has finished and what is running."""
        trial = checks.trial(trial, SamplerError)
        history = self._history(base.searchable(space), finished)
        return Point(space.layout, self._for(history)._numbers(space, trial, history).tolist())

    def _numbers(self, space: Space, trial: int, history: History) -> np.ndarray:
        """On the host: one trial's numbers."""
        (sampler, space), told = runtime.placed((self, space)), self._told(history)
        told = Told(told.history.of(space), told.summary)  # an equal space, as was checked
        return x64.from_pairs(base.rows.on_host(sampler, space, np.uint32(trial), told))

    def _fit(self, evidence: Evidence, summary: x64.Pairs | None) -> Propose:
        """In a kernel: learn from the trials that have ended, once for a whole batch."""
        raise NotImplementedError

    def _for(self, history: History) -> "Guided":
        """The sampler that does the work for such a history."""
        return self

    def _told(self, history: History) -> Told:
        return Told(history.shared(self.least_capacity))

    def _history(self, space: Space, finished: Any) -> History:
        goal = self.goal
        objectives = (
            1 if isinstance(goal, str) else len(goal) if type(goal) is tuple else np.size(goal)
        )
        return history_of(finished, space, objectives)

    def _informed(self, space: Space, finished: Any) -> tuple[base.Base, Told]:
        history = self._history(space, finished)
        sampler = self._for(history)
        return sampler, sampler._told(history)

    def _like(self, kind: type[G]) -> G:
        """Another kind of sampler, with this one's goal and seed."""
        if x64.traced(self):
            return kind.of_fields(goal=self.goal, seed=self.seed)
        return _made(kind, self.goal, self.seed)  # type: ignore[arg-type]

    def _dice(self, purpose: int, number: Array) -> Dice:
        return Dice(
            splitmix.output(splitmix.output(splitmix.state(self.seed), _DICE + purpose), number)
        )

    def _propose(self, space: Space, index: Array, told: Told) -> tuple[Array, Array]:
        history = told.history
        evidence = Evidence.of(space, history, self.goal)
        cube, propose = evidence.cube, self._fit(evidence, told.summary)

        def one(index: Array, running: Running, *chosen: tuple[Array, Array]) -> Array:
            def tried(numbers: Array) -> Array:
                marks = cube.marks(numbers)[..., None]
                seen = [
                    ((marks == known) & kept).any(-1)
                    for known, kept in ((evidence.marks, evidence.tried), *chosen)
                ]
                return functools.reduce(jnp.logical_or, seen)

            dice = self._dice(0, index)
            numbers, merit = propose(Turn(index, dice, running, tried))
            best = _best_untried(numbers, merit, tried)
            return unvisited(cube, dice, tried, best) if history.shape.finite else best

        running = Running.of(evidence, self._watched)
        numbers = batch(one, cube, index, running) if index.ndim else one(index, running)
        return numbers, ~history.overflowed & (history.space.table == space.table).all()


@functools.lru_cache(64)
def _made(kind: Any, goal: Goals, seed: Any) -> Any:
    return kind(goal, seed)


def _best_untried(numbers: Array, merit: Array, tried: Callable[[Array], Array]) -> Array:
    """The best is nearly always new, so candidates are looked up in the history one at a time."""

    def stale(costs: Array) -> Array:
        return tried(numbers[arrays.first_lowest(costs)]) & (costs.min() < jnp.inf)

    costs = jnp.where(merit > -1e30, -merit, 1e30)
    costs = lax.while_loop(
        stale, lambda costs: costs.at[arrays.first_lowest(costs)].set(jnp.inf), costs
    )
    return numbers[arrays.first_lowest(costs)]
