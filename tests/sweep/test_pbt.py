"""Population-based training."""

import functools
import signal

import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import Budget, BudgetError, Sampler, Space, Study, SweepError, Training
from somatize_jax._sweep import device
from tests import reference
from tests.sweep.stored import run
from tests.sweep.toys import LINE, assert_same, sweep

PBT = Budget.pbt("min", every=2)
TOTAL = Training(lambda trial: 0.0, lambda x, trial: (x + trial.params["x"],) * 2, 12)
population = functools.partial(sweep, TOTAL, LINE, Sampler.sobol(), 16, budget=PBT, keep=16)


def test_the_worst_share_copy_one_of_the_best_and_move_its_knobs():
    results = population(budget=Budget.pbt("min", every=6))
    starts = np.array([trial.params["x"] for trial in population(budget=None).trials])
    for trial, rank in zip(results.trials, starts.argsort().argsort(), strict=True):
        (_, first), *later = trial.schedule
        if rank < 12:
            assert (first["x"], later) == (starts[trial.index], [])
        else:
            ((report, point),) = later
            assert first["x"] in np.sort(starts)[:4]
            assert (report, point) == (6, trial.params)
            assert point["x"] != first["x"]
    assert results.counts() == {"completed": 16}


def test_who_is_copied_and_how_far_a_knob_moves_follow_the_portable_rule():
    space = Space().real("x", 0, 16)
    points = [{"x": x} for x in range(16)]
    results = sweep(TOTAL, space, points, budget=Budget.pbt("min", every=6), seed=7)
    for trial in results.trials[12:]:
        stream = functools.reduce(reference.word, (4, 6, trial.index), 7)
        choice, move = ((reference.word(stream, j) >> 11) / 2**53 for j in range(2))
        parent = int(choice * 4)
        expected = [parent, max(parent + 16 * 0.15 * (2 * move - 1), 0)]
        assert [point["x"] for _, point in trial.schedule] == pytest.approx(expected, abs=1e-12)


def test_a_schedule_explains_the_state_and_a_replay_follows_it():
    results = population()
    assert max(len(trial.schedule) for trial in results.trials) > 2
    for trial in results.trials:
        reports, points = zip(*trial.schedule, strict=True)
        total = np.diff([*reports, 12]) @ [point["x"] for point in points]
        assert trial.score == results.state(trial) == pytest.approx(total, rel=1e-5)
        assert results.replay(trial)[0] == results.state(trial)


def test_it_beats_every_fixed_setting_where_the_best_one_drifts():
    def step(total, trial):
        return (total + abs(trial.params["x"] - trial.step / 60),) * 2

    search = functools.partial(sweep, Training(lambda trial: 0.0, step, 60), LINE, Sampler.sobol())
    assert search(32, budget=PBT).best_trial.score < search(32).best_trial.score / 2


def test_a_static_knob_stays_and_a_trial_that_diverged_is_revived_but_never_copied():
    def step(x, trial):
        x = x + jnp.where(trial.params["x"] > 0.9, jnp.nan, trial.params["x"])
        return x, x.sum()

    training = Training(lambda trial: jnp.zeros(trial.params["n"]), step, 12)
    space = Space().real("x", 0, 1).int("n", 1, 2)
    results = sweep(training, space, Sampler.sobol(), 32, budget=PBT, static="n")
    assert results.counts() == {"completed": 32}
    assert sum(trial.params["n"] == 1 for trial in results.trials) == 16
    assert all(len({point["n"] for _, point in t.schedule}) == 1 for t in results.trials)


@pytest.mark.parametrize("room", [2**29, 64])
def test_neither_chunk_size_nor_memory_changes_the_result(room, monkeypatch):
    expected = run("pbt")
    monkeypatch.setattr(device.Device, "room", room)
    assert_same(run("pbt", batch_size=4), expected)
    assert list(run("pbt", seed=1).trials) != list(expected.trials)


@pytest.mark.parametrize("saves", [1, 3])
def test_it_resumes_after_a_kill_to_the_same_result(spawn, tmp_path, saves):
    assert spawn("-m", "tests.sweep.stored", tmp_path, "pbt", saves).wait() == -signal.SIGKILL
    expected = run("pbt")
    for results in (run("pbt", store=tmp_path), run("pbt", store=tmp_path)):
        assert_same(results, expected)
        assert [t.schedule for t in results.trials] == [t.schedule for t in expected.trials]
    assert Study.load(tmp_path).best_trial.schedule == expected.best_trial.schedule


def test_what_it_cannot_honour_is_refused():
    with pytest.raises(BudgetError, match="only 12 reports"):
        population(budget=Budget.pbt("min", every=12))
    with pytest.raises(SweepError, match='score="last"'):
        population(score="best")
    with pytest.raises(BudgetError, match="only sweep"):
        Study(LINE, Sampler.sobol(), objectives="min", budget=PBT, steps=12)
