"""What every trial of a sweep is given."""

from typing import Any

import jax
import numpy as np

from somatize_jax import splitmix
from somatize_jax._sweep import trees
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.partition import Fold


class Common:
    """The seed, the data and the folds, on the device."""

    def __init__(self, seed: splitmix.Seed, data: Any, folds: Any, repeats: int | None) -> None:
        key = splitmix.key(seed)
        if key.shape != (2,):
            raise SweepError(f"a sweep takes one seed, not {key.shape[:-1]} of them.")
        self.repeats = checks.whole(
            1 if repeats is None else repeats, "repeats", SweepError, 1, 2**16
        )
        data_arrays, self.data = trees.split(data, numbers=False)
        fold_arrays, self.fold = trees.split(folds, numbers=False)
        self.folds = 1 if folds is None else _fold_count(folds, fold_arrays)
        self.stacked = folds is not None or self.repeats > 1
        """Whether a state has a leading axis of runs."""
        for array in data_arrays:
            if array.dtype.kind in "OUSM":
                raise SweepError(f"data holds an array of {array.dtype}. Encode it as numbers.")
        self.arrays = jax.device_put((key, data_arrays, fold_arrays))

    @property
    def runs(self) -> int:
        """How many times each trial is run."""
        return self.folds * self.repeats


def _fold_count(folds: Any, arrays: list[Any]) -> int:
    sizes = {array.shape[:1] for array in arrays}
    if (
        len(sizes) != 1
        or sizes & {(), (0,)}
        or (isinstance(folds, list) and isinstance(folds[0], Fold))
    ):
        raise SweepError(
            "folds must be a pytree of arrays that share a leading axis, such as "
            f"partition.masks(samples), not {trees.shapes(folds)}."
        )
    if isinstance(folds, Fold):
        if folds.train.ndim != 2:
            raise SweepError("folds is a single Fold. Pass all of partition.masks(samples).")
        if not all(np.asarray(side).any(axis=1).all() for side in folds):
            raise SweepError(
                "a fold has no samples on one side. partition.fault(samples) says why."
            )
    return len(arrays[0])
