import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from somatize_jax import Pruned, Pruner, Sampler, StudyError, events
from tests.study import worker
from tests.study.searches import run
from tests.study.worker import SPACE, finish, score, study

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module", params=["threads", "processes"])
def executor(request):
    threads = request.param == "threads"
    with ThreadPoolExecutor(2) if threads else ProcessPoolExecutor(2, SPAWN) as pool:
        yield pool


def falling(trial):
    for step in range(3):
        trial.report_metric("loss", score(trial) - step)


def test_an_executor_runs_trials_that_report_and_are_pruned(executor, store):
    search, heard = study(store, pruner=Pruner.median("min", startup=2)), []
    search.subscribe(heard.append)
    run(search, falling, executor=executor)
    assert [t.params for t in search.trials] == list(Sampler.grid(6).ask_many(SPACE, range(18)))
    assert search.counts().keys() == {"completed", "pruned (percentile)"}
    assert search.best_trial.metrics == {"loss": [1, 0, -1]}
    reports = sum(isinstance(event, events.TrialMetric) for event in heard)
    assert reports == sum(len(trial.metrics["loss"]) for trial in search.trials)


def every_ending(trial):
    for fold in range(2):
        for step in range(2):
            trial.report_metric("loss", trial.attempt + fold - step, fold=fold)
    if (trial.index, trial.attempt) == (1, 1):
        sys.exit(2)
    if trial.index == 2:
        raise Pruned("too slow")
    return {"loss": score(trial), "acc": 0.9} if trial.index else None


def test_folds_messages_metrics_and_retries_are_recorded_as_without_an_executor(executor, store):
    here, there = study(), study(store)
    for search, settings in ((here, {}), (there, {"executor": executor})):
        try:
            run(search, every_ending, **settings)
        except SystemExit:
            assert search is here
        assert search.retry_failed() == 1
        run(search, every_ending, **settings)
    assert list(there.trials) == list(here.trials)
    assert there.trials[1].metrics == {"loss": [2.5, 1.5], "acc": [0.9]}


def labels_start_again(trial):
    for step in (0, 1, 0):
        trial.report_metric("loss", 1, step)


def test_a_mistake_that_every_trial_would_make_is_raised(executor, store):
    search = study(store)
    with pytest.raises(StudyError, match="fold="):
        run(search, labels_start_again, executor=executor, workers=1)
    assert search.counts() == {"failed": 1}


def test_an_objective_that_cannot_be_sent_raises_and_fails_no_trial():
    search = study()
    with ProcessPoolExecutor(1, SPAWN) as executor, pytest.raises(Exception, match=r"pickle|local"):
        run(search, lambda trial: 0.0, executor=executor)
    assert search.counts() == {"pending": 1}


def test_a_process_pool_that_breaks_hands_its_trials_back(tmp_path):
    search = study(tmp_path)
    with ProcessPoolExecutor(1, SPAWN) as executor, pytest.raises(StudyError, match="new executor"):
        run(search, worker.dies_once_at_3, executor=executor)
    assert search.counts() == {"completed": 3, "pending": 1}
    assert finish(tmp_path)[3] == (2, 0)


def test_an_executor_that_forks_is_refused_with_the_way_out():
    executor = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    with executor, pytest.raises(StudyError, match="spawn"):
        run(study(), falling, executor=executor)


def test_after_ctrl_c_a_trial_is_not_run_again_until_its_first_attempt_has_stopped(store):
    began, others_ended, order = threading.Event(), threading.Event(), []

    def objective(trial):
        if (trial.index, trial.attempt) == (0, 1):
            began.set()
            others_ended.wait()
        began.wait()
        order.append((trial.index, trial.attempt))
        if trial.index == 17:
            others_ended.set()
        trial.report_metric("loss", trial.attempt)

    def interrupt(event):
        if isinstance(event, events.TrialCompleted):
            raise KeyboardInterrupt

    search = study(store)
    unsubscribe = search.subscribe(interrupt)
    with ThreadPoolExecutor(3) as executor:
        with pytest.raises(KeyboardInterrupt):
            run(search, objective, executor=executor, workers=2)
        unsubscribe()
        run(search, objective, executor=executor, workers=2)
    assert order[-2:] == [(0, 1), (0, 2)]
    assert (search.counts(), search.trials[0].metrics) == ({"completed": 18}, {"loss": [2]})
