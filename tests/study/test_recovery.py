"""Real processes that share a folder, and die in every way."""

import collections
import json
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from somatize_jax import Pruner, Sampler, Study, StudyError, events
from somatize_jax.store import workers
from tests.conftest import wait_until
from tests.study import worker
from tests.study.worker import SPACE, score, study

EVERY_POINT = list(Sampler.grid(6).ask_many(SPACE, range(18)))
SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture
def start(spawn, tmp_path):
    return lambda how: spawn("-m", "tests.study.worker", tmp_path, how)


def finish(folder, **changes):
    """Run what is left, and return the attempt and last step of each trial that was run."""
    seen = {}

    def objective(trial):
        seen[trial.index] = trial.attempt, trial.last_step
        return score(trial)

    study(folder, **{"lease": 1e5} | changes).optimize(objective, progress=False)
    return seen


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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_hands_the_trial_back(start, tmp_path, number):
    process = start("waits")
    wait_until((tmp_path / "trials/3/reached").exists)
    process.send_signal(number)
    assert process.wait() != 0
    assert Study.load(tmp_path).trials[3].state == "pending"
    assert finish(tmp_path)[3] == (2, 0)


def test_from_another_machine_a_trial_is_left_while_its_heart_beats_and_taken_after_a_lease(
    start, tmp_path, monkeypatch
):
    process = start("waits")
    wait_until((tmp_path / "trials/3/reached").exists)
    monkeypatch.setattr(workers, "_machine", lambda: "elsewhere")
    other = study(tmp_path, lease=2).optimize(score, timeout=4, progress=False)
    assert other.counts() == {"completed": 17, "running": 1}
    process.kill()
    other.optimize(score, progress=False)
    assert_each_point_completed_once(tmp_path)


def test_a_worker_that_only_stalled_cannot_record_its_trial_again(start, tmp_path):
    process = start("stalls")
    wait_until((tmp_path / "trials/3/reached").exists)
    assert finish(tmp_path, lease=0.6)[3] == (2, 0)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert_each_point_completed_once(tmp_path)


def test_a_trial_that_always_kills_its_worker_ends_as_failed(start, tmp_path):
    assert [start("poisoned").wait() for _ in range(4)] == [-signal.SIGKILL] * 3 + [0]
    assert Study.load(tmp_path).counts() == {"completed": 17, "failed": 1}
    assert "died 3 times" in Study.load(tmp_path).trials[3].error


def test_a_broken_worker_raises_and_leaves_the_rest_to_the_others(start, tmp_path):
    broken = start("broken")
    wait_until(lambda: (tmp_path / "workers").exists())
    others = [start("fine") for _ in range(3)]
    assert [process.wait() for process in (broken, *others)] == [1, 0, 0, 0]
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


def falling(trial):
    for step in range(3):
        trial.report_metric("loss", score(trial) - step)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    "pool",
    [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, SPAWN)],
    ids=["threads", "processes"],
)
def test_an_executor_runs_trials_that_report_and_are_pruned(tmp_path, pool, stored):
    search, heard = study(tmp_path if stored else None, pruner=Pruner.median("min", startup=2)), []
    search.subscribe(heard.append)
    with pool(2) as executor:
        search.optimize(falling, executor=executor, progress=False)
    assert [trial.params for trial in search.trials] == EVERY_POINT
    assert search.counts().keys() == {"completed", "pruned (percentile)"}
    assert search.best_trial.metrics == {"loss": [1, 0, -1]}
    reports = sum(isinstance(event, events.TrialMetric) for event in heard)
    assert reports == sum(len(trial.metrics["loss"]) for trial in search.trials)


def test_a_process_pool_that_breaks_hands_its_trials_back(tmp_path):
    search = study(tmp_path)
    with ProcessPoolExecutor(1, SPAWN) as executor, pytest.raises(StudyError, match="new executor"):
        search.optimize(worker.dies_once_at_3, executor=executor, progress=False)
    assert search.counts() == {"completed": 3, "pending": 1}
    assert finish(tmp_path)[3] == (2, 0)


def test_an_objective_that_cannot_be_sent_raises_and_fails_no_trial():
    search = study()
    with ProcessPoolExecutor(1, SPAWN) as executor, pytest.raises(Exception, match=r"pickle|local"):
        search.optimize(lambda trial: 0.0, executor=executor, progress=False)
    assert search.counts() == {"pending": 1}
