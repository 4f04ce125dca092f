"""Notes, stopping, discarding, and points that are given in part."""

import copy
import dataclasses
import json
import math
import multiprocessing
import pathlib
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from somatize_jax import Budget, Pruned, Pruner, Sampler, Space, SpaceError, Study, StudyError
from somatize_jax.cli import main
from tests.sampler.searching import PLANE
from tests.study import worker
from tests.study.searches import report, run, study


def test_notes_seed_and_dir_stay_with_a_trial_however_it_ends(store):
    search, seen = study(3, store=store, seed=5), []

    def objective(trial):
        seen.append((trial.seed, trial.dir))
        trial.note(self="a", best=np.int64(7), curve=np.ones(2), where=pathlib.Path("b"))
        trial.note(self={"loss": math.nan})
        return [1.0, 2.0][trial.index]

    run(search, objective)
    search.add({"x": 0, "y": 0}, 3.0, notes={"by": "hand"})
    notes = {"self": {"loss": "nan"}, "best": 7, "curve": [1, 1], "where": "b"}
    for each in (search, Study.load(store, seed=6)) if store else (search,):
        assert [(trial.seed, trial.dir) for trial in each.trials[:3]] == seen
        assert [trial.notes for trial in each.trials] == [notes] * 3 + [{"by": "hand"}]
        frame = each.trials_dataframe()
        assert frame["notes.best"].sum() == 21
        assert (frame.loc[1, "seed"], frame.loc[1, "dir"]) == (seen[1][0], str(seen[1][1]))
    search.best_trial.notes["curve"].clear()
    assert search.best_trial.notes == notes
    assert (search.trials[2].state, search.trials[3].seed) == ("failed", None)


def test_a_copy_of_a_trial_is_the_same_trial():
    best = run(study(1)).best_trial
    copied = copy.deepcopy(best)
    assert (str(copied.params), copied.seed, copied.dir) == (str(best.params), best.seed, best.dir)
    assert json.loads(json.dumps(dataclasses.asdict(best)))["params"] == best.params


@pytest.mark.parametrize(
    ("value", "message"),
    [({1}, "no JSON value"), ("a" * 2**20, "trial.dir")],
    ids=["a set", "too long"],
)
def test_a_note_that_json_cannot_hold_is_refused_by_name(value, message):
    with pytest.raises(StudyError, match=f"'odd'.*{message}"):
        study().ask().note(odd=value)


def test_notes_come_back_from_another_process_and_reach_the_command_line(tmp_path, capsys):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for store in (None, tmp_path):
            search = run(study(2, store=store), worker.notes_its_seed, executor=executor)
            assert [trial.notes["seed"] for trial in search.trials] == [
                t.seed for t in search.trials
            ]
    for command in ("best", "status", "export"):
        main([command, str(tmp_path)])
        assert "=1+1" in capsys.readouterr().out
    main(["export", str(tmp_path)])
    assert ",'=1+1" in capsys.readouterr().out


def test_stop_holds_for_every_worker_until_a_new_run(tmp_path):
    first, second = study(9, store=tmp_path), study(9, store=tmp_path)
    running = second.ask()
    run(first, lambda trial: first.stop() or 1.0)
    assert (second.ask(), first.ask()) == (None, None)
    second.tell(running, 0.5)
    assert first.counts() == {"completed": 2}
    later = study(9, store=tmp_path)
    later.tell(later.ask(), 2.0)
    assert main(["stop", str(tmp_path)]) == 0
    assert later.ask() is None
    assert run(first).counts() == {"completed": 9}


def test_a_target_or_patience_ends_a_study_that_has_no_other_end(store):
    scores = [5, 4, 4, 6, 3, 3, 9, 9, 1, 0.5]
    search = study(None, store=store)
    for options, trials in [({"patience": 3}, 8), ({"patience": 3}, 8), ({"target": 1}, 9)]:
        assert len(run(search, lambda trial: scores[trial.index], **options).trials) == trials
    rising = study(None, objectives="max")
    assert len(run(rising, lambda trial: trial.index, target=2.5).trials) == 4


def test_patience_follows_the_front_and_starts_again_when_the_space_changes(tmp_path):
    scores = [(1, 5), (5, 1), (6, 6), (3, 3), (3, 3), (4, 4), (7, 7), (7, 7)]
    settings = {"objectives": ["min", "min"], "store": tmp_path}
    search = run(study(None, **settings), lambda trial: scores[trial.index], patience=2)
    assert len(search.trials) == 6
    frozen = study(None, freeze={"x": 0}, **settings)
    assert len(run(frozen, lambda trial: scores[trial.index], patience=2).trials) == 8
    with pytest.raises(StudyError, match="several objectives"):
        run(search, target=1)


@pytest.mark.parametrize(
    "ending",
    [
        {"pruner": Pruner.median("min", startup=1)},
        {"budget": Budget.halving("min", min_steps=1)},
    ],
    ids=["median", "halving"],
)
def test_no_ranking_or_pruner_sees_a_discarded_trial(store, ending):
    search = study(9, store=store, steps=3, **ending)
    report(search, [0, 0, 0])
    assert report(search, [2, 2, 2]).state == "pruned"
    search.discard(search.best_trial, "leaked labels")
    assert report(search, [1, 1, 1]) == search.best_trial
    kept = (Study.load(store) if store else search).trials[0]
    assert (kept.state, kept.score, kept.reason.message) == ("discarded", 0, "leaked labels")
    assert search.trials_dataframe().loc[0, "reason"] == "leaked labels"


def test_no_sampler_sees_a_discarded_trial():
    with_it, without = (study(99, sampler=Sampler.tpe("min")) for _ in range(2))
    with_it.add({"x": 1, "y": 0}, -100.0)
    for search in (with_it, without):
        for point in Sampler.sobol().ask_many(PLANE, range(12)):
            search.add(point, point["x"])
        search.tell(search.ask(), error="to move on")
    with_it.discard(0, "a mistake")
    with_it.discard(13, "it followed from the mistake")
    without.discard(12, "to match")
    assert with_it.ask().params == without.ask().params


def test_a_running_trial_that_is_discarded_ends_at_its_next_report(tmp_path):
    search = study(1, store=tmp_path)
    trial = search.ask()
    assert main(["discard", str(tmp_path), "0", "the wrong data"]) == 0
    with pytest.raises(Pruned):
        trial.report_metric("score", 1.0)
    search.tell(trial, 1.0)
    assert (search.counts(), search.ask()) == ({"discarded": 1}, None)
    with pytest.raises(StudyError, match="no trial 1"):
        search.discard(1, "why")


@pytest.mark.parametrize("sampler", [Sampler.sobol(), Sampler.grid()], ids=str)
def test_enqueue_takes_defaults_and_lets_the_sampler_fill_in_the_rest(tmp_path, sampler):
    space = Space().int("a", 0, 99).int("b", 0, 99).int("c", 0, 9, default=7).choice("o", [1, 2])
    space = space.real("m", 0, 1, when={"o": 2}).where("a > b")
    for _ in range(2):  # as when the script is run again
        search = Study(space, objectives="min", sampler=sampler, store=tmp_path)
        for values in ({"a": 3}, {"m": 0.5}, {"a": 3}):
            search.enqueue(values)
    first, second, third = (trial.params for trial in search.trials)
    assert (first["a"], third["a"], second["m"], second["o"]) == (3, 3, 0.5, 2)
    assert all(point["c"] == 7 and point["a"] > point["b"] for point in (first, second, third))
    for values, message in [({"z": 1}, "no knob 'z'"), ({"o": 1, "m": 0}, "exists only when")]:
        with pytest.raises(SpaceError, match=message):
            search.enqueue(values)
