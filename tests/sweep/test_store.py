import functools
import pathlib
import shutil
import signal

import numpy as np
import pytest

from somatize_jax import Budget, Sampler, Space, StoreError, Study, StudyError, SweepError
from tests.sweep.stored import run
from tests.sweep.toys import assert_same, before_each_call, sweep

FIRST = pathlib.Path(__file__).parents[1] / "data/store-v1/sweep"


@pytest.mark.parametrize(("kind", "saves"), [("halving", 2), ("halving", 3), ("waves", 8)])
def test_a_killed_sweep_resumes_to_the_same_result_and_is_read_as_a_study(
    spawn, tmp_path, kind, saves
):
    assert spawn("-m", "tests.sweep.stored", tmp_path, kind, saves).wait() == -signal.SIGKILL
    expected = run(kind)
    assert_same(run(kind, store=tmp_path), expected)
    assert_same(run(kind, store=tmp_path), expected)
    loaded = Study.load(tmp_path)
    assert (list(loaded.trials), loaded.best_trial) == (list(expected.trials), expected.best_trial)
    with pytest.raises(StudyError, match="holds a sweep"):
        loaded.ask()


def test_a_sweep_of_format_version_1_resumes_from_its_saved_states(tmp_path):
    assert_same(run("halving", store=shutil.copytree(FIRST, tmp_path / "copy")), run("halving"))
    marked = shutil.copytree(FIRST, tmp_path / "marked")
    with np.load(FIRST / "checkpoint.npz") as saved:
        walks = {name: saved[name] + 100 for name in ("state/0/1", "state/1/1") if name in saved}
        np.savez(marked / "checkpoint.npz", **dict(saved) | walks)
    assert run("halving", store=marked).best_trial.score > 99


@pytest.mark.parametrize(
    "changes",
    [
        {"sampler": Sampler.sobol(1)},
        {"seed": 1},
        {"data": np.float32(0.25)},
        {"folds": np.ones(2)},
        {"n_trials": 29},
        {"aggregate": "median"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_sweep_that_would_mix_scores_is_refused_by_name(tmp_path, changes):
    folder = shutil.copytree(FIRST, tmp_path / "copy")
    with pytest.raises(StoreError, match=f"made with {next(iter(changes))}"):
        run("halving", store=folder, **changes)


def test_a_sweep_that_failed_before_any_score_can_be_mended_and_run_in_its_folder(tmp_path):
    def objective(trial):
        return np.ones(trial.params["n"]).sum() + (1 if trial.params["x"] > 0.5 else 0)

    space = Space().int("n", 1, 2).real("x", 0, 1, step=1)
    attempt = functools.partial(sweep, objective, space, Sampler.grid(), store=tmp_path)
    with pytest.raises(SweepError, match=r"static=\['n'\]\.$"):
        attempt()
    with pytest.raises(SweepError, match=r"static=\['x'\].* give a real a few"):
        attempt(static="n")
    assert attempt(static=["n", "x"]).best_trial.params == {"n": 1, "x": 0}
    with pytest.raises(StoreError, match=r"made with static \['n', 'x'\], not \['n'\]"):
        attempt(static="n")


def test_a_sweep_of_format_version_1_is_told_the_step_that_lets_it_resume(tmp_path):
    folder = shutil.copytree(FIRST, tmp_path / "copy")
    with pytest.raises(StoreError, match="min_steps=1"):
        run("halving", store=folder, budget=Budget.halving("min"))


@pytest.mark.parametrize("kind", ["halving", "waves"])
def test_a_larger_n_trials_adds_trials_and_runs_none_again(tmp_path, kind):
    first, heard = run(kind, store=tmp_path), []
    grown = run(kind, store=tmp_path, n_trials=45, listener=lambda new: heard.extend(new.index))
    assert list(grown.trials)[:30] == list(first.trials)
    assert set(heard) == set(range(30, 45))
    assert grown.best_trial.score <= first.best_trial.score
    assert list(Study.load(tmp_path).trials) == list(grown.trials)
    assert_same(run(kind, store=tmp_path, n_trials=45), grown)
    with pytest.raises(StoreError, match="n_trials 45, not 40"):
        run(kind, store=tmp_path, n_trials=40)


def test_a_finished_sweep_takes_no_step_again_unless_more_states_are_wanted(tmp_path, monkeypatch):
    expected, calls = run("halving", keep=3), []
    run("halving", store=tmp_path)
    before_each_call(monkeypatch, lambda *call: calls.append(call))
    assert_same(run("halving", store=tmp_path), expected)
    assert not calls
    more, third = run("halving", store=tmp_path, keep=3), expected.top(3)[-1]
    assert more.state(third)["walk"].tolist() == expected.state(third)["walk"].tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:1000]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("text"),
        lambda path: np.savez(path, other=1),
        pathlib.Path.unlink,
    ],
    ids=["cut", "empty", "text", "other", "deleted"],
)
def test_a_damaged_checkpoint_is_named_and_the_finished_trials_stay_readable(tmp_path, damage):
    expected = run("halving", store=tmp_path)
    damage(tmp_path / "checkpoint.npz")
    with pytest.raises(StoreError, match=r"checkpoint\.npz"):
        run("halving", store=tmp_path)
    assert list(Study.load(tmp_path).trials) == list(expected.trials)


def test_another_sweep_cannot_adopt_the_scores_of_a_folder_that_lost_its_header(tmp_path):
    run("halving", store=tmp_path)
    (tmp_path / "study.json").unlink()
    with pytest.raises(StoreError, match=r"study\.json"):
        run("halving", store=tmp_path, seed=1)
