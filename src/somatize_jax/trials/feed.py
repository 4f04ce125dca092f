"""The one feed that shows a table to a sampler, in the form that it takes, and asks for points."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from somatize_jax import sampler as samplers
from somatize_jax._util import checks
from somatize_jax.errors import SamplerError, SpaceError
from somatize_jax.sampler.grid import count_points
from somatize_jax.sampler.history import History
from somatize_jax.space import Point, Space, allowed, carry
from somatize_jax.trials import hints
from somatize_jax.trials.history import HistoryFollower, Pairs, PairsFollower
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.table import TrialTable

# After so many repeats in a row, a sampler is taken to have run out: a user's own, and a sequence.
_ATTEMPTS, _DRAWS = 1000, 2**16


class AnySampler(Protocol):
    """One of the library's samplers, or a user's own."""

    def ask(self, space: Space, trial: int, finished: Any, /) -> Mapping[str, Any] | None:
        """The point for a trial, or None once the sampler has run out."""


def is_sampler(given: object) -> bool:
    """Whether something can be asked for points."""
    return hasattr(given, "ask") and not isinstance(given, type)


def learns(sampler: AnySampler) -> bool:
    """Whether a sampler looks at what has been tried. One of the user's own is taken to."""
    return not isinstance(sampler, samplers.Base) or sampler.guided


def total_points(sampler: AnySampler, space: Space) -> int | None:
    """How many points a sampler has, or None if it does not say that it runs out."""
    return sampler.total(space) if hasattr(sampler, "total") else None


def trial_count(sampler: AnySampler, space: Space, n_trials: int | None, most: int) -> int:
    """How many trials to run: `n_trials`, or all that the sampler has if that is fewer."""
    total = total_points(sampler, space)
    if n_trials is None:
        if total is None:
            raise SamplerError(f"{sampler} never runs out, so give n_trials.")
        return checks.whole(total, f"the number of points of {sampler}", SamplerError, 1, most)
    n_trials = checks.whole(n_trials, "n_trials", SamplerError, 1, most)
    if total is None:
        return n_trials
    if isinstance(sampler, samplers.Grid) and sampler.shuffle is None and n_trials < total:
        raise SamplerError(
            f"n_trials={n_trials} cuts short a grid of {total:,} points, which in order would not "
            "move its last knobs. Give the grid shuffle=0, or leave n_trials out."
        )
    return min(n_trials, total)


class SamplerFeed:
    """Asks a sampler for points. It is shown the committed trials in order, then the unfinished."""

    def __init__(
        self,
        sampler: AnySampler,
        rules: StoppingRules,
        table: TrialTable,
        n_trials: int | None = None,
        warm_start: hints.WarmStart | None = None,
    ) -> None:
        """Give `n_trials` to make the history large enough at once, which saves compiling."""
        self._sampler, self._table, self._space = sampler, table, table.space
        self.learns = learns(sampler)
        self._follower: PairsFollower | HistoryFollower | None = None
        self._held = _HeldPoints(table) if isinstance(sampler, samplers.Grid) else None
        if not isinstance(sampler, samplers.Base):
            self._follower = PairsFollower(table, warm_start)
        elif self.learns:
            self._follower = HistoryFollower(table, rules, sampler, n_trials, warm_start)
        self._first = warm_start.first_points(self._space) if warm_start else []

    def finished(self) -> History | Pairs | None:
        """What the sampler should be told, as a value that no longer depends on the table."""
        if self._follower is None:
            return None
        self._follower.catch_up()
        return self._follower.with_running(self._table.unfinished())

    def proposal(self, index: int) -> Callable[[], Point | None]:
        """What gives the sampler's point for an index, without reading the table again.

        A warm start's best points go first. A grid gives its next that the table does not hold.
        """
        if self._first and (first := self._untried_first()):
            return lambda: first
        if self._held is None:
            return functools.partial(self._ask, index, self.finished())
        if not self._held.has_room():
            return lambda: None
        if isinstance(self._sampler, samplers.Base) and not self.learns:
            point = self._held.next_of(self._sampler)
            return lambda: point
        return functools.partial(self._ask_for_new, index, self.finished(), self._held)

    def never_repeat(self, n_trials: int) -> None:
        """Let `proposal` give no point that the table holds, in a search of so many trials."""
        if self._held is None:
            size = count_points(self._space, n_trials)
            self._held = _HeldPoints(self._table, size)

    def _ask_for_new(
        self, index: int, finished: History | Pairs | None, held: "_HeldPoints"
    ) -> Point | None:
        """One of our guided samplers repeats a point only when it has no other."""
        attempts = 1 if isinstance(self._sampler, samplers.Base) else _ATTEMPTS
        points = (self._ask(index + attempt, finished) for attempt in range(attempts))
        return next((point for point in points if point is None or point not in held), None)

    def _ask(self, index: int, finished: History | Pairs | None) -> Point | None:
        point: Any = self._sampler.ask(self._space, index, finished)
        if point is None or isinstance(self._sampler, samplers.Base):
            return point
        return self._space.point(point)

    def propose_many(self, trials: range) -> np.ndarray:
        """`[trials, knobs]`: the numbers of a wave of points. Fewer, if the sampler runs out."""
        finished: Any = self.finished()
        first = self._first[trials.start : trials.stop]
        numbers = [point.numbers for point in first]
        if isinstance(self._sampler, samplers.Base):
            head = np.reshape(numbers, (-1, len(self._space)))
            return self._sampler._ask_numbers_after(head, self._space, trials, finished)
        finished += [(point, None) for point in first]
        for index in trials[len(first) :]:
            point = self._ask(index, list(finished))
            if point is None:
                break
            finished.append((point, None))
            numbers.append(point.numbers)
        return np.reshape(numbers, (-1, len(self._space)))

    def filled(self, values: Mapping[str, Any], index: int) -> Point:
        """A point with some values, and then the knobs' defaults, and then the sampler's choice."""
        space = self._space
        held = _with_parents(space, values, index)
        narrowed = space.freeze(carry.defaults(space) | held)
        spare = samplers.Random(index).ask(narrowed, 0)
        assert spare is not None
        if all(knob.low == knob.high for knob in narrowed.knobs if knob.slot.name in spare):
            return space.point(dict(spare) | dict(values))
        total = total_points(self._sampler, space)
        proposed = dict(self._ask(index % total if total else index, self.finished()) or {})
        free = {knob.slot.name for knob in narrowed.knobs if knob.low < knob.high}
        with contextlib.suppress(SpaceError):  # with the given values it may break a rule
            narrowed = narrowed.freeze({name: x for name, x in proposed.items() if name in free})
        return space.point(dict(samplers.Random(index).ask(narrowed, 0) or spare) | dict(values))

    def _untried_first(self) -> Point | None:
        table = self._table
        numbers = table.numbers(np.arange(table.size))
        while self._first:
            own = np.array(self._first[0].numbers)
            if not ((numbers == own) | (np.isnan(numbers) & np.isnan(own))).all(axis=1).any():
                return self._first[0]
            del self._first[0]
        return None


def _with_parents(space: Space, values: Mapping[str, Any], turn: int) -> dict[str, Any]:
    """Some values, and one for each parent that they need in order to exist."""
    if not isinstance(values, Mapping):
        raise SpaceError(f"a point is a mapping from names to values, not {values!r}.")
    held = dict(values)
    for slot in reversed(space.layout.slots):
        for position, wanted in slot.when if slot.name in held else ():
            parent = space.knobs[position]
            possible = [x for x in wanted if parent.low <= x <= parent.high] or wanted
            number = possible[turn % len(possible)]
            if parent.default is not None and parent.default in possible:
                number = parent.default
            held.setdefault(parent.slot.name, parent.slot.value(number))
    return held


class _HeldPoints:
    """The points of the space that a table holds, however they came to be there."""

    def __init__(self, table: TrialTable, size: float = math.inf) -> None:
        """`size` is how many points the space has."""
        self._table, self._size = table, size
        self._position = self._read = 0
        self._keys: set[tuple[float | None, ...]] = set()

    def __contains__(self, point: Point) -> bool:
        return self._key(point.numbers) in self._keys

    def has_room(self) -> bool:
        """Take in the new trials, and say whether any point is left."""
        table = self._table
        rows = np.arange(self._read, table.size)
        new = table.numbers(rows[table.points.distances(rows) == 0])
        new = new[allowed.holds(table.space.layout, new)]
        self._keys.update(map(self._key, new.tolist()))
        self._read = table.size
        return len(self._keys) < self._size

    def next_of(self, sampler: samplers.Base) -> Point | None:
        """The first point of a sampler that is not guided, past those that are held."""
        last = math.inf if isinstance(sampler, samplers.Grid) else self._position + _DRAWS
        while self._position < last:
            point = sampler.ask(self._table.space, self._position)
            if point is None or point not in self:
                return point
            self._position += 1
        return None

    def _key(self, numbers: list[float]) -> tuple[float | None, ...]:
        """Reals are rounded, since a user types 0.001 for the level 0.0010000000000000002."""
        key: list[float | None] = []
        for knob, number in zip(self._table.space.knobs, numbers, strict=True):
            if math.isnan(number):
                key.append(None)
            elif knob.slot.discrete or knob.low == knob.high:
                key.append(number)
            elif knob.slot.scale == "log":
                key.append(round(math.log(number / knob.low) / math.log(knob.high / knob.low), 11))
            else:
                key.append(round((number - knob.low) / (knob.high - knob.low), 11))
        return tuple(key)
