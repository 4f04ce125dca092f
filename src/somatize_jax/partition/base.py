"""What every partition shares: the kernels `assign` and `masks`, and the shell `folds`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from somatize_jax import limits, x64
from somatize_jax._jax import runtime
from somatize_jax._util.extras import need
from somatize_jax._util.lazy import Lazy
from somatize_jax.errors import PartitionError, SamplesError
from somatize_jax.partition.fault import Fault, Need, refuse
from somatize_jax.partition.fold import Fold, of_indices
from somatize_jax.partition.samples import LEAST, Padded, Samples
from somatize_jax.scheme import Scheme


class Base(Scheme):
    """A partition: how to cut the data."""

    _error = PartitionError
    keys: ClassVar[tuple[str, ...]] = ()
    """Which of `classes` and `groups` it needs. It ignores the others."""
    k: int

    def folds(self, n: int | Samples, classes: Any = None, groups: Any = None) -> Lazy[Fold]:
        """The folds, as ascending numpy indices. Everything is checked before the first."""
        if not isinstance(n, Samples):
            keys = self.keys
            n = Samples(
                n, classes if "classes" in keys else None, groups if "groups" in keys else None
            )
        elif classes is not None or groups is not None:
            raise SamplesError("give classes and groups to Samples or to folds, not to both.")
        return self._folds(n)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """As a scikit-learn `cv=`. It ignores `y` unless it stratifies, and splits no group."""
        n = X.shape[0] if hasattr(X, "shape") else len(X)
        folds = self.folds(n, y, groups)
        if groups is not None and "groups" not in self.keys:
            codes: Any = Samples(n, groups=groups).groups
            if any(np.isin(codes[test], codes[train]).any() for train, test in folds):
                raise PartitionError(
                    f"{self} would put a group on both sides. Use Partition.grouped or "
                    "stratified_grouped, or leave groups out."
                )
        return iter(folds)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """As a scikit-learn `cv=`: the number of folds."""
        return self.k

    def get_metadata_routing(self) -> Any:
        """As a scikit-learn `cv=`: ask for `groups`, whether to keep them whole or to refuse."""
        request = need("sklearn.utils.metadata_routing", "sklearn").MetadataRequest(str(self))
        request.split.add_request(param="groups", alias=True)
        return request

    def assign(self, samples: Samples) -> Array:
        """The kernel: `int32[n]`, the fold that holds each sample out, or -1 for none."""
        return self._run(functools.partial(_assign, n=self._size(samples)), samples)

    def masks(self, samples: Samples) -> Fold:
        """The kernel: the folds as two `bool[k, n]`."""
        n = self._size(samples)
        if self.k * n > limits.CELLS:
            raise PartitionError(
                f"masks for {self.k:,} folds of {n:,} samples have more than "
                f"{limits.CELLS:,} entries. Use folds or assign, which need no such room."
            )
        train, test = self._run(functools.partial(_masks, n=n), samples)
        return Fold(train, test, self._largest(n))

    def fault(self, samples: Samples) -> Array:
        """The kernel: the `Fault` that stops these samples being cut, or 0."""
        self._size(samples)
        return _fault(self, Padded.of(samples, self.keys))

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        """In a kernel: each sample's fold, and what must hold for that to mean anything."""
        raise NotImplementedError

    def _needs(self, n: Any) -> list[Need]:
        """What must hold of the number of samples, which is an int or an array."""
        return [Need(Fault.TOO_FEW_SAMPLES, n, self.k)]

    def _trains(self, test: Array) -> Array:
        """In a kernel: the training masks that go with the `test` masks."""
        return ~test

    def _largest(self, n: int) -> int | None:
        """A bound on the size of a training set, or None if only the masks can tell."""
        return n - n // self.k

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        return Lazy(self.k, functools.partial(_fold, self._held_out(samples)), "folds")

    def _held_out(self, samples: Samples) -> np.ndarray:
        """On the host: `assign`."""
        n = self._size(samples)
        return self._run(_cut.on_host_unoptimized if n <= LEAST else _cut.on_host, samples)[:n]

    def _size(self, samples: Samples) -> int:
        """The number of samples, once they are known to have the keys that the scheme needs."""
        if not isinstance(samples, Samples):
            raise SamplesError(f"a kernel takes Samples(n), not {type(samples).__name__}.")
        for key in self.keys:
            if getattr(samples, key) is None:
                raise PartitionError(
                    f"this partition needs {key}. Pass {key}= to folds or to Samples."
                )
        return samples.n

    def _run(self, kernel: Callable[..., tuple[Any, Array]], samples: Samples) -> Any:
        """A kernel's answer. Unless its inputs are traced, a need that is not met is raised."""
        if x64.traced(self, samples):
            return kernel(self, Padded.of(samples, self.keys))[0]
        self._check(samples)
        with runtime.outside_trace():
            answer, unmet = kernel(self, Padded.of(samples, self.keys))
        refuse(Need(*np.asarray(unmet).tolist()), self.k, samples)
        return answer

    def _check(self, samples: Samples) -> None:
        for each in self._needs(samples.n):
            refuse(each, self.k, samples)


def _fold(held_out: np.ndarray, fold: int) -> Fold:
    test = held_out == fold
    return of_indices(((~test).nonzero()[0], test.nonzero()[0]))


def _checked(partition: Base, samples: Padded) -> tuple[Array, Array]:
    """Each sample's fold, and the first `Need` that is not met. If there is one, no fold."""
    partition.refuse_stack()
    held_out, needs = partition._cut(samples)
    unmet = jnp.zeros(len(Need._fields), jnp.int64)
    for each in reversed(partition._needs(samples.n.astype(jnp.int64)) + needs):
        unmet = jnp.where(each.has < each.needs, jnp.array(each, jnp.int64), unmet)
    return jnp.where(unmet[0] == Fault.NONE, held_out, -1).astype(jnp.int32), unmet


@x64.kernel()
def _cut(partition: Base, samples: Padded) -> tuple[Array, Array]:
    held_out, unmet = _checked(partition, samples)
    return held_out.astype(np.min_scalar_type(-partition.k)), unmet  # less for the shell to scan


@x64.kernel("n")
def _assign(partition: Base, samples: Padded, n: int) -> tuple[Array, Array]:
    held_out, unmet = _checked(partition, samples)
    return held_out[:n], unmet


@x64.kernel("n")
def _masks(partition: Base, samples: Padded, n: int) -> tuple[tuple[Array, Array], Array]:
    held_out, unmet = _checked(partition, samples)
    test = held_out[:n] == jnp.arange(partition.k, dtype=jnp.int32)[:, None]
    return (partition._trains(test) & (unmet[0] == Fault.NONE), test), unmet


@x64.kernel()
def _fault(partition: Base, samples: Padded) -> Array:
    return _checked(partition, samples)[1][0].astype(jnp.int32)
