import math

import optuna
import pytest

from somatize_jax import (
    Pruned,
    Pruner,
    Space,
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
    assert [t.params for t in from_optuna(old, constraints={}).best_trials] == [
        t.params for t in old.best_trials
    ]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_constraint_may_have_the_name_of_an_objective():
    old = optuna.create_study(direction="maximize")
    old.set_metric_names(["size"])
    for size in (5, 30):
        trial = old.ask({"x": optuna.distributions.FloatDistribution(0, 1)})
        trial.set_constraint("size", size - 20)
        old.tell(trial, size)
    assert from_optuna(old).best_trial.score == old.best_value == 5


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


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_trials_that_gave_up_early_or_were_out_of_range_keep_their_own_parameters(tmp_path):
    def early(trial):
        if trial.number == 1:
            raise optuna.TrialPruned
        x = trial.suggest_float("x", 0, 1)
        if trial.number in (2, 5):
            raise optuna.TrialPruned
        layers = trial.suggest_int("layers", 1, 4)
        return sum(trial.suggest_int(f"units{i}", 2, 8, step=2) for i in range(layers)) + x

    old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    old.enqueue_trial({"x": -5.0, "layers": 1, "units0": 3})
    old.optimize(early, 12)
    for _ in range(2):
        new = from_optuna(old, store=tmp_path, n_trials=14, strategy="bayesian")
    for study in (new, Study.load(tmp_path)):
        assert [t.params for t in study.trials] == [t.params for t in old.trials]
        assert study.best_trial.params == old.best_params == {"x": -5, "layers": 1, "units0": 3}
    assert str(new.space).splitlines()[0].endswith("0 to 1")
    assert "when layers is 2 or 3 or 4" in str(new.space)
    new.optimize(lambda trial: trial.params["x"], progress=False)
    assert [t.params for t in to_optuna(new).trials[:12]] == [t.params for t in old.trials]


def rich_study():
    space = Space().choice("shape", [(1, 2), (3,)]).choice("pick", {"low": min, "high": max})
    space = space.real("beta", 0.5, 0.99, scale="reverse_log").where("beta > 0.6")

    def run(trial):
        for step in (5, 20):
            trial.report_metric("loss", trial.params["beta"] / step, step)
        trial.report_metric("ms", 30 * len(trial.params["shape"]), 7)
        trial.note(seen=[trial.index, "text"], reason="mine")
        if trial.index == 2:
            raise Pruned("too slow")
        assert trial.index != 3

    bounds = {"ms": (10, 50)}
    study = Study(space, "rich", {"loss": "min"}, 8, strategy="random", constraints=bounds)
    return study.optimize(run, progress=False)


@pytest.mark.parametrize("stored", [False, True])
def test_a_study_comes_back_whole_from_optuna(tmp_path, stored):
    study, storage = rich_study(), f"sqlite:///{tmp_path}/db" if stored else None
    theirs = to_optuna(study, storage)
    assert (theirs.metric_names, theirs.best_value) == (["loss"], study.best_trial.score)
    back = from_optuna(theirs)
    assert (back.space, back.objectives) == (study.space, study.objectives)
    for found, expected in zip(back.trials, study.trials, strict=True):
        for name in ("params", "state", "metrics", "notes", "feasible", "error"):
            assert getattr(found, name) == getattr(expected, name)
    assert back.trials[2].reason.message == "too slow"
    assert back.best_trial.params["pick"] in (("low", "high") if stored else (min, max))
    assert to_optuna(back).trials[0].intermediate_values.keys() == {5, 20}
    if stored:
        theirs._storage.remove_session()
        theirs._storage._backend.engine.dispose()


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_an_optuna_study_comes_back_whole():
    def run(trial):
        trial.set_constraint("wide", len(trial.suggest_categorical("shape", [(1, 2), (3,)])) - 1)
        trial.suggest_categorical("odd", [[1], {"a": 1}, abs, "abs", math.nan])
        trial.set_user_attr("seen", {"number": trial.number})
        trial.report(0.5, 10)
        return trial.suggest_float("x", 0, 1)

    old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    old.set_metric_names(["loss"])
    old.optimize(run, 20)
    back = to_optuna(from_optuna(old))
    assert (back.metric_names, back.best_trial.number) == (["loss"], old.best_trial.number)
    for found, expected in zip(back.trials, old.trials, strict=True):
        for name in ("params", "value", "intermediate_values", "user_attrs", "constraints"):
            assert getattr(found, name) == getattr(expected, name)
