"""Locks that are missing, that do not exclude, or that a suspended worker holds."""

import errno
import json
import os
import stat

import pytest

from somatize_jax import Sampler, StoreError, Study
from somatize_jax.cli import main
from somatize_jax.study import coordinator, held, trial
from tests.conftest import wait_until
from tests.study.worker import score, study

fcntl = pytest.importorskip("fcntl")

HOLD = """
import fcntl, pathlib, sys, time
locks = [open(path, "a") for path in sys.argv[2:]]
for lock in locks:
    fcntl.lockf(lock, fcntl.LOCK_EX)
pathlib.Path(sys.argv[1]).touch()
time.sleep(600)
"""


@pytest.fixture
def hold(spawn, tmp_path, monkeypatch):
    """Start a process that holds some of the store's locks, as a suspended worker would."""
    for module in (coordinator, held):
        monkeypatch.setattr(module, "LOCK_PATIENCE", 0.05)
    monkeypatch.setattr(trial, "_GRACE", 0.05)

    def start(*names):
        process = spawn("-c", HOLD, tmp_path / "held", *(tmp_path / f"{x}.lock" for x in names))
        wait_until((tmp_path / "held").exists)
        return process

    return start


def test_readers_never_wait_for_a_writer(tmp_path, hold):
    first = study(tmp_path).optimize(score, progress=False)
    hold("journal", "ask")
    assert list(Study.load(tmp_path).trials) == list(study(tmp_path).trials) == list(first.trials)
    assert [main([command, str(tmp_path)]) for command in ("status", "best", "export")] == [0] * 3


@pytest.mark.parametrize("sampler", [Sampler.grid(6), Sampler.tpe("min")], ids=str)
def test_a_worker_says_what_it_waits_for_and_gives_up_at_the_timeout(
    tmp_path, hold, caplog, sampler
):
    search = study(tmp_path, sampler=sampler, n_trials=18)
    holder = hold("journal", "ask")
    assert search.ask(timeout=0.1) is None
    assert len(search.optimize(score, timeout=0.1, progress=False).trials) == 0
    assert "journal.lock, which another worker holds" in caplog.text
    holder.kill()
    assert search.ask().index == 0


def test_a_trial_that_cannot_report_in_time_is_run_again(tmp_path, hold):
    def objective(trial):
        holders.append(hold("journal"))
        trial.report_metric("loss", 1)

    search, holders = study(tmp_path), []
    with pytest.raises(StoreError, match="another worker holds"):
        search.optimize(objective, timeout=1, progress=False)
    holders[0].kill()
    assert search.optimize(score, progress=False).counts() == {"completed": 18}


def test_a_worker_that_stalls_while_it_chooses_a_point_holds_the_others_up_once(tmp_path, hold):
    search = study(tmp_path, sampler=Sampler.tpe("min"), n_trials=3, lease=0.1)
    hold("ask")
    assert search.optimize(score, progress=False).counts() == {"completed": 3}


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_an_error(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    with pytest.raises(StoreError, match="needs a file system with fcntl locks"):
        study(tmp_path)


def test_a_lock_that_does_not_exclude_is_an_error_and_no_line_is_removed(tmp_path, monkeypatch):
    def ask_while_another_machine_writes(*arguments):
        with journal.open("a") as file:
            file.write(theirs)
        return ask(*arguments)

    journal, ask = tmp_path / "journal.jsonl", type(Sampler.random()).ask
    theirs = json.dumps({"do": "queue", "trial": 0, "point": "x=1,c=a"}) + "\n"
    search = study(tmp_path, sampler=Sampler.random())
    before = journal.read_text()
    with monkeypatch.context() as patch:
        patch.setattr(type(Sampler.random()), "ask", ask_while_another_machine_writes)
        with pytest.raises(StoreError, match="locks do not reach"):
            search.ask()
    assert journal.read_text() == before + theirs
    assert search.ask().params == {"x": 1, "c": "a"}


def test_the_folder_is_synced_after_a_file_is_renamed_into_it(tmp_path, monkeypatch):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            synced.append((tmp_path / "study.json").exists())

    synced = []
    monkeypatch.setattr(os, "fsync", sync)
    study(tmp_path)
    assert synced == [True]
