"""Our samplers inside an Optuna study."""

import copy
import math
import pickle
import statistics

import optuna
import pytest
from optuna.testing import pytest_samplers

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


@pytest.mark.parametrize("by_function", [False, True])
def test_constraints_are_honoured(by_function):
    def limited(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        if not by_function:
            trial.set_constraint("sum", 1 - x - y)
        return x**2 + y**2

    function = (lambda trial: [1 - sum(trial.params.values())]) if by_function else None
    study = optuna.create_study(sampler=OptunaSampler(constraints_func=function))
    study.optimize(limited, 30)
    assert 0.5 <= study.best_value < 0.51


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_a_categorical_may_hold_anything():
    choices = [[1, 2], {"a": 1}, math.nan, max, None, [1, 2]]

    def odd(trial):
        return trial.suggest_categorical("odd", choices) is not max

    study = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min", startup=3)))
    study.optimize(lambda trial: odd(trial) + bowl(trial) / 10, 40)
    assert sum(trial.params["odd"] is max for trial in study.trials[20:]) > 10


def test_a_range_that_depends_on_another_parameter_is_learned():
    def nested(trial):
        high = trial.suggest_float("high", 1, 100)
        low = trial.suggest_float("low", 0, high)
        return (high - 60) ** 2 + (low - 45) ** 2

    study = optuna.create_study(sampler=OptunaSampler())
    study.optimize(nested, 40)
    assert study.best_value < 1  # at random it is about 70


def test_a_range_that_is_edited_keeps_what_its_trials_showed():
    def within(high):
        return lambda trial: (trial.suggest_float("x", 0, high) - 3) ** 2

    study = optuna.create_study(sampler=OptunaSampler(Sampler.tpe("min")))
    study.optimize(within(10), 30)
    study.optimize(within(20), 12)
    assert statistics.median(trial.value for trial in study.trials[30:]) < 1


def branching(trial):
    depth = trial.suggest_int("depth", 1, 3)
    if trial.suggest_categorical("opt", ["adam", "sgd"]) == "sgd":
        trial.suggest_float("momentum", 0, 1)
    return trial.suggest_int("skip", 1, depth)


@pytest.mark.parametrize("shuffle", [None, 0])
def test_a_grid_covers_each_point_once_and_stops_the_study(shuffle):
    study = optuna.create_study(sampler=OptunaSampler(Sampler.grid(3, shuffle)))
    study.enqueue_trial({"depth": 2, "opt": "adam", "skip": 2})
    study.optimize(branching, 99)
    assert len(set(map(str, tried(study)))) == len(study.trials) == (1 + 3) * (1 + 2 + 3)


def test_a_grid_leaves_alone_the_points_that_are_running():
    study = optuna.create_study(sampler=OptunaSampler(Sampler.grid(3)))
    for _ in range(4):
        trials = [study.ask() for _ in range(6)]
        for trial, value in list(zip(trials, map(branching, trials), strict=True)):
            study.tell(trial, value)
    assert len(set(map(str, tried(study)))) == 24


class TestOptunasOwnCases(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, request):
        goals = ["min", "max"] if "multi_objective" in request.node.name else "min"
        return lambda: OptunaSampler(Sampler.tpe(goals, startup=1))
