"""Sorting trials into groups that share their static knobs, and so one compiled program."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from somatize_jax._sweep.model import Lane
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.sampler import Grid
from somatize_jax.space import Point, Space


class Groups:
    """The groups met so far, numbered in the order in which they were met.

    Attributes:
        static: The positions of the knobs that arrive as Python values.
        examples: For each group, the numbers of one of its points.
    """

    def __init__(self, space: Space, static: str | Iterable[str], most: int) -> None:
        self._space, layout = space, space.layout
        named = map(layout.position, [static] if isinstance(static, str) else static)
        not_numbers = (position for position, slot in enumerate(layout) if not slot.numeric)
        self.static = sorted({*named, *not_numbers, *layout.parents})
        self._most = checks.whole(most, "max_groups", SweepError, 1, 2**15)
        self._by_key: dict[bytes, int] = {}
        self.examples: list[np.ndarray] = []
        if not self.static:  # so the one group can be compiled before any point is drawn
            self.examples.append(np.array([knob.low for knob in space.knobs], float))

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """The group of each row of `numbers[trials, knobs]`, in which NaN is an inactive knob."""
        if not self.static:
            return np.zeros(len(numbers), np.int32)
        keys = np.nan_to_num(numbers[:, self.static], nan=np.inf)
        members = np.zeros(len(numbers), np.int64)
        for column in keys.T:  # several times faster than `unique` over whole rows
            codes = np.unique(column, return_inverse=True)[1]
            members = np.unique(members * len(numbers) + codes, return_inverse=True)[1]
        firsts = np.unique(members, return_index=True)[1]
        self._admit(len(firsts))
        found = [self._number(keys[first].tobytes(), numbers[first]) for first in firsts]
        self._admit(len(self.examples))
        return np.array(found, np.int32)[members]

    def most_possible(self, trials: int) -> int:
        """How many groups some trials that are not yet known could make. Too many is an error."""
        if not self.static:
            return 1
        knobs = enumerate(self._space.knobs)
        traced = {k.slot.name: k.slot.value(k.low) for at, k in knobs if at not in self.static}
        rules = [rule for rule in self._space.layout.rules if set(rule.knobs) <= set(self.static)]
        statics, grid = Space(self._space.knobs).freeze(traced), Grid(self._most + 1)
        if rules and grid._can_check(ruled := Space(statics.knobs, rules)):
            statics = ruled
        groups = min(trials, max(grid._size(statics), 1))
        self._admit(groups)
        return groups

    def params(self, group: int) -> dict[str, Any]:
        """A value for each knob that is active in a group. Only the static ones count."""
        return dict(Point(self._space.layout, self.examples[group].tolist()))

    def lanes(self, trials: np.ndarray, numbers: np.ndarray) -> Lane:
        """The traced knobs of some trials of one group, which lie at `numbers[trials, knobs]`."""
        columns = {}
        for position in np.flatnonzero(~np.isnan(numbers[0])).tolist():
            if position not in self.static:
                slot, column = self._space.layout[position], numbers[:, position]
                if slot.options:
                    column = np.array(slot.options, slot.dtype())[column.astype(int)]
                columns[slot.name] = column.astype(slot.dtype())
        return Lane(trials.astype(np.int32), columns)

    def _number(self, key: bytes, numbers: np.ndarray) -> int:
        if key not in self._by_key:
            self._by_key[key] = len(self.examples)
            self.examples.append(numbers.copy())
        return self._by_key[key]

    def _admit(self, groups: int) -> None:
        if groups > self._most:
            names = [self._space.layout[position].name for position in self.static]
            raise SweepError(
                f"the static knobs {names} make at least {groups:,} groups, each compiled on its "
                f"own, and max_groups is {self._most}. Give them fewer values, or raise max_groups."
            )
