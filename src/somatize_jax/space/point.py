"""One configuration."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from somatize_jax._util import notation
from somatize_jax.space.slot import Layout


class Point(Mapping[str, Any]):
    """An immutable mapping from the name of each active knob to its value.

    `str(point)` is its name, which `space.read` reads back.
    """

    __slots__ = ("_values", "layout", "numbers")

    def __init__(self, layout: Layout, numbers: list[float]) -> None:
        self.layout = layout
        self._values: dict[str, Any] | None = None
        self.numbers = numbers
        """Each knob's number, in the space's order, and NaN for an inactive knob."""

    def _dict(self) -> dict[str, Any]:
        if self._values is None:
            pairs = zip(self.layout.slots, self.numbers, strict=True)
            self._values = {slot.name: slot.value(x) for slot, x in pairs if x == x}
        return self._values

    def __getitem__(self, knob: str) -> Any:
        return self._dict()[knob]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict())

    def keys(self) -> KeysView[str]:
        """The active knobs' names."""
        return self._dict().keys()

    def values(self) -> ValuesView[Any]:
        """The active knobs' values."""
        return self._dict().values()

    def items(self) -> ItemsView[str, Any]:
        """The active knobs' names and values."""
        return self._dict().items()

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
