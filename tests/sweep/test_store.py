import functools
import pathlib
import shutil
import signal

import chex
import numpy as np
import pytest

from somatize_jax import Sampler, Space, StoreError, Study, StudyError, SweepError
from tests.sweep.stored import run
from tests.sweep.toys import sweep

FIRST = pathlib.Path(__file__).parents[1] / "data/store-v1/sweep"


def assert_same(found, expected):
    assert list(found.trials) == list(expected.trials)
    chex.assert_trees_all_equal(found.best_state, expected.best_state, strict=True)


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


def test_a_mesh_shares_trials_between_devices_and_changes_no_decision(python):
    code = """
import jax
from somatize_jax._sweep.program import Program
from tests.sweep.stored import run
from tests.sweep.toys import sweep
held, step = set(), Program.step
def spy(*given):
    state, metrics = step(*given)
    held.add((len(metrics.addressable_shards), metrics.is_fully_replicated))
    return state, metrics
Program.step = spy
mesh = jax.make_mesh((3, 2), ("a", "b"))
shared, alone = run("halving", mesh=mesh, batch_size=8), run("halving")
walks = [results.best_state["walk"].tolist() for results in (shared, alone)]
print(list(shared.trials) == list(alone.trials), walks[0] == walks[1])
print(sorted(held))
"""
    assert (
        python("-c", code, XLA_FLAGS="--xla_force_host_platform_device_count=6").stdout
        == "True True\n[(1, True), (6, False)]\n"
    )
