"""How many samples there are, and what is known of each."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax.errors import SamplesError
from somatize_jax.partition import labels

LEAST = 1024
"""The least capacity."""


@jax.tree_util.register_pytree_node_class
class Samples:
    """A count of samples, with their classes and groups if they have any. A pytree.

    `classes` and `groups` become int32 codes that count from 0 in the labels' sorted order.
    """

    def __init__(self, n: int, classes: Any = None, groups: Any = None) -> None:
        self.n = count(n)
        self.classes = self.groups = self._class_labels = None
        self.n_classes = self.n_groups = 0
        if classes is not None:
            self.classes, self._class_labels = labels.dense(classes, self.n, "classes")
            self.n_classes = len(self._class_labels)
        if groups is not None:
            self.groups, group_labels = labels.dense(groups, self.n, "groups")
            self.n_groups = len(group_labels)

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        return f"Samples({self.n}, {self.n_classes} classes, {self.n_groups} groups)"

    @functools.cached_property
    def counts(self) -> Any:
        """How many samples, classes and groups: the one leaf that all `Samples` have."""
        return np.array([self.n, self.n_classes, self.n_groups], np.int32)

    def class_name(self, code: int) -> str:
        """A class as a message should call it. A transformation keeps only the codes."""
        if self._class_labels is None:
            return f"number {code}"
        return repr(checks.plain(self._class_labels[code]))

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[int, int, int]]:
        """The pytree protocol."""
        return (self.counts, self.classes, self.groups), (self.n, self.n_classes, self.n_groups)

    @classmethod
    def tree_unflatten(cls, sizes: tuple[int, int, int], leaves: tuple[Any, ...]) -> "Samples":
        """The pytree protocol."""
        self = object.__new__(cls)
        self.n, self.n_classes, self.n_groups = sizes
        self.counts, self.classes, self.groups = leaves
        self._class_labels = None
        return self


def count(n: Any) -> int:
    """`n`, if it is a legal number of samples."""
    if type(n) is not int and np.ndim(n):
        raise SamplesError("n is the number of samples, not the samples. Pass len(x).")
    return checks.whole(n, "the number of samples", SamplesError, 1, limits.SAMPLES)


class Sizes(NamedTuple):
    """The capacities that samples are padded to."""

    samples: int
    classes: int
    groups: int


@jax.tree_util.register_pytree_node_class
class Padded(NamedTuple):
    """Samples as kernels see them: padded, so that another `n` seldom compiles."""

    counts: Any  # int32[3]: of samples, classes and groups
    classes: Any  # int32[sizes.samples], or None
    groups: Any
    sizes: Sizes

    @classmethod
    def of(cls, samples: Samples, keys: tuple[str, ...]) -> "Padded":
        """`samples` with only the `keys` that a scheme needs."""
        size = limits.capacity(samples.n, LEAST)
        classes = arrays.padded(samples.classes, size) if "classes" in keys else None
        groups = arrays.padded(samples.groups, size) if "groups" in keys else None
        sizes = Sizes(
            size,
            0 if classes is None else limits.capacity(samples.n_classes, 4),
            0 if groups is None else limits.capacity(samples.n_groups, 64),
        )
        return cls(samples.counts, classes, groups, sizes)

    @property
    def n(self) -> Array:
        """The number of samples."""
        return self.counts[0]

    @property
    def position(self) -> Array:
        """0, 1, 2 and so on, padding included."""
        return jnp.arange(self.sizes.samples, dtype=jnp.int32)

    def tally(self, codes: Array, size: int) -> Array:
        """How many samples have each code."""
        ones = (self.position < self.n).astype(jnp.int32)
        counts = jnp.zeros(size, jnp.int32).at[codes]
        return counts.add(ones, mode="promise_in_bounds", wrap_negative_indices=False)

    def fewest(self, per_class: Array) -> tuple[Array, Array]:
        """The class with the lowest of `per_class`, and that number."""
        counts = jnp.where(jnp.arange(len(per_class)) < self.counts[1], per_class, limits.SAMPLES)
        return arrays.first_lowest(counts), counts.min()

    def tree_flatten(self) -> tuple[tuple[Any, ...], Sizes]:
        """The pytree protocol."""
        return self[:3], self.sizes

    @classmethod
    def tree_unflatten(cls, sizes: Sizes, leaves: tuple[Any, Any, Any]) -> "Padded":
        """The pytree protocol."""
        return cls(*leaves, sizes)
