"""What a partition is given: how many samples there are, and the class, group and time of each.

`Samples` holds the labels as int32 codes, which it makes on the host. `PaddedSamples` is the form
in which a kernel sees them.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits
from somatize_jax._jax import arrays
from somatize_jax._util import checks
from somatize_jax.errors import SamplesError
from somatize_jax.partition import labels, targets
from somatize_jax.partition import times as time_labels
from somatize_jax.partition.labels import Labels
from somatize_jax.partition.targets import Form

MIN_CAPACITY = 1024
"""Fewer samples than this are padded to it."""


class Samples:
    """A count of samples, with their classes, groups and times if they have any.

    It is a pytree, so build it once, outside `jit`, and pass it to `assign`, `masks` or `fault`.

    Args:
        n: The number of samples.
        classes: What the model predicts, for a stratified partition: classes of any one type that
            sorts, a continuous target, several columns to cross, or a multi-label matrix.
        groups: Each sample's group, such as its patient, for a grouped partition.
        times: Each sample's time, for a time series: dates, numbers or ISO text, in any order.

    Attributes:
        n: The number of samples.
        classes: `int32[n]` codes that count from 0 in the labels' sorted order, or None.
        groups: The same for the groups.
        times: The same for the times.
        n_classes: How many distinct classes there are, or distinct rows of several columns.
        n_groups: How many distinct groups there are.
        n_times: How many distinct times there are.

    Raises:
        SamplesError: If there is not one label for each sample, a label is missing or masked, or
            the labels have no order.

    Examples:
        >>> samples = Samples(4, classes=["dog", "cat", "dog", "eel"])
        >>> samples.classes.tolist(), samples.n_classes
        ([1, 0, 1, 2], 3)
    """

    def __init__(
        self,
        n: int,
        classes: Labels | None = None,
        groups: Labels | None = None,
        times: Labels | None = None,
    ) -> None:
        if isinstance(n, Sequence) or getattr(n, "shape", None):
            raise SamplesError("n is the number of samples, not the samples. Pass len(x).")
        self.n = checks.whole(n, "the number of samples", SamplesError, 1, limits.SAMPLES)
        self.classes = self.groups = self.times = None
        self._class_labels = self._label_sets = self._form = None
        self.n_classes = self.n_groups = self.n_times = 0
        if classes is not None:
            self.classes, self._class_labels, self._form = targets.read(classes, self.n)
            self.n_classes = len(self._class_labels)
            if self._form is Form.MULTI_LABEL:
                self._label_sets = self._class_labels
        if groups is not None:
            self.groups, distinct = labels.encode(labels.read(groups, self.n, "groups"), "groups")
            self.n_groups = len(distinct)
        if times is not None:
            self.times, distinct = time_labels.read(times, self.n)
            self.n_times = len(distinct)
        # The one leaf that all samples have, so that a trace can be told even with no labels.
        self._counts = np.array([self.n, self.n_classes, self.n_groups, self.n_times], np.int32)

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        times = f", {self.n_times} times" if self.n_times else ""
        return f"Samples({self.n}, {self.n_classes} classes, {self.n_groups} groups{times})"

    def _class_name(self, code: int) -> str:
        """A class as a message should call it. A transformation keeps only the codes."""
        if self._class_labels is None:
            return f"number {code}"
        label = self._class_labels[code]
        return repr(tuple(label.tolist()) if self._class_labels.ndim > 1 else checks.plain(label))

    def _flatten(self) -> tuple[Sequence[Any], tuple[Any, ...]]:
        leaves = self._counts, self.classes, self.groups, self.times, self._label_sets
        return leaves, (self.n, self.n_classes, self.n_groups, self.n_times, self._form)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Sequence[Any]) -> "Samples":
        self = object.__new__(cls)
        self.n, self.n_classes, self.n_groups, self.n_times, self._form = static
        self._counts, self.classes, self.groups, self.times, self._label_sets = leaves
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

    counts: Array  # int32[4]: of samples, classes, groups and times
    classes: Array  # int32[capacity.samples]; None if the scheme does not read them
    groups: Array
    times: Array | None
    label_sets: Array | None  # bool[capacity.classes, labels]: the rows of a multi-label matrix
    capacity: Capacity = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, samples: Samples, wanted: tuple[str, ...]) -> "PaddedSamples":
        """`samples` with only the labels that are `wanted`."""

        def padded(values: Any, name: str, size: int) -> Any:
            return arrays.padded(values, size) if name in wanted and values is not None else None

        capacity = Capacity(
            limits.capacity(samples.n, MIN_CAPACITY),
            limits.capacity(samples.n_classes, 4) if "classes" in wanted else 0,
            limits.capacity(samples.n_groups, 64) if "groups" in wanted else 0,
        )
        return cls(
            samples._counts,  # type: ignore[arg-type]
            padded(samples.classes, "classes", capacity.samples),
            padded(samples.groups, "groups", capacity.samples),
            padded(samples.times, "times", capacity.samples),
            padded(samples._label_sets, "classes", capacity.classes),
            capacity,
        )

    @property
    def n(self) -> Array:
        """The number of samples."""
        return self.counts[0]

    @property
    def n_groups(self) -> Array:
        """The number of groups."""
        return self.counts[2]

    @property
    def n_times(self) -> Array:
        """The number of distinct times, or 0 if none were given."""
        return self.counts[3]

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
