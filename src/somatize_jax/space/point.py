"""One configuration, as Python values. It is what `ask` gives, and what a trial is run with."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from somatize_jax._util import notation
from somatize_jax.space.slot import Layout


class Point(Mapping[str, Any]):
    """An immutable mapping from the name of each active knob to its value.

    Get one from a sampler's `ask`, or from `space.point`. `str(point)` is its name, which
    `space.read` reads back.

    Args:
        layout: The layout of the space that the point is in.
        numbers: Each knob's number, in the space's order, and NaN for an inactive knob.

    Examples:
        >>> from somatize_jax import Space
        >>> point = Space().real("lr", 0, 1).int("depth", 1, 8).point({"lr": 0.5, "depth": 3})
        >>> point["lr"], dict(point), str(point)
        (0.5, {'lr': 0.5, 'depth': 3}, 'lr=0.5,depth=3')
    """

    __slots__ = ("_values", "layout", "numbers")

    def __init__(self, layout: Layout, numbers: list[float]) -> None:
        self.layout = layout
        self.numbers = numbers
        self._values: dict[str, Any] | None = None  # made when first read

    def _dict(self) -> dict[str, Any]:
        if self._values is None:
            pairs = zip(self.layout.slots, self.numbers, strict=True)
            self._values = {slot.name: slot.value(x) for slot, x in pairs if not math.isnan(x)}
        return self._values

    def __getitem__(self, knob: str) -> Any:
        return self._dict()[knob]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict())

    def __len__(self) -> int:
        return len(self._dict())

    def __str__(self) -> str:
        return ",".join(f"{notation.write(knob)}={text}" for knob, text in self._texts().items())

    def __repr__(self) -> str:
        return f"Point({self._dict()})"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Point):
            if self.layout is other.layout and self.numbers == other.numbers:
                return True
            return self._texts() == other._texts()  # as text, 1 is not 1.0 or True
        return isinstance(other, Mapping) and self._dict() == dict(other)

    def __hash__(self) -> int:
        return hash(frozenset(self._texts().items()))

    def _texts(self) -> dict[str, str]:
        layout = self.layout
        return {knob: layout[layout.position(knob)].write(value) for knob, value in self.items()}
