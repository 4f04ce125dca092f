import lightgbm
import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from somatize_jax import GoalError, Partition, PartitionError, Sampler, SearchCV, Space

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


def test_it_tunes_a_pipeline_and_refits_the_best():
    space = Space().real("svc__C", 1e-4, 100, log=True).choice("svc__kernel", ["rbf", "poly"])
    space = space.int("svc__degree", 2, 4, when={"svc__kernel": "poly"})
    model, folds = make_pipeline(StandardScaler(), SVC()), Partition.stratified(3, shuffle=0)
    search = SearchCV(model, space, n_trials=16, cv=folds, wave=2, n_jobs=2).fit(X, Y)
    assert len(search.cv_results_["params"]) == 16
    assert (
        search.best_score_
        == cross_val_score(model.set_params(**search.best_params_), X, Y, cv=folds).mean()
        > 0.97
    )
    assert search.score(X, Y) > 0.97
    with pytest.raises(GoalError):
        SearchCV(model, space, sampler=Sampler.tpe("min")).fit(X, Y)


def test_every_point_is_scored_on_the_same_folds_and_a_failing_one_does_not_end_the_search():
    space = Space().choice("alpha", [-1, 1]).choice("copy_X", [True, False])
    search = SearchCV(
        Ridge(), space, n_trials=4, sampler=Sampler.tpe("max"), cv=KFold(3, shuffle=True)
    )
    with pytest.warns(FitFailedWarning, match="alpha=-1"):
        search.fit(X, Y)
    assert len(set(search.cv_results_["mean_test_score"].round(9))) == 1
    assert search.best_params_["alpha"] == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "knob"),
    [(Ridge(), "alpha"), (LogisticRegression(), "C")],
    ids=["regressor", "classifier"],
)
def test_it_passes_scikit_learns_estimator_checks(model, knob):
    search = SearchCV(model, Space().real(knob, 0.1, 1), n_trials=2, cv=2, error_score="raise")
    results = check_estimator(search, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 40
