"""The scheme behind `Partition.grouped`: a k-fold over whole groups."""

from jax import Array

from somatize_jax import scheme
from somatize_jax._jax import arrays
from somatize_jax.partition import placing
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.samples import PaddedSamples


@scheme.scheme("grouped:{k}")
class Grouped(Base):
    """Never splits a group. The largest go first, each to the fold that is smallest so far.

    Args:
        k: The number of folds.

    Examples:
        >>> str(Grouped(5))
        'grouped:5'
    """

    _labels_needed = ("groups",)
    k: int = scheme.count(2, static=True)

    def _cut(self, samples: PaddedSamples) -> tuple[Array, list[Requirement]]:
        sizes = samples.bincount(samples.groups, samples.capacity.groups)
        folds, _ = placing.place_groups(
            sizes[:, None], self.k, lambda held, _: arrays.first_lowest(held[:, 0])
        )
        enough_groups = Requirement(Fault.TOO_FEW_GROUPS, samples.n_groups, self.k)
        return arrays.look_up(folds, samples.groups), [enough_groups]
