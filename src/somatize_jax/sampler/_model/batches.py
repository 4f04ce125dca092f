"""Proposing several points, each with the others in mind. Everything here runs inside a kernel."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import runtime
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.observations import Observations

RUNNING_SEEN = 16  # how many of the running trials a model sees
_ROUNDS = 16


class Running(NamedTuple):
    """The latest trials that are running, latest first."""

    units: Array  # [RUNNING_SEEN, knobs]
    present: Array  # [RUNNING_SEEN]

    @classmethod
    def of(cls, observations: Observations) -> "Running":
        """Those of a history, less any that have since been added as ended."""

        def find() -> Running:
            positions, present = observations.latest(observations.running, RUNNING_SEEN)
            same_point = observations.hashes[positions][:, None] == observations.hashes
            ended_later = observations.ended & (observations.index > positions[:, None])
            over = (same_point & ended_later).any(axis=1)
            return cls(observations.units(positions), present & ~over)

        def none() -> Running:
            units = jnp.zeros((RUNNING_SEEN, observations.cube.knobs), jnp.float32)
            return cls(units, jnp.zeros(RUNNING_SEEN, bool))

        return lax.cond(observations.running.any(), find, none)

    def joined_by(self, cube: Cube, numbers: Array) -> "Running":
        """These and the points at `numbers[points, knobs]`, which are later."""
        units = jnp.vstack([cube.active_units(numbers[::-1]), self.units])
        present = jnp.append(jnp.ones(len(numbers), bool), self.present)
        return Running(units[:RUNNING_SEEN], present[:RUNNING_SEEN])


class Taken(NamedTuple):
    """Points that must not be proposed again."""

    hashes: Array
    present: Array

    def include(self, hashes: Array) -> Array:
        """Whether each of some other points is among them."""
        return ((hashes[..., None] == self.hashes) & self.present).any(axis=-1)


ProposeOne = Callable[..., Array]
"""Gives the numbers for an index, from what is `Running` and what the batch has `Taken`, if any."""


def propose_batch(propose: ProposeOne, cube: Cube, index: Array, running: Running) -> Array:
    """The numbers `[..., knobs]` for some indices, each point counting earlier ones as running.

    An index that repeats the one before it keeps its point, which makes padding free.
    """
    if not index.ndim:
        return propose(index, running)
    if not index.size:
        return jnp.zeros((*index.shape, cube.knobs))
    flat = index.ravel()
    is_new = jnp.append(True, flat[1:] != flat[:-1])
    in_turn = functools.partial(_in_turn, propose, cube)
    in_rounds = functools.partial(_in_rounds, propose, cube)
    if len(flat) <= _ROUNDS:
        numbers = in_turn(flat, is_new, running)
    else:
        numbers = runtime.by_platform(flat, is_new, running, cpu=in_turn, default=in_rounds)
    return numbers.reshape(*index.shape, cube.knobs)


def _in_turn(
    propose: ProposeOne, cube: Cube, index: Array, is_new: Array, running: Running
) -> Array:
    positions = jnp.arange(len(index), dtype=jnp.int32)
    Carry = tuple[Running, Array, Array]  # with the batch's hashes, and the latest numbers

    def propose_next(carry: Carry, position: Array) -> Carry:
        running, hashes, _ = carry
        numbers = propose(index[position], running, Taken(hashes, positions < position))
        hashes = hashes.at[position].set(cube.hashes(numbers))
        return running.joined_by(cube, numbers[None]), hashes, numbers

    def step(carry: Carry, position: Array) -> tuple[Carry, Array]:
        carry = lax.cond(is_new[position], propose_next, lambda same, _: same, carry, position)
        return carry, carry[2]

    start = running, jnp.zeros(len(index), jnp.uint32), jnp.zeros(cube.knobs)
    return lax.scan(step, start, positions)[1]


class _Rounds(NamedTuple):
    running: Running
    numbers: Array  # [batch, knobs]
    waiting: Array  # [batch]: which still need a point


def _in_rounds(
    propose: ProposeOne, cube: Cube, index: Array, is_new: Array, running: Running
) -> Array:
    """For devices on which a long loop is slow: the points of a round are proposed side by side.

    Where some of them coincide the first is accepted, and the others are proposed again.
    """
    count, per_round = len(index), -(-len(index) // _ROUNDS)
    positions = jnp.arange(count, dtype=jnp.int32)

    def run_round(rounds: _Rounds) -> _Rounds:
        running, numbers, waiting = rounds
        first = jnp.where(waiting, positions, count).min()
        lanes = jnp.minimum(first + positions[:per_round], count - 1)
        taken = Taken(cube.hashes(numbers), is_new & ~waiting)
        found = jax.vmap(propose, (0, None, None))(index[lanes], running, taken)
        hashes = cube.hashes(found)
        earlier = waiting[lanes] & (lanes[:, None] > lanes)
        repeats = Taken(hashes, earlier).include(hashes)
        # Only a sampler that has run out of points repeats a taken one, and then it must stand.
        accepted = waiting[lanes] & (~repeats | taken.include(hashes))
        targets = jnp.where(accepted, lanes, count)
        numbers = numbers.at[targets].set(found, mode="drop")
        waiting = waiting.at[targets].set(False, mode="drop")
        return _Rounds(running.joined_by(cube, found), numbers, waiting)

    start = _Rounds(running, jnp.zeros((count, cube.knobs)), is_new)
    numbers = lax.while_loop(lambda rounds: rounds.waiting.any(), run_round, start).numbers
    return numbers[lax.cummax(jnp.where(is_new, positions, 0))]
