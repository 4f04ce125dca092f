"""However a stored sweep is stopped, it has saved its work and ends as an undisturbed one does."""

import errno
import itertools
import os
import random
import signal
import sys

import numpy as np
import pytest

from somatize_jax import Sampler, StoreError, Study, Training
from somatize_jax._sweep import job, loop
from tests.sweep.stored import KINDS, run
from tests.sweep.toys import LINE, assert_same, before_each_call, sweep

COUNT = Training(lambda trial: trial.params["x"], lambda x, trial: (x + 1, x), 100)
SIGNALLED = """
import os, sys
from somatize_jax._sweep import job, loop
from tests.sweep.test_interrupts import count
folder, number = sys.argv[1], int(sys.argv[2])
job.CALL_SECONDS, loop.SAVE_SECONDS = 0, float(sys.argv[3])
reach, record = job.Job._reach, job.Job._record
def record_and_linger(self, call):
    record(self, call)
    if call.stop == 90 and number == 9:
        self._context.pause.wait()  # until the clock asks for a save
def reach_or_signal(self, start, repacks):
    if start == 90:
        os.kill(os.getpid(), number)
        self._context.pause.wait()
    return reach(self, start, repacks)
job.Job._reach, job.Job._record = reach_or_signal, record_and_linger
print(count(folder).interrupted)
"""


def count(folder):
    return sweep(COUNT, LINE, Sampler.sobol(), 4, store=folder)


@pytest.mark.parametrize(
    ("number", "seconds", "status"),
    [(signal.SIGINT, 60, 0), (signal.SIGTERM, 60, 143), (signal.SIGKILL, 0.1, -9)],
    ids=["Ctrl-C", "SIGTERM", "clock"],
)
def test_a_sweep_with_no_budget_goes_on_from_the_step_at_which_it_stopped(
    spawn, tmp_path, monkeypatch, number, seconds, status
):
    assert spawn("-c", SIGNALLED, tmp_path, int(number), seconds).wait() == status
    expected, starts = count(None), []
    before_each_call(monkeypatch, lambda width, start, stop: starts.append(start))
    assert_same(count(tmp_path), expected)
    assert starts[0] == 90


def interrupt_at(line):
    """Raise SIGINT as the user's thread reaches so many lines of the library, or never."""
    lines = itertools.count(1)

    def trace(frame, event, _):
        if "somatize_jax" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == line:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)
        return trace

    sys.settrace(trace)
    return lines


@pytest.mark.usefixtures("jax_settings_restored")
@pytest.mark.parametrize("kind", KINDS)
def test_interrupts_at_random_lines_change_nothing(tmp_path, kind):
    expected, rng = run(kind), random.Random(kind)
    try:
        lines = interrupt_at(None)
        run(kind, store=tmp_path / "whole")
        total = next(lines)
        for attempt in range(int(os.environ.get("ROUNDS", 4))):
            folder = tmp_path / str(attempt)
            for _ in range(2):
                interrupt_at(rng.randrange(total))
                try:
                    finished = run(kind, store=folder).trials
                except KeyboardInterrupt:  # before the sweep began, or once it had ended
                    finished = []
                sys.settrace(None)
                assert all(t == expected.trials[t.index] for t in finished if t.state != "pending")
            assert_same(run(kind, store=folder), expected)
            assert list(Study.load(folder).trials) == list(expected.trials)
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("saves", [2, 6])
def test_a_full_disk_loses_no_finished_trial_and_leaves_the_folder_usable(
    tmp_path, monkeypatch, saves
):
    expected, savez, made = run("waves"), np.savez, itertools.count()

    def save_until_full(file, **arrays):
        if next(made) >= saves:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        savez(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_until_full)
        with pytest.raises(StoreError, match="No space left") as raised:
            run("waves", store=tmp_path)
    finished = [trial for trial in raised.value.results.trials if trial.state != "pending"]
    assert finished
    assert all(trial == expected.trials[trial.index] for trial in finished)
    assert_same(run("waves", store=tmp_path), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_saving_after_every_call_changes_nothing(tmp_path, monkeypatch, kind):
    expected = run(kind)
    monkeypatch.setattr(job, "CALL_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    assert_same(run(kind, store=tmp_path, batch_size=4), expected)


def test_an_error_in_the_listener_comes_through_with_the_work_saved(tmp_path, monkeypatch):
    expected, starts = run("halving"), []
    with pytest.raises(ZeroDivisionError):
        run("halving", store=tmp_path, listener=lambda new: 1 / (3 - int(new.step.max())))
    before_each_call(monkeypatch, lambda width, start, stop: starts.append(start))
    assert_same(run("halving", store=tmp_path), expected)
    assert starts[0] == 3
