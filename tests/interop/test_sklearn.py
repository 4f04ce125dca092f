"""Partitions where a splitter goes."""

import lightgbm
import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate

from somatize_jax import Partition, PartitionError

X, Y = load_wine(return_X_y=True)
GROUPS = np.arange(len(Y)) % 9


def test_a_partition_is_a_cv_that_ignores_y_unless_it_stratifies():
    ours, theirs = (
        cross_val_score(Ridge(), X[:, 1:], X[:, 0], cv=cv) for cv in (Partition.kfold(4), KFold(4))
    )
    assert ours.tolist() == theirs.tolist()
    assert all(
        len(set(Y[test])) == 3 for _, test in Partition.stratified(3).split(sparse.csr_array(X), Y)
    )


@pytest.mark.parametrize("routing", [False, True])
def test_groups_are_kept_whole_or_refused(routing):
    given = {"params": {"groups": GROUPS}} if routing else {"groups": GROUPS}
    with sklearn.config_context(enable_metadata_routing=routing):
        sides = cross_validate(
            Ridge(), X, Y, cv=Partition.grouped(3), return_indices=True, **given
        )["indices"]
        assert not set(GROUPS[sides["train"][0]]) & set(GROUPS[sides["test"][0]])
        refusal = (TypeError, "not routed") if routing else (PartitionError, "both sides")
        with pytest.raises(refusal[0], match=refusal[1]):
            cross_validate(Ridge(), X, Y, cv=Partition.kfold(3), **given)


def test_with_routing_each_level_of_a_nested_search_gets_only_the_labels_that_it_reads():
    days = np.arange(len(Y))[::-1] // 4
    with sklearn.config_context(enable_metadata_routing=True):
        inner = GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=Partition.kfold(3, 0).repeated(2))
        found = cross_validate(
            inner, X, Y, cv=GroupKFold(3), params={"groups": GROUPS}, return_estimator=True
        )
        assert [search.n_splits_ for search in found["estimator"]] == [6] * 3
        sides = cross_validate(
            Ridge(), X, Y, cv=Partition.time_series(2), params={"times": days}, return_indices=True
        )["indices"]
        assert days[sides["train"][0]].max() < days[sides["test"][0]].min()


@pytest.mark.parametrize(
    "partition", [Partition.kfold(3, 0), Partition.stratified(3, 0, bins=4).first(2)], ids=str
)
def test_a_partition_serves_lightgbm_which_passes_one_group_when_there_are_none(partition):
    settings = {"objective": "regression", "verbose": -1, "num_threads": 1}
    found, expected = (
        lightgbm.cv(settings, lightgbm.Dataset(X[:, 1:], X[:, 0]), 2, folds=folds)
        for folds in (partition, partition.folds(len(X), X[:, 0]))
    )
    assert found == expected
