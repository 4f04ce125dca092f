"""Every class is in every fold. A table here is `[groups, classes]`, and counts samples."""

import collections

import jax
import numpy as np
import pytest

from somatize_jax import Fault, Partition, PartitionError, Samples
from tests import reference

LOPSIDED = np.array([(2, 2), (6, 0), (2, 1)])


def labels(table):
    groups, classes = np.indices(table.shape).reshape(2, -1).repeat(table.ravel(), axis=1)
    return classes.tolist(), groups.tolist()


def samples(table):
    return Samples(table.sum(), *labels(table))


def cut(table, k):
    """Each sample's fold, or None if the cut is refused."""
    try:
        folds = Partition.stratified_grouped(k).folds(samples(table))
    except PartitionError:
        return None
    held_out = np.empty(table.sum(), int)
    for number, (_, test) in enumerate(folds):
        held_out[test] = number
    return held_out.tolist()


def has_every_class_in_every_fold(table, k, held_out):
    return len(set(zip(held_out, labels(table)[0], strict=True))) == k * table.shape[1]


def can_be_cut(table, k):
    """By trying every placing of the groups. A fold is the set of its classes, as bits."""
    placings = {(0,) * k}
    for bits in ((table > 0) @ 2 ** np.arange(table.shape[1])).tolist():
        placings = {
            tuple(sorted([*folds[:f], folds[f] | bits, *folds[f + 1 :]]))
            for folds in placings
            for f in range(k)
        }
    return (2 ** table.shape[1] - 1,) * k in placings


def test_a_class_that_the_greedy_pass_leaves_in_one_fold_is_spread():
    assert cut(LOPSIDED, 2) == [1] * 4 + [0] * 6 + [0] * 3


def test_small_tables_are_cut_whenever_they_can_be_and_good_greedy_cuts_are_kept():
    rng, seen = np.random.default_rng(0), collections.Counter()
    while seen.total() < 500:
        k, shape = int(rng.integers(2, 4)), (rng.integers(3, 8), rng.integers(2, 5))
        table = rng.integers(1, 8, shape) * (rng.random(shape) < 0.6)
        if (table > 0).sum(axis=0).min() < k:
            continue
        classes, groups = labels(table)
        found, greedy = cut(table, k), reference.grouped(k, groups, classes)
        if has_every_class_in_every_fold(table, k, greedy):
            assert found == greedy
            seen["kept"] += 1
        elif can_be_cut(table, k):
            assert found == reference.stratified_grouped(k, classes, groups)
            assert has_every_class_in_every_fold(table, k, found)
            assert len(set(zip(groups, found, strict=True))) == len(set(groups))
            seen["repaired"] += 1
        else:
            assert found is None
            seen["refused"] += 1
    assert min(seen[outcome] for outcome in ("kept", "repaired", "refused")) >= 3


@pytest.mark.parametrize(("k", "groups", "classes"), [(5, 60, 16), (70, 200, 4)])
def test_a_cut_is_found_where_each_class_has_just_one_group_for_each_fold(k, groups, classes):
    rng, table = np.random.default_rng(1), np.zeros((groups, classes), int)
    for fold in range(k):
        chosen = rng.choice(np.arange(fold, groups, k), classes)
        table[chosen, np.arange(classes)] = rng.integers(1, 4, classes)
    labelled = labels(table)
    assert not has_every_class_in_every_fold(table, k, reference.grouped(k, *labelled[::-1]))
    found = cut(table, k)
    assert found == reference.stratified_grouped(k, *labelled)
    assert has_every_class_in_every_fold(table, k, found)


def test_under_vmap_each_cut_is_kept_repaired_or_refused_by_itself():
    even = np.array([(2, 1, 1), (2, 2, 1), (1, 1, 4)])
    lopsided = np.array([(2, 2, 1), (6, 0, 0), (2, 1, 1)])
    triangle = np.array([(2, 3, 0), (0, 2, 3), (3, 0, 2)])
    tables, partition = (even, lopsided, triangle), Partition.stratified_grouped(2)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *map(samples, tables))
    expected = [cut(even, 2), cut(lopsided, 2), [-1] * 15]
    assert jax.jit(jax.vmap(partition.assign))(stack).tolist() == expected
    assert jax.vmap(partition.fault)(stack).tolist() == [0, 0, Fault.FOLD_LACKS_CLASS]
    assert has_every_class_in_every_fold(lopsided, 2, expected[1])


@pytest.mark.parametrize("make", [Partition.grouped, Partition.stratified_grouped])
def test_no_fold_is_empty_however_uneven_the_groups_are(make):
    rng = np.random.default_rng(0)
    for _ in range(100):
        table = 2 ** rng.integers(7, size=(rng.integers(4, 7), 2))
        assert all(len(test) for _, test in make(4).folds(samples(table)))
