"""Studies that report and prune, `SearchCV`, and our sampler inside Optuna."""

import tempfile

import optuna
from scipy import stats
from sklearn import datasets, model_selection, tree

from benchmarks import loops, records
from benchmarks.loops import RANDOM, TPE
from benchmarks.problems import box
from benchmarks.spaces import conditional, score
from benchmarks.timing import HEADER, compare
from somatize_jax import Budget, OptunaSampler, Pruner, Sampler, SearchCV, Space, Study

STEPS = 27
ENDINGS = {
    "no pruner": ({}, optuna.pruners.NopPruner),
    "median": ({"pruner": Pruner.median("min")}, optuna.pruners.MedianPruner),
    "patience": (
        {"stop": Pruner.patience(3, "min")},
        lambda: optuna.pruners.PatientPruner(None, 3),
    ),
    "halving": (
        {"budget": Budget.halving("min", min_steps=1)},
        lambda: optuna.pruners.SuccessiveHalvingPruner(1, 3),
    ),
    "Hyperband": (
        {"budget": Budget.hyperband("min", min_steps=1)},
        lambda: optuna.pruners.HyperbandPruner(1, STEPS, 3),
    ),
}


def curve(numbers):
    level = score(numbers)
    return [level + 1 / step for step in range(1, STEPS + 1)]


def row(ending, trials, samplers=RANDOM, space=records.SPACE, stored=False, watched=False):
    """Whole studies, in which every trial reports until it is stopped."""
    settings, pruner = ENDINGS[ending]

    def ours():
        with tempfile.TemporaryDirectory() as folder:
            given = {"sampler": samplers[0], "steps": STEPS, "store": folder if stored else None}
            study = Study(space, objectives="min", n_trials=trials, **given, **settings)
            while trial := study.ask():
                with trial:
                    for value in curve(trial.params.numbers):
                        trial.report_metric("score", value)
                if watched:
                    assert study.best_trial

    def objective(trial):
        for step, value in enumerate(curve(loops.suggested(trial, space)), 1):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    def theirs():
        with tempfile.TemporaryDirectory() as folder:
            study = records.optuna_study(folder if stored else None, samplers[1], pruner())
            study.optimize(objective, trials, callbacks=[lambda *_: study.best_trial] * watched)

    work = f"`{str(samplers[0]).partition(':')[0]}` and {ending}, {trials} trials"
    work += f" of {len(space)} conditional knobs" * bool(space.layout.parents)
    work += " in a folder" * stored + ", reading the best after each" * watched
    return compare(work, ours, {"Optuna": theirs}, rounds=1, per=trials)


def search_cv(trials):
    x, y = datasets.load_iris(return_X_y=True)
    model = tree.DecisionTreeClassifier(random_state=0)
    space = Space().int("max_depth", 1, 20).real("ccp_alpha", 1e-5, 0.1, log=True)
    laws = {"max_depth": stats.randint(1, 21), "ccp_alpha": stats.loguniform(1e-5, 0.1)}
    theirs = model_selection.RandomizedSearchCV(model, laws, n_iter=trials)
    for name, sampler in (("random", Sampler.random()), ("auto", None)):
        yield compare(
            f"`SearchCV` of a small tree, `{name}`, {trials} trials",
            lambda s=sampler: SearchCV(model, space, n_trials=trials, sampler=s).fit(x, y),
            {"`RandomizedSearchCV`": lambda: theirs.fit(x, y)},
            rounds=1,
            per=trials,
        )


def inside_optuna(trials):
    def run(sampler):
        loops.theirs(optuna.create_study(sampler=sampler), box(10), score, trials)

    return compare(
        f"`OptunaSampler` with `tpe`, {trials} trials",
        lambda: run(OptunaSampler(TPE[0])),
        {"Optuna's TPE": lambda: run(optuna.samplers.TPESampler())},
        rounds=1,
        per=trials,
    )


def rows():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    yield HEADER
    for ending in ENDINGS:
        for trials in (100, 1000):
            yield row(ending, trials)
    yield row("Hyperband", 1000, TPE)
    yield row("median", 100, stored=True)
    yield row("no pruner", 2000, watched=True)
    yield row("no pruner", 100, space=conditional(200))
    for trials in (30, 300):
        yield from search_cv(trials)
    for trials in (100, 1000):
        yield inside_optuna(trials)
