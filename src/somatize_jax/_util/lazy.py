"""A sequence whose items are made when they are read."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, overload

T = TypeVar("T")


class Lazy(Sequence[T]):
    """`make(0)` to `make(size - 1)`."""

    def __init__(self, size: int, make: Callable[[int], T], noun: str) -> None:
        self._positions, self._make, self._noun = range(size), make, noun

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._positions)

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> list[T]: ...
    def __getitem__(self, at: int | slice) -> T | list[T]:
        if isinstance(at, slice):
            return list(map(self._make, self._positions[at]))
        return self._make(self._positions[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lazy | list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} {self._noun}>"
