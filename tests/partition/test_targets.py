"""Stratifying by a continuous target, by several columns, and by a multi-label matrix."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse

from somatize_jax import Partition, Samples, SamplesError
from tests import reference

RNG = np.random.default_rng(0)
AMOUNTS = RNG.lognormal(size=200)
TAGS = RNG.random((200, 9)) < 0.6 / np.arange(1, 10) ** 1.5


def held_out(partition, classes, groups=None, n=200):
    found = np.full(n, -1)
    for fold, (_, test) in enumerate(partition.folds(n, classes, groups)):
        found[test] = fold
    return found.tolist()


def counts(found, has):
    return np.array([has[np.equal(found, fold)].sum(axis=0) for fold in range(max(found) + 1)])


@pytest.mark.parametrize("bins", [2, 7, 1000])
@pytest.mark.parametrize("target", [AMOUNTS, AMOUNTS.round(), np.maximum(AMOUNTS, 2)])
def test_bins_follow_their_rule_whatever_the_scale_or_the_ties(target, bins):
    expected = reference.stratified(4, 3, reference.binned(bins, target.tolist()))
    for same_order in (target, np.log1p(target).tolist()):
        assert held_out(Partition.stratified(4, 3, bins), same_order) == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_extreme_beside_a_common_value_is_shared_out(sign):
    rare = np.arange(200) < 8
    found = held_out(Partition.stratified(4, 0, bins=10), sign * rare * AMOUNTS)
    assert counts(found, rare).tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize(
    ("partition", "classes", "message"),
    [
        (Partition.stratified(4), AMOUNTS, "continuous.* bins=10"),
        (Partition.stratified_grouped(4), AMOUNTS.tolist(), "continuous"),
        (Partition.stratified(4, bins=5), AMOUNTS.astype(str), "not numbers"),
        (Partition.stratified(4, bins=5), TAGS, "a multi-label matrix"),
        (Partition.stratified(4, bins=5), np.append(AMOUNTS[1:], np.nan), "position 199"),
    ],
)
def test_a_target_that_does_not_suit_the_partition_is_refused(partition, classes, message):
    with pytest.raises(SamplesError, match=message):
        partition.masks(Samples(200, classes, range(200)))


def test_several_columns_are_crossed():
    site, grade = RNG.choice(["north", "south"], 200), RNG.integers(3, size=200)
    joined, columns = np.char.add(site, grade.astype(str)), {"site": site, "grade": grade}
    for table in (
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        list(zip(site, grade, strict=True)),
    ):
        for partition in (Partition.stratified(4, 0), Partition.stratified_grouped(4)):
            groups = np.arange(200) // 4
            assert held_out(partition, table, groups) == held_out(partition, joined, groups)


def test_one_hot_classes_are_cut_as_their_positions_are():
    classes, partition = RNG.integers(3, size=200), Partition.stratified(4, 0)
    assert held_out(partition, np.eye(3)[classes]) == held_out(partition, classes)


@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize("tags", [TAGS, RNG.random((200, 70)) < 0.03], ids=["9", "70"])
def test_a_multi_label_matrix_follows_its_rule_and_each_label_keeps_its_share(tags, seed):
    found = held_out(Partition.stratified(4, seed), tags)
    assert found == reference.multi_label(4, seed, list(map(tuple, tags.tolist())))
    assert np.ptp(counts(found, tags), axis=0).max() <= 2
    assert np.ptp(np.bincount(found)) <= 2


@pytest.mark.parametrize(
    "form", [np.float32, np.ndarray.tolist, pd.DataFrame, torch.tensor, sparse.csr_array]
)
def test_a_multi_label_matrix_may_come_in_any_form(form):
    partition = Partition.stratified(4, 0)
    assert held_out(partition, form(TAGS.astype(int))) == held_out(partition, TAGS)


def test_with_groups_a_label_is_in_every_fold_if_enough_groups_have_it():
    groups = np.arange(200) // 5
    tags = np.column_stack([TAGS, groups == 3, groups % 10 == 0, np.zeros(200, bool)])
    found = held_out(Partition.stratified_grouped(4, 0), tags, groups)
    assert len(set(zip(groups, found, strict=True))) == 40
    spread = tags.reshape(40, 5, -1).any(axis=1).sum(axis=0)
    assert (counts(found, tags)[:, spread >= 4] > 0).all()
