"""Sweeps on a device that is not the host, and on one that runs out of memory."""

import functools
import itertools
import sys
import threading

import jax
import jax.numpy as jnp
import pytest

from somatize_jax import Budget, Pruner, Sampler, SweepError, Training
from somatize_jax._sweep import device, program
from tests.sweep.toys import LINE, decisions, noisy_curves, scripted, sweep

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


def before_each_step(monkeypatch, watch):
    step = program.Program.step

    def watched(self, state, lanes, number):
        watch(state, len(lanes.index))
        return step(self, state, lanes, number)

    monkeypatch.setattr(program.Program, "step", watched)


@every
def test_on_an_accelerator_states_stay_there_and_are_donated(rules, monkeypatch, compilations):
    expected, states = run(rules), []
    monkeypatch.setattr(device.Device, "is_cpu", False)
    monkeypatch.delattr(device, "packed_on_host")
    before_each_step(monkeypatch, lambda state, _: states.append(state[0]))
    assert run(rules, batch_size=8) == expected
    assert all(isinstance(array, jax.Array) for array in states)
    assert all(array.is_deleted() for array in states)
    with compilations() as compiled:
        run(rules, seed=2, batch_size=8)
    assert len(compiled) <= 2  # the model with its new table, and nothing for who survived


@every
@pytest.mark.parametrize("after", [0, 7, 30])
def test_running_out_of_memory_narrows_the_chunks_and_changes_no_decision(
    rules, after, monkeypatch
):
    expected, calls, widths = run(rules), itertools.count(), []

    def ration(_, width):
        widths.append(width)
        if next(calls) >= after and width > 2:
            raise EXHAUSTED

    before_each_step(monkeypatch, ration)
    assert run(rules, batch_size=8) == expected
    assert (widths[0], widths[-1]) == (8, 2)


def test_a_model_that_never_fits_is_refused_with_the_cause(monkeypatch):
    def refuse(*_):
        raise EXHAUSTED

    before_each_step(monkeypatch, refuse)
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


def test_thin_chunks_for_the_last_trials_change_no_decision_and_are_traced_here(monkeypatch):
    table, threads, widths = jnp.asarray(noisy_curves(3, 400, 30)), set(), set()

    def step(state, trial):
        threads.add(threading.current_thread())
        return jnp.sin(state) + 1, table[trial.index, trial.step]

    training = Training(lambda trial: jnp.zeros(2**18), step, 30)
    search = functools.partial(sweep, training, LINE, Sampler.random(), 400, **RULES[1])
    expected = decisions(search(batch_size=1))
    before_each_step(monkeypatch, lambda _, width: widths.add(width))
    assert decisions(search()) == expected
    assert max(widths) > 8 * min(widths)
    assert threads == {threading.current_thread()}
