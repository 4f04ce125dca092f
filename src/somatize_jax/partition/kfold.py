"""The plain cut."""

from jax import Array

from somatize_jax import scheme, splitmix
from somatize_jax.partition import blocks
from somatize_jax.partition.base import Base
from somatize_jax.partition.fault import Need
from somatize_jax.partition.samples import Padded


@scheme.scheme("kfold:{k}[:shuffled:{shuffle}]")
class KFold(Base):
    """`k` blocks of samples, each held out in turn. Leave-one-out is `k = n`."""

    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)

    def _cut(self, samples: Padded) -> tuple[Array, list[Need]]:
        return blocks.block(blocks.places(self.shuffle, samples), samples.n, 0, self.k), []
