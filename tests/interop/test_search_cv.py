import collections
import pickle

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from somatize_jax import (
    Budget,
    GoalError,
    Partition,
    Pruner,
    Sampler,
    SearchCV,
    Space,
    StoreError,
    Study,
)

X, Y = load_wine(return_X_y=True)
FOLDS, SHIFTS, RANDOM = Partition.kfold(5, shuffle=0), Space().real("shift", 0, 3), Sampler.random()


class Shifted(RegressorMixin, BaseEstimator):
    """Predicts the mean, plus `shift`. It counts its fits, and Ctrl-C comes at the `last`."""

    fits, last = collections.Counter(), None

    def __init__(self, shift=0.0, other=0):
        self.shift, self.other = shift, other

    def fit(self, X, y):
        self.fits[self.shift, self.other] += 1
        if self.fits.total() == self.last:
            raise KeyboardInterrupt
        assert self.shift >= 0
        self.mean_ = y.mean() + self.shift
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.fixture(autouse=True)
def no_fits_yet():
    Shifted.fits.clear()
    Shifted.last = None


def shifted(space=SHIFTS, **settings):
    usual = {"n_trials": 6, "sampler": RANDOM, "cv": FOLDS, "refit": False}
    return SearchCV(Shifted(), space, **usual | settings)


def assert_same_results(found, expected):
    assert found["params"] == expected["params"]
    for key in expected:
        if key.endswith("_score") or "_test_" in key or "_train_" in key:
            np.testing.assert_array_equal(found[key], expected[key], key)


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
    with pytest.warns(FitFailedWarning, match="6 fits failed"):
        search.fit(X, Y)
    failed, means = search.cv_results_["state"] == "failed", search.cv_results_["mean_test_score"]
    assert (
        failed.tolist()
        == np.isnan(means).tolist()
        == [p["alpha"] < 0 for p in search.cv_results_["params"]]
    )
    assert len(set(means[~failed].round(9))) == 1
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


@pytest.mark.parametrize("scoring", [None, ["r2", "neg_max_error"], lambda *_: {"r2": 1, "b": 2.5}])
def test_a_grid_gives_what_grid_search_does(scoring):
    settings = {"cv": FOLDS, "scoring": scoring, "refit": "r2", "return_train_score": True}
    theirs = GridSearchCV(Ridge(), {"alpha": [9, 0.1, 99]}, **settings).fit(X, Y)
    space = Space().choice("alpha", [9, 0.1, 99])
    ours = SearchCV(Ridge(), space, n_trials=None, sampler=Sampler.grid(), **settings).fit(X, Y)
    assert_same_results(ours.cv_results_, theirs.cv_results_)
    assert ours.cv_results_.keys() - theirs.cv_results_.keys() == {"state"}
    for name in ("best_index_", "best_score_", "best_params_", "multimetric_", "n_splits_"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.study_.best_trial.score == pytest.approx(theirs.best_score_)
    assert len(ours.study_.best_trial.fold_scores) == 5


def test_estimators_and_dicts_are_options_by_name(tmp_path):
    models = {"tree": DecisionTreeClassifier(max_depth=1), "svm": SVC()}
    weights = {"even": None, "skewed": {0: 1e-9, 1: 1, 2: 1}}
    space = Space().choice("model", models).choice("model__class_weight", weights)
    space = space.choice("model__C", [1, 1e-3], when={"model": "svm"})
    pipeline = Pipeline([("scale", StandardScaler()), ("model", "passthrough")])
    search = SearchCV(pipeline, space, sampler=RANDOM, cv=FOLDS, scoring="accuracy", store=tmp_path)
    for _ in range(2):
        assert clone(search).fit(X, Y).best_params_ == {
            "model": models["svm"],
            "model__class_weight": None,
            "model__C": 1,
        }
    assert not hasattr(models["svm"], "support_")
    assert Study.load(tmp_path).best_trial.params["model"] == "svm"
    other = Space().choice("model", models | {"svm": SVC(gamma=5)})
    with pytest.raises(StoreError, match="option 'svm' for 'model'"):
        search.set_params(space=other).fit(X, Y)


class Stubborn:
    def ask(self, space, trial, finished):
        return {"shift": trial % 3, "other": 0}


@pytest.mark.parametrize(
    ("sampler", "points"),
    [(RANDOM, 6), (Sampler.tpe("max"), 6), (Stubborn(), 3)],
    ids=["random", "tpe", "own"],
)
def test_a_finite_space_is_never_fitted_twice_at_one_point(sampler, points):
    space = Space().int("shift", 0, 2).choice("other", [0, 1])
    search = shifted(space, sampler=sampler, n_trials=30, wave=4).fit(X, Y)
    assert list(Shifted.fits.values()) == [5] * points == [5] * len(search.cv_results_["params"])


def test_a_space_that_its_rules_leave_few_points_in_runs_out():
    assert len(shifted(Space().int("shift", 0, 99).where("shift < 3")).fit(X, Y).study_.trials) == 3


def test_a_search_that_is_cut_off_resumes_and_ends_as_if_it_had_not_been(tmp_path):
    expected = shifted().fit(X, Y).cv_results_
    Shifted.fits.clear()
    Shifted.last = 18
    with pytest.raises(KeyboardInterrupt):
        shifted(store=tmp_path).fit(X, Y)
    assert_same_results(shifted(store=tmp_path).fit(X, Y).cv_results_, expected)
    assert Shifted.fits.total() == 30 + 3
    assert len(shifted(store=tmp_path, n_trials=7).fit(X.copy("F"), Y).cv_results_["params"]) == 7
    assert Shifted.fits.total() == 38


@pytest.mark.parametrize(
    ("change", "y", "what"),
    [
        ({}, Y[::-1], "data"),
        ({"cv": Partition.kfold(5, shuffle=1)}, Y, "folds"),
        ({"scoring": make_scorer(mean_absolute_error, greater_is_better=False)}, Y, "scoring"),
        ({"estimator__other": 1}, Y, "estimator"),
    ],
)
def test_a_store_is_refused_once_its_scores_would_mean_something_else(tmp_path, change, y, what):
    search = shifted(store=tmp_path, n_trials=1, scoring=make_scorer(mean_absolute_error))
    search.fit(X, Y)
    with pytest.raises(StoreError, match=f"the {what} of trial 0"):
        search.set_params(**change).fit(X, y)


def test_random_state_chooses_the_points():
    states = [None, 0, 1, 1, np.random.RandomState(0)]
    found = [str(shifted(n_trials=1, random_state=x).fit(X, Y).best_params_) for x in states]
    assert [found.index(each) for each in found] == [0, 0, 2, 2, 4]


def test_a_pickled_search_predicts_and_plots(tmp_path):
    search = shifted(store=tmp_path, refit=True).fit(X, Y)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(search))))
    assert copy.predict(X).tolist() == search.predict(X).tolist()
    assert copy.study_.trials == search.study_.trials
    assert copy.study_.plot_optimization_history().data


@pytest.mark.parametrize("refit", [False, lambda results: results["mean_test_high"].argmax()])
def test_several_scorers_need_no_refit_or_may_have_a_function(refit):
    def high(model, X, y):
        return model.shift

    settings = {"scoring": {"r2": "r2", "high": high}, "refit": refit}
    for sampler, followed in [(Sampler.tpe(["max"] * 2), 2), (Sampler.tpe("max"), 1)]:
        search = shifted(sampler=sampler, **settings).fit(X, Y)
        assert search.study_.objectives.names == ("r2", "high")[:followed]
        highest = max(search.cv_results_["param_shift"])
        assert getattr(search, "best_params_", None) == ((refit and {"shift": highest}) or None)


def test_a_failed_candidate_has_the_error_score_and_is_never_the_best():
    space = Space().choice("shift", [-1, 2])
    with pytest.warns(FitFailedWarning):
        search = shifted(space, error_score=0, sampler=Sampler.grid()).fit(X, Y)
    assert search.cv_results_["mean_test_score"][0] == 0 > search.best_score_
    assert search.study_.counts() == {"completed": 1, "failed": 1}
    with pytest.raises(AssertionError):
        shifted(space, error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="All the 30 fits failed"):
        shifted(Space().real("shift", -2, -1)).fit(X, Y)


@pytest.mark.parametrize(
    "ending", [{"budget": Budget.auto("max")}, {"pruner": Pruner.median("max")}], ids=str
)
def test_it_gives_up_on_poor_candidates_and_keeps_the_winner(ending):
    whole = shifted(n_trials=25).fit(X, Y)
    Shifted.fits.clear()
    search = shifted(n_trials=25, **ending).fit(X, Y)
    assert Shifted.fits.total() < 90  # of 125
    assert (search.best_params_, search.best_score_) == (whole.best_params_, whole.best_score_)
    results = search.cv_results_
    pruned = results["state"] == "pruned"
    assert np.isnan(results["mean_test_score"]).tolist() == pruned.tolist()
    assert results["split0_test_score"].tolist() == whole.cv_results_["split0_test_score"].tolist()


def test_the_number_of_jobs_changes_no_result():
    searches = [shifted(n_trials=14, pruner=Pruner.median("max"), n_jobs=jobs) for jobs in (1, 3)]
    with parallel_config("threading"):
        assert_same_results(*(search.fit(X, Y).cv_results_ for search in searches))


def test_scikit_learns_callbacks_hear_what_they_do_of_grid_search():
    class Listener:
        def __init__(self):
            self.heard = []

        def setup(self, estimator, context):
            self.heard.append("setup")

        def teardown(self, estimator, context):
            self.heard.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            self.heard.append(f"begin {context.task_name}")

        def on_fit_task_end(self, estimator, context):
            self.heard.append(f"end {context.task_name}")

    ours, theirs = Listener(), Listener()
    shifted(n_trials=2, refit=True).set_callbacks(ours).fit(X, Y)
    GridSearchCV(Shifted(), {"shift": [0, 1]}, cv=FOLDS).set_callbacks(theirs).fit(X, Y)
    assert ours.heard == theirs.heard
    assert len(ours.heard) == 28
