"""The one feed that shows a table to a sampler, in the form that it takes, and asks for points."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from somatize_jax import reason
from somatize_jax import sampler as samplers
from somatize_jax._util import checks
from somatize_jax.budget.forecast import rungs_for
from somatize_jax.errors import SamplerError
from somatize_jax.reason import Kind
from somatize_jax.sampler.history import History, forecast_steps
from somatize_jax.space import Point, Space
from somatize_jax.state import State
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.forecasts import forecasts
from somatize_jax.trials.rules import StoppingRules
from somatize_jax.trials.table import Follower, TrialTable

Pairs = list[tuple[Point, Any]]

_REVISED = 256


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
    ) -> None:
        """Give `n_trials` to make the history large enough at once, which saves compiling."""
        self._sampler, self._table, self._space = sampler, table, table.space
        self.learns = learns(sampler)
        self._follower: _PairsFollower | _HistoryFollower | None = None
        self._grid = _GridWalk(sampler, table) if isinstance(sampler, samplers.Grid) else None
        if not isinstance(sampler, samplers.Base):
            self._follower = _PairsFollower(table)
        elif self.learns:
            capacity = sampler._history_capacity(n_trials) if n_trials else None
            self._follower = _HistoryFollower(table, rules, capacity)

    def finished(self) -> History | Pairs | None:
        """What the sampler should be told, as a value that no longer depends on the table."""
        if self._follower is None:
            return None
        self._follower.catch_up()
        table, unfinished = self._table, np.zeros(0, int)
        if table.n_committed < table.size:
            unfinished = np.flatnonzero(table.states <= State.RUNNING.code)
        return self._follower.with_running(unfinished)

    def propose(self, index: int, finished: History | Pairs | None) -> Point | None:
        """The sampler's point for an index. A grid gives its next that the table does not hold."""
        if self._grid:
            return self._grid.next_point()
        point: Any = self._sampler.ask(self._space, index, finished)
        if point is None or isinstance(self._sampler, samplers.Base):
            return point
        return self._space.point(point)

    def propose_many(self, trials: range) -> np.ndarray:
        """`[trials, knobs]`: the numbers of a wave of points. Fewer, if the sampler runs out."""
        finished: Any = self.finished()
        if isinstance(self._sampler, samplers.Base):
            return self._sampler._ask_numbers(self._space, trials, finished)
        numbers = []
        for index in trials:
            point = self.propose(index, list(finished))
            if point is None:
                break
            finished.append((point, None))
            numbers.append(point.numbers)
        return np.reshape(numbers, (-1, len(self._space)))


class _PairsFollower(Follower):
    """The completed trials as `(point, score)`, for a user's own sampler."""

    def with_running(self, rows: Rows) -> Pairs:
        return self._pairs + [(self.table.point(row), None) for row in rows.tolist()]

    def _reset(self) -> None:
        self._pairs: Pairs = []

    def _extend(self, rows: Rows) -> None:
        table = self.table
        completed = table.having(State.COMPLETED, rows).tolist()
        self._pairs += [(table.point(row), table.score(row)) for row in completed]


class _HistoryFollower(Follower):
    """The committed trials as a `History`, with a forecast for the score of each pruned one.

    Ranking pruned trials last would teach a sampler to look for those that start fast. The first
    trials' forecasts are made again whenever there are more trials, up to `_REVISED` of them. Each
    later trial's is made once, from the trials before it. Either way the history depends on the
    committed trials alone, and not on when it was asked for.
    """

    def __init__(self, table: TrialTable, rules: StoppingRules, capacity: int | None) -> None:
        super().__init__(table)
        self._capacity, self._steps = capacity, rules.steps

    def with_running(self, rows: Rows) -> History:
        if not len(rows):
            return self._history
        table, running = self.table, np.full(len(rows), State.RUNNING.code)
        steps = np.ones_like(running)
        return self._history._extended(table.numbers(rows), table.scores[rows], running, steps)

    def _reset(self) -> None:
        objectives = len(self.table.objectives.names)
        self._history = History.empty(self.table.space, self._capacity, objectives)

    def _extend(self, rows: Rows) -> None:
        committed = self.table.committed
        start = len(committed) - len(rows)
        if start < _REVISED and len(self._pruned(committed[:start])):
            self._reset()
            start = 0
        while start < len(committed):
            if start < _REVISED:
                seen = stop = _REVISED
            else:  # trials share their evidence in blocks, so that a large wave takes few fits
                block = 1 << (start.bit_length() - 4)
                seen = start - start % block
                stop = seen + block
            self._append(committed[start:stop], evidence=committed[:seen])
            start = stop

    def _append(self, rows: Rows, evidence: Rows) -> None:
        table = self.table
        scores, states, steps = table.scores[rows], table.states[rows], table.report_counts(rows)
        states[table.reasons[rows, reason.CODE] == Kind.DIVERGED.code] = State.FAILED.code
        pruned = np.flatnonzero((states == State.PRUNED.code) & (steps > 0))
        if len(pruned):
            told, doubts = self._forecasts(rows[pruned], evidence)
            known = ~np.isnan(told).any(axis=1)
            at = pruned[known]
            scores[at], states[at] = told[known], State.COMPLETED.code
            steps[at] = forecast_steps(doubts[known])
        self._history = self._history._extended(table.numbers(rows), scores, states, steps)

    def _pruned(self, rows: Rows) -> Rows:
        pruned = self.table.having(State.PRUNED, rows)
        return pruned[self.table.reasons[pruned, reason.CODE] != Kind.DIVERGED.code]

    def _forecasts(self, rows: Rows, evidence: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The scores `[rows, objectives]` to tell, with NaN for no forecast, and their doubts."""
        table, names = self.table, self.table.objectives.names
        scores, doubts = np.full((len(rows), len(names)), np.nan), np.zeros(len(rows))
        completed, pruned = table.having(State.COMPLETED, evidence), self._pruned(evidence)
        if len(completed) and all(map(table.folds, names)):
            for objective, name in enumerate(names):
                column = table.curves[name, table.folds(name)[0]]
                steps = self._steps or max(column.lengths[completed].max(), 1)
                rungs = rungs_for(column.lengths[pruned])
                found = forecasts(table, column, objective, rows, evidence, rungs, steps)
                scores[:, objective], doubts = found.scores, np.maximum(doubts, found.doubts)
        return scores, doubts


class _GridWalk:
    """Walks a grid past the points that a table holds, however they came to be there."""

    def __init__(self, grid: samplers.Grid, table: TrialTable) -> None:
        self._grid, self._table = grid, table
        self._position = self._read = 0
        self._held: set[tuple[float | None, ...]] = set()

    def next_point(self) -> Point | None:
        table = self._table
        new = table.numbers(np.arange(self._read, table.size))
        self._held.update(map(self._key, new.tolist()))
        self._read = table.size
        while True:
            point = self._grid.ask(table.space, self._position)
            if point is None or self._key(point.numbers) not in self._held:
                return point
            self._position += 1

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
