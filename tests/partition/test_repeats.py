"""`repeated` and `first`."""

import chex
import jax
import numpy as np
import pytest

from somatize_jax import Partition, PartitionError, ReadError, Samples, splitmix
from tests import reference

SAMPLES = Samples(60, np.arange(60) % 3, np.arange(60) % 17)
MAKERS = [Partition.kfold, Partition.stratified, Partition.grouped, Partition.stratified_grouped]


def listed(partition):
    return [(train.tolist(), test.tolist()) for train, test in partition.folds(SAMPLES)]


@pytest.mark.parametrize("make", MAKERS)
def test_each_repeat_is_the_cut_of_a_seed_of_its_own(make):
    cuts = [listed(make(4, reference.repeat_seed(7, repeat))) for repeat in range(3)]
    assert cuts[0] == listed(make(4, 7)) != cuts[1] != listed(make(4, 8))
    assert listed(make(4, 7).repeated(3)) == cuts[0] + cuts[1] + cuts[2]
    assert listed(make(4, 7).repeated(3).first(6)) == cuts[0] + cuts[1][:2]
    assert listed(make(4, 7).first(1).repeated(3)) == [cut[0] for cut in cuts]


@pytest.mark.parametrize(
    ("partition", "name", "count"),
    [
        (Partition.kfold(4).first(1), "kfold:4:first:1", 1),
        (Partition.kfold(4, 0).repeated(3).first(6), "kfold:4:shuffled:0:repeated:2:first:6", 6),
        (Partition.kfold(4, 0).repeated(3).first(4), "kfold:4:shuffled:0", 4),
        (
            Partition.stratified(4, 0).first(2).repeated(2).repeated(2).first(7),
            "stratified:4:shuffled:0:first:2:repeated:4:first:7",
            7,
        ),
        (Partition.time_series(4, 1).first(3), "timeseries:4:gap:1:first:3", 3),
    ],
    ids=str,
)
def test_the_name_the_count_the_masks_and_the_assignment_agree_with_the_folds(
    partition, name, count
):
    assert (str(partition), Partition.read(name)) == (name, partition)
    folds, masks = partition.folds(SAMPLES), partition.masks(SAMPLES)
    assert len(folds) == partition.get_n_splits() == partition.n_folds == count
    assigned = np.atleast_2d(partition.assign(SAMPLES))
    assert assigned.max() == count - 1
    for number, (fold, *sides) in enumerate(zip(folds, *masks, strict=True)):
        chex.assert_trees_all_equal(tuple(fold), tuple(map(np.flatnonzero, sides)))
        chex.assert_trees_all_equal((assigned == number).any(axis=0), np.asarray(sides[1]))
    assert masks.largest >= max(len(train) for train, _ in folds)


def test_they_can_be_called_on_a_traced_partition():
    def masks(key):
        return Partition.kfold(4, key).first(1).repeated(2).masks(SAMPLES).test

    chex.assert_trees_all_equal(jax.jit(masks)(splitmix.key(3)), masks(3))


def test_another_number_of_repeats_or_folds_compiles_nothing(compilations):
    Partition.kfold(4, 0).folds(60)
    with compilations() as compiled:
        Partition.kfold(4, 1).first(3).repeated(5).folds(60)
    assert not compiled


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Partition.kfold(4).repeated(2), "the same cut. Give it shuffle=0"),
        (lambda: Partition.time_series(4).repeated(2), "the same cut.$"),
        (lambda: Partition.kfold(4, 0).repeated(0), "repeats must be from 1"),
        (lambda: Partition.kfold(4, 0).repeated(10**9), "to 65,536"),
        (lambda: Partition.kfold(4, 0).first(5), "from 1 to 4, not 5"),
        (lambda: Partition.kfold(4, 0).repeated(2).first(5).repeated(2), "repeated before first"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make, message):
    with pytest.raises(PartitionError, match=message):
        make()


@pytest.mark.parametrize(
    "name", ["kfold:4:repeated:2", "kfold:4:first:5", "kfold:4:first:2:first:3"]
)
def test_a_name_is_checked_as_the_calls_are(name):
    with pytest.raises(ReadError):
        Partition.read(name)
