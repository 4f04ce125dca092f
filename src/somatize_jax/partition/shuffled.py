"""The fields of the four schemes that can shuffle, and so can be repeated."""

import dataclasses

from somatize_jax import limits, scheme, splitmix
from somatize_jax.partition.base import Base

FOLDS = "[:first:{kept}][:repeated:{repeats}][:first:{total}]"
"""The end of such a scheme's name, which says what `first` and `repeated` have made of it."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shuffled(Base):
    """A partition in which every sample is held out once in each cut."""

    k: int = scheme.count(2, static=True)
    shuffle: splitmix.Seed | None = scheme.seed(default=None)
    kept: int | None = scheme.count(1, default=None, static=True)
    repeats: int = scheme.count(1, limits.REPEATS, default=1, static=True)
    total: int | None = scheme.count(1, default=None, static=True)
