"""What every partition shares: the kernels `assign`, `masks` and `fault`, and the shell `folds`.

A scheme writes `_cut`, which gives each sample's fold and the requirements that the cut has. The
rest follows here: the cut is made once for each repeat, the folds that `first` keeps are numbered,
and a requirement that is not met is raised on the host, or is a `Fault` under a trace.
"""

import functools
from collections.abc import Callable, Iterator, Sized
from typing import ClassVar, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, splitmix, x64
from somatize_jax._jax import arrays, runtime
from somatize_jax._util import checks
from somatize_jax._util.extras import need
from somatize_jax._util.lazy import Lazy
from somatize_jax.errors import PartitionError, SamplesError
from somatize_jax.partition.fault import Fault, Requirement, enforce
from somatize_jax.partition.fold import Fold
from somatize_jax.partition.labels import Labels
from somatize_jax.partition.samples import MIN_CAPACITY, PaddedSamples, Samples
from somatize_jax.partition.targets import Form
from somatize_jax.scheme import Scheme

T = TypeVar("T")
Cut = tuple[Array, list[Requirement]]

_ONE_CUT = {"kept": None, "repeats": 1, "total": None}


class Base(Scheme):
    """A partition: how to cut the data. Make one with a constructor of `Partition`.

    Attributes:
        k: How many folds one cut makes. `n_folds` counts those of `repeated` and `first`.

    Examples:
        >>> from somatize_jax import Partition
        >>> isinstance(Partition.kfold(5), Base)
        True
    """

    _error = PartitionError
    _labels_needed: ClassVar[tuple[str, ...]] = ()  # of "classes" and "groups"
    _labels_read: ClassVar[tuple[str, ...]] = ()  # those, and "times" if it takes them
    k: int
    shuffle: splitmix.Seed | None = None
    kept: int | None = None  # how many of each cut's folds, if not all
    repeats: int = 1  # how many cuts
    total: int | None = None  # how many of all those folds, if not all

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.repeats > 1:
            self._refuse_same_cuts()
        for count, most in ((self.kept, self.k), (self.total, self._per_cut * self.repeats)):
            if count is not None:
                checks.whole(count, f"the number of first folds of {most}", PartitionError, 1, most)

    @property
    def n_folds(self) -> int:
        """How many folds there are in all."""
        return self.total or self._per_cut * self.repeats

    def repeated(self, repeats: int) -> Self:
        """Make the cut several times, each with another shuffle. The first is this one.

        Args:
            repeats: How many times.

        Returns:
            A partition with so many times the folds, one repeat after another.

        Raises:
            PartitionError: If this partition does not shuffle, or `repeats` is out of range.

        Examples:
            >>> from somatize_jax import Partition
            >>> len(Partition.kfold(5, shuffle=0).repeated(3).folds(100))
            15
        """
        most = limits.REPEATS // self.repeats
        if checks.whole(repeats, "the number of repeats", PartitionError, 1, most) == 1:
            return self
        self._refuse_same_cuts()
        if self.total:
            raise PartitionError(
                f"{self} ends part-way through a repeat, so it cannot be repeated. Call repeated "
                "before first."
            )
        return self._with(repeats=self.repeats * int(repeats))

    def first(self, count: int) -> Self:
        """Keep the first few folds. `first(1)` is a hold-out of one part in `k`.

        Args:
            count: How many folds to keep.

        Returns:
            A partition with those folds, which are the same as they were.

        Raises:
            PartitionError: If there are not so many folds.

        Examples:
            >>> from somatize_jax import Partition
            >>> [(train, test)] = Partition.kfold(5, shuffle=0).first(1).folds(100)
            >>> len(train), len(test)
            (80, 20)
        """
        what = f"the number of first folds of {self}"
        count = checks.whole(count, what, PartitionError, 1, self.n_folds)
        repeats, rest = -(-count // self._per_cut), count % self._per_cut
        if repeats == 1:
            return self._with(kept=count if count < self.k else None, repeats=1, total=None)
        return self._with(repeats=repeats, total=count if rest else None)

    def folds(
        self,
        n: int | Samples,
        classes: Labels | None = None,
        groups: Labels | None = None,
        times: Labels | None = None,
    ) -> Lazy[Fold]:
        """Cut the samples, and give the folds as ascending numpy indices.

        Args:
            n: The number of samples, or a `Samples` that has the labels already.
            classes: Each sample's class or target, in any form that `Samples` takes. A partition
                that does not stratify ignores them.
            groups: Each sample's group. A partition that does not group ignores them.
            times: For a time series, each sample's time. The samples may then come in any order,
                and those that share a time stay on one side.

        Returns:
            A sequence of folds. Each is made when it is read, and shares memory with no other.

        Raises:
            SamplesError: If there is not one label for each sample.
            PartitionError: If labels that are needed are not given, `times` are given to a
                partition that is no time series, or the cut cannot be made.

        Examples:
            >>> from somatize_jax import Partition
            >>> for train, test in Partition.kfold(2).folds(5):
            ...     print(train, test)
            [3 4] [0 1 2]
            [0 1 2] [3 4]
        """
        if isinstance(n, Samples):
            if classes is not None or groups is not None or times is not None:
                raise SamplesError("give the labels to Samples or to folds, not to both.")
            return self._folds(n)
        if times is not None and "times" not in self._labels_read:
            raise PartitionError(
                f"{self} would train on the future. Use Partition.time_series or, to keep only "
                "each time's samples together, pass the times to Partition.grouped as groups."
            )
        classes = classes if "classes" in self._labels_needed else None
        groups = groups if "groups" in self._labels_needed else None
        return self._folds(Samples(n, classes, groups, times))

    def split(
        self,
        X: Sized,
        y: Labels | None = None,
        groups: Labels | None = None,
        times: Labels | None = None,
    ) -> Iterator[Fold]:
        """`folds` as scikit-learn calls it, so that a partition can be passed as `cv=`.

        Args:
            X: The data. Only its number of rows is read.
            y: Each sample's class. A partition that does not stratify ignores them.
            groups: Each sample's group. One group of all the samples, which LightGBM passes when
                there are none, says nothing.
            times: For a time series, each sample's time.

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
        folds = self.folds(n, y, groups, times)
        if groups is not None and "groups" not in self._labels_needed:
            codes = np.asarray(Samples(n, groups=groups).groups)
            split = (np.isin(codes[test], codes[train]).any() for train, test in folds)
            if codes.any() and any(split):
                raise PartitionError(
                    f"{self} would put a group on both sides. Use Partition.grouped or "
                    "stratified_grouped, or leave groups out."
                )
        return iter(folds)

    def get_n_splits(
        self, X: object = None, y: object = None, groups: object = None, times: object = None
    ) -> int:
        """The number of folds, as scikit-learn asks for it.

        Args:
            X: Ignored.
            y: Ignored.
            groups: Ignored.
            times: Ignored.

        Returns:
            `n_folds`.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.kfold(5).get_n_splits()
            5
        """
        return self.n_folds

    def get_metadata_routing(self) -> object:
        """Ask scikit-learn to pass `groups` or `times` to `split`, if this partition reads them.

        Returns:
            A `sklearn.utils.metadata_routing.MetadataRequest`.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.grouped(5).get_metadata_routing().split.requests
            {'groups': True}
        """
        request = need("sklearn.utils.metadata_routing", "sklearn").MetadataRequest(str(self))
        for labels in set(self._labels_read) - {"classes"}:
            request.split.add_request(param=labels, alias=True)
        return request

    def assign(self, samples: Samples) -> Array:
        """Say which fold holds each sample out. It works under `jit`, `vmap` and `scan`.

        Args:
            samples: The samples, with the labels that this partition needs.

        Returns:
            `int32[n]`: each sample's fold, or -1 for none. With several repeats there is a row for
            each. Under a trace, a cut that cannot be made is all -1.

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
            A `Fold` whose `train` and `test` are each `bool[n_folds, n]`. Under a trace, a cut
            that cannot be made is all False.

        Raises:
            PartitionError: If labels are lacking, if `n_folds * n` is over 2^32 or, outside a
                trace, if the cut cannot be made.

        Examples:
            >>> from somatize_jax import Partition
            >>> Partition.kfold(2).masks(Samples(3)).test.tolist()
            [[True, True, False], [False, False, True]]
        """
        self._check_labels(samples)
        if self.n_folds * samples.n > limits.CELLS:
            raise PartitionError(
                f"masks for {self.n_folds:,} folds of {samples.n:,} samples have more than "
                f"{limits.CELLS:,} entries. Use folds or assign, which need no such room."
            )
        train, test = self._run(functools.partial(_masks, n=samples.n), samples)
        return Fold(train, test, self._largest_training_set(samples))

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
        return _fault(self, PaddedSamples.of(samples, self._labels_read))

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        """In a kernel: each sample's fold, and what must hold for that to mean anything.

        `shuffle` is the generator's state for this repeat, if the partition shuffles.
        """
        raise NotImplementedError

    def _size_requirements(self, n: int | Array, n_times: int | Array) -> list[Requirement]:
        """What must hold of the number of samples, and of distinct times."""
        return [Requirement(Fault.TOO_FEW_SAMPLES, n, self.k)]

    def _training_masks(self, test: Array, samples: PaddedSamples) -> Array:
        """In a kernel: the training masks that go with the `test` masks."""
        return ~test

    def _largest_training_set(self, samples: Samples) -> int | None:
        """A bound on the size of a training set, or None if only the masks can tell."""
        multi_label = "classes" in self._labels_needed and samples._form is Form.MULTI_LABEL
        if multi_label or "groups" in self._labels_needed:
            return None
        return samples.n - samples.n // self.k

    @property
    def _per_cut(self) -> int:
        return self.kept or self.k

    def _with(self, **changes: int | None) -> Self:
        """This partition with other counts of folds. Its other fields may be traced."""
        fields = {field: changes.get(field, getattr(self, field)) for field in self._codecs}
        return self.of_fields(**fields)

    def _refuse_same_cuts(self) -> None:
        if self.shuffle is None:
            advice = " Give it shuffle=0." if "shuffle" in self._codecs else ""
            raise PartitionError(
                f"this partition does not shuffle, so every repeat would be the same cut.{advice}"
            )

    def _folds(self, samples: Samples) -> Lazy[Fold]:
        fold = functools.partial(_fold, self._cuts_on_host(samples), self._per_cut)
        return Lazy(self.n_folds, fold, "folds")

    def _cuts_on_host(self, samples: Samples) -> list[np.ndarray]:
        """Each sample's fold in each repeat. One compilation serves any `repeated` and `first`."""
        self._check_labels(samples)
        self._check_size(samples)
        whole = self if self.n_folds == self._per_cut == self.k else self._with(**_ONE_CUT)
        padded, small = PaddedSamples.of(samples, self._labels_read), samples.n <= MIN_CAPACITY
        kernel = _cut_padded.on_host_unoptimized if small else _cut_padded.on_host
        cuts = [kernel(whole, padded, np.uint32(repeat)) for repeat in range(self.repeats)]
        for _, unmet in cuts:
            enforce(Requirement(*unmet.tolist()), self.k, samples)
        return [np.asarray(cut)[: samples.n] for cut, _ in cuts]

    def _run(self, kernel: Callable[..., tuple[T, Array]], samples: Samples) -> T:
        """A kernel's answer. Unless its inputs are traced, an unmet requirement is raised."""
        if x64.traced(self, samples):
            return kernel(self, PaddedSamples.of(samples, self._labels_read))[0]
        self._check_size(samples)
        with runtime.outside_trace():
            answer, unmet = kernel(self, PaddedSamples.of(samples, self._labels_read))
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
        if "classes" in self._labels_needed:
            self._check_form(samples._form)

    def _check_form(self, form: Form | None) -> None:
        if form is Form.CONTINUOUS:
            raise SamplesError(
                "classes look continuous, since some are not whole numbers. Bin them, with "
                "Partition.stratified(k, bins=10) or np.digitize."
            )

    def _check_size(self, samples: Samples) -> None:
        timed = samples.n_times and "times" in self._labels_read
        for requirement in self._size_requirements(samples.n, samples.n_times):
            enforce(requirement, self.k, samples, "distinct times" if timed else "samples")


def _fold(cuts: list[np.ndarray], per_cut: int, fold: int) -> Fold:
    test = cuts[fold // per_cut] == fold % per_cut
    return Fold((~test).nonzero()[0], test.nonzero()[0])


def _checked_cut(
    partition: Base, samples: PaddedSamples, repeat: Array | np.uint32
) -> tuple[Array, Array]:
    """Each sample's fold in one repeat, and the first `Requirement` that is not met."""
    partition.refuse_stack()
    shuffle = None
    if partition.shuffle is not None:
        seed = splitmix.state(partition.shuffle)
        shuffle = jnp.where(repeat == 0, seed, splitmix.output(splitmix.stream(seed, 1), repeat))
    held_out, requirements = partition._cut(samples, shuffle)
    sizes = samples.n.astype(jnp.int64), samples.n_times.astype(jnp.int64)
    unmet = jnp.zeros(len(Requirement._fields), jnp.int64)
    for each in reversed(partition._size_requirements(*sizes) + requirements):
        unmet = jnp.where(each.has < each.needs, jnp.array(each, jnp.int64), unmet)
    return held_out.astype(jnp.int32), unmet


def _all_cuts(partition: Base, samples: PaddedSamples, n: int) -> tuple[Array, Array]:
    """`[repeats, n]`: each sample's fold among all, or -1; and the first unmet `Requirement`."""
    repeats = jnp.arange(partition.repeats, dtype=jnp.int32)
    cuts, unmet = lax.map(functools.partial(_checked_cut, partition, samples), repeats)
    unmet = unmet[arrays.first_lowest(unmet[:, 0] == Fault.NONE)]
    cuts = cuts[:, :n]
    folds = cuts + partition._per_cut * repeats[:, None]
    kept = (cuts >= 0) & (cuts < partition._per_cut) & (folds < partition.n_folds)
    return jnp.where(kept & (unmet[0] == Fault.NONE), folds, -1), unmet


@x64.kernel()
def _cut_padded(partition: Base, samples: PaddedSamples, repeat: np.uint32) -> tuple[Array, Array]:
    held_out, unmet = _checked_cut(partition, samples, repeat)
    return held_out.astype(np.min_scalar_type(-partition.k)), unmet  # less for the shell to scan


@x64.kernel("n")
def _assign(partition: Base, samples: PaddedSamples, n: int) -> tuple[Array, Array]:
    held_out, unmet = _all_cuts(partition, samples, n)
    return held_out if partition.repeats > 1 else held_out[0], unmet


@x64.kernel("n")
def _masks(partition: Base, samples: PaddedSamples, n: int) -> tuple[tuple[Array, Array], Array]:
    held_out, unmet = _all_cuts(partition, samples, n)
    folds = np.arange(partition.repeats * partition._per_cut, dtype=np.int32)
    test = held_out[:, None] == folds.reshape(partition.repeats, -1, 1)  # [repeats, folds, n]
    test = test.reshape(-1, n)[: partition.n_folds]
    train = partition._training_masks(test, samples) & (unmet[0] == Fault.NONE)
    return (train, test), unmet


@x64.kernel()
def _fault(partition: Base, samples: PaddedSamples) -> Array:
    _, unmet = _all_cuts(partition, samples, 0)
    return unmet[0].astype(jnp.int32)
