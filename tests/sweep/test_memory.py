"""Sweeps that run out of memory, and the memory that a sweep leaves behind."""

import gc
import itertools
import sys
import weakref

import jax
import jax.numpy as jnp
import pytest

from somatize_jax import Budget, Pruner, Sampler, SweepError
from tests.sweep.toys import LINE, before_each_call, decisions, noisy_curves, scripted, sweep

RULES = [
    {"budget": Budget.halving("min"), "score": "mean"},
    {"pruner": Pruner.median("min"), "stop": Pruner.patience(2, "min")},
]
every = pytest.mark.parametrize("rules", RULES, ids="+".join)
EXHAUSTED = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")


def run(rules, seed=1, **settings):
    results = sweep(
        scripted(noisy_curves(seed, 150)), LINE, Sampler.random(), 150, **rules, **settings
    )
    return decisions(results), {name: int(x) for name, x in results.best_state.items()}


@every
@pytest.mark.parametrize("after", [0, 7, 20])
def test_running_out_of_memory_narrows_the_chunks_and_changes_no_decision(
    rules, after, monkeypatch
):
    expected, calls, widths = run(rules), itertools.count(), []

    def ration(width, *_):
        widths.append(width)
        if next(calls) >= after and width > 2:
            raise EXHAUSTED

    before_each_call(monkeypatch, ration)
    assert run(rules, batch_size=8) == expected
    assert (widths[0], widths[-1]) == (8, 2)


def test_a_model_that_never_fits_is_refused_with_the_cause(monkeypatch):
    def refuse(*_):
        raise EXHAUSTED

    before_each_call(monkeypatch, refuse)
    with pytest.raises(SweepError, match="out of memory with one trial") as refused:
        run({})
    assert refused.value.__cause__ is EXHAUSTED


HUNGRY = """
import re, resource
import jax.numpy as jnp
from somatize_jax import Sampler, Space, sweep

def run(size, batch_size):
    objective = lambda trial: jnp.cumsum(jnp.full(size, trial.params["x"]))[trial.index]
    settings = {"goal": "max", "batch_size": batch_size, "progress": False}
    return sweep(objective, Space().int("x", 1, 64), Sampler.grid(64), **settings)

run(64, 1)  # starts the threads
used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, -1))
results = run(2**23, 64)  # a chunk of 64 needs 2 GiB
print(results.counts(), results.best_trial.score)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_sweep_backs_off_when_xla_really_runs_out(python):
    done = python("-c", HUNGRY, MALLOC_ARENA_MAX="2", JAX_PLATFORMS="cpu")
    assert done.stdout == "{'completed': 64} 4096.0\n"


def test_an_array_that_a_function_closes_over_is_freed_with_the_function():
    def search():
        table = jnp.arange(2.0**19)
        sweep(lambda trial: table[trial.index], LINE, Sampler.random(), 4)
        return weakref.ref(table)

    tables = [search() for _ in range(3)]
    gc.collect()
    assert [table() for table in tables] == [None] * 3


def test_clearing_the_caches_of_jax_drops_compiled_sweeps(python):
    code = """
import jax
from somatize_jax import Sampler
from tests.sweep.toys import LINE, sweep
client = jax.devices()[0].client
sweep(lambda trial: trial.params["x"], LINE, Sampler.random(), 4)
before = len(client.live_executables())
jax.clear_caches()
print(before > 0, len(client.live_executables()))
"""
    assert python("-c", code).stdout == "True 0\n"
