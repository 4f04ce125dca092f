"""Putting one pruner to the curves in a table, at a cost for each report that does not grow."""

import array
import bisect

import numpy as np

from somatize_jax import limits, reason, x64
from somatize_jax._jax import arrays
from somatize_jax.goal import loss
from somatize_jax.pruner import base as pruning
from somatize_jax.pruner.curves import padded
from somatize_jax.trials.curves import CurveColumn, Rows
from somatize_jax.trials.table import Follower, TrialTable

_PAGE = 32  # labels whose bars are worked out in one call
_EXACT = 1024  # trials, past which a study's bars take in new ones a sixteenth or less at a time
_NO_BAR = (np.nan, 0.0)


class Monitor:
    """Asks a pruner about whole curves. This serves any pruner, a user's own among them."""

    def __init__(self, pruner: pruning.Base, table: TrialTable, column: CurveColumn) -> None:
        self._pruner, self._table, self._column = pruner, table, column

    def verdicts(self, rows: Rows, reports: int, label: int, room: int) -> tuple[str, np.ndarray]:
        """The pruner's kind, and a row of `reason.FIELDS` for each trial at its latest report."""
        column, others = self._column, None
        length = limits.capacity(reports, pruning.LEAST_REPORTS)
        mine = padded(column.matrix(rows), reports, _capacity(max(len(rows), room)), length)
        if self._pruner.compares:
            completed = self._table.contenders(self._table.committed)
            rivals, counts = column.reaching(completed, label)
            others = pruning.pad_others(
                column.matrix(rivals, counts), counts, counts.max(initial=1)
            )
        kind, found = reason.unpack(pruning.judge_curves.on_host(self._pruner, mine, others))
        return kind, found[: len(rows)]

    def forget(self, row: int) -> None:
        """Note that a trial's curve may have been rewritten since it was last judged."""


class IncrementalMonitor(Monitor):
    """Asks a pruner that has `_judge_next` about the latest report alone."""

    def __init__(
        self, pruner: pruning.Base, table: TrialTable, column: CurveColumn, lagging: bool
    ) -> None:
        super().__init__(pruner, table, column)
        self._memory = np.zeros((0, 2))
        self._seen = np.zeros(0, np.int64)  # how many reports each trial's memory is of
        self._bars = Bars(pruner, table, column, lagging) if pruner.compares else None

    def verdicts(self, rows: Rows, reports: int, label: int, room: int) -> tuple[str, np.ndarray]:
        """The pruner's kind, and a row of `reason.FIELDS` for each trial at its latest report."""
        self._catch_up(rows, reports - 1, room)
        return self._advance(rows, reports, self.bar(label), room)

    def bar(self, label: int) -> tuple[float, float]:
        """What the pruner makes of the other trials at a label."""
        return self._bars.at(label) if self._bars else _NO_BAR

    def memory(self, rows: Rows, room: int) -> np.ndarray:
        """`[rows, 2]`: what the pruner remembers of all the reports of some trials."""
        lengths = self._column.lengths[rows]
        for reports in set(lengths.tolist()):
            self._catch_up(rows[lengths == reports], reports, room)
        return self._memory[rows]

    def remember(self, rows: Rows, memory: np.ndarray, reports: int) -> None:
        """Take a memory of so many reports that was worked out elsewhere."""
        self._memory[rows], self._seen[rows] = memory, reports

    def forget(self, row: int) -> None:
        """Note that a trial's curve may have been rewritten since it was last judged."""
        self._seen[row : row + 1] = 0

    def _catch_up(self, rows: Rows, reports: int, room: int) -> None:
        if len(self._seen) < self._table.size:
            capacity = limits.capacity(self._table.size)
            self._memory = arrays.padded(self._memory, capacity)
            self._seen = arrays.padded(self._seen, capacity)
        behind = rows[self._seen[rows] != reports]  # they were resumed, or went back
        if len(behind):
            for earlier in range(reports):
                self._advance(behind, earlier + 1, _NO_BAR, room)

    def _advance(
        self, rows: Rows, reports: int, bar: tuple[float, float], room: int
    ) -> tuple[str, np.ndarray]:
        count = len(rows)
        packet = np.zeros((_capacity(max(count, room)), 6))
        packet[:count, :2] = self._memory[rows]
        packet[:count, 2] = self._column.value_at(rows, reports - 1)
        packet[:, 3:] = reports, *bar
        kind, found = reason.unpack(pruning.judge_next.on_host(self._pruner, x64.to_pairs(packet)))
        self._memory[rows], self._seen[rows] = found[:count, -2:], reports
        return kind, found[:count, :-2]


class Bars(Follower):
    """What a pruner makes of the feasible completed trials' best scores so far, at each label.

    Working a bar out takes all its trials. So bars that are `lagging` take in new trials in blocks
    that grow with their number, which keeps the cost for each trial flat.
    """

    def __init__(
        self, pruner: pruning.Base, table: TrialTable, column: CurveColumn, lagging: bool
    ) -> None:
        super().__init__(table)
        self._pruner, self._column, self._lagging = pruner, column, lagging

    def at(self, label: int) -> tuple[float, float]:
        """The bar at a label, and how many trials set it."""
        self.catch_up()
        if label in self._best and label not in self._bars:
            self._work_out(label)
        return self._bars.get(label, _NO_BAR)

    def _reset(self) -> None:
        self._best: dict[int, array.array[float]] = {}  # each trial's lowest loss up to a label
        self._labels: list[int] = []
        self._bars: dict[int, tuple[float, float]] = {}
        self._waiting: list[int] = []
        self._taken = 0

    def _extend(self, rows: Rows) -> None:
        self._waiting += self.table.contenders(rows).tolist()
        count = self._taken + len(self._waiting)
        if self._lagging and count > _EXACT:
            count -= count % (1 << (count.bit_length() - 5))
        due = self._waiting[: count - self._taken]
        del self._waiting[: len(due)]
        self._taken = count
        for row in due:
            losses = loss(self.table.objectives.watched_goal, self._column.values(row))
            lowest = np.fmin.accumulate(losses).tolist()
            for label, best in zip(self._column.labels(row).tolist(), lowest, strict=True):
                if label not in self._best:
                    self._best[label] = array.array("d")
                self._best[label].append(best)
            self._bars = {}

    def _work_out(self, first: int) -> None:
        if len(self._labels) < len(self._best):
            self._labels = sorted(self._best)
        start = bisect.bisect_left(self._labels, first)
        page = self._labels[start : start + _PAGE]
        most = max(len(self._best[label]) for label in page)
        best = np.full((_PAGE, limits.capacity(most, pruning.LEAST_TRIALS)), np.nan)
        for row, label in zip(best, page, strict=False):
            row[: len(self._best[label])] = self._best[label]
        bars = x64.from_pairs(pruning.bars.on_host(self._pruner, x64.to_pairs(best)))
        self._bars.update(zip(page, map(tuple, bars.tolist()), strict=False))


def monitor(pruner: pruning.Base, table: TrialTable, column: CurveColumn, lagging: bool) -> Monitor:
    """The monitor that suits a pruner. `lagging` is as for `Bars`."""
    if pruning.is_incremental(pruner):
        return IncrementalMonitor(pruner, table, column, lagging)
    return Monitor(pruner, table, column)


def _capacity(trials: int) -> int:
    """A power of 16: there are few of those, and each is compiled."""
    return 16 ** -(-(trials - 1).bit_length() // 4)
