"""Samplers that evolve a state generation by generation, and derive it from the history alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Dice
from somatize_jax.sampler import base
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.guided import Guided, Propose, Told
from somatize_jax.sampler.history import History
from somatize_jax.space import Space

_PAGE = 64


class _Note:
    """What a sampler has worked out from a history."""

    def __init__(self, summary: x64.Pairs) -> None:
        self.summary, self.cursor = summary, int(x64.from_pairs(summary[0]))
        self.page: dict[int, np.ndarray] = {}
        """The first choice of each of the next few trials."""


class Generational(Guided):
    """A generation is the next so many trials that have ended, in the order of the history.

    A state is a pytree of float64. Replaying every generation on each `ask` would be slow, so on
    the host a history remembers how far each sampler has read it.
    """

    def generation(self, space: Space) -> int:
        """How many trials a generation has, at the least."""
        raise NotImplementedError

    def _start(self, evidence: Evidence) -> tuple[Any, int]:
        """In a kernel: the first state, and the place in the history at which to start reading."""
        raise NotImplementedError

    def _size(self, cube: Cube, state: Any) -> tuple[Array | int, int]:
        """In a kernel: how many trials the next generation has, and a static bound on that."""
        raise NotImplementedError

    def _advance(self, state: Any, generation: Evidence, dice: Dice) -> Any:
        """In a kernel: the state after a generation."""
        raise NotImplementedError

    def _offspring(self, cube: Cube, state: Any) -> Propose:
        """In a kernel: how to draw from a state."""
        raise NotImplementedError

    def _told(self, history: History) -> Told:
        told = super()._told(history)
        if history.lineage is None or x64.traced(self, told):
            return told
        return told._replace(summary=self._noted(history).summary)

    def _numbers(self, space: Space, trial: int, history: History) -> np.ndarray:
        """Within a generation the history only rules points out, so a page is drawn ahead."""
        if history.lineage is None:
            return super()._numbers(space, trial, history)
        note = self._noted(history)
        if trial not in note.page:
            index = np.arange(trial, trial + min(self.generation(space), _PAGE)).astype(np.uint32)
            nothing = History.empty(space, 1, history.shape.objectives)
            nothing.shape = nothing.shape._replace(finite=False)
            drawn = _each.on_host(self, space, index, Told(nothing.shared(1), note.summary))
            note.page = dict(zip(index.tolist(), x64.from_pairs(drawn), strict=True))
        numbers = note.page.get(trial)
        if numbers is None or history.holds(numbers):
            return super()._numbers(space, trial, history)
        return numbers

    def _noted(self, history: History) -> _Note:
        assert history.lineage
        size, note = history.lineage.notes.get(self, (math.inf, None))
        if note is None or size > history.size:
            note = _Note(_first.on_host_unoptimized(self, history.shared(self.least_capacity)))
        if history.size - note.cursor >= self.generation(history.space):
            summary = _catch_up.on_host(self, history.shared(self.least_capacity), note.summary)
            if (later := _Note(summary)).cursor > note.cursor:
                note = later
        history.lineage.notes[self] = history.size, note
        return note

    def _fit(self, evidence: Evidence, summary: x64.Pairs | None) -> Propose:
        start, unravel = self._flattened(evidence)
        flat = self._read(evidence, start) if summary is None else x64.unpack(summary)
        return self._offspring(evidence.cube, unravel(flat)[1])

    def _flattened(self, evidence: Evidence) -> tuple[Array, Any]:
        state, cursor = self._start(evidence)
        return arrays.flattened((jnp.float64(cursor), state))

    def _read(self, evidence: Evidence, flat: Array) -> Array:
        """A flat state, led by its cursor, after all the whole generations that follow that."""
        unravel = self._flattened(evidence)[1]

        def unread(flat: Array) -> tuple[Array, Any, int]:
            waiting = evidence.ended & (evidence.index >= flat[0].astype(jnp.int32))
            return waiting, *self._size(evidence.cube, unravel(flat)[1])

        def whole(flat: Array) -> Array:
            waiting, size, _ = unread(flat)
            return waiting.sum(dtype=jnp.int32) >= size

        def advance(flat: Array) -> Array:
            waiting, size, most = unread(flat)
            turns = jnp.where(waiting, evidence.index.astype(jnp.float32), jnp.inf)
            at = evidence.lowest(turns, most).at
            last = at[jnp.asarray(size, jnp.int32) - 1]
            state = self._advance(unravel(flat)[1], evidence.subset(at, size), self._dice(1, last))
            return arrays.flattened((last + jnp.float64(1), state))[0]

        return lax.while_loop(whole, advance, flat)


@x64.kernel(effort="small")
def _each(sampler: Generational, space: Space, index: Any, told: Told) -> Array:
    return jax.vmap(base.rows, (None, None, 0, None))(sampler, space, index, told)


@x64.kernel(effort="small")
def _first(sampler: Generational, history: History) -> Array:
    return x64.pack(sampler._flattened(Evidence.of(history.space, history, sampler.goal))[0])


@x64.kernel(effort="small")
def _catch_up(sampler: Generational, history: History, summary: x64.Pairs) -> Array:
    evidence = Evidence.of(history.space, history, sampler.goal)
    return x64.pack(sampler._read(evidence, x64.unpack(summary)))
