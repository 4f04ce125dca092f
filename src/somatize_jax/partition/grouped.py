"""A k-fold over the groups."""

from jax import Array

from somatize_jax import scheme
from somatize_jax._jax import arrays
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Need
from somatize_jax.partition.placing import place_groups
from somatize_jax.partition.samples import Padded


@scheme.scheme("grouped:{k}")
class Grouped(Base):
    """Never splits a group. The heaviest go first, each to the fold that is smallest so far."""

    keys = ("groups",)
    k: int = scheme.count(2, static=True)

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        sizes = samples.tally(samples.groups, samples.sizes.groups)[:, None]
        fold, need = place_groups(
            samples, self.k, sizes, lambda held, _: arrays.first_lowest(held[:, 0])
        )
        return fold, [need]

    def _largest(self, n: int) -> None:
        return None
