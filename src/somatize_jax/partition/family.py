"""The partitions, by name."""

from somatize_jax import scheme
from somatize_jax.partition.base import Base
from somatize_jax.partition.grouped import Grouped
from somatize_jax.partition.kfold import KFold
from somatize_jax.partition.stratified import Stratified
from somatize_jax.partition.stratified_grouped import StratifiedGrouped
from somatize_jax.partition.time_series import TimeSeries
from somatize_jax.splitmix import Seed


class Partition(scheme.Family):
    """How to cut the data.

    >>> for train, test in Partition.stratified(2).folds(6, classes=list("aabbbb")):
    ...     print(train, test)
    [1 4 5] [0 2 3]
    [0 2 3] [1 4 5]
    """

    @staticmethod
    def kfold(k: int, shuffle: Seed | None = None) -> KFold:
        """`k` blocks, in order or shuffled by a seed."""
        return KFold(k, shuffle)

    @staticmethod
    def stratified(k: int, shuffle: Seed | None = None) -> Stratified:
        """`k` folds that each keep every class's share."""
        return Stratified(k, shuffle)

    @staticmethod
    def grouped(k: int) -> Grouped:
        """`k` folds that never split a group."""
        return Grouped(k)

    @staticmethod
    def stratified_grouped(k: int) -> StratifiedGrouped:
        """`k` folds that never split a group, with the classes as even as that allows."""
        return StratifiedGrouped(k)

    @staticmethod
    def time_series(k: int, gap: int = 0) -> TimeSeries:
        """`k` folds that train on the past, less the last `gap` samples of it."""
        return TimeSeries(k, gap)

    @staticmethod
    def read(name: str) -> Base:
        """The partition for which `str` gives `name`."""
        return scheme.read(name, KFold, Stratified, Grouped, StratifiedGrouped, TimeSeries)


Partition.register(Base)
