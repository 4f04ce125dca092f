import itertools

import chex
import jax
import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

from somatize_jax import Fault, Partition, PartitionError, Samples, SeedError, splitmix
from tests import reference

WHOLE = [
    Partition.kfold(4),
    Partition.kfold(4, shuffle=1),
    Partition.stratified(4, shuffle=1),
    Partition.grouped(4),
    Partition.stratified_grouped(4),
]


def labelled(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(150, 400))
    classes = rng.choice(4, n, p=[0.4, 0.3, 0.15, 0.15])
    return n, classes, (rng.random(n) ** 2 * 30).astype(int)


def held(folds):
    return [test.tolist() for _, test in folds]


def test_folds_match_the_vectors(vectors):
    for name, expected in vectors["held_out"].items():
        assert held(Partition.read(name).folds(23, **vectors["samples"])) == expected
    for row in vectors["cuts"]:
        assert held(Partition.read(row["name"]).folds(23, **row["samples"])) == row["held_out"]
    for row in vectors["shuffle"]:
        assert held(Partition.kfold(12, shuffle=row["seed"]).folds(12)) == [
            [i] for i in row["order"]
        ]


@pytest.mark.parametrize("seed", range(12))
def test_folds_follow_their_rules_on_random_samples(seed):
    (n, classes, groups), k = labelled(seed), [2, 5, 7][seed % 3]
    samples, classes, groups = Samples(n, classes, groups), classes.tolist(), groups.tolist()
    expected = {
        Partition.kfold(k, seed): reference.stratified(k, seed, [0] * n),
        Partition.stratified(k): reference.stratified(k, None, classes),
        Partition.stratified(k, seed): reference.stratified(k, seed, classes),
        Partition.grouped(k): reference.grouped(k, groups),
        Partition.stratified_grouped(k): reference.stratified_grouped(k, classes, groups),
        Partition.grouped(k, seed): reference.rotated(
            k, seed, reference.grouped(k, groups, None, seed)
        ),
        Partition.stratified_grouped(k, seed): reference.rotated(
            k, seed, reference.stratified_grouped(k, classes, groups, seed)
        ),
    }
    for partition, held_out in expected.items():
        assert held(partition.folds(samples)) == [
            np.flatnonzero(np.equal(held_out, f)).tolist() for f in range(k)
        ]


def test_a_large_shuffle_is_exact():
    found = Partition.kfold(3, shuffle=8).assign(Samples(70_001))
    assert found.tolist() == reference.stratified(3, 8, [0] * 70_001)


@pytest.mark.parametrize("partition", WHOLE, ids=str)
def test_each_sample_is_held_out_once_and_trains_in_every_other_fold(partition):
    n, classes, groups = labelled(0)
    folds = partition.folds(n, classes=classes, groups=groups)
    assert sorted(np.concatenate(held(folds))) == list(range(n))
    for train, test in folds:
        assert train.tolist() == sorted(set(range(n)) - set(test))
        assert (np.diff(test) > 0).all()


@pytest.mark.parametrize("partition", [*WHOLE, Partition.time_series(4, gap=3)], ids=str)
def test_masks_are_the_same_folds(partition):
    samples = Samples(*labelled(1))
    masks = partition.masks(samples)
    for fold, *sides in zip(partition.folds(samples), masks.train, masks.test, strict=True):
        chex.assert_trees_all_equal(tuple(fold), tuple(map(np.flatnonzero, sides)))


def test_what_does_not_divide_is_spread_one_at_a_time():
    assert list(map(len, held(Partition.kfold(3).folds(10)))) == [4, 3, 3]
    assert list(map(len, held(Partition.stratified(3).folds(12, classes=list("abc") * 4)))) == [
        4,
        4,
        4,
    ]


def test_a_seed_gives_one_cut_and_another_seed_another():
    cuts = [held(Partition.kfold(3, shuffle=seed).folds(30)) for seed in (5, 5, 5 + 2**32)]
    assert cuts[0] == cuts[1] != cuts[2]


def test_vmap_over_seeds_is_repeated_cross_validation():
    samples = Samples(*labelled(2))
    repeated = jax.vmap(lambda key: Partition.stratified(3, shuffle=key).masks(samples))(
        splitmix.key([4, 9])
    )
    chex.assert_trees_all_equal(
        repeated.test[1], Partition.stratified(3, shuffle=9).masks(samples).test
    )


def test_stratifying_keeps_every_classs_share():
    n, classes, _ = labelled(3)
    counts = [
        np.bincount(classes[test]) for _, test in Partition.stratified(5, 0).folds(n, classes)
    ]
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize("partition", WHOLE[3:], ids=str)
def test_a_group_is_never_on_both_sides(partition):
    n, classes, groups = labelled(4)
    for train, test in partition.folds(n, classes, groups):
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("make", [Partition.grouped, Partition.stratified_grouped])
def test_shuffled_groups_of_distinct_sizes_vary_and_stay_even(make):
    groups = np.repeat(range(30), range(10, 40))
    samples = Samples(len(groups), np.arange(len(groups)) % 2, groups)
    cuts = [make(4, shuffle=seed).folds(samples) for seed in range(12)]
    assert len({frozenset(map(tuple, held(folds))) for folds in cuts}) == 12
    assert max(np.ptp(list(map(len, held(folds)))) for folds in cuts) < 39  # the largest group
    assert 0 < sum(29 in groups[folds[0].test] for folds in cuts) < 8


def test_the_heaviest_groups_are_placed_first():
    groups = np.repeat(range(5), [1, 1, 2, 2, 6])
    assert list(map(len, held(Partition.grouped(2).folds(12, groups=groups)))) == [6, 6]


def test_both_at_once_keeps_the_classes_as_even_as_whole_groups_allow():
    groups = np.repeat(range(6), 4)
    classes = groups % 3 == 0
    for _, test in Partition.stratified_grouped(2).folds(24, classes, groups):
        assert np.bincount(classes[test]).tolist() == [8, 4]


@pytest.mark.parametrize("partition", WHOLE[3:], ids=str)
def test_as_many_groups_as_folds_leaves_no_fold_empty(partition):
    groups = np.repeat(range(4), [2, 100, 3, 40])
    folds = partition.folds(145, np.arange(145) % 2, groups)
    assert sorted(set(groups[test].tolist()).pop() for _, test in folds) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("n", "k", "gap"), [(10, 3, 0), (23, 3, 2), (101, 7, 5), (6, 5, 0), (20_000, 4, 9)]
)
def test_kfold_and_time_series_agree_with_scikit_learn(n, k, gap):
    for ours, theirs in [
        (Partition.kfold(k), KFold(k)),
        (Partition.time_series(k, gap), TimeSeriesSplit(k, gap=gap)),
    ]:
        chex.assert_trees_all_equal(
            list(map(tuple, ours.folds(n))), list(theirs.split(np.empty(n)))
        )


def test_time_series_never_trains_on_its_future_and_drops_the_gap():
    for train, test in Partition.time_series(3, gap=2).folds(20):
        assert (train[0], train[-1] + 3) == (0, test[0])
    assert Partition.time_series(1).assign(Samples(5)).tolist() == [-1, -1, -1, 0, 0]


@pytest.mark.parametrize("n", [40, 20_000])
@pytest.mark.parametrize("partition", [*WHOLE, Partition.time_series(3)], ids=str)
def test_a_fold_may_be_changed_in_place_and_no_other_changes(partition, n):
    samples = Samples(n, np.arange(n) % 2, np.arange(n) // 4)
    folds = partition.folds(samples)
    before = [side.tolist() for fold in folds for side in fold]
    sides = [side for fold in folds for side in fold]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(sides, 2))
    for side in sides:
        side[:] = -1
    for again in (folds, partition.folds(samples)):
        assert [side.tolist() for fold in again for side in fold] == before


def test_leave_one_out_is_k_equal_to_n_and_its_folds_are_made_when_read():
    folds = Partition.kfold(200_000).folds(200_000)
    assert (len(folds), folds[-1].test.tolist(), held(folds[5:7])) == (
        200_000,
        [199_999],
        [[5], [6]],
    )
    with pytest.raises(PartitionError, match="Use folds or assign"):
        Partition.kfold(200_000).masks(Samples(200_000))


def test_another_number_of_samples_compiles_nothing(compilations):
    Partition.stratified(3, 0).folds(600, np.arange(600) % 3)
    with compilations() as compiled:
        Partition.stratified(3, 1).folds(777, np.arange(777) % 2)
    assert not compiled


def test_spare_keys_change_nothing_and_missing_ones_are_named():
    n, classes, groups = labelled(5)
    assert held(Partition.kfold(3).folds(n, classes / 7, groups)) == held(
        Partition.kfold(3).folds(n)
    )
    with pytest.raises(PartitionError, match="Pass classes="):
        Partition.stratified(3).folds(n, groups=groups)
    with pytest.raises(PartitionError, match="Pass groups="):
        Partition.stratified_grouped(3).masks(Samples(n, classes))


COUNTS = np.array([(2, 2), (0, 5), (3, 0), (0, 1), (0, 2)])
UNEVEN = Samples(15, np.repeat([0, 1] * 5, COUNTS.ravel()), np.repeat(range(5), COUNTS.sum(1)))

# Each class is in two of three groups, so the fold that gets one group lacks a class.
TRIANGLE = Samples(6, list("abbcca"), [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    ("partition", "samples", "fault", "message"),
    [
        (
            Partition.kfold(5),
            Samples(4),
            Fault.TOO_FEW_SAMPLES,
            "at least 5 samples, and there are 4",
        ),
        (Partition.time_series(4), Samples(4), Fault.TOO_FEW_SAMPLES, "at least 5 samples"),
        (
            Partition.time_series(3),
            Samples(9, times=[0, 1, 2] * 3),
            Fault.TOO_FEW_SAMPLES,
            "at least 4 distinct times, and there are 3",
        ),
        (
            Partition.time_series(3, test_size=2**30),
            Samples(10),
            Fault.TEST_SIZE_TOO_LARGE,
            "Use test_size <= 3",
        ),
        (
            Partition.stratified(2, 0).repeated(2),
            Samples(5, [("a", 1)] * 4 + [("b", 2)]),
            Fault.SMALL_CLASS,
            r"class \('b', 2\) has 1 samples",
        ),
        (Partition.time_series(2, 4), Samples(10), Fault.GAP_TOO_WIDE, "gap of 4 .* gap <= 3"),
        (
            Partition.stratified(5),
            Samples(13, ["ok"] * 10 + ["fraud"] * 3),
            Fault.SMALL_CLASS,
            "class 'fraud' has 3 samples, fewer than the 5 folds. Use k <= 3",
        ),
        (Partition.grouped(6), UNEVEN, Fault.TOO_FEW_GROUPS, "5 groups, fewer than the 6 folds"),
        (
            Partition.stratified_grouped(3),
            UNEVEN,
            Fault.CLASS_IN_FEW_GROUPS,
            "class 0 lies in 2 groups, fewer than the 3 folds",
        ),
        (
            Partition.stratified_grouped(2),
            TRIANGLE,
            Fault.FOLD_LACKS_CLASS,
            "every class in each of the 2 folds: .* class '[abc]' in 1 of them",
        ),
    ],
    ids=str,
)
def test_a_cut_that_cannot_be_made_is_refused_or_under_a_trace_empty(
    partition, samples, fault, message
):
    for cut in (partition.folds, partition.assign, partition.masks):
        with pytest.raises(PartitionError, match=message):
            cut(samples)
    assert jax.jit(partition.fault)(samples) == partition.fault(samples) == fault
    assert (jax.jit(partition.assign)(samples) == -1).all()
    assert not np.any(jax.jit(partition.masks)(samples))


def test_settings_are_checked_at_construction():
    assert Partition.kfold(2).fault(Samples(2)) == Fault.NONE
    for make in (
        Partition.kfold,
        Partition.stratified,
        Partition.grouped,
        Partition.stratified_grouped,
    ):
        with pytest.raises(PartitionError, match=r"k must be from 2 .* not 1"):
            make(1)
    with pytest.raises(PartitionError, match="gap"):
        Partition.time_series(2, gap=-1)
    with pytest.raises(SeedError, match="True is not a seed"):
        Partition.kfold(3, shuffle=True)
