"""The time to an equal score: `SearchCV` beside `HalvingRandomSearchCV` and `OptunaSearchCV`.

One search: `python -m benchmarks.search_cv TASK SEED SEARCH [SECONDS]`. It prints how long it ran,
each time at which it had a new winner, and that winner's score on fresh folds and seeds.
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
        max_iter=25, early_stopping=False, random_state=0
    )
    data = randhie.load_pandas()
    return model, knobs, "r2", (data.exog.to_numpy(), data.endog.to_numpy())


TASKS = {"cancer": cancer, "visits": visits}  # every range is on a log scale


class Enough(BaseException):
    """Ends a search whose time is up."""


def ours(model, knobs, scoring, data, seed, allowed, budget):
    space = Space()
    for name, (low, high) in knobs.items():
        space = (space.int if isinstance(low, int) else space.real)(name, low, high, log=True)
    scorer, began = metrics.get_scorer(scoring), time.time()

    def score_in_time(*given):
        if time.time() > began + allowed:
            raise Enough
        return scorer(*given)

    settings = {"scoring": score_in_time, "cv": FOLDS, "random_state": seed, "budget": budget}
    search = SearchCV(model, space, n_trials=10_000, **settings)
    with contextlib.suppress(Enough):
        search.fit(*data)
    completed = [trial for trial in search.study_.trials if trial.state == "completed"]
    return [(t.started + t.duration - began, t.score, t.params) for t in completed]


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
    return [(t.datetime_complete.timestamp() - began, t.value, t.params) for t in search.trials_]


def with_halving(model, knobs, scoring, data, seed, candidates):
    """Its last round has all the samples."""
    laws = {name: LogUniform(*ends) for name, ends in knobs.items()}
    settings = {"scoring": scoring, "cv": FOLDS, "random_state": seed, "refit": False}
    began = time.time()
    search = model_selection.HalvingRandomSearchCV(
        model, laws, n_candidates=candidates, min_resources="exhaust", **settings
    ).fit(*data)
    return [(time.time() - began, search.best_score_, search.best_params_)]


class LogUniform:
    def __init__(self, low, high):
        self.kind = type(low)
        self.law = stats.loguniform(low, high + (self.kind is int))

    def rvs(self, random_state):
        return self.kind(self.law.rvs(random_state=random_state))


def afresh(model, scoring, data, params):
    """The best of many scores on one set of folds is partly luck."""
    scores = [
        model_selection.cross_val_score(
            model.set_params(**params, random_state=seed),
            *data,
            scoring=scoring,
            cv=model_selection.KFold(5, shuffle=True, random_state=seed),
        )
        for seed in (1, 2)
    ]
    return np.mean(scores)


def main(task, seed, search, allowed=0):
    warnings.simplefilter("ignore")
    model, _, scoring, data, _ = given = *TASKS[task](), int(seed)
    if search.isdigit():
        found = with_halving(*given, int(search))
    elif search == "optuna":
        found = with_optuna(*given)
    else:
        found = ours(*given, float(allowed), Budget.auto("max") if search == "budget" else None)
    winners, best = [], -np.inf
    for at, score, params in found:
        if score > best:
            best = score
            winners.append((at, afresh(model, scoring, data, params)))
    print(json.dumps({"seconds": found[-1][0], "winners": winners}))


def progress(task, *search):
    """Each time of a new winner, the seeds' median fresh score then, and a run's median length."""
    runs = [fresh("benchmarks.search_cv", task, seed, *search) for seed in range(SEEDS)]
    print(task, search, runs, file=sys.stderr)
    times = np.sort([at for run in runs for at, _ in run["winners"]])

    def score(run, now):
        return next((score for at, score in reversed(run["winners"]) if at <= now), -np.inf)

    medians = np.median([[score(run, now) for run in runs] for now in times], axis=1)
    return times, medians, np.median([run["seconds"] for run in runs])


def time_to(target, times, scores, _):
    return times[scores >= target].min(initial=np.inf)


def rows():
    yield header(
        "data", "peer", "score", "ran for", "had it at", "`SearchCV`", "with `Budget.auto`"
    )
    for task in TASKS:
        peers = {f"`OptunaSearchCV`, {OPTUNA_TRIALS} trials": progress(task, "optuna")}
        for count in HALVING_CANDIDATES:
            peers[f"`HalvingRandomSearchCV`, {count} candidates"] = progress(task, count)
        allowed = 0.75 * max(length for _, _, length in peers.values())
        own = [progress(task, search, allowed) for search in ("whole", "budget")]
        for name, peer in peers.items():
            _, (*_, target), length = peer
            theirs, *mine = (time_to(target, *each) for each in [peer, *own])
            shown = [
                f"{seconds(x)}, {theirs / x:.2g}x" if x < np.inf else f"over {seconds(allowed)}"
                for x in mine
            ]
            yield line(task, name, f"{target:.4f}", seconds(length), seconds(theirs), *shown)


if __name__ == "__main__":
    main(*sys.argv[1:])
