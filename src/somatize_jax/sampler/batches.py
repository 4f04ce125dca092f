"""Proposing several points, each with the others in mind. Everything here runs inside a kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import runtime
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.evidence import Evidence

_ROUNDS = 16


class Running(NamedTuple):
    """The latest trials that are running."""

    units: Array  # [watched, knobs]
    present: Array  # [watched]

    @classmethod
    def of(cls, evidence: Evidence, count: int) -> "Running":
        """Those of a history, less any that have since been added as ended."""

        def find() -> Running:
            some = evidence.latest(evidence.running, count)
            same = evidence.marks[some.at][:, None] == evidence.marks
            over = (same & evidence.ended & (evidence.index > some.at[:, None])).any(axis=1)
            return cls(evidence.units(some.at), some.present & ~over)

        none = cls(jnp.zeros((count, evidence.cube.knobs), jnp.float32), jnp.zeros(count, bool))
        return lax.cond(evidence.running.any(), find, lambda: none)

    def joined_by(self, cube: Cube, numbers: Array) -> "Running":
        """These and the points at `numbers[points, knobs]`, which are later."""
        units = jnp.vstack([cube.units(cube.masked(numbers[::-1])), self.units])
        present = jnp.append(jnp.ones(len(numbers), bool), self.present)
        return Running(units[: len(self.units)], present[: len(self.units)])


One = Callable[[Array, Running, tuple[Array, Array]], Array]
"""Gives the numbers for an index, given the marks of the batch's points and which are settled."""


def batch(one: One, cube: Cube, index: Array, running: Running) -> Array:
    """The numbers `[..., knobs]` for some indices, each point counting earlier ones as running.

    An index that repeats the one before it keeps its point, which makes padding free.
    """
    if not index.size:
        return jnp.zeros((*index.shape, cube.knobs))
    flat = index.ravel()
    fresh = jnp.append(True, flat[1:] != flat[:-1])
    in_turn, in_rounds = (functools.partial(way, one, cube) for way in (_in_turn, _in_rounds))
    if len(flat) <= _ROUNDS:
        numbers = in_turn(flat, fresh, running)
    else:
        numbers = runtime.by_platform(flat, fresh, running, cpu=in_turn, default=in_rounds)
    return numbers.reshape(*index.shape, cube.knobs)


def _in_turn(one: One, cube: Cube, index: Array, fresh: Array, running: Running) -> Array:
    position = jnp.arange(len(index), dtype=jnp.int32)

    def advance(carry: Any, at: Array) -> Any:
        running, marks, _ = carry
        numbers = one(index[at], running, (marks, position < at))
        marks = marks.at[at].set(cube.marks(numbers))
        return running.joined_by(cube, numbers[None]), marks, numbers

    def turn(carry: Any, at: Array) -> tuple[Any, Array]:
        carry = lax.cond(fresh[at], advance, lambda carry, _: carry, carry, at)
        return carry, carry[2]

    start = running, jnp.zeros(len(index), jnp.uint32), jnp.zeros(cube.knobs)
    return lax.scan(turn, start, position)[1]


def _in_rounds(one: One, cube: Cube, index: Array, fresh: Array, running: Running) -> Array:
    """For devices on which a long loop is slow: the points of a round are proposed side by side.

    Where some of them coincide the first stands, and the others are proposed again.
    """
    count, size = len(index), -(-len(index) // _ROUNDS)
    position = jnp.arange(count, dtype=jnp.int32)

    def propose(search: Any) -> Any:
        running, numbers, settled, waiting = search
        at = jnp.minimum(jnp.where(waiting, position, count).min() + position[:size], count - 1)
        marks = cube.marks(numbers)
        found = jax.vmap(one, (0, None, None))(index[at], running, (marks, settled))
        own, counts = cube.marks(found), waiting[at]
        echoes = ((own[:, None] == own) & counts & (at[:, None] > at)).any(axis=1)
        # Only a sampler that has run out of points repeats a settled one, and then it must stand.
        stands = counts & (~echoes | ((own[:, None] == marks) & settled).any(axis=1))
        kept = jnp.where(stands, at, count)
        numbers = numbers.at[kept].set(found, mode="drop")
        settled = settled.at[kept].set(True, mode="drop")
        return running.joined_by(cube, found), numbers, settled, waiting & ~settled

    start = running, jnp.zeros((count, cube.knobs)), jnp.zeros(count, bool), fresh
    numbers = lax.while_loop(lambda search: search[3].any(), propose, start)[1]
    return numbers[lax.cummax(jnp.where(fresh, position, 0))]
