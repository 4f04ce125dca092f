import math

import optuna
import pytest

from somatize_jax import (
    Pruner,
    SpaceError,
    Study,
    from_optuna,
    to_optuna,
)
from tests.schemes import space


def objective(trial):
    loss = (math.log10(trial.suggest_float("lr", 1e-5, 1, log=True)) + 3) ** 2 + abs(
        trial.suggest_int("depth", 1, 9, step=2) - 5
    )
    if trial.suggest_categorical("opt", ["adam", "sgd"]) == "sgd":
        loss += trial.suggest_float("momentum", 0, 1)
    trial.report(loss, 0)
    if loss > 9:
        raise optuna.TrialPruned
    return loss


def test_an_old_search_warm_starts_a_new_one_once(tmp_path):
    old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    old.optimize(objective, 25)
    for _ in range(2):
        new = from_optuna(old, n_trials=33, store=tmp_path)
    assert [(t.params, t.score) for t in new.trials] == [(t.params, t.value) for t in old.trials]
    assert "when opt is sgd" in str(new.space)
    new.optimize(
        lambda trial: objective(optuna.trial.FixedTrial(dict(trial.params))), progress=False
    )
    assert new.best_trial.score < old.best_value / 4
    with pytest.raises(SpaceError, match="trial 0 does not fit"):
        from_optuna(old, space(0))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("goals", [1, 2])
def test_an_infeasible_trial_is_never_among_the_best(goals):
    sampler = optuna.samplers.TPESampler(seed=0, constraints_func=lambda t: [0.5 - t.params["x"]])
    old = optuna.create_study(sampler=sampler, directions=["minimize"] * goals)
    old.optimize(lambda trial: [trial.suggest_float("x", 0, 1)] * goals, 9)
    new = from_optuna(old)
    assert min(trial.params["x"] for trial in new.trials) < 0.5
    assert [t.params for t in new.best_trials] == [t.params for t in old.best_trials]


def test_the_labels_of_reports_go_to_optuna_and_back():
    study = Study(space(0), objectives="min", strategy="random")
    with study.ask() as trial:
        for step in (5, 20):
            trial.report_metric("score", 1 / step, step)
    again = to_optuna(from_optuna(to_optuna(study), space(0)))
    assert again.trials[0].intermediate_values == {5: 0.2, 20: 0.05}


def test_a_study_is_written_to_a_storage_that_optuna_reads_back(tmp_path):
    def ours(trial):
        trial.report_metric("score", math.nan if trial.index == 1 else trial.params["shift"])
        assert trial.index != 2

    study = Study(
        space(0).choice("odd", [1, True, (2, 3)]),
        objectives="max",
        n_trials=9,
        strategy="random",
        pruner=Pruner.diverged(),
    )
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(tmp_path / "log"))
    )
    to_optuna(study.optimize(ours, progress=False), storage)
    read = optuna.load_study(study_name="tune", storage=storage)
    assert [trial.state.name for trial in read.trials[:3]] == ["COMPLETE", "PRUNED", "FAIL"]
    assert (read.best_value, read.best_params["lr"]) == (
        study.best_trial.score,
        study.best_trial.params["lr"],
    )
    assert from_optuna(read).best_trial.metrics == study.best_trial.metrics
