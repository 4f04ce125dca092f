"""One configuration, as Python values. It is what `ask` gives, and what a trial is run with."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NoReturn

import jax

from somatize_jax._util import notation
from somatize_jax.space.slot import Layout


class Point(dict[str, Any]):
    """A dict from the name of each active knob to its value, which cannot be changed.

    Get one from a sampler's `ask`, or from `space.point`. `str(point)` is its name, which
    `space.read` reads back. A copy of it, and `point | {...}`, are plain dicts.

    Args:
        layout: The layout of the space that the point is in.
        numbers: Each knob's number, in the space's order, and NaN for an inactive knob.

    Examples:
        >>> from somatize_jax import Space
        >>> point = Space().real("lr", 0, 1).int("depth", 1, 8).point({"lr": 0.5, "depth": 3})
        >>> point["lr"], point | {"seed": 0}, str(point)
        (0.5, {'lr': 0.5, 'depth': 3, 'seed': 0}, 'lr=0.5,depth=3')
    """

    __slots__ = ("layout", "numbers")

    def __new__(cls, layout: Any = (), numbers: list[float] | None = None) -> Any:
        """Code that walks nested dicts rebuilds each as `type(x)(items)`, and gets a plain one."""
        return dict(layout) if numbers is None else super().__new__(cls)

    def __init__(self, layout: Layout, numbers: list[float]) -> None:
        self.layout = layout
        self.numbers = numbers
        pairs = zip(layout.slots, numbers, strict=True)
        super().__init__({slot.name: slot.given(x) for slot, x in pairs if x == x})

    @property
    def named(self) -> dict[str, Any]:
        """The same as a plain dict, in which each object from a choice's mapping is its name."""
        pairs = zip(self.layout.slots, self.numbers, strict=True)
        return {slot.name: slot.value(x) for slot, x in pairs if x == x}

    def __str__(self) -> str:
        return self._name(self)

    def __repr__(self) -> str:
        return f"Point({super().__repr__()})"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Point):
            if self.layout is other.layout and self.numbers == other.numbers:
                return True
            return self._texts() == other._texts()  # as text, 1 is not 1.0 or True
        return isinstance(other, Mapping) and dict(self) == dict(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self._texts().items()))

    def __reduce__(self) -> tuple[type, tuple[Layout, list[float]]]:
        return Point, (self.layout, self.numbers)

    # Libraries such as LightGBM copy the parameters that they are given, and change the copy.
    def __copy__(self) -> dict[str, Any]:
        return dict(self)

    def __deepcopy__(self, _: object) -> dict[str, Any]:
        return dict(self)

    def __ior__(self, other: Any) -> dict[str, Any]:  # type: ignore[override,misc]
        return dict(self) | dict(other)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Point cannot be changed. Use point | {...}, or dict(point).")

    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = _refuse

    def _name(self, knobs: Container[str]) -> str:
        """The name that it would have with only these knobs."""
        texts = self._texts().items()
        return ",".join(f"{notation.write(knob)}={text}" for knob, text in texts if knob in knobs)

    def _texts(self) -> dict[str, str]:
        pairs = zip(self.layout.slots, self.numbers, strict=True)
        return {slot.name: slot.write(slot.value(x)) for slot, x in pairs if x == x}


def _flatten(point: Point) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
    names = tuple(sorted(point))
    return [(jax.tree_util.DictKey(name), point[name]) for name in names], names


def _unflatten(names: tuple[str, ...], values: Iterable[Any]) -> Any:
    return dict(zip(names, values, strict=True))


jax.tree_util.register_pytree_with_keys(Point, _flatten, _unflatten)
