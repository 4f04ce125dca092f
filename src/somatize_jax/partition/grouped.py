"""The scheme behind `Partition.grouped`: a k-fold over whole groups."""

from jax import Array

from somatize_jax import scheme
from somatize_jax._jax import arrays
from somatize_jax.partition import placing
from somatize_jax.partition.base import Cut
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.samples import PaddedSamples
from somatize_jax.partition.shuffled import FOLDS, Shuffled


@scheme.scheme("grouped:{k}[:shuffled:{shuffle}]" + FOLDS)
class Grouped(Shuffled):
    """Never splits a group. The largest go first, each to the fold that is smallest so far.

    `Partition.grouped` makes one, and explains its fields.
    """

    _labels_needed = _labels_read = ("groups",)

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        def smallest(held: Array, _: Array) -> Array:
            return arrays.first_lowest(held[:, 0])

        sizes = samples.bincount(samples.groups, samples.capacity.groups)
        folds, _ = placing.place_groups(sizes[:, None], self.k, smallest, shuffle)
        folds = placing.rotated(folds, self.k, shuffle)
        enough_groups = Requirement(Fault.TOO_FEW_GROUPS, samples.n_groups, self.k)
        return arrays.look_up(folds, samples.groups), [enough_groups]
