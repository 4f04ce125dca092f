"""Real processes that share a folder, and die in every way."""

import collections
import json
import re
import signal

import pytest

from somatize_jax import Sampler, Study
from somatize_jax.cli import main
from somatize_jax.store import workers
from tests.conftest import wait_until
from tests.study.worker import SPACE, finish, score, study

EVERY_POINT = list(Sampler.grid(6).ask_many(SPACE, range(18)))


@pytest.fixture
def start(spawn, tmp_path):
    return lambda how: spawn("-m", "tests.study.worker", tmp_path, how)


def assert_each_point_completed_once(folder):
    trials = Study.load(folder).trials
    assert [(t.params, t.state, t.score) for t in trials] == [
        (point, "completed", score(trial)) for point, trial in zip(EVERY_POINT, trials, strict=True)
    ]
    entries = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    ends = collections.Counter(e["trial"] for e in entries if e.get("state") == "completed")
    assert set(ends.values()) == {1}


@pytest.mark.parametrize("how", ["killed", "torn", "forks"])
def test_a_killed_workers_trial_is_run_again_at_once_with_its_point_and_reports(
    start, tmp_path, how
):
    assert start(how).wait() == -signal.SIGKILL
    assert [trial.state for trial in Study.load(tmp_path).trials] == ["completed"] * 3 + ["running"]
    assert finish(tmp_path) == {3: (2, 0)} | dict.fromkeys(range(4, 18), (1, None))
    assert_each_point_completed_once(tmp_path)


@pytest.mark.parametrize(
    ("number", "how"), [(signal.SIGTERM, "waits"), (signal.SIGINT, "asks and waits")]
)
def test_a_signal_that_ends_the_process_hands_the_trial_back(start, tmp_path, number, how):
    process = start(how)
    wait_until((tmp_path / "trials/3/reached").exists)
    process.send_signal(number)
    assert process.wait() != 0
    assert Study.load(tmp_path).trials[3].state == "pending"
    assert finish(tmp_path)[3] == (2, 0)


def test_a_trial_that_holds_the_gil_is_left_to_its_worker_until_that_is_killed(
    start, tmp_path, monkeypatch, capsys, caplog
):
    process = start("holds the GIL")
    wait_until((tmp_path / "trials/3/reached").exists)
    here = study(tmp_path, lease=0.01).optimize(score, timeout=1, progress=False)
    monkeypatch.setattr(workers, "_machine", lambda: "elsewhere")
    elsewhere = study(tmp_path, lease=2).optimize(score, timeout=4, progress=False)
    assert here.counts() == {"completed": 17, "running": 1}
    assert re.search(rf"stopped waiting.*trial 3 \(worker \w+-{process.pid}-", caplog.text)
    process.kill()
    process.wait()
    monkeypatch.undo()
    main(["status", str(tmp_path)])
    assert "18 trials: 17 completed, 1 lost" in capsys.readouterr().out
    monkeypatch.setattr(workers, "_machine", lambda: "elsewhere")
    elsewhere.optimize(score, progress=False)
    assert_each_point_completed_once(tmp_path)


def test_a_worker_that_only_stalled_cannot_record_its_trial_again(start, tmp_path):
    process = start("stalls")
    wait_until((tmp_path / "trials/3/reached").exists)
    assert finish(tmp_path, lease=0.6)[3] == (2, 0)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert_each_point_completed_once(tmp_path)


def test_a_trial_that_always_kills_its_worker_ends_as_failed(start, tmp_path):
    assert [start("poisoned").wait() for _ in range(3)] == [-signal.SIGKILL] * 3
    finish(tmp_path)
    assert Study.load(tmp_path).counts() == {"completed": 17, "failed": 1}
    assert "died 3 times" in Study.load(tmp_path).trials[3].error


def test_a_broken_worker_raises_and_leaves_the_rest_to_the_others(start, tmp_path):
    broken = start("broken")
    wait_until(lambda: (tmp_path / "workers").exists())
    others = [start("fine") for _ in range(2)]
    assert [process.wait() for process in (broken, *others)] == [1, 0, 0]
    loaded = Study.load(tmp_path)
    assert loaded.counts() == {"completed": 13, "failed": 5}
    assert "fell off the bus" in loaded.trials[0].error
    assert loaded.retry_failed() == 5
    loaded.optimize(score, progress=False)
    assert_each_point_completed_once(tmp_path)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(start, tmp_path):
    assert start("full").wait() == 28
    assert Study.load(tmp_path).counts() == {"completed": 3, "running": 1}
    finish(tmp_path)
    assert_each_point_completed_once(tmp_path)
