"""A study whose space is edited between runs."""

import io
import json

import pandas as pd
import pytest

from somatize_jax import Budget, Sampler, Space, StoreError, Study, to_optuna
from somatize_jax.cli import main
from tests.sampler.searching import PLANE
from tests.study.searches import report, run

OLD = Space().int("x", 0, 3).choice("opt", ["adam", "sgd"]).choice("gone", [1, 2])
NEW = Space().choice("opt", ["lion", "adam"]).real("x", 2, 9).real("drop", 0, 1, default=0.25)


def on(space, store, n_trials=None, **settings):
    settings = {"sampler": Sampler.sobol(), "store": store} | settings
    return Study(space, objectives="min", n_trials=n_trials, **settings)


def x_of(trial):
    return trial.params["x"]


class Spy:
    def ask(self, space, trial, finished):
        self.finished = finished
        return Sampler.random().ask(space, trial)


def test_old_trials_keep_their_own_params_and_can_be_the_best(tmp_path, capsys):
    before = list(run(on(OLD, tmp_path, 8), x_of).trials)
    after = run(on(NEW, tmp_path, 12), x_of)
    assert list(after.trials)[:8] == before
    assert after.best_trial.params["x"] == 0
    assert all(trial.params == NEW.point(trial.params) for trial in after.trials[8:])

    loaded = Study.load(tmp_path)
    assert (loaded.space, list(loaded.trials)) == (NEW, list(after.trials))
    assert list(on(OLD, tmp_path).trials) == list(after.trials)
    assert [trial.params for trial in to_optuna(loaded).trials] == [t.params for t in after.trials]
    main(["export", str(tmp_path)])
    for frame in (loaded.trials_dataframe(), pd.read_csv(io.StringIO(capsys.readouterr().out))):
        rows = frame.filter(like="params.").rename(columns=lambda name: name[7:]).iterrows()
        assert [dict(row.dropna()) for _, row in rows] == [t.params for t in after.trials]
    assert min(loaded.plot_slice(["x"]).data[0].x) == 0


def test_a_sampler_takes_the_default_that_a_new_knob_came_with_as_its_old_value(tmp_path):
    run(on(PLANE, tmp_path, 3))
    run(on(PLANE.real("z", 0, 1, default=0.25), tmp_path, 4))
    spy = Spy()
    search = run(on(PLANE.real("z", 0, 1, default=0.75), tmp_path, 5, sampler=spy))
    assert [point["z"] for point, _ in spy.finished[:3]] == [0.25] * 3
    assert [score for _, score in spy.finished] == [trial.score for trial in search.trials[:4]]


def test_a_new_knob_with_no_default_is_refused_by_name_unless_no_old_trial_would_have_it(tmp_path):
    run(on(OLD, tmp_path, 4), x_of)
    files = {path: path.read_bytes() for path in tmp_path.glob("*.json*")}
    with pytest.raises(StoreError, match="'decay' is new, and 4 trials ran without it"):
        on(OLD.real("decay", 0, 1), tmp_path)
    assert files == {path: path.read_bytes() for path in files}
    lion = Space().int("x", 0, 3).choice("opt", ["adam", "sgd", "lion"])
    assert (
        len(run(on(lion.real("beta", 0, 1, when={"opt": "lion"}), tmp_path, 9), x_of).trials) == 9
    )


def test_after_a_range_is_widened_the_search_goes_on_from_what_it_knows(tmp_path):
    narrow = Space().real("x", 0, 0.2).real("y", 0, 1)
    run(on(narrow, tmp_path, 20, sampler=None))
    assert run(on(PLANE, tmp_path, 26, sampler=None)).best_trial.score < 1e-3


def test_trials_outside_a_narrowed_space_still_guide_the_search_and_leave_their_points_untried(
    tmp_path,
):
    run(on(PLANE, tmp_path, 40))
    frozen = on(PLANE, tmp_path, 44, sampler=None, freeze={"x": 0.5})
    assert all(abs(trial.params["y"] - 0.8) < 0.25 for trial in run(frozen).trials[40:])
    levels = Space().int("x", 0, 9)
    run(on(levels, tmp_path / "ints", sampler=Sampler.grid(2)), x_of)
    narrowed = on(Space().int("x", 1, 3), tmp_path / "ints", 5, sampler=Sampler.tpe("min"))
    assert sorted(map(x_of, run(narrowed, x_of).trials)) == [0, 1, 2, 3, 9]


def test_a_widened_grid_runs_only_its_new_points(tmp_path):
    run(on(Space().int("x", 0, 2), tmp_path, sampler=Sampler.grid(9)), x_of)
    wider = on(Space().int("x", -2, 5).where("x != 4"), tmp_path, sampler=Sampler.grid(9))
    assert list(map(x_of, run(wider, x_of).trials)) == [0, 1, 2, -2, -1, 3, 5]
    assert Study.load(tmp_path).space == wider.space


def test_workers_on_the_old_and_the_new_space_overlap(tmp_path):
    old = on(OLD, tmp_path, 9, sampler=Sampler.tpe("min"))
    first = old.ask()
    new = on(NEW, tmp_path, 9, sampler=Sampler.tpe("min"))
    new.enqueue({"opt": "lion", "x": 5})
    for _ in range(3):
        theirs, ours = old.ask(), new.ask()
        assert (set(theirs.params), set(ours.params)) == (set(OLD.names()), set(NEW.names()))
        old.tell(theirs, 1.0), new.tell(ours, 2.0)
    old.tell(first, 0.0)
    assert new.best_trial.params == first.params
    assert list(old.trials) == list(new.trials) == list(Study.load(tmp_path).trials)
    assert Study.load(tmp_path).space == NEW


def test_an_unfinished_trial_moves_into_the_new_space_or_is_discarded(tmp_path):
    old = on(OLD, tmp_path)
    old.enqueue({"x": 0, "opt": "adam", "gone": 1})
    old.enqueue({"x": 3, "opt": "adam", "gone": 1})
    run(on(NEW, tmp_path, 2), lambda trial: trial.params["drop"])
    outside, moved = Study.load(tmp_path).trials
    assert (outside.state, moved.score) == ("discarded", 0.25)
    assert "no longer in it" in str(outside.reason)
    assert moved.params == {"opt": "adam", "x": 3, "drop": 0.25}


def test_the_budget_may_change(tmp_path):
    report(on(PLANE, tmp_path, steps=3), [1, 1, 1])
    budget = Budget.halving("min", min_steps=1)
    assert report(on(PLANE, tmp_path, steps=3, budget=budget), [2, 2, 2]).state == "pruned"
    assert report(Study.load(tmp_path), [3, 3, 3]).state == "pruned"
    assert json.loads((tmp_path / "study.json").read_text())["budget"] is None


def test_a_script_that_is_run_again_with_a_new_knob_adds_and_enqueues_nothing_twice(tmp_path):
    for space in (PLANE, PLANE.real("z", 0, 1, default=0), PLANE.real("z", 0, 1, default=1)):
        search = on(space, tmp_path)
        search.add({"x": 0, "y": 0}, 1.0)
        search.enqueue({"x": 1, "y": 1})
        search.enqueue({"x": 0.5})
    assert search.counts() == {"pending": 2, "completed": 1}
