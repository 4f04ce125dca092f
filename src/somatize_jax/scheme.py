"""What every sampler, partition, pruner and budget is: a frozen dataclass that is a pytree.

A scheme declares its fields with the functions here, and its name as a pattern:

    @scheme("timeseries:{k}[:gap:{gap}]")
    class TimeSeries(Base):
        k: int = count(1, static=True)
        gap: int = count(0, default=0)

Checking, the pytree, the name, reading the name, equality and hashing all follow from those. A
bracketed part of the name is left out when its field has its default.

On the host a field holds the Python value. In a kernel it holds that value's leaf: a key for a
seed, a pair for a real, an int32 for a count and the sign for a goal.
"""

import abc
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from somatize_jax import splitmix, x64
from somatize_jax._util import checks, notation
from somatize_jax.errors import ReadError, SomatizeError
from somatize_jax.goal import Goal, Goals, read_goals, signs, write

_REQUIRED = dataclasses.MISSING


class _Codec(NamedTuple):
    accept: Callable[[Any, str, type[SomatizeError]], Any]  # what was typed -> the value
    encode: Callable[[Any], Any] | None  # the value -> its leaf; None for a static field
    decode: Callable[[np.ndarray], Any]  # a concrete leaf -> the value
    shape: tuple[int, ...] | None = ()  # of the leaf of one scheme, or None for up to one axis


def _field(default: object, codec: _Codec) -> Any:
    return dataclasses.field(default=default, metadata={"codec": codec})


def count(
    low: int, high: int = 2**31 - 1, *, default: object = _REQUIRED, static: bool = False
) -> Any:
    """Declare a field that holds a whole number, which a kernel sees as an int32.

    Args:
        low: The least that it may be.
        high: The most that it may be.
        default: Its value if none is given. If that is None, the field may be None.
        static: Whether it fixes a shape. It then stays an int, and each value compiles anew.

    Returns:
        The dataclass field.
    """

    def accept(value: object, what: str, error: type[SomatizeError]) -> int:
        return checks.whole(value, what, error, low, high)

    def encode(value: int | None) -> np.int32 | None:
        return None if value is None else np.int32(value)

    return _field(default, _Codec(accept, None if static else encode, int))


def real(low: float = -math.inf, high: float = math.inf, *, default: object = _REQUIRED) -> Any:
    """Declare a field that holds a float64, which a kernel reads with `x64.unpack`.

    Args:
        low: The least that it may be.
        high: The most that it may be.
        default: Its value if none is given. If that is None, the field may be None, which a
            kernel sees as NaN.

    Returns:
        The dataclass field.
    """

    def accept(value: object, what: str, error: type[SomatizeError]) -> float:
        return checks.real(value, what, error, low, high)

    def decode(leaf: np.ndarray) -> float | None:
        value = float(x64.from_pairs(leaf))
        return None if math.isnan(value) else value

    return _field(default, _Codec(accept, x64.to_pairs, decode, (2,)))


def seed(*, default: int | None = 0) -> Any:
    """Declare a field that holds a seed, which a kernel sees as a key.

    Args:
        default: Its value if none is given. If that is None, the field may be None, in a kernel
            too.

    Returns:
        The dataclass field.
    """

    def accept(value: splitmix.Seed, *_: object) -> object:
        return _from_leaf(codec, splitmix.key(value))

    def encode(value: int | None) -> splitmix.Key | None:
        return None if value is None else splitmix.key(value)

    codec = _Codec(accept, encode, splitmix.seed, (2,))
    return _field(default, codec)


def direction(*, several: bool = False) -> Any:
    """Declare a field that holds a goal, which a kernel sees as its sign.

    Args:
        several: Whether it may hold a tuple of goals, one for each objective.

    Returns:
        The dataclass field.
    """

    def decode(leaf: np.ndarray) -> Goals:
        return read_goals(["min" if sign > 0 else "max" for sign in leaf.flat])

    def accept(value: object, *_: object) -> Goals:
        return read_goals(value) if several else Goal.read(value)

    return _field(_REQUIRED, _Codec(accept, signs, decode, None if several else ()))


class Scheme:
    """The part that the four families share."""

    _error: ClassVar[type[SomatizeError]]
    _pattern: ClassVar[str]
    _codecs: ClassVar[dict[str, _Codec]]

    def __post_init__(self) -> None:
        for field, codec in self._codecs.items():
            value = getattr(self, field)
            optional = getattr(type(self), field, _REQUIRED) is None
            if value is not None or not optional:
                what = f"{self._pattern.split(':')[0]}'s {field}"
                vars(self)[field] = codec.accept(value, what, self._error)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        fields = (f"{field}={_literal(getattr(self, field))}" for field in self._codecs)
        return f"{type(self).__name__}({', '.join(fields)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._words == other._words

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(getattr(self, field) for field in self._codecs)

    @functools.cached_property
    def _words(self) -> dict[str, str]:
        """Each field as it is written in a name."""
        return {field: _word(getattr(self, field)) for field in self._codecs}

    @functools.cached_property
    def _name(self) -> str:
        def unless_default(bracketed: re.Match[str]) -> str:
            part, field = bracketed.groups()
            return "" if self._words[field] == _word(getattr(type(self), field)) else part

        return re.sub(r"\[([^{]*\{(\w+)\})\]", unless_default, self._pattern).format(**self._words)

    @functools.cached_property
    def _flat(self) -> tuple[tuple[object, ...], tuple[object, ...]]:
        """The pytree's leaves, and its static fields."""
        leaves, static = [], []
        for field, codec in self._codecs.items():
            value = getattr(self, field)
            if codec.encode is None:
                static.append(value)
            else:
                leaves.append(value if hasattr(value, "shape") else codec.encode(value))
        return tuple(leaves), tuple(static)

    def refuse_stack(self) -> None:
        """In a kernel: refuse a stack of schemes, whose seeds would be mixed together.

        Raises:
            SomatizeError: The family's own error, if a field holds several values.

        Examples:
            >>> from somatize_jax import Sampler
            >>> Sampler.sobol(7).refuse_stack()
        """
        for field, codec in self._codecs.items():
            shape = np.shape(getattr(self, field))
            if codec.shape is not None and len(shape) > len(codec.shape):
                raise self._error(
                    f"this {type(self).__name__} has several values of {field}. "
                    "Give it one, or map over it with jax.vmap."
                )

    @classmethod
    def of_fields(cls, **fields: object) -> Self:
        """In a kernel: make a scheme without checking its fields, which may be traced.

        Args:
            **fields: Values that were checked already. The other fields take their defaults.

        Returns:
            The scheme.

        Examples:
            >>> from somatize_jax import Sampler
            >>> str(type(Sampler.sobol()).of_fields(seed=7))
            'sobol:7'
        """
        self = object.__new__(cls)
        vars(self).update(fields)
        return cls._unflatten(self._flat[1], self._flat[0])

    @classmethod
    def _unflatten(cls, static: tuple[object, ...], leaves: Iterable[object]) -> Self:
        self = object.__new__(cls)
        vars(self)["_flat"] = flat = (tuple(leaves), static)
        leaf, fixed = map(iter, flat)
        for field, codec in cls._codecs.items():
            vars(self)[field] = _from_leaf(codec, next(leaf)) if codec.encode else next(fixed)
        return self


class Family(abc.ABC):  # noqa: B024
    """A facade of named constructors. Its schemes are registered, so `isinstance` knows them."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        names = [name for name in vars(type(self)) if not name.startswith("_")]
        raise TypeError(f"make a {type(self).__name__} with one of its constructors: {names}.")


S = TypeVar("S", bound=Scheme)


@dataclass_transform(frozen_default=True)
def scheme(pattern: str) -> Callable[[type[S]], type[S]]:
    """Make a class a frozen dataclass and a pytree, with a name that reads back.

    Args:
        pattern: The form of its name, with each field in braces. A part in square brackets is
            left out when its field has its default.

    Returns:
        The class decorator.
    """

    def decorate(cls: type[S]) -> type[S]:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._pattern = pattern
        cls._codecs = {field.name: field.metadata["codec"] for field in fields}
        jax.tree_util.register_pytree_node(cls, lambda self: self._flat, cls._unflatten)
        return cls

    return decorate


def read(text: str, *types: type[S]) -> S:
    """The scheme, of one of `types`, that `text` is the name of."""
    tidy = ":".join(part.strip() for part in str(text).lower().replace("_", "-").split(":"))
    for cls in types:
        pattern = cls._pattern.replace("[", "(?:").replace("]", ")?")
        found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^:]+)", pattern), tidy)
        if not found:
            continue
        try:
            words = found.groupdict().items()
            return cls(**{field: _from_word(word) for field, word in words if word})
        except SomatizeError as error:
            raise ReadError(f"cannot read {text!r}: {error}") from None
    forms = ", ".join(cls._pattern for cls in types)
    raise ReadError(f"cannot read {text!r}. A name has one of these forms: {forms}.")


def _from_leaf(codec: _Codec, leaf: object) -> object:
    """The Python value of one scheme's concrete leaf. Traced and stacked leaves stay arrays."""
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic) or x64.traced(leaf):
        return leaf
    single = leaf.ndim <= 1 if codec.shape is None else leaf.shape == codec.shape
    return codec.decode(np.asarray(leaf)) if single else leaf


def _from_word(word: str) -> object:
    return None if word == "none" else notation.read(word)


def _word(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, tuple):
        return write(value)
    return notation.number(value) if isinstance(value, float) else str(value)


def _literal(value: object) -> str:
    return repr(_word(value) if isinstance(value, Goal | tuple) else value)
