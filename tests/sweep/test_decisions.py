"""Who a sweep prunes, stops and calls the best."""

import collections
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import Budget, Pruner, ResultsError, Sampler, Training
from somatize_jax._sweep import device
from tests.sweep.toys import LINE, decisions, noisy_curves, scripted, sweep


def by_hand(scores, pruner=(), stop=(), budget=None, score="last"):
    """The `for` that a user would write over the same pieces."""
    everyone, completed, found, steps = [], [], [], scores.shape[1]
    for trial, row in enumerate(scores.tolist()):
        for step in range(1, steps + 1):
            mine = row[:step]
            said = [(s in stop, s.verdict(mine, completed)) for s in (*pruner, *stop)]
            if step == steps:  # where a pruner has no work left to save
                said = [(early, why) for early, why in said if early or (why and why.bar is None)]
            if budget:
                said += [
                    (False, budget.verdict(mine, everyone, trial=trial, steps=steps, score=score))
                ]
            if step == steps:
                said += [(True, Pruner.diverged().verdict(mine))]
            early, why = next((pair for pair in said if pair[1]), (True, None))
            if why:
                break
        done = early and not (why and why.kind == "diverged")
        everyone.append(mine)
        completed += [mine] * done
        found.append(("completed" if done else "pruned", str(mine), str(why)))
    return found


RULES = [
    {"pruner": [Pruner.median("min", startup=3)]},
    {"budget": Budget.halving("min")},
    {"budget": Budget.halving("min", 2, 2), "score": "mean"},
    {"budget": Budget.hyperband("min")},
    {"stop": [Pruner.patience(2, "min")], "score": "best"},
    {
        "pruner": [Pruner.threshold(upper=10), Pruner.percentile(70, "min", 1, 2)],
        "stop": [Pruner.patience(3, "min")],
        "budget": Budget.halving("min", 2),
        "score": "best",
    },
]
every = pytest.mark.parametrize("rules", RULES, ids=lambda rules: "+".join(rules))


@every
def test_waves_of_one_decide_as_the_hand_written_loop_does(rules):
    scores = noisy_curves(0)
    results = sweep(scripted(scores), LINE, Sampler.random(), 60, wave=1, **rules)
    assert decisions(results) == by_hand(scores, **rules)
    assert {trial.state for trial in results.trials} == {"completed", "pruned"}


@every
def test_neither_chunk_size_nor_memory_changes_a_decision(rules, monkeypatch):
    def run(**settings):
        results = sweep(
            scripted(noisy_curves(1, 150)), LINE, Sampler.random(), 150, **rules, **settings
        )
        return decisions(results), {name: int(x) for name, x in results.best_state.items()}

    expected = run()
    assert run(batch_size=1) == run(batch_size=7) == expected
    monkeypatch.setattr(device, "CPU_ROOM", 0)  # no room to keep a state between rungs
    assert run(batch_size=7) == expected


def test_one_wave_of_halving_follows_the_plan_and_keeps_the_best():
    scores = np.random.default_rng(2).permutation(81)[:, None] + np.zeros(27)
    budget = Budget.halving("min", min_steps=1)
    results = sweep(scripted(scores), LINE, Sampler.sobol(), 81, budget=budget)
    lengths = np.array([len(trial.metrics["score"]) for trial in results.trials])
    assert [[((lengths >= rung).sum(), rung) for rung in (1, 3, 9, 27)]] == budget.plan(81, 27)
    assert [trial.score for trial in results.top(5)] == [0, 1, 2]
    assert results.best_state == {"trial": scores[:, 0].argmin(), "steps": 27}
    assert results.counts() == {"completed": 3, "pruned (halving)": 78}


def test_maximising_is_minimising_from_the_other_end():
    def states(goal, scores):
        rules = {"budget": Budget.halving(goal), "pruner": Pruner.median(goal), "goal": goal}
        results = sweep(scripted(scores), LINE, Sampler.sobol(), 60, **rules)
        return [trial.state for trial in results.trials], results.best_trial.index

    assert states("max", -noisy_curves(3)) == states("min", noisy_curves(3))


def test_a_pruner_sees_only_earlier_waves_which_by_default_grow():
    training, pruner = (
        scripted(np.arange(40)[:, None] + np.zeros(2)),
        Pruner.median("min", startup=1),
    )
    assert sweep(training, LINE, Sampler.sobol(), 40, pruner=pruner, wave=40).counts() == {
        "completed": 40
    }
    assert sweep(training, LINE, Sampler.sobol(), 40, pruner=pruner).counts()["completed"] == 8


def test_a_trial_that_converges_early_is_completed_and_can_be_the_best():
    scores = [[5, 4, 3, 2, 1.5, 1], [3, 0.5, 0.6, 0.7, 0, 0], [0.1, math.nan, 0, 0, 0, 0]]
    results = sweep(scripted(scores), LINE, Sampler.sobol(), 3, stop=Pruner.patience(2, "min"))
    best = results.best_trial
    assert (best.index, best.state, best.score, best.reason.kind) == (
        1,
        "completed",
        0.5,
        "patience",
    )
    assert results.best_state == {"trial": 1, "steps": 2}
    assert results.trials[2].state == "pruned"


@pytest.mark.parametrize(
    ("score", "best", "value"), [("last", 0, 2), ("best", 1, 1), ("mean", 2, 3)]
)
def test_score_says_which_report_counts(score, best, value):
    results = sweep(
        scripted([[9, 9, 2], [9, 1, 8], [3, 3, 3]]), LINE, Sampler.sobol(), 3, score=score
    )
    assert (results.best_trial.index, results.best_trial.score) == (best, value)
    assert results.best_trial.fold_scores == [value]


def test_ties_share_best_trials_and_the_lower_index_is_best_trial():
    results = sweep(scripted([[math.nan], [1], [2], [1]]), LINE, Sampler.sobol(), 4, batch_size=1)
    assert [trial.index for trial in results.best_trials] == [1, 3]
    assert results.best_trial.index == results.best_state["trial"] == 1


def test_when_every_trial_diverges_there_is_no_best_and_the_error_counts_why():
    scores = [[1, math.nan], [1, math.inf], [99, 1]]
    results = sweep(
        scripted(scores), LINE, Sampler.sobol(), 3, pruner=Pruner.threshold(lower=-1, upper=50)
    )
    for name in ("best_trial", "best_state"):
        with pytest.raises(ResultsError, match=r"2 pruned \(diverged\), 1 pruned \(threshold\)"):
            getattr(results, name)
    assert results.top(3) == results.best_trials == []
    assert sweep(scripted(scores[:2]), LINE, Sampler.sobol(), 2).counts() == {
        "pruned (diverged)": 2
    }


@pytest.mark.parametrize("budget", [Budget.halving("min"), Budget.hyperband("min")], ids=str)
@pytest.mark.parametrize(("steps", "warm_up"), [(2000, 100), (300, 20)])
def test_by_default_a_long_run_is_not_decided_in_its_warm_up(budget, steps, warm_up):
    def step(state, trial):
        learned = jnp.where(trial.step < warm_up, 0, trial.params["x"] * trial.step / steps)
        return state, 1 - learned + jax.random.uniform(trial.key) / 1000

    results = sweep(
        Training(lambda trial: 0, step, steps), LINE, Sampler.sobol(), 128, budget=budget
    )
    assert results.best_trial.params["x"] > 0.97
    assert results.counts()["completed"] >= 4


@pytest.mark.parametrize(
    "pruner", [Pruner.patience(1, "min"), Pruner.threshold(lower=0.5)], ids=str
)
def test_a_pruner_that_objects_at_the_last_report_is_too_late(pruner):
    results = sweep(scripted([[3, 2, 2.5], [3, 2, 0]]), LINE, Sampler.sobol(), 2, pruner=pruner)
    assert results.counts() == {"completed": 2}


def test_scores_in_a_named_tuple_are_read_by_name():
    scores = collections.namedtuple("Scores", "acc loss extra")
    goal = {"loss": "min", "acc": "max"}
    (trial,) = sweep(lambda _: scores(0.75, 0.25, 2), LINE, Sampler.sobol(), 1, goal=goal).trials
    assert (trial.score, trial.metrics["extra"]) == ((0.25, 0.75), [2])
