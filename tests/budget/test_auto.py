"""`Budget.auto`, and what samplers are told of pruned trials, on curves whose ends are known."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    BudgetError,
    Curves,
    Pruned,
    Pruner,
    Sampler,
    Space,
    Study,
    Training,
    sweep,
)

SPACE, STEPS, AUTO = Space().real("x", 0, 1).real("y", 0, 1), 27, Budget.auto("min")
SHARES = np.arange(1, STEPS + 1) / STEPS


def final(params):
    return (params["x"] - 0.7) ** 2 + (params["y"] - 0.4) ** 2


def telling(params, share):
    """The order of the trials never changes."""
    return final(params) + 0.5 * 0.01**share


def misleading(params, share):
    """The better a trial ends, the worse it starts."""
    return final(params) + 2 * (1 - final(params)) * (1 - share) ** 3


def training(shape, steps=STEPS):
    def step(done, trial):
        return done + 1, shape(trial.params, (done + 1) / steps)

    return Training(lambda trial: 0, step, steps)


def objective(trial):
    for loss in telling(trial.params, SHARES):
        trial.report_metric("score", loss)


def study(n_trials, sampler=None, **settings):
    settings = {"budget": AUTO, "steps": STEPS} | settings
    return Study(SPACE, "test", "min", n_trials, sampler=sampler or Sampler.sobol(), **settings)


def run(search, objective=objective, **settings):
    search.optimize(objective, progress=False, **settings)
    return search


def lengths(results):
    return np.array([len(trial.metrics["score"]) for trial in results.trials])


def decisions(results):
    return [(trial.params, trial.state, trial.reason) for trial in results.trials]


def found_the_winner(results):
    return results.best_trial == min(results.trials, key=lambda trial: final(trial.params))


def in_turn(curves, budget=AUTO, **settings):
    """The verdict that ends each of some trials in a bare loop, or None."""
    seen, reasons = [], []
    for trial, curve in enumerate(curves):
        for made in budget.rungs(len(curve)):
            why = budget.verdict(curve[:made], seen, trial=trial, steps=len(curve), **settings)
            if why:
                break
        seen.append(curve[:made])
        reasons.append(why)
    return reasons


def population(n=40):
    points = Sampler.sobol().ask_many(SPACE, range(n))
    return points, np.array([telling(point, SHARES) for point in points])


def test_where_early_scores_tell_most_steps_are_saved_and_the_reason_has_the_forecast():
    search = run(study(60))
    assert found_the_winner(search)
    assert lengths(search).mean() < 0.55 * STEPS
    pruned = [trial for trial in search.trials[20:] if trial.reason]
    assert {trial.reason.kind for trial in pruned} == {"forecast"}
    errors = [trial.reason.value / telling(trial.params, 1) - 1 for trial in pruned]
    assert np.median(np.abs(errors)) < 0.3
    assert "should end near" in str(pruned[0].reason)


def test_slow_starters_that_end_best_survive_where_halving_loses_them():
    def best(budget):
        return sweep(
            training(misleading),
            SPACE,
            Sampler.sobol(),
            200,
            goal="min",
            budget=budget,
            progress=False,
        )

    results = best(AUTO)
    assert found_the_winner(results)
    assert lengths(results).mean() < 0.7 * STEPS
    assert not found_the_winner(best(Budget.halving("min")))


def test_where_early_scores_say_nothing_it_learns_to_stop_cutting():
    reasons = in_turn(np.random.default_rng(0).normal(size=(60, STEPS)))
    saved = sum(STEPS - why.step for why in reasons[20:] if why)
    assert saved < 0.2 * 40 * STEPS


def test_nothing_is_cut_in_a_warm_up_of_a_long_run():
    rng = np.random.default_rng(0)
    progress = np.maximum(np.arange(1, 3001) - 600, 0) / 2400
    ends = rng.random((40, 1))
    curves = ends + (2 - ends) * 0.01**progress + 0.01 * rng.normal(size=(40, 3000))
    reasons = in_turn(curves)
    assert reasons[ends.argmin()] is None
    steps = [why.step for why in reasons if why]
    assert len(steps) > 20
    assert min(steps) > 600


def test_some_hopeless_trials_finish_so_that_forecasts_are_checked():
    curves = np.append([0, 0.1, 0.2], np.linspace(5, 6, 37))[:, None] + 0.01**SHARES
    finished = [trial for trial, why in enumerate(in_turn(curves)) if why is None]
    assert finished == [0, 1, 2, 16, 25, 36]


def test_one_wave_of_thousands_is_cut_and_keeps_its_winner():
    results = sweep(
        training(telling), SPACE, Sampler.sobol(), 3000, goal="min", budget=AUTO, progress=False
    )
    assert found_the_winner(results)
    assert lengths(results).mean() < 0.3 * STEPS


def test_the_goal_the_offset_and_the_units_of_the_scores_change_no_decision():
    curves = population()[1]
    expected = [why and why.step for why in in_turn(curves)]
    assert any(expected)
    turned = in_turn(1e6 - 1e-3 * curves, Budget.auto("max"))
    assert [why and why.step for why in turned] == expected


@pytest.mark.parametrize("score", ["last", "best", "mean"])
def test_a_study_and_a_bare_loop_decide_alike(score):
    points, curves = population()
    reasons = in_turn(curves, space=SPACE, points=list(points), score=score)
    assert any(reasons)
    assert [trial.reason for trial in run(study(40, score=score)).trials] == reasons


@pytest.mark.parametrize("score", ["best", "mean"])
def test_the_kernel_forecasts_what_the_shell_does_under_jit_and_vmap(score):
    points, curves = population(12)
    made = np.array([27] * 6 + [9, 14, 5, 4, 0, 14])
    others = {trial: curve[: made[trial]] for trial, curve in enumerate(curves)}
    given = {"steps": STEPS, "space": SPACE, "points": list(points), "score": score}
    expected = [AUTO.verdict(others[trial], others, trial=trial, **given) for trial in others]
    judge = jax.jit(jax.vmap(lambda values: AUTO.judge(Curves(values, made), SPACE, points, score)))
    verdicts = judge(jnp.stack([curves, curves]))
    assert any(expected)
    assert verdicts.pruned[1].tolist() == [why is not None for why in expected]
    for trial, why in enumerate(expected):
        assert not why or verdicts.reason(1, trial).value == pytest.approx(why.value, rel=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_trial_that_diverges_is_ended_and_spoils_no_forecast(bad):
    curves = population()[1]
    curves[[1, 9], 1:], curves[2, 3] = bad, bad
    reasons = in_turn(curves)
    assert (reasons[1].kind, reasons[9].kind) == ("diverged", "diverged")
    forecasts = [why.value for why in reasons if why and why.kind == "forecast"]
    assert len(forecasts) > 15
    assert np.isfinite(forecasts).all()


def test_equal_scores_and_runs_of_one_step_are_not_cut():
    assert not any(in_turn(np.ones((8, STEPS))))
    assert not any(in_turn(np.arange(8.0)[:, None]))


def test_with_folds_and_labels_it_cuts_in_the_first_fold():
    def in_folds(trial):
        for fold in range(2):
            for epoch, loss in enumerate(telling(trial.params, SHARES), 1):
                trial.report_metric("score", loss + 10 * fold, 100 * epoch, fold=fold)

    search = run(study(40), in_folds)
    assert found_the_winner(search)
    reasons = [trial.reason for trial in search.trials if trial.reason]
    assert len(reasons) > 20
    assert {why.step // 100 for why in reasons} <= set(AUTO.rungs(STEPS))
    assert all(5 < why.bar < why.value < 7 for why in reasons)


def test_trials_that_run_side_by_side_are_cut():
    search = study(40, Sampler.tpe("min"))
    for _ in range(10):
        running = [search.ask() for _ in range(4)]
        for share in SHARES:
            for trial in list(running):
                try:
                    trial.report_metric("score", telling(trial.params, share))
                except Pruned:
                    running.remove(trial)
                    search.tell(trial)
        for trial in running:
            search.tell(trial)
    assert search.counts()["pruned (forecast)"] > 10


def test_an_executors_process_decides_as_the_study_would():
    def reporting(trial):  # it is sent by value, and so uses no global
        for step in range(1, 28):
            trial.report_metric("score", trial.params["x"] + 1 / step)

    class Copying(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*cloudpickle.loads(cloudpickle.dumps(call)))

    with Copying(1) as pool:
        search = run(study(12), reporting, executor=pool, workers=1)
    assert any(trial.reason for trial in search.trials)
    assert decisions(search) == decisions(run(study(12), reporting))


def test_a_study_resumes_to_the_same_trials(tmp_path):
    def brief(trial):
        for loss in telling(trial.params, SHARES[8::9]):
            trial.report_metric("score", loss)

    sampler = Sampler.tpe("min")
    for n_trials in (20, 280, 295):  # past those whose forecasts are revised
        resumed = run(study(n_trials, sampler, steps=3, store=tmp_path), brief)
    assert decisions(resumed) == decisions(run(study(295, sampler, steps=3), brief))


def test_a_sweep_that_is_interrupted_at_any_rung_resumes_to_the_same_trials(tmp_path):
    def interrupt(reports):
        raise KeyboardInterrupt

    def go(**settings):
        return sweep(
            training(telling),
            SPACE,
            Sampler.sobol(),
            24,
            goal="min",
            budget=AUTO,
            progress=False,
            **settings,
        )

    for _ in range(5):
        go(store=tmp_path, listener=interrupt)
    assert decisions(go(store=tmp_path)) == decisions(go())


@pytest.mark.parametrize(
    "ending",
    [
        {"budget": Budget.hyperband("min")},
        {"budget": None, "steps": None, "pruner": Pruner.median("min", warmup=2)},
    ],
    ids=["hyperband", "median"],
)
def test_a_sampler_is_not_taught_to_look_for_fast_starters(ending):
    def slow_if_good(trial):
        for loss in misleading(trial.params, SHARES):
            trial.report_metric("score", loss)

    search = run(study(60, Sampler.tpe("min"), **ending), slow_if_good)
    assert np.median([final(trial.params) for trial in search.trials[40:]]) < 0.2


def test_a_bare_loops_history_leads_a_sampler_where_a_studys_does():
    sampler = Sampler.gp("min")
    trials = run(study(16, sampler)).trials
    points, curves = [t.params for t in trials], [t.metrics["score"] for t in trials]
    assert any(trial.reason for trial in trials[:15])
    history = AUTO.history(SPACE, points[:15], curves[:15], steps=STEPS)
    assert sampler.ask(SPACE, 15, history) == points[15]


def test_more_trials_and_reports_compile_nothing(compilations):
    in_turn(population(5)[1])
    rng = np.random.default_rng(0)
    with compilations() as later:
        many = AUTO.verdict([9.0] * 9, rng.random((10_000, 27)), trial=10_001, steps=27)
        long = AUTO.verdict(
            [9.0] * 3333, rng.random((9, 1)) + np.zeros(10_000), trial=9, steps=10_000
        )
    assert not later
    assert long.kind == "forecast"
    assert many is None or many.count <= 64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AUTO.verdict([1.0], [], trial=0, steps=3, space=SPACE), "both space= and points="),
        (lambda: AUTO.verdict([1.0], [], trial=2, steps=3, space=SPACE, points=[]), "trial 2"),
        (lambda: AUTO.judge([1.0, 2.0]), r"\[trials, steps\]"),
        (lambda: AUTO.judge(np.ones((3, 4)), SPACE, population(2)[0]), "3 curves"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(BudgetError, match=message):
        call()


@pytest.mark.parametrize("budget", [Budget.halving("min"), Budget.hyperband("min")], ids=str)
def test_default_rungs_come_after_a_warm_up_and_let_several_trials_finish(budget):
    def warming(params, share):
        noise = jnp.sin(1e3 * params["x"])
        return jnp.where(share <= 100 / 2000, 2 + noise, telling(params, share))

    results = sweep(
        training(warming, 2000),
        SPACE,
        Sampler.sobol(),
        128,
        goal="min",
        budget=budget,
        progress=False,
    )
    assert results.counts()["completed"] >= 10
    assert found_the_winner(results)
