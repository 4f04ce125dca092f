"""The trials that a guided sampler learns from, as one array that a kernel can read.

A `History` is a table of uint32 with a trial to a column. It is immutable, yet on the host adding
to it takes constant time, because histories that grew from one another share a `Buffer`.
"""

import contextlib
import dataclasses
import functools
import itertools
import operator
import struct
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax._util.scores import crossing, floats
from somatize_jax.errors import HistoryError, SpaceError
from somatize_jax.space import Point, Points, Space
from somatize_jax.space.knob import Knob
from somatize_jax.space.points import masked, masked_pairs
from somatize_jax.state import State

HASH, STATE, STEP, VALUES = range(4)
"""The rows of a history's table. From `VALUES` on, two rows hold each knob, each score, and
how far each constraint is violated."""

_NUMBERS = {float, int, np.float32, np.float64}
_EXPONENT = np.uint32(0x7FF00000)  # of a float64, in its high half
_CAPACITIES = (64, 128, 1024, 4096, 16384)  # few, since a sampler is compiled for each

Scores = ArrayLike | Sequence[float] | Sequence[Sequence[float]]
Pair = tuple[Mapping[str, Any], Scores | None]
"""A point and its score, which is None while the trial is running."""

T = TypeVar("T")
Words = TypeVar("Words", np.ndarray, Array)


class Checkpoint(NamedTuple):
    """The state of a generational sampler, which follows from the first `cursor` trials alone."""

    cursor: int
    generation_size: int  # how many more trials must end before the state changes
    state: x64.Pairs


@dataclasses.dataclass
class Buffer:
    """What is shared by the histories that write to one table.

    The first `filled` columns never change. Only a history that has all of them may write to the
    others, and any other history takes a copy.
    """

    filled: int
    checkpoints: dict[Hashable, Checkpoint] = dataclasses.field(default_factory=dict)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class Shape(NamedTuple):
    """What is static about a history."""

    objectives: int
    finite: bool  # whether the space might run out of points
    constraints: int = 0


@jax.tree_util.register_pytree_node_class
class History:
    """The points that have been tried, and how they did. It is immutable, and a pytree.

    Start with `History.empty`, and pass the result of each `add` to a guided sampler.

    Attributes:
        space: The space that the points are from.

    Examples:
        >>> from somatize_jax import Space
        >>> history = History.empty(Space().real("x", 0, 1))
        >>> len(history.add({"x": 0.2}, 1.5).add({"x": 0.7}, None)), len(history)
        (2, 0)
    """

    def __init__(
        self,
        _space: Space,
        _shape: Shape,
        _table: Any,
        _size: Any,
        _buffer: Buffer | None = None,
        _running: np.ndarray | None = None,
    ) -> None:
        self.space = _space
        self._shape = _shape
        self._table = _table  # uint32[rows, capacity]
        self._size = _size  # an int, or int32[] in a history that has been through a pytree map
        self._buffer = _buffer  # None in such a history too
        # The running trials at the end stay out of the table. A loop adds them for one proposal
        # and then goes on from the history without them, which must still have the table.
        self._running = _running

    @classmethod
    def empty(
        cls, space: Space, capacity: int | None = None, objectives: int = 1, constraints: int = 0
    ) -> "History":
        """A history with no trials.

        Args:
            space: The space that is searched.
            capacity: How many trials it has room for. On the host it grows by itself, so this
                matters only if it will be added to under a trace.
            objectives: How many scores a trial has. On the host, the first `add` can say instead.
            constraints: How many `violations` a trial has.

        Returns:
            The history.

        Raises:
            HistoryError: If `space` is no `Space`, or a count is out of range.

        Examples:
            >>> from somatize_jax import Space
            >>> History.empty(Space().real("x", 0, 1), capacity=100)
            History(0 of 100 trials, ['x'])
        """
        if not isinstance(space, Space):
            raise HistoryError(f"a history needs a Space, not {space!r}.")
        objectives = checks.whole(objectives, "objectives", HistoryError, 1, limits.OBJECTIVES)
        constraints = checks.whole(constraints, "constraints", HistoryError, 0, limits.CONSTRAINTS)
        rows = VALUES + 2 * (len(space) + objectives + constraints)
        if capacity is None:
            capacity = _CAPACITIES[0]
        capacity = checks.whole(capacity, "capacity", HistoryError, 1, limits.CELLS // rows)
        finite = x64.traced(space) or not any(map(_has_endless_values, space.knobs))
        table = arrays.aligned((rows, capacity), np.uint32)
        return cls(space, Shape(objectives, finite, constraints), table, 0, Buffer(0))

    @property
    def capacity(self) -> int:
        """How many trials it holds before it has to grow."""
        if self._buffer is None:
            return self._table.shape[-1]
        return self._capacity_for(self._size)

    @property
    def overflowed(self) -> bool | Array:
        """Whether trials were lost by adding past the capacity under a trace."""
        return self._size > self.capacity

    def __len__(self) -> int:
        return min(int(self._size), self.capacity)

    def __repr__(self) -> str:
        return f"History({self._size} of {self.capacity} trials, {self.space.names()})"

    def add(
        self,
        points: Mapping[str, Any] | Points,
        scores: Scores | None,
        state: str | ArrayLike | None = None,
        step: ArrayLike = 1,
        violations: Scores | None = None,
    ) -> "History":
        """Add a trial or a batch of them. This works under a trace.

        Args:
            points: A `Point`, a mapping or `Points`. Rows that are not valid count for nothing.
            scores: A score for each point, with a last axis if there are several objectives.
                None for trials that are running: add them again when they have ended.
            state: A `State`, or an array of `State.code`. The default is completed, or running
                if there are no scores.
            step: How many reports each pruned trial had made. One that had made none, or that
                has no score, counts as failed.
            violations: For each point, how far it is past each constraint's bound, along a last
                axis. 0 or less meets the constraint, and NaN is not known.

        Returns:
            A new history. This one stays as it is.

        Raises:
            HistoryError: If the points are from another space, the scores or the violations
                have another shape, a state or a step is not valid, or this history has overflowed.

        Examples:
            >>> from somatize_jax import Space
            >>> history = History.empty(Space().real("x", 0, 1)).add({"x": 0.2}, 1.5)
            >>> len(history.add({"x": 0.9}, 4.0, state="pruned", step=3))
            2
        """
        batch = points.shape if isinstance(points, Points) else ()
        points = self._checked(points)
        if state is None:
            state = State.RUNNING if scores is None else State.COMPLETED
        code = State.read(state).code if isinstance(state, str) else state
        scored = scores is not None
        if scores is None:
            scores = np.full((*batch, self._shape.objectives), np.nan)
        values = jnp.asarray(scores) if x64.traced(scores) else floats(scores)
        history = self._for_scores(values.shape, batch)
        beyond = self._read_violations(violations, batch, needed=scored)
        in_batch = points if isinstance(points, Points) else None
        if x64.traced(history._table, history._size, in_batch, values, beyond, code, step):
            if isinstance(points, Point):
                points = Points.of(points.layout, np.array(points.numbers))
            return _add(history, points, crossing(values), crossing(beyond), code, step)

        codes, steps = np.asarray(code), np.asarray(step)
        if codes.dtype.kind not in "iu" or not set(codes.flat) <= set(range(len(State))):
            raise HistoryError(f"state is a State or an array of their codes, not {codes!r}.")
        if steps.dtype.kind not in "iu" or min(steps.flat, default=0) < 0:
            raise HistoryError(f"step counts reports, so is a whole number from 0, not {steps}.")
        if isinstance(points, Point):
            numbers = np.array([points.numbers])
        else:
            numbers = masked(points.drawn).reshape(-1, len(self.space))
            codes = np.where(points.valid, codes, State.PENDING.code).ravel()
            steps = np.broadcast_to(steps, batch).ravel()
        values = values.reshape(len(numbers), history._shape.objectives)
        values = np.hstack([values, np.reshape(beyond, (len(numbers), self._shape.constraints))])
        codes = np.where(codes == State.DISCARDED.code, State.PENDING.code, codes)
        return history._extended(numbers, values, codes, steps)

    def _read_violations(self, given: Scores | None, batch: tuple[int, ...], needed: bool) -> Any:
        wanted = (*batch, self._shape.constraints)
        if given is None and not (needed and self._shape.constraints):
            return np.full(wanted, np.nan)
        if given is None:
            raise HistoryError("this history has constraints, so give violations= with the scores.")
        values = jnp.asarray(given) if x64.traced(given) else floats(given)
        if values.shape != wanted and (*values.shape, 1) != wanted:
            raise HistoryError(
                f"violations must have the shape {wanted}, not {values.shape}. Their last axis is "
                "the constraints= of History.empty."
            )
        return values

    def _with_running(self, numbers: np.ndarray) -> "History":
        """On the host: a new history with running trials at `numbers[trials, knobs]`."""
        unknown = np.full((len(numbers), self._shape.objectives + self._shape.constraints), np.nan)
        return self._extended(numbers, unknown, np.array(State.RUNNING.code), np.array(1))

    def _after_hints(
        self, numbers: np.ndarray, scores: np.ndarray, doubts: np.ndarray
    ) -> "History":
        """On the host: this history, behind guessed scores at points that stay untried."""
        completed, steps = np.array(State.COMPLETED.code), forecast_steps(doubts)
        hints = self._emptied()._extended(numbers, scores, completed, steps)
        count = len(hints)
        size = count + len(self)
        table = hints._copy(hints._capacity_for(size))
        table[HASH, :count] = ~table[HASH, :count]
        table[:, count:size] = self._table[:, : len(self)]
        return History(self.space, self._shape, table, size, Buffer(size))

    def _only(self, positions: np.ndarray) -> "History":
        """On the host: a history of some of these trials, none of which is running."""
        table, size = arrays.aligned(self._table.shape, np.uint32), len(positions)
        table[:, :size] = self._table[:, positions]
        return History(self.space, self._shape, table, size, Buffer(size))

    def _most_failures(self) -> int:
        """On the host: a bound on how many trials of the table have ended with no usable score."""
        table, first = self._table[:, : self._size], VALUES + 2 * len(self.space)
        high_halves = table[first + 1 : first + 2 * self._shape.objectives : 2]
        unusable = (high_halves & _EXPONENT == _EXPONENT).any(axis=0)  # NaN or infinite
        states = table[STATE]
        unusable |= (states != State.COMPLETED.code) & (table[STEP] == 0)
        unusable |= states == State.FAILED.code
        return int(np.count_nonzero(unusable & has_ended(states)))

    def _emptied(self, objectives: int | None = None) -> "History":
        """A history like this one, with no trials."""
        objectives = objectives or self._shape.objectives
        return History.empty(self.space, self.capacity, objectives, self._shape.constraints)

    def _extended(
        self, numbers: np.ndarray, scores: np.ndarray, states: np.ndarray, steps: np.ndarray
    ) -> "History":
        """On the host: a new history with rows of a table of trials, which need no checking.

        Args:
            numbers: `[trials, knobs]`, with NaN for an inactive knob.
            scores: `[trials, objectives + constraints]`: the scores, and then the violations.
            states: Each trial's `State.code`.
            steps: How many reports each had made, or `forecast_steps` if its score is a forecast.
        """
        if self._buffer is None:
            return self._with_buffer()._extended(numbers, scores, states, steps)
        values = np.concatenate([numbers, scores], axis=1, dtype=np.float64)
        words = np.ascontiguousarray(values).view(np.uint32)
        columns = np.empty((len(self._table), len(words)), np.uint32)
        columns[HASH] = hash_points(words[:, : 2 * len(self.space)])
        columns[STATE] = states
        columns[STEP] = steps
        columns[VALUES:] = words.T
        any_ended = has_ended(columns[STATE]).any()
        if self._running is not None:
            columns = np.concatenate([self._running, columns], axis=1)

        start, end = self._stored, self._size + len(words)
        table, buffer = self._table, self._buffer
        if not any_ended:
            return History(self.space, self._shape, table, end, buffer, columns)
        with buffer.lock:
            if buffer.filled == start and end <= table.shape[1]:
                buffer.filled = end
            else:
                table = self._copy(self._capacity_for(end))
                inherited = buffer.checkpoints.items()
                buffer = Buffer(end, {key: at for key, at in inherited if at.cursor <= start})
            table[:, start:end] = columns
        return History(self.space, self._shape, table, end, buffer)

    @property
    def _stored(self) -> int:
        """On the host: how many of the trials are in the table."""
        if self._running is None:
            return len(self)
        return self._size - self._running.shape[1]

    def _capacity_for(self, size: int) -> int:
        if size <= self._table.shape[-1]:
            return self._table.shape[-1]
        return next((room for room in _CAPACITIES if room >= size), limits.capacity(size, 2**16))

    def _checked(self, points: Mapping[str, Any] | Points) -> Point | Points:
        layout = self.space.layout
        if not isinstance(points, Points):
            return as_point(points, self.space)
        if points.layout != layout:
            difference = points.layout.difference(layout)
            raise HistoryError(f"these points are from another space: {difference}.")
        return points

    def _for_scores(self, scores: tuple[int, ...], points: tuple[int, ...]) -> "History":
        """This history, if it takes scores of such a shape. An empty one takes any objectives."""
        objectives = self._shape.objectives
        if scores == (*points, objectives) or (scores == points and objectives == 1):
            return self
        if scores and scores[:-1] == points and self._buffer is not None and not self._size:
            return self._emptied(scores[-1])
        wanted = (*points, objectives) if objectives > 1 else points
        raise HistoryError(f"points of shape {points} need scores of shape {wanted}, not {scores}.")

    def _copy(self, capacity: int) -> np.ndarray:
        """On the host: a table of its own, with the running trials in it."""
        table = arrays.aligned((len(self._table), capacity), np.uint32)
        stored = self._stored
        table[:, :stored] = np.asarray(self._table)[:, :stored]
        if self._running is not None:
            table[:, stored : self._size] = self._running
        return table

    def _with_buffer(self) -> "History":
        """On the host: this history, after it has come out of a transformation or a pickle."""
        self._refuse_overflow()
        table, size = self._copy(self.capacity), len(self)
        return History(self.space, self._shape, table, size, Buffer(size))

    def _refuse_overflow(self) -> None:
        if self.overflowed:
            raise HistoryError(
                f"{self._size} trials were added under a trace to a history with room for "
                f"{self.capacity}. Make it with History.empty(space, capacity={self._size})."
            )

    def _for_kernel(self, space: Space, min_capacity: int) -> "History":
        """This history with plain arrays for leaves. Later trials may lie past its size."""
        if self._buffer is None:
            return self
        table = self._table
        if self._running is not None or self.capacity < min_capacity:
            table = self._copy(max(self.capacity, min_capacity))
        return History(space, self._shape, table, np.int32(self._size))

    def _lend(self, space: Space, min_capacity: int, use: Callable[["History"], T]) -> T:
        """`use(self._for_kernel(...))`, for a `use` that is done with the table when it returns.

        That saves copying the table, since the running trials can borrow its free columns.
        """
        fits = max(min_capacity, self.capacity) <= self._table.shape[1]
        if self._buffer is not None and self._running is not None and fits:
            with self._buffer.lock:
                if self._buffer.filled == self._stored:
                    self._table[:, self._stored : self._size] = self._running
                    return use(History(space, self._shape, self._table, np.int32(self._size)))
        return use(self._for_kernel(space, min_capacity))

    def tree_flatten(self) -> tuple[tuple[Space, ArrayLike, ArrayLike], Shape]:
        """The pytree protocol: the leaves, and what is static."""
        if self._buffer is None:
            return (self.space, self._table, self._size), self._shape
        return (self.space, self._copy(self.capacity), np.int32(self._size)), self._shape

    @classmethod
    def tree_unflatten(cls, shape: Shape, leaves: tuple[Space, ArrayLike, ArrayLike]) -> "History":
        """The pytree protocol: the history that `tree_flatten` took apart."""
        space, table, size = leaves
        return cls(space, shape, table, size)

    def __reduce__(self) -> tuple[object, ...]:
        leaves, shape = self.tree_flatten()
        return History.tree_unflatten, (shape, leaves)


Finished = History | Iterable[Pair]
"""What a sampler can be told of the trials so far."""


def forecast_steps(doubts: np.ndarray) -> np.ndarray:
    """What the `STEP` row holds for completed trials whose scores are only forecasts.

    It is each one's doubt as a negative float32, whose sign bit no count of steps has.
    """
    return np.negative(doubts, dtype=np.float32).view(np.uint32)


def has_ended(states: Words) -> Words:
    """Which of some `State.code` are completed, pruned or failed."""
    return states > State.RUNNING.code


def hash_points(words: Words) -> Words:
    """A 32-bit hash of points, from their numbers as uint32 `[..., 2 * knobs]`."""
    mixed = (words ^ (words >> 15)) * _multipliers(words.shape[-1])
    return mixed.sum(axis=-1, dtype=np.uint32)


@functools.lru_cache(64)
def _multipliers(count: int) -> np.ndarray:
    return np.array([pow(0x9E3779B1, 7 * word + 1, 2**32) for word in range(count)], np.uint32)


def _has_endless_values(knob: Knob) -> bool:
    """Whether a knob always exists, and has more values than any search could try."""
    wide = knob.high - knob.low > 1e-6 * abs(knob.high)
    return wide and not knob.slot.discrete and not knob.slot.when


@x64.kernel()
def _add(
    history: History,
    points: Points,
    scores: x64.Pairs,
    violations: x64.Pairs,
    state: ArrayLike,
    step: ArrayLike,
) -> History:
    count = points.valid.size
    numbers = masked_pairs(points.drawn).reshape(count, -1)
    measured = [scores, violations] if history._shape.constraints else [scores]
    words = jnp.hstack([numbers, *(x64.pack(x64.unpack(x)).reshape(count, -1) for x in measured)])
    counts = points.valid & (state != State.DISCARDED.code)
    states = jnp.where(counts, state, State.PENDING.code).ravel()
    steps = jnp.broadcast_to(step, points.shape).ravel()
    columns = jnp.vstack([hash_points(numbers), states, steps, words.T], dtype=jnp.uint32)
    positions = history._size + jnp.arange(count, dtype=jnp.int32)
    table = history._table.at[:, positions].set(columns, mode="drop")
    return History(history.space, history._shape, table, history._size + jnp.int32(count))


def as_history(finished: Finished, space: Space, objectives: int) -> History:
    """`finished` as a history, refused if it is from another space or has other objectives."""
    if not isinstance(finished, History):
        return _from_pairs(finished, space, objectives)
    if finished.space is not space:
        _refuse_other_space(finished.space, space)
    size_known = not x64.traced(finished._size)
    if finished._shape.objectives != objectives:
        if size_known and not finished._size:
            return finished._emptied(objectives)
        raise HistoryError(
            f"the sampler has {objectives} goals, but the history has "
            f"{finished._shape.objectives} scores for each trial."
        )
    if size_known:
        finished._refuse_overflow()
    return finished


def _refuse_other_space(theirs: Space, ours: Space) -> None:
    if theirs.layout != ours.layout:
        difference = theirs.layout.difference(ours.layout)
        raise HistoryError(f"the history is from another space: {difference}.")
    if x64.traced(theirs, ours):
        return
    for their_knob, knob in zip(theirs.knobs, ours.knobs, strict=True):
        if their_knob != knob:
            raise HistoryError(
                f"the history is from another space: its knob {knob.slot.name!r} is "
                f"{their_knob}, not {knob}."
            )


def _from_pairs(finished: Iterable[Pair], space: Space, objectives: int) -> History:
    if not isinstance(finished, Iterable) or isinstance(finished, Mapping | str):
        raise HistoryError(f"finished is a History or a list of (point, score), not {finished!r}.")
    pairs = list(finished)
    if not set(map(type, pairs)) <= {tuple, list} or set(map(len, pairs)) - {2}:
        for position, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise HistoryError(f"finished[{position}] must be (point, score), not {pair!r}.")
    numbers = _read_points([pair[0] for pair in pairs], space)
    scores, states = _read_scores([pair[1] for pair in pairs], objectives)
    return History.empty(space, None, objectives)._extended(numbers, scores, states, np.array(1))


def as_point(values: Mapping[str, Any], space: Space) -> Point:
    """Some values as a point of a space, checked unless they are one already."""
    if type(values) is Point and values.layout is space.layout:
        return values
    return space.point(values)


def _read_points(points: list[Mapping[str, Any]], space: Space) -> np.ndarray:
    """The numbers `[trials, knobs]` of some points."""
    whole_dicts = set(map(type, points)) == {dict} and set(map(len, points)) == {len(space)}
    if whole_dicts and not any(slot.when for slot in space.layout):
        with contextlib.suppress(KeyError, SpaceError):  # one by one, they will say what is wrong
            return np.stack([_read_knob(points, knob) for knob in space.knobs], axis=1)
    rows: list[list[float]] = []
    try:
        for point in points:
            rows.append(as_point(point, space).numbers)
    except SpaceError as error:
        raise HistoryError(f"finished[{len(rows)}] is from another space: {error}") from None
    pack = struct.Struct(f"{len(space)}d").pack  # several times quicker than `np.array(rows)`
    return np.frombuffer(b"".join(itertools.starmap(pack, rows))).reshape(-1, len(space))


def _read_knob(points: list[Mapping[str, Any]], knob: Knob) -> np.ndarray:
    """The numbers of a knob that every point has, with as few checks as will cover them all."""
    values = list(map(operator.itemgetter(knob.slot.name), points))
    types = set(map(type, values))
    if types <= {float, np.float64} and not knob.slot.discrete:
        numbers = np.array(values) + 0.0  # which turns -0.0 into 0.0
        knob.number(numbers.min())
        knob.number(numbers.max())
        return numbers
    number = functools.cache(knob.number) if types in ({int}, {str}) else knob.number
    return np.array(list(map(number, values)))


def _read_scores(scores: list[Scores | None], objectives: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores `[trials, objectives]` of some pairs, and each trial's `State.code`."""
    running = np.array([score is None for score in scores], bool)
    ended: list[Any] = [score for score in scores if score is not None]
    flat = ended
    if set(map(type, ended)) <= {tuple, list} and set(map(len, ended)) == {objectives}:
        flat = list(itertools.chain.from_iterable(ended))
    values = np.full((len(scores), objectives), np.nan)
    if len(flat) == len(ended) * objectives and set(map(type, flat)) <= _NUMBERS:
        values[~running] = np.array(flat, np.float64).reshape(-1, objectives)
    else:
        for position, score in zip(np.flatnonzero(~running), ended, strict=True):
            row = floats(score).ravel()
            if len(row) != objectives:
                raise HistoryError(
                    f"finished[{position}] has {len(row)} scores, for {objectives} goals."
                )
            values[position] = row
    return values, np.where(running, State.RUNNING.code, State.COMPLETED.code)
