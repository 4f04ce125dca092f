"""What every trial of a sweep is given: the seed, the data, the folds and the batches."""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from somatize_jax import limits, splitmix
from somatize_jax._sweep import trees
from somatize_jax._sweep.training import PyTree
from somatize_jax._sweep.trees import Leaves
from somatize_jax._util import checks
from somatize_jax.errors import SweepError
from somatize_jax.partition import Fold

_BLOCK_BYTES, _BLOCK_STEPS = 2**25, 128


class Shared(NamedTuple):
    """The arrays that stay the same all through a sweep."""

    key: splitmix.Key
    data: Leaves
    folds: Leaves


class Inputs:
    """The arguments of `sweep` that reach the user's functions, as arrays and skeletons.

    Attributes:
        stacked: Whether a state has a leading axis of runs, as users see it.
        first_batch: The arrays of step 0's batch, which fix the shapes of all the others.
        block: How many steps' batches go to the device together.
    """

    def __init__(
        self,
        seed: splitmix.Seed,
        data: PyTree,
        folds: PyTree,
        repeats: int | None,
        batches: Callable[[int], PyTree] | None,
    ) -> None:
        key = splitmix.key(seed)
        if key.shape != (2,):
            raise SweepError(f"a sweep takes one seed, not {key.shape[:-1]} of them.")
        self.repeats = checks.whole(
            1 if repeats is None else repeats, "repeats", SweepError, 1, limits.REPEATS
        )
        data_arrays, self.data = trees.split(data, "data", numbers=False)
        fold_arrays, self.fold = trees.split(folds, "folds", numbers=False)
        self.folds = 1 if folds is None else _fold_count(folds, fold_arrays)
        self.runs, self.stacked = self.folds * self.repeats, folds is not None or self.repeats > 1
        self.shared = Shared(key, data_arrays, fold_arrays)
        if batches is not None and not callable(batches):
            raise SweepError(
                f"batches= takes a function of the step, not a {type(batches).__name__}, so that "
                "a trial can be resumed or run again."
            )
        self.batches = batches
        self.first_batch, self.batch = trees.split(batches and batches(0), "a batch", numbers=True)
        size = sum(array.nbytes for array in self.first_batch)
        self.block = min(max(_BLOCK_BYTES // max(size, 1), 1), _BLOCK_STEPS)

    def repeated(self, seed: splitmix.Seed, repeats: int) -> "Inputs":
        """These inputs, with another seed and another number of repeats."""
        other = copy.copy(self)
        other.repeats, other.runs = repeats, self.folds * repeats
        other.stacked = self.stacked or repeats > 1
        other.shared = self.shared._replace(key=splitmix.key(seed))
        return other

    def batch_at(self, step: int) -> Leaves:
        """The arrays of one step's batch."""
        if self.batches is None or step == 0:
            return self.first_batch
        found, skeleton = trees.split(self.batches(step), "a batch", numbers=True)
        if (skeleton, trees.shapes(found)) != (self.batch, trees.shapes(self.first_batch)):
            raise SweepError(
                f"batches({step}) gave {trees.shapes(skeleton.fill(found))}, but batches(0) gave "
                f"{trees.shapes(self.batch.fill(self.first_batch))}. Pad or drop a short batch."
            )
        return found


class BatchLoader:
    """Loads the batches a block of steps at a time, and the next block while the device works.

    Attributes:
        size: The steps in a block.
        given: The block that was last given.
        latest: The last step of that block, and its batch.
    """

    def __init__(self, inputs: Inputs, steps: int, place: Callable[[Leaves], Leaves]) -> None:
        self._inputs, self._steps, self._place = inputs, steps, place
        self.size = min(inputs.block, steps) if inputs.batches else steps
        self.given: Leaves = []
        self.latest: tuple[int, Leaves] | None = None
        self._blocks: dict[int, Future[tuple[Leaves, tuple[int, Leaves]]]] = {}
        self._x64 = jax.dtypes.canonicalize_dtype(float) == np.float64  # the setting is per thread
        self._closed = False
        self._thread = ThreadPoolExecutor(1, "somatize-batches")

    def block(self, step: int) -> Leaves:
        """The block that holds a step: each array has a leading axis of `size` steps."""
        if not self._inputs.batches:
            return []
        number = step // self.size
        wanted = range(number, min(number + 2, -(-self._steps // self.size)))
        self._blocks = {
            each: self._blocks.get(each) or self._thread.submit(self._load, each) for each in wanted
        }
        self.given, self.latest = self._blocks[number].result()
        return self.given

    def close(self) -> None:
        """Load no more."""
        self._closed = True
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _load(self, number: int) -> tuple[Leaves, tuple[int, Leaves]]:
        block = [np.zeros((self.size, *x.shape), x.dtype) for x in self._inputs.first_batch]
        with jax.enable_x64(self._x64):
            steps = range(number * self.size, self._steps)[: self.size]
            for at, step in enumerate(steps):
                if self._closed:
                    break
                for stack, array in zip(block, self._inputs.batch_at(step), strict=True):
                    stack[at] = array
            return self._place(block), (steps[-1], [stack[len(steps) - 1] for stack in block])


def _fold_count(folds: PyTree, arrays: Leaves) -> int:
    sizes = {array.shape[:1] for array in arrays}
    of_indices = isinstance(folds, list) and any(isinstance(fold, Fold) for fold in folds)
    if len(sizes) != 1 or sizes & {(), (0,)} or of_indices:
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
