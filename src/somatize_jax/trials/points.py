"""The column of a table that holds each trial's point, in a space that may have changed since."""

from collections.abc import Callable

import numpy as np

from somatize_jax._jax import arrays
from somatize_jax.space import Point, Space, carry
from somatize_jax.trials.curves import Rows


class PointColumn:
    """Each trial's own point, and the nearest to it in the space that is searched now.

    A point that came as its name is read when it is first needed, since few of a large store's are.

    Attributes:
        space: The space that is searched now.
        spaces: Those that the record knows, by their numbers.
        current: The number of `space`, or None if the record does not know it yet.
        read: Reads the name of a point of a space.
    """

    def __init__(self, space: Space, capacity: int) -> None:
        self.spaces = [space]
        self.read: Callable[[Space, str], Point] = Space._read
        self._origins = np.zeros(capacity, np.int32)
        self._unread: dict[int, str] = {}
        self.switch(space)

    def switch(self, space: Space) -> None:
        """Search another space from now on. No point may have been read yet."""
        self.space = space
        self.current = self.spaces.index(space) if space in self.spaces else None
        self._numbers = np.zeros((len(self._origins), len(space)))
        self._distances = np.zeros(len(self._origins))
        self._foreign: dict[int, Point] = {}
        self._earlier: dict[int, tuple[Space, dict[str, object]]] = {}  # with the `fills`

    def declare(self, number: int, space: Space) -> None:
        """Take note of a space under the next number."""
        if number > len(self.spaces):
            raise ValueError(f"space {len(self.spaces)} must come before space {number}")
        if number == len(self.spaces):
            self.spaces.append(space)
        if self.current is None and self.spaces[number] == self.space:
            self.current = number

    def grow(self, trials: int) -> None:
        """Make room for so many trials."""
        for name in ("_origins", "_numbers", "_distances"):
            setattr(self, name, arrays.padded(getattr(self, name), trials))

    def put(self, rows: Rows | slice, numbers: np.ndarray) -> None:
        """Place some trials at `numbers[trials, knobs]` of the current space."""
        self._origins[rows], self._numbers[rows] = self.current or 0, numbers

    def place(self, row: int, point: Point | str, origin: int) -> None:
        """Place a trial at a point of the current space, or at a name in the space `origin`."""
        if not 0 <= origin < len(self.spaces):
            raise ValueError(f"there is no space {origin}")
        self._origins[row] = origin
        if self._foreign.pop(row, None) is not None:
            self._distances[row] = 0
        if isinstance(point, str):
            self._unread[row] = point
        else:
            self._unread.pop(row, None)
            self._numbers[row] = point.numbers

    def point(self, row: int) -> Point:
        """One trial's point, in its own space."""
        if (name := self._unread.get(row)) is not None:
            own = self.space_of(row)
            point = self.read(own, name)
            if own is self.space:
                self._numbers[row] = point.numbers
            else:
                fills = self._earlier[self._origins.item(row)][1]
                found = carry.carried(point, own, self.space, fills, row)
                self._foreign[row], (self._numbers[row], self._distances[row]) = point, found
            self._unread.pop(row, None)
        if row in self._foreign:
            return self._foreign[row]
        return Point(self.space.layout, self._numbers[row].tolist())

    def space_of(self, row: int) -> Space:
        """The space that a trial's point is from."""
        origin = self._origins.item(row)
        if origin == self.current:
            return self.space
        if origin not in self._earlier:
            self._earlier[origin] = (
                carry.with_objects(self.spaces[origin], self.space),
                self.fills(),
            )
        return self._earlier[origin][0]

    def numbers(self, rows: Rows) -> np.ndarray:
        """`[rows, knobs]`: the nearest points of the current space, with NaN for inactive knobs."""
        self._read_names(rows)
        return self._numbers[rows]

    def distances(self, rows: Rows) -> np.ndarray:
        """From 0 to 1: how far some trials' own points are from their `numbers`."""
        self._read_names(rows)
        return self._distances[rows]

    def foreign(self, rows: Rows) -> np.ndarray:
        """Which of some trials are from another space."""
        return self._origins[rows] != (-1 if self.current is None else self.current)

    def own_numbers(self, rows: Rows) -> np.ndarray:
        """`numbers`, with each trial's own values: past a bound if need be, or NaN for none."""
        numbers = self.numbers(rows)
        for at in np.flatnonzero(self.distances(rows)).tolist():
            point = self.point(rows.item(at)).named
            for position, slot in enumerate(self.space.layout):
                value = point.get(slot.name, np.nan)
                if slot.options:
                    listed = value in slot.options
                    numbers[at, position] = slot.options.index(value) if listed else np.nan
                else:
                    numbers[at, position] = value if type(value) in (int, float) else np.nan
        return numbers

    def fills(self) -> dict[str, object]:
        """The value of each knob in the trials from before it: the default that it came with."""
        spaces = [self.space, *reversed(self.spaces)]
        return {name: x for space in spaces for name, x in carry.defaults(space).items()}

    def take(self, rows: Rows) -> "PointColumn":
        """A copy that holds some of the trials."""
        taken = PointColumn(self.space, 0)
        taken.spaces, taken.current = list(self.spaces), self.current
        taken._numbers, taken._distances = self.numbers(rows), self.distances(rows)
        taken._origins = self._origins[rows]
        foreign = np.flatnonzero(self.foreign(rows)).tolist()
        taken._foreign = {at: self.point(rows.item(at)) for at in foreign}
        return taken

    def _read_names(self, rows: Rows) -> None:
        if self._unread:
            for row in rows.tolist():
                if row in self._unread:
                    self.point(row)
