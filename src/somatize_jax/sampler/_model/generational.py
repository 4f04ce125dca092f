"""The base class of the samplers that evolve a state, generation by generation.

The state follows from the history alone. Under a trace it is replayed from the first generation.
On the host the history's buffer keeps a checkpoint, so a proposal costs the same however many
came before it.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from somatize_jax import x64
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Rng
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.failures import FailureRegions
from somatize_jax.sampler._model.guided import GENERATION_WORD, Guided, Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.history import STATE, Checkpoint, History, has_ended
from somatize_jax.space import Space

_CHECKPOINTS = 8  # how many samplers a buffer keeps one for

S = TypeVar("S")


class Generational(Guided, Generic[S]):
    """A generation is the next so many trials that have ended, in the order of the history.

    A state `S` is a pytree of float64.
    """

    _evolves = True
    _warm_up = 0  # how many trials at the start of the history go into the first state

    def _first_state(self, observations: Observations) -> S:
        """In a kernel: the state before any generation."""
        raise NotImplementedError

    def _generation_size(self, state: S) -> Array | int:
        """In a kernel: how many trials the next generation has."""
        raise NotImplementedError

    def _largest_generation(self, knobs: int) -> int:
        """A bound on `_generation_size`."""
        raise NotImplementedError

    def _advance(self, state: S, generation: Observations, rng: Rng) -> S:
        """In a kernel: the state after a generation."""
        raise NotImplementedError

    def _offspring(self, cube: Cube, state: S) -> Propose:
        """In a kernel: how to draw from a state."""
        raise NotImplementedError

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        cube = observations.cube
        current = self._replay(observations) if state is None else self._unpack(observations, state)
        offspring = self._offspring(cube, current)
        failures = FailureRegions.of(observations)

        def propose(request: Request) -> tuple[Array, Array]:
            candidates, merits = offspring(request)
            risks = failures.risk(cube.embed(cube.active_units(candidates)))
            return candidates, merits - jnp.round(risks)

        return propose

    def _replay(self, observations: Observations) -> S:
        """In a kernel: the state after all the whole generations of a history."""
        largest = self._largest_generation(observations.cube.knobs)

        def unread(cursor: Array) -> Array:
            return observations.ended & (observations.index >= cursor)

        def has_generation(carry: tuple[Array, S]) -> Array:
            cursor, state = carry
            return unread(cursor).sum(dtype=jnp.int32) >= self._generation_size(state)

        def advance(carry: tuple[Array, S]) -> tuple[Array, S]:
            cursor, state = carry
            size = jnp.int32(self._generation_size(state))
            positions = observations.earliest(unread(cursor), largest).positions
            last = positions[size - 1]
            rng = self._rng(GENERATION_WORD, last)
            return last + 1, self._advance(state, observations.subset(positions, size), rng)

        start = jnp.int32(self._warm_up), self._first_state(observations)
        return lax.while_loop(has_generation, advance, start)[1]

    def _state(self, history: History) -> x64.Pairs:
        """`_replay` on the host, a generation at a time, from the buffer's checkpoint."""
        buffer, space, stored = history._buffer, history.space, history._stored
        assert buffer is not None
        table = history._table[:, :stored]
        checkpoint = buffer.checkpoints.get(self)
        if checkpoint is None or checkpoint.cursor > stored:
            columns = _padded(table[:, : self._warm_up], max(self._warm_up, 1))
            size, state = _start.on_host_unoptimized(self, space, columns)
            checkpoint = Checkpoint(self._warm_up, int(size), state)
        unread = checkpoint.cursor + np.flatnonzero(has_ended(table[STATE, checkpoint.cursor :]))
        while len(unread) >= checkpoint.generation_size:
            positions, unread = np.split(unread, [checkpoint.generation_size])
            columns = _padded(table[:, positions], self._largest_generation(len(space)))
            last = np.int32(positions[-1])
            size, state = _step.on_host(self, space, columns, last, checkpoint.state)
            checkpoint = Checkpoint(int(last) + 1, int(size), state)
        if checkpoint.cursor <= stored:  # later columns may yet be filled with other trials
            with buffer.lock:
                if self not in buffer.checkpoints and len(buffer.checkpoints) == _CHECKPOINTS:
                    buffer.checkpoints.clear()
                buffer.checkpoints[self] = checkpoint
        return checkpoint.state

    def _pack(self, state: S) -> tuple[Array, Array]:
        """In a kernel: the size of the next generation, and a state in a form that can leave it."""
        return jnp.int32(self._generation_size(state)), x64.pack(arrays.flattened(state)[0])

    def _unpack(self, observations: Observations, state: x64.Pairs) -> S:
        unflatten: Callable[[Array], S] = arrays.flattened(self._first_state(observations))[1]
        return unflatten(x64.unpack(state))


def _padded(columns: np.ndarray, count: int) -> np.ndarray:
    """Columns of a history's table, and then zeros. Those are pending, and count for nothing."""
    padded = np.zeros((len(columns), count), np.uint32)
    padded[:, : columns.shape[1]] = columns
    return padded


@x64.kernel(effort="small")
def _start(
    sampler: Generational[S], space: Space, columns: Array | np.ndarray
) -> tuple[Array, Array]:
    observations = Observations(Cube(space), columns, columns.shape[1], sampler.goal)
    return sampler._pack(sampler._first_state(observations))


@x64.kernel(effort="small")
def _step(
    sampler: Generational[S],
    space: Space,
    columns: Array | np.ndarray,
    last: ArrayLike,
    packed: x64.Pairs,
) -> tuple[Array, Array]:
    generation = Observations(Cube(space), columns, columns.shape[1], sampler.goal)
    state = sampler._unpack(generation, packed)
    rng = sampler._rng(GENERATION_WORD, last)
    return sampler._pack(sampler._advance(state, generation, rng))
