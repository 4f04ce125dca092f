"""The time to an equal score: `SearchCV` beside `HalvingRandomSearchCV` and `OptunaSearchCV`.

One search: `python -m benchmarks.search_cv TASK SEED SEARCH [SECONDS TARGET]`. It prints each
time at which it completed a candidate, and its score on the folds that all the searches share.
"""

import contextlib
import json
import sys
import time
import warnings

import numpy as np
from scipy import stats
from sklearn import datasets, ensemble, metrics, model_selection
from sklearn.experimental import enable_halving_search_cv  # noqa: F401

from benchmarks.timing import fresh, header, line, seconds
from somatize_jax import Budget, SearchCV, Space

SEEDS, OPTUNA_TRIALS, HALVING_CANDIDATES = 5, 100, (27, 81)
FOLDS = model_selection.KFold(5, shuffle=True, random_state=0)


def cancer():
    knobs = {
        "learning_rate": (0.005, 1.0),
        "max_depth": (1, 8),
        "min_samples_leaf": (1, 100),
        "subsample": (0.2, 1.0),
        "max_features": (0.03, 1.0),
    }
    model = ensemble.GradientBoostingClassifier(random_state=0)
    return model, knobs, "neg_log_loss", datasets.load_breast_cancer(return_X_y=True)


def visits():
    from statsmodels.datasets import randhie

    knobs = {
        "learning_rate": (0.005, 1.0),
        "max_leaf_nodes": (2, 128),
        "min_samples_leaf": (1, 500),
        "l2_regularization": (1e-3, 1e3),
        "max_features": (0.1, 1.0),
    }
    model = ensemble.HistGradientBoostingRegressor(
        max_iter=40, early_stopping=False, random_state=0
    )
    data = randhie.load_pandas()
    return model, knobs, "r2", (data.exog.to_numpy(), data.endog.to_numpy())


TASKS = {"cancer": cancer, "visits": visits}  # every range is on a log scale


class Enough(BaseException):
    """Ends a search whose time is up, or that has got there."""


def ours(model, knobs, scoring, data, seed, allowed, target, budget):
    space = Space()
    for name, (low, high) in knobs.items():
        space = (space.int if isinstance(low, int) else space.real)(name, low, high, log=True)
    scorer, began = metrics.get_scorer(scoring), time.time()

    def score_in_time(*given):
        best = max((trial.score for trial in search.study_.top(1)), default=-np.inf)
        if best >= target or time.time() > began + allowed:
            raise Enough
        return scorer(*given)

    settings = {"scoring": score_in_time, "cv": FOLDS, "random_state": seed, "budget": budget}
    search = SearchCV(model, space, n_trials=10_000, **settings)
    with contextlib.suppress(Enough):
        search.fit(*data)
    completed = [trial for trial in search.study_.trials if trial.state == "completed"]
    return [(trial.started + trial.duration - began, trial.score) for trial in completed]


def with_optuna(model, knobs, scoring, data, seed):
    import optuna
    from optuna.distributions import FloatDistribution, IntDistribution
    from optuna_integration import OptunaSearchCV

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    laws = {
        name: (IntDistribution if isinstance(low, int) else FloatDistribution)(low, high, log=True)
        for name, (low, high) in knobs.items()
    }
    settings = {"scoring": scoring, "cv": FOLDS, "random_state": seed, "refit": False}
    began = time.time()
    search = OptunaSearchCV(model, laws, n_trials=OPTUNA_TRIALS, **settings).fit(*data)
    return [(each.datetime_complete.timestamp() - began, each.value) for each in search.trials_]


def with_halving(model, knobs, scoring, data, seed, candidates):
    """Its last round has all the samples. Its winner is then scored off the clock."""
    laws = {name: LogUniform(*ends) for name, ends in knobs.items()}
    settings = {"scoring": scoring, "cv": FOLDS, "random_state": seed, "refit": False}
    began = time.time()
    search = model_selection.HalvingRandomSearchCV(
        model, laws, n_candidates=candidates, min_resources="exhaust", **settings
    ).fit(*data)
    taken, winner = time.time() - began, model.set_params(**search.best_params_)
    scores = model_selection.cross_val_score(winner, *data, scoring=scoring, cv=FOLDS)
    return [(taken, scores.mean())]


class LogUniform:
    def __init__(self, low, high):
        self.kind = type(low)
        self.law = stats.loguniform(low, high + (self.kind is int))

    def rvs(self, random_state):
        return self.kind(self.law.rvs(random_state=random_state))


def main(task, seed, search, allowed=0, target=0):
    warnings.simplefilter("ignore")
    given = *TASKS[task](), int(seed)
    if search.isdigit():
        found = with_halving(*given, int(search))
    elif search == "optuna":
        found = with_optuna(*given)
    else:
        budget = Budget.auto("max") if search == "budget" else None
        found = ours(*given, float(allowed), float(target), budget)
    print(json.dumps(found))


def progress(task, *search):
    """The times at which anything ended, and the seeds' median best score by then."""
    runs = [np.array(fresh("benchmarks.search_cv", task, seed, *search)) for seed in range(SEEDS)]
    times = np.sort(np.concatenate([run[:, 0] for run in runs]))
    best = [[run[run[:, 0] <= at, 1].max(initial=-np.inf) for run in runs] for at in times]
    return times, np.median(best, axis=1)


def time_to(target, times, scores):
    return times[scores >= target].min(initial=np.inf)


def rows():
    yield header(
        "data", "peer", "its score", "its time", "`SearchCV`", "with `Budget.auto`", "ratio"
    )
    for task in TASKS:
        peers = {f"`OptunaSearchCV`, {OPTUNA_TRIALS} trials": progress(task, "optuna")}
        for count in HALVING_CANDIDATES:
            peers[f"`HalvingRandomSearchCV`, {count} candidates"] = progress(task, count)
        allowed = max(time_to(scores[-1], times, scores) for times, scores in peers.values())
        target = max(scores[-1] for _, scores in peers.values())
        own = [progress(task, search, allowed, target) for search in ("whole", "budget")]
        for name, (times, scores) in peers.items():
            theirs, *mine = (time_to(scores[-1], *each) for each in [(times, scores), *own])
            shown = [seconds(x) if x < np.inf else "not reached" for x in (theirs, *mine)]
            yield line(task, name, f"{scores[-1]:.4f}", *shown, f"{theirs / mine[1]:.2g}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
