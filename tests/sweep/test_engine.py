"""What a sweep asks of its device: compilations, calls and reads. Every device runs this code."""

import functools
import threading

import jax
import jax.numpy as jnp
import pytest

from somatize_jax import Budget, Pruner, Sampler, Training
from somatize_jax._sweep import device, job
from tests.sweep.toys import (
    LINE,
    around_each_call,
    before_each_call,
    decisions,
    noisy_curves,
    scripted,
    sweep,
)

RULES = [
    {"budget": Budget.halving("min", min_steps=1), "score": "mean"},
    {"budget": Budget.hyperband("min", min_steps=1), "score": "best"},
    {"pruner": Pruner.median("min"), "stop": Pruner.patience(2, "min")},
]
every = pytest.mark.parametrize("rules", RULES, ids="+".join)
on_each_route = pytest.mark.parametrize("is_cpu", [True, False], ids=["cpu", "accelerator"])


@pytest.fixture
def calls(monkeypatch):
    """Each call's width, start and stop. The clock splits none, however slow the machine."""
    made = []
    monkeypatch.setattr(job, "CALL_SECONDS", 1e9)
    before_each_call(monkeypatch, lambda *call: made.append(call))
    return made


def search(rules, seed=1, **settings):
    training = scripted(noisy_curves(seed, 150))
    return sweep(training, LINE, Sampler.random(), 150, **rules, **settings)


@every
def test_sizes_for_an_accelerator_change_no_decision(rules, monkeypatch):
    expected = decisions(search(rules))
    monkeypatch.setattr(device.Device, "is_cpu", False)
    assert decisions(search(rules)) == expected


@every
@on_each_route
def test_the_model_is_compiled_once_whoever_survives(rules, is_cpu, monkeypatch, compilations):
    monkeypatch.setattr(device.Device, "is_cpu", is_cpu)
    search(rules, seed=2 + is_cpu)  # which compiles the decisions
    with compilations() as compiled:
        search(rules, seed=4 + is_cpu + 2 * RULES.index(rules))
    assert len(compiled) == 1


def test_a_first_sweep_compiles_at_most_three_programs_beside_each_group(python):
    code = """
import jax
from somatize_jax import Budget, Sampler, Training
from somatize_jax._jax import runtime
from tests.conftest import _COMPILED
from tests.sweep.toys import LINE, sweep
step = lambda x, trial: (x + len(trial.params["c"]), x)
training = Training(lambda trial: trial.params["x"], step, 27)
space, budget = LINE.choice("c", ["a", "bb"]), Budget.halving("min", min_steps=1)
runtime.compiler_options("small")  # which XLA answers by refusing to compile
_COMPILED.clear()
sweep(training, space, Sampler.sobol(), 243, budget=budget)
print(len(_COMPILED))
"""
    assert 2 <= int(python("-c", code).stdout) <= 2 + 3


@on_each_route
def test_a_chunk_takes_one_call_and_one_read_for_each_rung(is_cpu, monkeypatch, calls):
    monkeypatch.setattr(device.Device, "is_cpu", is_cpu)
    reads, get = [], device.Device.get
    monkeypatch.setattr(device.Device, "get", lambda *given: reads.append(1) or get(*given))
    monkeypatch.setattr(device.Device, "threads", 1)
    training = Training(lambda trial: 0.0, lambda x, trial: (x + 1, trial.params["x"]), 9000)
    budget = Budget.halving("min", min_steps=1000)
    sweep(training, LINE, Sampler.sobol(), 18, budget=budget, batch_size=6, keep=0)
    assert calls == [(6, 0, 1000)] * 3 + [(6, 1000, 3000), (6, 3000, 9000)]
    assert len(reads) == len(calls)


def test_a_pruner_that_needs_no_other_trial_costs_no_more_calls(calls):
    training = Training(lambda trial: 0.0, lambda x, trial: (x + 1, abs(x - 30 * trial.index)), 500)
    stop = Pruner.patience(5, "min")
    results = sweep(training, LINE, Sampler.sobol(), 8, stop=stop, batch_size=8, keep=0)
    assert [len(trial.metrics["score"]) for trial in results.trials] == list(range(6, 246, 30))
    assert len(calls) == 1


@every
def test_states_stay_on_the_device_and_are_donated(rules, monkeypatch):
    pools = []

    def watch(call, pool, *rest):
        pools.extend(pool)
        return call(pool, *rest)

    around_each_call(monkeypatch, watch)
    search(rules, batch_size=8)
    assert pools
    assert all(isinstance(array, jax.Array) and array.is_deleted() for array in pools)


def test_thin_chunks_for_the_last_trials_change_no_decision(monkeypatch, calls):
    table, threads = jnp.asarray(noisy_curves(3, 200, 30)), set()

    def step(state, trial):
        threads.add(threading.current_thread())
        return jnp.sin(state) + 1, table[trial.index, trial.step]

    training = Training(lambda trial: jnp.zeros(2**18), step, 30)
    run = functools.partial(sweep, training, LINE, Sampler.random(), 200, **RULES[2])
    monkeypatch.setattr(device.Device, "is_cpu", True)
    expected = decisions(run(batch_size=1))
    calls.clear()
    assert decisions(run()) == expected
    assert len({width for width, *_ in calls}) == 2
    assert threads == {threading.current_thread()}  # users' functions are traced where called


def test_a_program_is_reused_only_where_it_computes_the_same():
    def best(objective, **settings):
        return sweep(objective, LINE, Sampler.sobol(), 2, **settings).trials[0].score

    def noise(trial):
        return jax.random.uniform(trial.key, (4,))[3]

    def doubled(factor):
        function = jax.custom_batching.custom_vmap(lambda x: x)
        function.def_vmap(lambda size, batched, x: (factor * x, batched[0]))
        return lambda trial: function(1.0 + trial.index)

    with jax.threefry_partitionable(False):
        legacy = best(noise)
    assert best(noise) != legacy
    assert (best(doubled(2)), best(doubled(3))) == (2, 3)
    for folds, repeats in [(1, 6), (2, 3)]:
        mean = best(lambda trial: trial.repeat, folds=jnp.ones(folds), repeats=repeats)
        assert mean == (repeats - 1) / 2


def test_the_persistent_cache_of_jax_serves_a_second_process(python, tmp_path):
    code = """
import jax
from tests.sweep.stored import run
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
print(run("halving").best_trial.score, events.count("cache_hits"), events.count("cache_misses"))
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    score, _, misses = python("-c", code, **cache).stdout.split()
    again, hits, misses_again = python("-c", code, **cache).stdout.split()
    assert (again, misses_again) == (score, "0")
    assert int(hits) >= int(misses) >= 2
