"""Our samplers inside an Optuna study."""

import copy
import math
import pickle

import optuna
import pytest

from somatize_jax import GoalError, OptunaSampler, Sampler


def objective(trial):
    loss = (math.log10(trial.suggest_float("lr", 1e-5, 1, log=True)) + 3) ** 2
    loss += abs(trial.suggest_int("depth", 1, 9, step=2) - 5)
    if trial.suggest_categorical("opt", ["adam", "sgd"]) == "sgd":
        loss += trial.suggest_float("momentum", 0, 1)
    trial.report(loss, 0)
    if loss > 9:
        raise optuna.TrialPruned
    return loss


def bowl(trial):
    return (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + trial.suggest_float("y", 0, 1)


def tried(study):
    return [trial.params for trial in study.trials]


def test_our_sampler_runs_inside_an_optuna_study():
    study = optuna.create_study(sampler=OptunaSampler())
    study.optimize(objective, 30)
    assert study.best_value < 0.01


def test_a_sampler_with_the_other_goal_is_refused():
    study = optuna.create_study(direction="maximize", sampler=OptunaSampler(Sampler.tpe("min")))
    with pytest.raises(GoalError):
        study.optimize(objective, 1)


def test_parameters_that_are_chosen_on_their_own_do_not_move_together():
    trial = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min"))).ask()
    assert trial.suggest_float("a", 0, 1) != trial.suggest_float("b", 0, 1)


@pytest.mark.parametrize("make", [Sampler.auto, Sampler.tpe])
@pytest.mark.parametrize("error", [optuna.TrialPruned, ValueError])
def test_the_search_leaves_a_region_where_trials_give_up_before_their_last_parameter(make, error):
    def constrained(trial):
        a, b = trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        if a >= b:
            raise error
        return (a - 0.7) ** 2 + (b - 0.4) ** 2 + (trial.suggest_float("c", 0, 1) - 0.2) ** 2

    study = optuna.create_study(sampler=OptunaSampler(make("min")))
    study.optimize(constrained, 60, catch=ValueError)
    assert sum(trial.value is None for trial in study.trials) < 22
    assert study.best_value < 0.08  # the best is 0.045


@pytest.mark.parametrize("corner", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
def test_before_any_trial_completes_the_whole_space_is_searched(corner):
    def one_quadrant(trial):
        point = trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        if tuple(map(round, point)) != corner:
            raise optuna.TrialPruned
        return sum(point)

    study = optuna.create_study(sampler=OptunaSampler())
    study.optimize(one_quadrant, 10)
    assert any(trial.value is not None for trial in study.trials)


def test_one_instance_serves_several_studies_and_survives_copying():
    def alone(function):
        study = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min")))
        study.optimize(function, 24)
        return tried(study)

    functions, shared = [bowl, lambda trial: -bowl(trial)], OptunaSampler(Sampler.tpe("min"))
    studies = [optuna.create_study(study_name="same", sampler=shared) for _ in functions]
    for number in range(24):
        if number == 20:
            studies[0].sampler = pickle.loads(pickle.dumps(shared))
            studies[1].sampler = copy.deepcopy(shared)
        for study, function in zip(studies, functions, strict=True):
            study.optimize(function, 1)
    assert list(map(tried, studies)) == list(map(alone, functions))


def test_threads_share_one_instance():
    study = optuna.create_study(sampler=OptunaSampler(Sampler.cmaes("min")))
    study.optimize(bowl, 200, n_jobs=4)
    assert study.best_value < 0.01
