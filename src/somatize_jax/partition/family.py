"""`Partition`: the constructors by which users name a scheme."""

from somatize_jax import scheme
from somatize_jax.partition.base import Base
from somatize_jax.partition.grouped import Grouped
from somatize_jax.partition.kfold import KFold
from somatize_jax.partition.stratified import Stratified
from somatize_jax.partition.stratified_grouped import StratifiedGrouped
from somatize_jax.partition.time_series import TimeSeries
from somatize_jax.splitmix import Seed


class Partition(scheme.Family):
    """How to cut the data into folds for cross-validation.

    Each constructor gives a frozen pytree with the methods `folds`, `assign`, `masks` and `fault`,
    which also serves as a scikit-learn `cv=`. Its `repeated` gives more shuffles, and its `first`
    a hold-out.

    Examples:
        >>> for train, test in Partition.stratified(2).folds(6, classes=list("aabbbb")):
        ...     print(train, test)
        [1 4 5] [0 2 3]
        [0 2 3] [1 4 5]
    """

    @staticmethod
    def kfold(k: int, shuffle: Seed | None = None) -> KFold:
        """Cut the samples into `k` blocks, and hold each out in turn.

        See Stone, "Cross-validatory choice and assessment of statistical predictions" (1974).

        Args:
            k: The number of folds, at least 2. With `k = n` this is leave-one-out.
            shuffle: A seed to shuffle the samples by, or None to keep their order.

        Returns:
            The partition.

        Raises:
            PartitionError: If `k` is not a whole number of at least 2.
            SeedError: If `shuffle` is not a seed.

        Examples:
            >>> [test.tolist() for _, test in Partition.kfold(3).folds(7)]
            [[0, 1, 2], [3, 4], [5, 6]]
        """
        return KFold(k, shuffle)

    @staticmethod
    def stratified(k: int, shuffle: Seed | None = None, bins: int | None = None) -> Stratified:
        """Cut each class into `k` blocks, so that every fold keeps every class's share.

        See Kohavi, "A study of cross-validation and bootstrap for accuracy estimation and model
        selection" (1995). With a multi-label matrix each label keeps its share, as nearly as can
        be: see Sechidis et al., "On the Stratification of Multi-Label Data" (2011).

        Args:
            k: The number of folds, at least 2. Each class needs that many samples, but a bin or
                one of a matrix's labels may have fewer.
            shuffle: A seed to shuffle the samples by, or None to keep their order.
            bins: For a continuous target: how many classes of about equal size to make of it, by
                rank. Equal values share a bin.

        Returns:
            The partition, which needs `classes`.

        Raises:
            PartitionError: If `k` or `bins` is not a whole number of at least 2.
            SeedError: If `shuffle` is not a seed.

        Examples:
            >>> [test.tolist() for _, test in Partition.stratified(2).folds(4, list("aabb"))]
            [[0, 2], [1, 3]]
        """
        return Stratified(k, shuffle, bins=bins)

    @staticmethod
    def grouped(k: int, shuffle: Seed | None = None) -> Grouped:
        """Keep each group whole: the largest go first, each to the fold that is smallest so far.

        This is the rule of Graham, "Bounds on multiprocessing timing anomalies" (1969).

        Args:
            k: The number of folds, at least 2. There must be that many groups.
            shuffle: A seed that varies which groups go together, and keeps the folds nearly even.

        Returns:
            The partition, which needs `groups`.

        Raises:
            PartitionError: If `k` is not a whole number of at least 2.
            SeedError: If `shuffle` is not a seed.

        Examples:
            >>> [test.tolist() for _, test in Partition.grouped(2).folds(5, groups=list("abbbc"))]
            [[1, 2, 3], [0, 4]]
        """
        return Grouped(k, shuffle)

    @staticmethod
    def stratified_grouped(k: int, shuffle: Seed | None = None) -> StratifiedGrouped:
        """Keep each group whole, with every class in every fold and as even as that allows.

        Groups are placed greedily. If a fold then lacks a class, groups are moved by the search
        of Morris, "The breakout method for escaping from local minima" (1993).

        Args:
            k: The number of folds, at least 2. Each class must lie in that many groups.
            shuffle: A seed that varies which groups go together, and keeps the folds nearly even.

        Returns:
            The partition, which needs `classes` and `groups`.

        Raises:
            PartitionError: If `k` is not a whole number of at least 2.
            SeedError: If `shuffle` is not a seed.

        Examples:
            >>> classes, groups = list("xxyyxy"), [1, 2, 3, 4, 5, 5]
            >>> folds = Partition.stratified_grouped(2).folds(6, classes, groups)
            >>> [test.tolist() for _, test in folds]
            [[3, 4, 5], [0, 1, 2]]
        """
        return StratifiedGrouped(k, shuffle)

    @staticmethod
    def time_series(
        k: int, gap: int = 0, window: int | None = None, test_size: int | None = None
    ) -> TimeSeries:
        """Train on the past, and hold out the block that follows it.

        The samples must be in order of time, unless `times` are given with them. Then `gap`,
        `window` and `test_size` count distinct times, and not samples. See Tashman, "Out-of-sample
        tests of forecasting accuracy: an analysis and review" (2000).

        Args:
            k: The number of folds, at least 1.
            gap: How many samples to drop from the end of each training set.
            window: The most samples to train on, which are the latest. None is all the past.
            test_size: How many samples each fold holds out. None is one part in `k + 1`.

        Returns:
            The partition.

        Raises:
            PartitionError: If `gap` is negative, or another argument is less than 1.

        Examples:
            >>> for train, test in Partition.time_series(2, gap=1).folds(9):
            ...     print(train, test)
            [0 1] [3 4 5]
            [0 1 2 3 4] [6 7 8]
        """
        return TimeSeries(k, gap, window, test_size)

    @staticmethod
    def read(name: str) -> Base:
        """Make a partition again from its name.

        Args:
            name: What `str(partition)` gave.

        Returns:
            The partition.

        Raises:
            ReadError: If that is not the name of a partition.

        Examples:
            >>> Partition.read("kfold:5:shuffled:7") == Partition.kfold(5, shuffle=7)
            True
        """
        return scheme.read(name, KFold, Stratified, Grouped, StratifiedGrouped, TimeSeries)


Partition.register(Base)
