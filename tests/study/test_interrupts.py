"""Ctrl-C, exits, and trials that nothing will see to, within one process."""

import asyncio
import contextlib
import gc
import random
import signal
import sys
import threading

import jax
import pytest

from somatize_jax import Pruner, Study, StudyError
from tests.sampler.searching import bowl
from tests.study.searches import run, send, study


@pytest.fixture(autouse=True)
def default_handlers():
    """As in a terminal, whatever started the tests, and whatever trials others left untold."""
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in defaults.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def objective(trial):
    send(trial, [bowl(trial.params) + 1, bowl(trial.params)])


def with_loop(search):
    while trial := search.ask():
        with trial:
            objective(trial)


def tell_loop(search):
    while trial := search.ask():
        search.tell(trial, bowl(trial.params))


@contextlib.contextmanager
def timer_that_sends_ctrl_c():
    """A timer's signal comes at any moment at which a terminal's can, and is far more punctual."""

    def ring(_, frame):
        signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    before = signal.signal(signal.SIGALRM, ring)
    try:
        yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


# Ctrl-C can come while Python finalises an object, or before a file that is open has a name.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "loop",
    [lambda search: run(search, objective), with_loop, tell_loop],
    ids=["optimize", "with", "tell"],
)
def test_whenever_ctrl_c_comes_no_trial_stays_running_and_the_record_is_the_same(loop, store):
    settings = {"n_trials": 100 if store else 400, "pruner": Pruner.median("min")}
    whole, search, rng = study(**settings), study(store=store, **settings), random.Random(0)
    loop(whole)
    interrupts, longest, ended = 0, 5e-4, 0
    with timer_that_sends_ctrl_c() as send_after:
        while True:
            try:
                send_after(rng.uniform(1e-5, longest))
                loop(search)
                send_after(0)
                break
            except KeyboardInterrupt:
                interrupts += 1
            assert "running" not in search.counts()
            # On a slow machine the trials need longer to get anywhere.
            longest *= 1.1 if len(search.trials) == ended else 0.8
            ended = len(search.trials)
    gc.collect()  # so that what was cut short is finalised in this test
    assert interrupts > 0
    assert jax.config.jax_default_device is None
    assert list((Study.load(store) if store else search).trials) == list(whole.trials)


def test_ctrl_c_between_ask_and_with_hands_the_trial_back(store):
    search = study(store=store)
    search.ask()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert (Study.load(store) if store else search).counts() == {"pending": 1}
    assert search.ask().index == 0


def test_a_trial_can_go_on_after_a_ctrl_c_that_was_caught(store):
    search = study(store=store)
    trial = search.ask()
    send(trial, [3])
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert search.counts() == {"pending": 1}
    send(trial, [2])
    search.tell(trial)
    assert search.best_trial.metrics == {"score": [3, 2]}


def test_an_exit_from_a_signal_handler_of_ones_own_never_fails_the_trial(store):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    search = study(store=store)
    for _ in range(4):
        with pytest.raises(SystemExit):
            run(search, lambda trial: signal.raise_signal(signal.SIGTERM))
    assert search.counts() == {"pending": 1}


def test_text_as_the_error_fails_the_trial(store):
    search = study(store=store)
    search.tell(search.ask(), error="OOM")
    assert (search.trials[0].state, search.trials[0].error) == ("failed", "OOM")


@pytest.mark.parametrize(
    ("error", "runs"),
    [
        (SystemExit(2), 1),
        (SystemExit("no data"), 1),
        (SystemExit(0), 3),
        (SystemExit(137), 3),
        (asyncio.CancelledError(), 3),
    ],
    ids=repr,
)
def test_a_trial_that_always_leaves_the_program_is_not_queued_for_ever(error, runs):
    def leave(trial):
        raise error

    search = study(1)
    for _ in range(runs):
        with pytest.raises(type(error)):
            run(search, leave)
    assert search.counts() == {"failed": 1}


@pytest.mark.parametrize("first", ["dropped", "kept", "on a thread that ended"])
def test_a_second_study_takes_over_a_trial_that_was_asked_for_and_never_told(tmp_path, first):
    kept = [study(store=tmp_path)]
    if first == "on a thread that ended":
        thread = threading.Thread(target=kept[0].ask)
        thread.start()
        thread.join()
    else:
        kept[0].ask()
    if first == "dropped":
        kept.clear()
    assert run(study(store=tmp_path, lease=1e5), timeout=20).counts() == {"completed": 5}


def test_a_second_study_says_why_it_cannot_wait_for_the_trial_that_it_runs_in(tmp_path):
    with study(1, store=tmp_path).ask() as trial:
        with pytest.raises(StudyError, match="another Study on this thread"):
            study(1, store=tmp_path).ask()
        send(trial, [1])
    assert Study.load(tmp_path).counts() == {"completed": 1}
