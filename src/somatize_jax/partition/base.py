"""What every partition shares: the kernels `assign`, `masks` and `fault`, and the shell `folds`.

A scheme writes `_cut`, which gives each sample's fold and the requirements that the cut has. The
rest follows here: a requirement that is not met is raised on the host, and is a `Fault` under a
trace.
"""

import functools
from collections.abc import Callable, Iterator, Sized
from typing import ClassVar, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import runtime
from somatize_jax._util.extras import need
from somatize_jax._util.lazy import Lazy
from somatize_jax.errors import PartitionError, SamplesError
from somatize_jax.partition.fault import Fault, Requirement, enforce
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.samples import MIN_CAPACITY, Labels, PaddedSamples, Samples
from somatize_jax.scheme import Scheme

T = TypeVar("T")


class Base(Scheme):
    """A partition: how to cut the data. Make one with a constructor of `Partition`.

    Attributes:
        k: The number of folds.

    Examples:
        >>> from somatize_jax import Partition
        >>> isinstance(Partition.kfold(5), Base)
        True
    """

    _error = PartitionError
    _labels_needed: ClassVar[tuple[str, ...]] = ()  # of "classes" and "groups"
    k: int

    def folds(
        self, n: int | Samples, classes: Labels | None = None, groups: Labels | None = None
    ) -> Lazy[Fold]:
        """Cut the samples, and give the folds as ascending numpy indices.

        Args:
            n: The number of samples, or a `Samples` that has the labels already.
            classes: Each sample's class. A partition that does not stratify ignores them.
            groups: Each sample's group. A partition that does not group ignores them.

        Returns:
            A sequence of `k` folds. Each is made when it is read, and shares memory with no other.

        Raises:
            SamplesError: If there is not one label for each sample.
            PartitionError: If labels that are needed are not given, or the cut cannot be made.

        Examples:
            >>> from somatize_jax import Partition
            >>> for train, test in Partition.kfold(2).folds(5):
            ...     print(train, test)
            [3 4] [0 1 2]
            [0 1 2] [3 4]
        """
        if isinstance(n, Samples):
            if classes is not None or groups is not None:
                raise SamplesError("give classes and groups to Samples or to folds, not to both.")
            return self._folds(n)
        classes = classes if "classes" in self._labels_needed else None
        groups = groups if "groups" in self._labels_needed else None
        return self._folds(Samples(n, classes, groups))

    def split(
        self, X: Sized, y: Labels | None = None, groups: Labels | None = None
    ) -> Iterator[Fold]:
        """`folds` as scikit-learn calls it, so that a partition can be passed as `cv=`.

        Args:
            X: The data. Only its number of rows is read.
            y: Each sample's class. A partition that does not stratify ignores them.
            groups: Each sample's group.

        Returns:
            An iterator over the `(train, test)` indices.

        Raises:
            SamplesError: If there is not one label for each sample.
            PartitionError: If the cut cannot be made, or would split one of the given `groups`.

        Examples:
            >>> from somatize_jax import Partition
            >>> next(Partition.stratified(2).split(np.zeros((4, 3)), [0, 0, 1, 1]))
            Fold(train=array([1, 3]), test=array([0, 2]))
        """
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        folds = self.folds(n, y, groups)
        if groups is not None and "groups" not in self._labels_needed:
            codes = np.asarray(Samples(n, groups=groups).groups)
            if any(np.isin(codes[test], codes[train]).any() for train, test in folds):
                raise PartitionError(
                    f"{self} would put a group on both sides. Use Partition.grouped or "
                    "stratified_grouped, or leave groups out."
                )
        return iter(folds)

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        """The number of folds, as scikit-learn asks for it.

        Args:
            X: Ignored.
            y: Ignored.
            groups: Ignored.

        Returns:
            `k`.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.kfold(5).get_n_splits()
            5
        """
        return self.k

    def get_metadata_routing(self) -> object:
        """Ask scikit-learn to pass `groups` to `split`, which keeps them whole or refuses.

        Returns:
            A `sklearn.utils.metadata_routing.MetadataRequest`.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.grouped(5).get_metadata_routing().split.requests
            {'groups': True}
        """
        request = need("sklearn.utils.metadata_routing", "sklearn").MetadataRequest(str(self))
        request.split.add_request(param="groups", alias=True)
        return request

    def assign(self, samples: Samples) -> Array:
        """Say which fold holds each sample out. It works under `jit`, `vmap` and `scan`.

        Args:
            samples: The samples, with the labels that this partition needs.

        Returns:
            `int32[n]`: each sample's fold, or -1 for none. Under a trace, a cut that cannot be
            made is all -1.

        Raises:
            PartitionError: If labels are lacking or, outside a trace, the cut cannot be made.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.kfold(3).assign(Samples(7)).tolist()
            [0, 0, 0, 1, 1, 2, 2]
        """
        self._check_labels(samples)
        return self._run(functools.partial(_assign, n=samples.n), samples)

    def masks(self, samples: Samples) -> Fold:
        """Give all the folds at once, as masks. It works under `jit`, `vmap` and `scan`.

        Args:
            samples: The samples, with the labels that this partition needs.

        Returns:
            A `Fold` whose `train` and `test` are each `bool[k, n]`. Under a trace, a cut that
            cannot be made is all False.

        Raises:
            PartitionError: If labels are lacking, if `k * n` is over 2^32 or, outside a trace, if
                the cut cannot be made.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.kfold(2).masks(Samples(3)).test.tolist()
            [[True, True, False], [False, False, True]]
        """
        self._check_labels(samples)
        if self.k * samples.n > limits.CELLS:
            raise PartitionError(
                f"masks for {self.k:,} folds of {samples.n:,} samples have more than "
                f"{limits.CELLS:,} entries. Use folds or assign, which need no such room."
            )
        train, test = self._run(functools.partial(_masks, n=samples.n), samples)
        return Fold(train, test, self._largest_training_set(samples.n))

    def fault(self, samples: Samples) -> Array:
        """Say why the samples cannot be cut, without raising. It works under any trace.

        Args:
            samples: The samples, with the labels that this partition needs.

        Returns:
            An int32 `Fault` code, which is 0 if the cut can be made.

        Raises:
            PartitionError: If labels are lacking.

        Examples:
            >>> from somatize_jax import Partition
            >>> bool(Partition.kfold(5).fault(Samples(4)) == Fault.TOO_FEW_SAMPLES)
            True
        """
        self._check_labels(samples)
        return _fault(self, PaddedSamples.of(samples, self._labels_needed))

    def _cut(self, samples: PaddedSamples) -> tuple[Array, list[Requirement]]:
        """In a kernel: each sample's fold, and what must hold for that to mean anything."""
        raise NotImplementedError

    def _size_requirements(self, n: int | Array) -> list[Requirement]:
        """What must hold of the number of samples."""
        return [Requirement(Fault.TOO_FEW_SAMPLES, n, self.k)]

    def _training_masks(self, test: Array) -> Array:
        """In a kernel: the training masks that go with the `test` masks."""
        return ~test

    def _largest_training_set(self, n: int) -> int | None:
        """A bound on the size of a training set, or None if only the masks can tell."""
        return None if "groups" in self._labels_needed else n - n // self.k

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        return Lazy(self.k, functools.partial(_fold, self._assign_on_host(samples)), "folds")

    def _assign_on_host(self, samples: Samples) -> np.ndarray:
        self._check_labels(samples)
        small = samples.n <= MIN_CAPACITY
        kernel = _assign_padded.on_host_unoptimized if small else _assign_padded.on_host
        return np.asarray(self._run(kernel, samples))[: samples.n]

    def _run(self, kernel: Callable[..., tuple[T, Array]], samples: Samples) -> T:
        """A kernel's answer. Unless its inputs are traced, an unmet requirement is raised."""
        if x64.traced(self, samples):
            return kernel(self, PaddedSamples.of(samples, self._labels_needed))[0]
        self._check_size(samples)
        with runtime.outside_trace():
            answer, unmet = kernel(self, PaddedSamples.of(samples, self._labels_needed))
        enforce(Requirement(*np.asarray(unmet).tolist()), self.k, samples)
        return answer

    def _check_labels(self, samples: Samples) -> None:
        if not isinstance(samples, Samples):
            raise SamplesError(f"a kernel takes Samples(n), not {type(samples).__name__}.")
        for labels in self._labels_needed:
            if getattr(samples, labels) is None:
                raise PartitionError(
                    f"this partition needs {labels}. Pass {labels}= to folds or to Samples."
                )

    def _check_size(self, samples: Samples) -> None:
        for requirement in self._size_requirements(samples.n):
            enforce(requirement, self.k, samples)


def _fold(held_out: np.ndarray, fold: int) -> Fold:
    test = held_out == fold
    return Fold((~test).nonzero()[0], test.nonzero()[0])


def _checked_cut(partition: Base, samples: PaddedSamples) -> tuple[Array, Array]:
    """Each sample's fold, and the first `Requirement` that is not met. If there is one, no fold."""
    partition.refuse_stack()
    held_out, requirements = partition._cut(samples)
    requirements = partition._size_requirements(samples.n.astype(jnp.int64)) + requirements
    unmet = jnp.zeros(len(Requirement._fields), jnp.int64)
    for each in reversed(requirements):
        unmet = jnp.where(each.has < each.needs, jnp.array(each, jnp.int64), unmet)
    return jnp.where(unmet[0] == Fault.NONE, held_out, -1).astype(jnp.int32), unmet


@x64.kernel()
def _assign_padded(partition: Base, samples: PaddedSamples) -> tuple[Array, Array]:
    held_out, unmet = _checked_cut(partition, samples)
    return held_out.astype(np.min_scalar_type(-partition.k)), unmet  # less for the shell to scan


@x64.kernel("n")
def _assign(partition: Base, samples: PaddedSamples, n: int) -> tuple[Array, Array]:
    held_out, unmet = _checked_cut(partition, samples)
    return held_out[:n], unmet


@x64.kernel("n")
def _masks(partition: Base, samples: PaddedSamples, n: int) -> tuple[tuple[Array, Array], Array]:
    held_out, unmet = _checked_cut(partition, samples)
    test = held_out[:n] == jnp.arange(partition.k, dtype=jnp.int32)[:, None]
    train = partition._training_masks(test) & (unmet[0] == Fault.NONE)
    return (train, test), unmet


@x64.kernel()
def _fault(partition: Base, samples: PaddedSamples) -> Array:
    _, unmet = _checked_cut(partition, samples)
    return unmet[0].astype(jnp.int32)
