"""What a partition is given: how many samples there are, and the class and group of each.

`Samples` turns labels of any type into int32 codes, on the host. `PaddedSamples` is the form in
which a kernel sees them.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from somatize_jax import limits, x64
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax.errors import SamplesError

Labels = ArrayLike | Sequence[Hashable]
"""One label for each sample: a list, or a numpy, JAX, pandas or torch column."""

MIN_CAPACITY = 1024
"""Fewer samples than this are padded to it."""


class Samples:
    """A count of samples, with their classes and groups if they have any.

    It is a pytree, so build it once, outside `jit`, and pass it to `assign`, `masks` or `fault`.

    Args:
        n: The number of samples.
        classes: Each sample's class, for a stratified partition. Any one type that sorts will do.
        groups: Each sample's group, such as its patient, for a grouped partition.

    Attributes:
        n: The number of samples.
        classes: `int32[n]` codes that count from 0 in the labels' sorted order, or None.
        groups: The same for the groups.
        n_classes: How many distinct classes there are.
        n_groups: How many distinct groups there are.

    Raises:
        SamplesError: If there is not one label for each sample, if a label is missing or masked,
            or if the classes are continuous or one-hot.

    Examples:
        >>> samples = Samples(4, classes=["dog", "cat", "dog", "eel"])
        >>> samples.classes.tolist(), samples.n_classes
        ([1, 0, 1, 2], 3)
    """

    def __init__(self, n: int, classes: Labels | None = None, groups: Labels | None = None) -> None:
        if isinstance(n, Sequence) or getattr(n, "shape", None):
            raise SamplesError("n is the number of samples, not the samples. Pass len(x).")
        self.n = checks.whole(n, "the number of samples", SamplesError, 1, limits.SAMPLES)
        self.classes = self.groups = self._class_labels = None
        self.n_classes = self.n_groups = 0
        if classes is not None:
            self.classes, self._class_labels = _encode(classes, self.n, "classes")
            _refuse_continuous(self._class_labels)
            self.n_classes = len(self._class_labels)
        if groups is not None:
            self.groups, group_labels = _encode(groups, self.n, "groups")
            self.n_groups = len(group_labels)
        # The one leaf that all samples have, so that a trace can be told even with no labels.
        self._counts = np.array([self.n, self.n_classes, self.n_groups], np.int32)

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        return f"Samples({self.n}, {self.n_classes} classes, {self.n_groups} groups)"

    def _class_name(self, code: int) -> str:
        """A class as a message should call it. A transformation keeps only the codes."""
        if self._class_labels is None:
            return f"number {code}"
        return repr(checks.plain(self._class_labels[code]))

    def _flatten(self) -> tuple[Sequence[Any], tuple[int, int, int]]:
        return (self._counts, self.classes, self.groups), (self.n, self.n_classes, self.n_groups)

    @classmethod
    def _unflatten(cls, sizes: tuple[int, int, int], leaves: Sequence[Any]) -> "Samples":
        self = object.__new__(cls)
        self.n, self.n_classes, self.n_groups = sizes
        self._counts, self.classes, self.groups = leaves
        self._class_labels = None
        return self


jax.tree_util.register_pytree_node(Samples, Samples._flatten, Samples._unflatten)


class Capacity(NamedTuple):
    """The sizes that samples are padded to."""

    samples: int
    classes: int
    groups: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class PaddedSamples:
    """Samples as kernels see them: padded, so that another `n` seldom compiles."""

    counts: Array  # int32[3]: of samples, classes and groups
    classes: Array  # int32[capacity.samples]; None if the scheme does not need them
    groups: Array
    capacity: Capacity = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, samples: Samples, needed: tuple[str, ...]) -> "PaddedSamples":
        """`samples` with only the labels that are `needed`."""
        size = limits.capacity(samples.n, MIN_CAPACITY)
        classes = arrays.padded(samples.classes, size) if "classes" in needed else None
        groups = arrays.padded(samples.groups, size) if "groups" in needed else None
        capacity = Capacity(
            size,
            0 if classes is None else limits.capacity(samples.n_classes, 4),
            0 if groups is None else limits.capacity(samples.n_groups, 64),
        )
        return cls(samples._counts, classes, groups, capacity)  # type: ignore[arg-type]

    @property
    def n(self) -> Array:
        """The number of samples."""
        return self.counts[0]

    @property
    def n_groups(self) -> Array:
        """The number of groups."""
        return self.counts[2]

    @property
    def position(self) -> Array:
        """0, 1, 2 and so on, padding included."""
        return jnp.arange(self.capacity.samples, dtype=jnp.int32)

    @property
    def is_class(self) -> Array:
        """`bool[capacity.classes]`: which codes are classes, and not padding."""
        return jnp.arange(self.capacity.classes) < self.counts[1]

    def bincount(self, codes: Array, size: int) -> Array:
        """How many samples have each of `size` codes."""
        ones = (self.position < self.n).astype(jnp.int32)
        counts = jnp.zeros(size, jnp.int32).at[codes]
        return counts.add(ones, mode="promise_in_bounds", wrap_negative_indices=False)

    def fewest(self, per_class: Array) -> tuple[Array, Array]:
        """The class with the lowest of `per_class`, and that number."""
        counts = jnp.where(self.is_class, per_class, limits.SAMPLES)
        return arrays.first_lowest(counts), counts.min()


def _encode(given: Labels, n: int, what: str) -> tuple[np.ndarray, np.ndarray]:
    """`int32[n]` codes that count from 0 in the labels' sorted order, and each code's label."""
    labels = _column(given, n, what)
    if labels.dtype.kind in "OUST":
        return _encode_objects(labels.tolist(), what)
    _refuse_missing(labels != labels, what)  # NaN and NaT
    return _encode_numbers(labels)


def _column(given: Labels, n: int, what: str) -> np.ndarray:
    if isinstance(given, range):
        _refuse_length(len(given), n, what)  # before it is listed
    if isinstance(given, list | tuple):
        labels = _from_list(given)
    elif x64.traced(given):
        raise SamplesError(f"{what} are traced. Build Samples outside jit, and pass it in.")
    else:
        labels = _from_array(given)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        shape = labels.shape or type(given).__name__
        message = f"{what} must be one label for each sample, not {shape}."
        if what == "classes" and labels.ndim == 2:
            message += " If they are one-hot, take the argmax."
        raise SamplesError(message)
    _refuse_length(len(labels), n, what)
    return labels


def _from_array(given: object) -> np.ndarray:
    """A masked entry becomes None. `np.asarray` would give the value under the mask."""
    if isinstance(given, np.ma.MaskedArray) and np.count_nonzero(given.mask):
        return np.array(given.tolist(), object)
    return arrays.to_numpy(given)


def _from_list(given: Sequence[object]) -> np.ndarray:
    """Left to itself, numpy would make strings of 1 and NaN, and floats of 64-bit ints."""
    types = set(map(type, given))
    if types <= {int, bool}:
        labels = np.array(given)
        if labels.dtype.kind in "bi":
            return labels
    if any(hasattr(kind, "shape") for kind in types):
        given = [_from_array(label).tolist() for label in given]
    return np.array(given, object)


def _encode_numbers(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind in "biu":
        low, high = int(labels.min()), int(labels.max())
        if high - low <= 4 * len(labels) and high < 2**63:  # counting beats sorting
            offsets = labels.astype(np.int64, copy=False) - low
            present = np.zeros(high - low + 1, bool)
            present[offsets] = True
            codes = np.cumsum(present, dtype=np.int32) - 1
            return codes.take(offsets), (np.flatnonzero(present) + low).astype(labels.dtype)
    distinct = np.unique(labels)
    return np.searchsorted(distinct, labels).astype(np.int32), distinct


def _encode_objects(labels: list[Any], what: str) -> tuple[np.ndarray, np.ndarray]:
    first_seen: dict[Any, int] = {}  # the position at which each label first occurs
    try:
        firsts = np.fromiter(map(first_seen.setdefault, labels, itertools.count()), np.int32)
        if any(map(_is_missing, first_seen)):
            _refuse_missing(np.array([_is_missing(label) for label in labels]), what)
        distinct = sorted(first_seen)
    except TypeError:
        types = sorted({type(label).__name__ for label in labels})
        raise SamplesError(
            f"{what} must be single values that sort, and these are {' and '.join(types)}. "
            "Convert them to one type."
        ) from None
    codes = np.empty(len(labels), np.int32)
    codes[np.fromiter(map(first_seen.__getitem__, distinct), np.int32)] = np.arange(len(distinct))
    return codes[firsts], np.fromiter(distinct, object)


def _is_missing(label: object) -> bool:
    same = label == label  # NaN answers False, and pandas' NA answers with itself
    return label is None or not isinstance(same, bool | np.bool_) or not same


def _refuse_length(length: int, n: int, what: str) -> None:
    if length != n:
        raise SamplesError(f"there are {n} samples but {length} {what}. Give one for each.")


def _refuse_missing(missing: np.ndarray, what: str) -> None:
    if missing.any():
        raise SamplesError(
            f"{what} has no value at position {missing.argmax()} ({missing.sum()} missing in all). "
            "Drop those samples, or give them a label."
        )


def _refuse_continuous(labels: np.ndarray) -> None:
    if labels.dtype.kind in "fO":
        for label in map(checks.plain, labels):
            if isinstance(label, float) and not label.is_integer():
                raise SamplesError(
                    f"classes look continuous: one is {label}. Bin them, for instance with "
                    "np.digitize, or take the argmax if they are probabilities."
                )
