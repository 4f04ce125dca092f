"""Sorting trials into groups that share their static knobs, and so one compiled program."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from somatize_jax._sweep.model import Lane
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.sampler import Grid
from somatize_jax.space import Space


class Groups:
    """The groups met so far, numbered in the order in which they were met."""

    def __init__(self, space: Space, static: str | Iterable[str], most: int) -> None:
        self._space, layout = space, space.layout
        named = {
            layout.position(knob) for knob in ([static] if isinstance(static, str) else static)
        }
        listed = {position for position, slot in enumerate(layout) if not slot.numeric}
        self.static = sorted(named | listed | layout.parents)
        self._most = checks.whole(most, "max_groups", SweepError, 1, 2**15)
        self._numbers: dict[bytes, int] = {}
        self.params: list[dict[str, Any]] = []
        """For each group, the value of each static knob and the dtype of each traced one."""
        if not self.static:
            self.params.append(self._params(np.zeros(len(layout))))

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
        self._admit(len(self.params))
        return np.array(found, np.int32)[members]

    def admit_any(self, trials: int) -> None:
        """Refuse a space in which trials that are not yet known could make too many groups."""
        knobs, layout = self._space.knobs, self._space.layout
        others = {
            slot.name: slot.value(knobs[j].low)
            for j, slot in enumerate(layout)
            if j not in self.static
        }
        if self.static:
            self._admit(min(trials, Grid(self._most + 1).total(self._space.freeze(others))))

    def lanes(self, group: int, trials: np.ndarray, numbers: np.ndarray) -> Lane:
        """The traced knobs of some trials of a group, whose numbers are `numbers`."""
        layout, columns = self._space.layout, {}
        for knob, dtype in self.params[group].items():
            if isinstance(dtype, np.dtype):
                position = layout.position(knob)
                column, options = numbers[:, position], layout[position].options
                columns[knob] = (
                    np.array(options, dtype)[column.astype(int)]
                    if options
                    else column.astype(dtype)
                )
        return Lane(trials.astype(np.int32), columns)

    def _number(self, key: bytes, numbers: np.ndarray) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.params)
            self.params.append(self._params(numbers))
        return self._numbers[key]

    def _params(self, numbers: np.ndarray) -> dict[str, Any]:
        slots = self._space.layout.slots
        return {
            slots[at].name: slots[at].value(number) if at in self.static else slots[at].dtype()
            for at, number in enumerate(numbers.tolist())
            if number == number
        }

    def _admit(self, groups: int) -> None:
        if groups > self._most:
            names = [self._space.layout[position].name for position in self.static]
            raise SweepError(
                f"the static knobs {names} make at least {groups:,} groups, each compiled on its "
                f"own, and max_groups is {self._most}. "
                "Give them fewer values, or raise max_groups."
            )
