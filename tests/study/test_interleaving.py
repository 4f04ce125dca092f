"""However a study is disturbed, its record is that of a run that was not."""

import dataclasses
import math
import random
import re

import pytest

from somatize_jax import Budget, Pruned, Pruner, Sampler, Study
from tests.sampler.searching import bowl
from tests.study.searches import run, study

STEPS, TRIALS = 6, 24
ALONE = {
    "plain": {"score": "mean"},
    "threshold": {"pruner": Pruner.threshold(upper=1.6)},
    "patience": {"pruner": Pruner.patience(3, "min"), "sampler": Sampler.grid(5, shuffle=0)},
    "stop": {"stop": Pruner.patience(2, "min")},
}
"""Settings under which no trial depends on another."""
TOGETHER = {
    "median": {"pruner": Pruner.median("min", startup=2)},
    "median in folds": {"pruner": Pruner.median("min", startup=2)},
    "halving": {"budget": Budget.halving("min", 2, min_steps=1), "score": "best"},
    "hyperband, tpe": {
        "budget": Budget.hyperband("min", 2, min_steps=1),
        "sampler": Sampler.tpe("min", startup=4),
    },
    "median, cmaes": {"pruner": Pruner.median("min"), "sampler": Sampler.cmaes("min")},
    "two objectives": {
        "objectives": {"score": "min", "size": "max"},
        "watch": "score",
        "stop": Pruner.patience(2, "min"),
        "sampler": Sampler.nsga2(["min", "max"], population=6),
    },
}
SETTINGS = ALONE | TOGETHER


def script(trial, name):
    """The `(fold, step, score)` of each report that a trial would make, in any attempt."""
    rng = random.Random(trial.index)
    return [
        (fold, step, math.nan if rng.random() < 0.01 else bowl(trial.params) + rng.random())
        for fold in ((0, 1) if "folds" in name else (None,))
        for step in range(STEPS)
    ]


def send(trial, fold, step, score, labelled=True):
    trial.report_metric("size", -score * step, step if labelled else None, fold=fold)
    trial.report_metric("score", score, step if labelled else None, fold=fold)


def record(search):
    """As text, in which NaN equals NaN. A reason's step depends on whether labels were given."""
    return [
        re.sub(r"step=\d+", "", repr([trial, sorted(trial.metrics.items()), trial.fold_scores]))
        for trial in (dataclasses.replace(trial, duration=0) for trial in search.trials)
    ]


def undisturbed(name):
    def objective(trial):
        for each in script(trial, name):
            send(trial, *each)

    return record(run(study(TRIALS, steps=STEPS, **SETTINGS[name]), objective))


def disturbed(name, store, seed, at_once):
    """Run a study with up to so many trials `at_once`, each step of which is chosen at random."""
    rng, saved, running = random.Random(seed), {}, []
    searches = [study(TRIALS, steps=STEPS, store=store, max_failures=99, **SETTINGS[name])]
    while True:
        if len(running) < at_once and (not running or rng.random() < 0.3):
            if store and rng.random() < 0.15:
                searches = [searches[-1], Study.load(store, max_failures=99)]
            search = rng.choice(searches)
            search.retry_failed()
            counts = search.counts()
            if "pending" in counts or len(search.trials) < TRIALS:
                trial = search.ask()
                start = rng.choice([0, rng.randint(0, saved.get(trial.index, 0))])
                saved[trial.index], labelled = start, start > 0 or rng.random() < 0.5
                running.append((search, trial, script(trial, name), labelled))
            elif not running:
                return record(Study.load(store) if store else search)
            continue
        search, trial, reports, labelled = turn = rng.choice(running)
        error = None
        if rng.random() < 0.07:
            error = rng.choice([KeyboardInterrupt(), "out of memory"])
        elif saved[trial.index] < len(reports):
            try:
                send(trial, *reports[saved[trial.index]], labelled)
                saved[trial.index] += 1
                continue
            except Pruned as pruned:
                error = rng.choice([pruned] * 5 + [KeyboardInterrupt()])
        running.remove(turn)
        search.tell(trial, error=error)


@pytest.mark.parametrize("name", SETTINGS)
def test_interrupts_retries_resumptions_and_reopenings_leave_no_trace(name, store):
    expected = undisturbed(name)
    for seed in range(1 if store else 2):
        assert disturbed(name, store, seed, at_once=1) == expected


@pytest.mark.parametrize("name", ALONE)
def test_neither_does_running_trials_side_by_side_if_none_depends_on_another(name, store):
    assert disturbed(name, store, 2, at_once=4) == undisturbed(name)
