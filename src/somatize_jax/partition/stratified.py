"""The scheme behind `Partition.stratified`: a k-fold inside each class."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme
from somatize_jax._jax import arrays, runtime
from somatize_jax._random import permutation
from somatize_jax.errors import SamplesError
from somatize_jax.partition import multi_label, placing
from somatize_jax.partition.base import Cut
from somatize_jax.partition.fault import Fault, Requirement
from somatize_jax.partition.samples import PaddedSamples
from somatize_jax.partition.shuffled import FOLDS, Shuffled
from somatize_jax.partition.targets import Form


@scheme.scheme("stratified:{k}[:shuffled:{shuffle}][:bins:{bins}]" + FOLDS)
class Stratified(Shuffled):
    """Keeps each class's share in every fold.

    Each class's remainder starts at the fold where the last one's ended, so the folds' sizes
    differ by at most one. `Partition.stratified` makes one, and explains its fields.
    """

    _labels_needed = _labels_read = ("classes",)
    bins: int | None = scheme.count(2, default=None)

    def _cut(self, samples: PaddedSamples, shuffle: Array | None) -> Cut:
        classes = samples.classes if self.bins is None else _binned(samples, self.bins)
        place = placing.places(shuffle, samples)
        line = arrays.put(classes, place, classes)  # the class at each place
        zeros = jnp.zeros(samples.capacity.classes, jnp.int32)
        rank, members = runtime.by_platform(line, zeros, cpu=_rank_by_loop, default=_rank_by_sort)
        rank = arrays.look_up(rank, place)
        # The padding is at the end of the line, and was counted as class 0.
        members -= jnp.where(jnp.arange(len(zeros)) == 0, len(line) - samples.n, 0)
        if samples.label_sets is not None:
            return multi_label.folds(samples, rank, members, self.k, shuffle), []
        first = (jnp.cumsum(members, dtype=jnp.int32) - members) % self.k
        fold = placing.block(
            rank, arrays.look_up(members, classes), arrays.look_up(first, classes), self.k
        )
        if self.bins is not None:  # no metric needs every bin in every fold
            return fold, []
        smallest, size = samples.fewest(members)
        return fold, [Requirement(Fault.SMALL_CLASS, size, self.k, smallest)]

    def _check_form(self, form: Form | None) -> None:
        if self.bins is None:
            super()._check_form(form)
        elif form and form not in (Form.WHOLE, Form.CONTINUOUS):
            raise SamplesError(
                f"bins= ranks one column of numbers, and these classes are {form.value}. "
                "Leave bins out."
            )


def _binned(samples: PaddedSamples, bins: int | Array) -> Array:
    """Each sample's bin, by the middle rank of its value. Bins that stay empty get no number."""
    counts = samples.bincount(samples.classes, samples.capacity.classes)
    twice_the_rank = 2 * jnp.cumsum(counts, dtype=jnp.int32).astype(jnp.int64) - counts
    of_value = lax.div(twice_the_rank * bins, 2 * samples.n.astype(jnp.int64))
    opens_a_bin = jnp.diff(of_value, prepend=of_value[0]) > 0
    return arrays.look_up(jnp.cumsum(opens_a_bin, dtype=jnp.int32), samples.classes)


@jax.custom_batching.sequential_vmap
def _rank_by_loop(classes: Array, zeros: Array) -> tuple[Array, Array]:
    """How many earlier places have the same class, and how many in all have each."""

    def count(seen: Array, label: Array) -> tuple[Array, Array]:
        seen = arrays.put(seen, label, arrays.look_up(seen, label) + 1)
        return seen, arrays.look_up(seen, label) - 1  # read after the write, or XLA copies `seen`

    members, rank = lax.scan(count, zeros, classes)
    return rank, members


def _rank_by_sort(classes: Array, zeros: Array) -> tuple[Array, Array]:
    """The same, for devices on which a long loop is slow."""
    place = jnp.arange(len(classes), dtype=jnp.int32)
    ordered, order = lax.sort((classes, place), num_keys=2)
    starts = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1), place, 0))
    return (place - starts)[permutation.inverse(order)], zeros.at[classes].add(1)
