"""The column of a table that holds a list of numbers for each trial, such as a metric's reports."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from somatize_jax._jax import arrays

Rows = np.ndarray
"""Positions in a table, as ints."""

Fold = int | None
"""The fold that a curve belongs to, or None for a curve of the whole trial."""

_LEAST_ROOM = 4


class CurveColumn:
    """A curve for each trial, each in a stretch of one flat array.

    Curves can differ in length without wasting memory, and many can still be read or written with
    one indexing. Each report has an int label, which is its position unless it was given another.

    Attributes:
        lengths: How many reports each trial has.
        inherited: Whether a trial's curve is an earlier attempt's, which the latest attempt has not
            gone on from.
    """

    def __init__(self, trials: int, reports: int = 0) -> None:
        """Start with empty curves, and with memory for so many `reports` in all."""
        self.lengths = np.zeros(trials, np.int64)
        self.inherited = np.zeros(trials, bool)
        self._starts = np.zeros(trials, np.int64)
        self._rooms = np.zeros(trials, np.int64)
        self._values = np.zeros(reports)
        self._shifts: np.ndarray | None = None  # each label less its position, once one differs
        self._used = 0

    def grow(self, trials: int) -> None:
        """Add empty curves, up to so many."""
        for name in ("lengths", "inherited", "_starts", "_rooms"):
            setattr(self, name, arrays.padded(getattr(self, name), trials))

    def has(self, rows: Rows | int) -> np.ndarray:
        """Which trials have a curve here, or room for one."""
        return self._rooms[rows] > 0

    def reserve(self, rows: Rows, room: int) -> None:
        """Give some trials empty curves with room for `put`, which threads can then do at once."""
        start = self._allocate(len(rows) * room)
        self._starts[rows] = start + room * np.arange(len(rows))
        self._rooms[rows], self.lengths[rows] = room, 0

    def put(self, rows: Rows, position: int, values: np.ndarray) -> None:
        """End the curves with `values[rows, reports]`, from a position on. There must be room."""
        self._values[self._cells(rows, position, values.shape[1])] = values
        self.lengths[rows] = position + values.shape[1]

    def append(self, row: int, position: int, label: int, value: float) -> None:
        """End one curve with a report at a position."""
        if position >= self._rooms.item(row):
            self._move(row, max(_LEAST_ROOM, 2 * position))
        cell = self._starts.item(row) + position
        self._values[cell] = value
        if label != position or self._shifts is not None:
            self._shifted()[cell] = label - position
        self.lengths[row] = position + 1

    def assign(self, row: int, values: list[float], labels: ArrayLike | None = None) -> None:
        """Replace one curve."""
        self.lengths[row] = 0
        self._move(row, len(values))
        start = self._starts.item(row)
        cells = slice(start, start + len(values))
        self._values[cells] = values
        if labels is not None:
            self._shifted()[cells] = np.subtract(labels, np.arange(len(values)))
        self.lengths[row] = len(values)

    def values(self, row: int) -> np.ndarray:
        """One curve's reports."""
        start = self._starts.item(row)
        return self._values[start : start + self.lengths.item(row)]

    def labels(self, row: int) -> np.ndarray:
        """One curve's labels."""
        return self.label_at(row, np.arange(self.lengths[row]))

    def last_label(self, row: int) -> int | None:
        """The label of one curve's latest report, if it has any."""
        position = self.lengths.item(row) - 1
        if position < 0:
            return None
        if self._shifts is None:
            return position
        return position + self._shifts.item(self._starts.item(row) + position)

    def value_at(self, rows: Rows, positions: np.ndarray | int) -> np.ndarray:
        """One report of each curve."""
        return self._values[self._starts[rows] + positions]

    def label_at(self, rows: Rows | int, positions: np.ndarray) -> np.ndarray:
        """One label of each curve."""
        if self._shifts is None:
            return positions
        return positions + self._shifts[self._starts[rows] + positions]

    def count_up_to(self, rows: Rows, labels: np.ndarray | int) -> np.ndarray:
        """How many reports of each curve have a label that is at most the given one."""
        high = self.lengths[rows]
        if self._shifts is None:
            return np.maximum(np.minimum(high, labels + 1), 0)
        low = np.zeros_like(high)
        while (searching := low < high).any():  # a bisection of all the curves at once
            middle = np.where(searching, (low + high) // 2, 0)
            within = self.label_at(rows, middle) <= labels
            low = np.where(searching & within, middle + 1, low)
            high = np.where(searching & ~within, middle, high)
        return low

    def reaching(self, rows: Rows, label: int) -> tuple[Rows, np.ndarray]:
        """The trials that have a report of their own with a label, and how many they had then."""
        rows = rows[(self.lengths[rows] > 0) & ~self.inherited[rows]]
        counts = self.count_up_to(rows, label)
        exact = (counts > 0) & (self.label_at(rows, np.maximum(counts - 1, 0)) == label)
        return rows[exact], counts[exact]

    def by_length(self, rows: Rows, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each of the `lengths` but 0: a mask of the rows, and their first reports."""
        for length in set(lengths.tolist()) - {0}:
            same = lengths == length
            yield same, self._values[self._cells(rows[same], 0, length)]

    def matrix(self, rows: Rows, lengths: np.ndarray | None = None) -> np.ndarray:
        """`[rows, reports]`: the curves, or their first `lengths`, padded with zeros."""
        lengths = self.lengths[rows] if lengths is None else lengths
        matrix = np.zeros((len(rows), lengths.max(initial=0)))
        for same, reports in self.by_length(rows, lengths):
            matrix[same, : reports.shape[1]] = reports
        return matrix

    def take(self, rows: Rows) -> "CurveColumn":
        """A copy that holds some of the curves, and no spare room."""
        taken, lengths = CurveColumn(0), self.lengths[rows]
        taken.lengths, taken._rooms, taken.inherited = lengths, lengths.copy(), self.inherited[rows]
        taken._starts, taken._used = np.cumsum(lengths) - lengths, int(lengths.sum())
        cells = np.arange(taken._used) + np.repeat(self._starts[rows] - taken._starts, lengths)
        taken._values = self._values[cells]
        taken._shifts = None if self._shifts is None else self._shifts[cells]
        return taken

    def _cells(self, rows: Rows, first: int, count: int) -> np.ndarray:
        return self._starts[rows, None] + np.arange(first, first + count)

    def _shifted(self) -> np.ndarray:
        if self._shifts is None:
            self._shifts = np.zeros(len(self._values), np.int64)
        return self._shifts

    def _allocate(self, cells: int) -> int:
        start, end = self._used, self._used + cells
        if end > len(self._values):
            shifts = None if self._shifts is None else arrays.padded(self._shifts, 2 * end)
            self._values, self._shifts = arrays.padded(self._values, 2 * end), shifts
        self._used = end
        return start

    def _move(self, row: int, room: int) -> None:
        """Give a curve another stretch. Doubling its room each time keeps appending linear."""
        old, new, length = self._starts.item(row), self._allocate(room), self.lengths.item(row)
        for array in (self._values, self._shifts):
            if length and array is not None:
                array[new : new + length] = array[old : old + length]
        self._starts[row], self._rooms[row] = new, room
