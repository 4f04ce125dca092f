import pickle

import chex
import jax
import numpy as np
import pytest

from somatize_jax import Fold, Partition, PartitionError, Samples

SAMPLES = Samples(103, classes=np.arange(103) % 2, groups=np.minimum(np.arange(103) // 5, 9))


@pytest.mark.parametrize("size", [1, 8, 16, 500])
@pytest.mark.parametrize(
    "partition",
    [Partition.stratified(4, 0), Partition.grouped(3), Partition.time_series(9, 2)],
    ids=str,
)
def test_an_epoch_weighs_each_training_row_once_and_touches_no_other(partition, size):
    masks = partition.masks(SAMPLES)
    epochs = jax.jit(jax.vmap(lambda fold: fold.batches(jax.random.key(1), size)))(masks)
    for train, rows, weights in zip(np.asarray(masks.train), *map(np.asarray, epochs), strict=True):
        assert rows.shape[1] == size
        assert train[rows].all()
        assert (weights.sum(axis=1) > 0).all()
        np.testing.assert_allclose(np.bincount(rows.ravel(), weights.ravel(), 103), train, 1e-6)
        if train.sum() >= len(rows):
            assert set(weights.ravel()) <= {0, 1}
            assert np.ptp(weights.sum(axis=1)) <= 1


@pytest.mark.parametrize("partition", [Partition.kfold(4), Partition.grouped(3)], ids=str)
def test_the_largest_training_set_fixes_the_number_of_batches(partition):
    masks = pickle.loads(pickle.dumps(partition.masks(SAMPLES)))
    chex.assert_shape(masks.batches(0, 1), (partition.k, masks.train.sum(axis=1).max(), 1))


def test_a_key_gives_one_order_and_another_key_another():
    fold = Fold(np.arange(50) < 40, np.arange(50) >= 40)
    orders = [fold.batches(seed, 10)[0].tolist() for seed in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]
    assert len(orders[0]) == 4


def test_batches_needs_masks_and_a_size():
    with pytest.raises(PartitionError, match=r"partition\.masks"):
        Partition.kfold(2).folds(4)[0].batches(0, 2)
    with pytest.raises(PartitionError, match="size"):
        Partition.kfold(2).masks(Samples(4)).batches(0, 0)
