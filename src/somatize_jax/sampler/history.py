"""What has been tried, as arrays."""

import dataclasses
import functools
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax._util.scores import crossing, floats
from somatize_jax.errors import HistoryError
from somatize_jax.space import Point, Points, Space
from somatize_jax.space.knob import Knob
from somatize_jax.space.points import masked, masked_pairs
from somatize_jax.state import State

MARK, STATE, STEP, VALUES = range(4)
"""The rows of a history's table. From `VALUES` on, two rows hold each knob, and then each score."""

UNRANKED = 2**31 - 1
"""The step of a pruned trial that counts only as tried, and says nothing of its point."""

_CAPACITIES = (64, 128, 1024, 4096, 16384)
_APPENDING = threading.Lock()


@dataclasses.dataclass
class Lineage:
    """What histories that grew from one another on the host have in common.

    They share one table, so that adding takes constant time, and only the longest may append.
    """

    filled: int
    notes: dict[Any, tuple[int, Any]] = dataclasses.field(default_factory=dict)
    """What each sampler has worked out, and from how many trials."""


class Shape(NamedTuple):
    """What is static about a history."""

    objectives: int
    finite: bool  # whether the space might run out of points


@jax.tree_util.register_pytree_node_class
class History:
    """The points that have been tried, and how they did. It is immutable, and a pytree.

    >>> from somatize_jax import Space
    >>> history = History.empty(Space().real("x", 0, 1))
    >>> len(history.add({"x": 0.2}, 1.5).add({"x": 0.7}, None)), len(history)
    (2, 0)
    """

    def __init__(
        self, space: Space, shape: Shape, table: Any, size: Any, lineage: Lineage | None = None
    ) -> None:
        self.space, self.shape = space, shape
        self.table = table
        """`uint32[rows, capacity]`, with a trial to a column. Only the first `size` count."""
        self.size, self.lineage = size, lineage

    @classmethod
    def empty(cls, space: Space, capacity: int | None = None, objectives: int = 1) -> "History":
        """A history with no trials. Give it a `capacity` if it will be added to under a trace."""
        if not isinstance(space, Space):
            raise HistoryError(f"a history needs a Space, not {space!r}.")
        objectives = checks.whole(objectives, "objectives", HistoryError, 1, limits.OBJECTIVES)
        rows = VALUES + 2 * (len(space) + objectives)
        capacity = _CAPACITIES[0] if capacity is None else capacity
        capacity = checks.whole(capacity, "capacity", HistoryError, 1, limits.CELLS // rows)
        finite = x64.traced(space) or not any(map(_endless, space.knobs))
        table = arrays.aligned((rows, capacity), np.uint32)
        return cls(space, Shape(objectives, finite), table, 0, Lineage(0))

    @property
    def capacity(self) -> int:
        """How many trials it holds before it has to grow."""
        return self.table.shape[-1]

    @property
    def overflowed(self) -> Any:
        """Whether trials were lost by adding past the capacity under a trace."""
        return self.size > self.capacity

    def __len__(self) -> int:
        return min(int(self.size), self.capacity)

    def __repr__(self) -> str:
        return f"History({self.size} of {self.capacity} trials, {self.space.names()})"

    def add(
        self, points: Mapping[str, Any] | Points, scores: Any, state: Any = None, step: Any = 1
    ) -> "History":
        """A new history, with a point or a batch of them added. This works under a trace.

        Args:
            points: A `Point`, a mapping or `Points`. Rows that are not valid count for nothing.
            scores: A score for each point, with a last axis if there are several objectives.
                None for trials that are running; add them again when they have ended.
            state: A `State`, or an array of `State.code`. The default is completed or running.
            step: How many reports each pruned trial had made. At 0, it only counts as tried.
        """
        layout, objectives = self.space.layout, self.shape.objectives
        if type(points) is Point and points.layout is layout and self.lineage and state is None:
            # What a bare loop does on every trial, without the checks that the rest needs.
            each = scores if type(scores) is tuple else (scores,)
            if len(each) == objectives and all(isinstance(score, float) for score in each):
                words = np.array([*points.numbers, *each]).view(np.uint32)
                return self._append(mark(words[: -2 * objectives]), _COMPLETED, 1, words[:, None])
        if not isinstance(points, Points):
            points = Points.stack(layout, [self.space.point(points)], ())
        if points.layout != layout:
            difference = points.layout.difference(layout)
            raise HistoryError(f"these points are from another space: {difference}.")
        if state is None:
            state = State.RUNNING if scores is None else State.COMPLETED
        if scores is None:
            scores = np.full((*points.shape, objectives), np.nan)
        code = State.read(state).code if isinstance(state, str) else state
        scores = jnp.asarray(scores) if x64.traced(scores) else floats(scores)
        own = self._for(scores.shape, points.shape)
        if x64.traced(own.table, own.size, points, scores, code, step):
            return _add(own, points, crossing(scores), code, step)
        return own._add_on_host(points, scores, np.asarray(code), np.asarray(step))

    def _extended(
        self, numbers: np.ndarray, scores: np.ndarray, states: np.ndarray, steps: np.ndarray
    ) -> "History":
        """On the host: a new history with rows of a table of trials, which need no checking.

        Args:
            numbers: `[trials, knobs]`, with NaN for an inactive knob.
            scores: `[trials, objectives]`.
            states: Each trial's `State.code`.
            steps: How many reports each had made, or `UNRANKED`.
        """
        words = np.concatenate([numbers, scores], axis=1).view(np.uint32)
        return self._append(mark(words[:, : 2 * numbers.shape[1]]), states, steps, words.T)

    def holds(self, numbers: np.ndarray) -> bool:
        """On the host: whether the point with these numbers may have been tried. No is certain."""
        return bool((self.table[MARK, : self.size] == mark(numbers.view(np.uint32))).any())

    def first(self, count: int) -> "History":
        """On the host: the history as it stood after `count` trials."""
        return History(self.space, self.shape, self.table, count, self.lineage)

    def _for(self, scores: tuple[int, ...], points: tuple[int, ...]) -> "History":
        """This history, if it takes scores of such a shape. An empty one takes any objectives."""
        objectives = self.shape.objectives
        if scores == (*points, objectives) or (scores == points and objectives == 1):
            return self
        if scores and scores[:-1] == points and self.lineage is not None and not self.size:
            return History.empty(self.space, self.capacity, scores[-1])
        wanted = (*points, objectives) if objectives > 1 else points
        raise HistoryError(f"points of shape {points} need scores of shape {wanted}, not {scores}.")

    def _add_on_host(
        self, points: Points, scores: np.ndarray, codes: np.ndarray, steps: np.ndarray
    ) -> "History":
        if codes.dtype.kind not in "iu" or ((codes < 0) | (codes >= len(State))).any():
            raise HistoryError(f"state is a State or an array of their codes, not {codes!r}.")
        if steps.dtype.kind not in "iu" or (steps < 0).any():
            raise HistoryError(f"step counts reports, so is a whole number from 0, not {steps}.")
        numbers = masked(points.drawn).reshape(-1, len(self.space))
        values = np.hstack([numbers, scores.reshape(len(numbers), self.shape.objectives)])
        words = np.ascontiguousarray(values).view(np.uint32)
        codes = np.where(points.valid, codes, State.PENDING.code).ravel()
        steps = np.broadcast_to(steps, points.shape).ravel()
        return self._append(mark(words[:, : 2 * len(self.space)]), codes, steps, words.T)

    def _append(self, marks: Any, states: Any, steps: Any, words: np.ndarray) -> "History":
        start, table, lineage = int(self.size), self.table, self.lineage
        end = start + words.shape[1]
        with _APPENDING:
            if lineage and lineage.filled == start and end <= table.shape[1]:
                lineage.filled = end
            else:
                self.refuse_overflow()
                roomy = (size for size in _CAPACITIES if size >= end)
                grown = next(roomy, limits.capacity(end, 2**16))
                table = self._copy(self.capacity if end <= self.capacity else grown)
                notes = lineage.notes.copy().items() if lineage else ()
                lineage = Lineage(end, {who: note for who, note in notes if note[0] <= start})
        new = table[:, start:end]
        new[MARK], new[STATE], new[STEP], new[VALUES:] = marks, states, steps, words
        return History(self.space, self.shape, table, end, lineage)

    def _copy(self, capacity: int) -> np.ndarray:
        table = arrays.aligned((len(self.table), capacity), np.uint32)
        table[:, : len(self)] = np.asarray(self.table)[:, : len(self)]
        return table

    def refuse_overflow(self) -> None:
        """On the host: raise if trials were lost."""
        if self.overflowed:
            raise HistoryError(
                f"{self.size} trials were added under a trace to a history with room for "
                f"{self.capacity}. Make it with History.empty(space, capacity={self.size})."
            )

    def shared(self, least: int) -> "History":
        """For a kernel: with the `least` capacity or more, and maybe later trials past its size."""
        if self.lineage is None:
            return self
        table = self.table if self.capacity >= least else self._copy(least)
        return History(self.space, self.shape, table, np.int32(self.size))

    def of(self, space: Space) -> "History":
        """This history, with another copy of its space."""
        return History(space, self.shape, self.table, self.size, self.lineage)

    def tree_flatten(self) -> tuple[tuple[Any, ...], Shape]:
        """The pytree protocol."""
        if self.lineage is None:
            return (self.space, self.table, self.size), self.shape
        return (self.space, self._copy(self.capacity), np.int32(self.size)), self.shape

    def __reduce__(self) -> tuple[Any, ...]:
        return History.tree_unflatten, self.tree_flatten()[::-1]

    @classmethod
    def tree_unflatten(cls, shape: Shape, leaves: tuple[Any, ...]) -> "History":
        """The pytree protocol."""
        return cls(leaves[0], shape, *leaves[1:])


_COMPLETED = State.COMPLETED.code


def _endless(knob: Knob) -> bool:
    """Whether a knob always exists, and has more values than any search could try."""
    wide = knob.high - knob.low > 1e-6 * abs(knob.high)
    return wide and not knob.slot.discrete and not knob.slot.when


def mark(words: Any) -> Any:
    """A 32-bit hash of points, from their pairs `[..., 2 * knobs]`. For numpy and JAX alike."""
    return ((words ^ (words >> 15)) * _multipliers(words.shape[-1])).sum(axis=-1, dtype=np.uint32)


@functools.cache
def _multipliers(count: int) -> np.ndarray:
    return np.array([pow(0x9E3779B1, 7 * word + 1, 2**32) for word in range(count)], np.uint32)


@x64.kernel()
def _add(history: History, points: Points, scores: Any, state: Any, step: Any) -> History:
    count = points.valid.size
    numbers = masked_pairs(points.drawn).reshape(count, -1)
    words = jnp.hstack([numbers, x64.pack(x64.unpack(scores)).reshape(count, -1)])
    head = (
        mark(numbers).reshape(points.shape),
        jnp.where(points.valid, state, State.PENDING.code),
        step,
    )
    rows = [
        jnp.broadcast_to(row, points.shape).astype(jnp.uint32).reshape(1, count) for row in head
    ]
    at: Array = history.size + jnp.arange(count, dtype=jnp.int32)
    table = history.table.at[:, at].set(jnp.vstack([*rows, words.T]), mode="drop")
    return History(history.space, history.shape, table, history.size + jnp.int32(count))
