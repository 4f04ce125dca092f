"""What the library does when JAX changes under it, and in a process that was forked."""

import os

import jax
import pytest

from somatize_jax._jax import runtime

DECIDE = """
import jax, numpy as np, somatize_jax as s
space = s.Space().real("x", 0, 1)
def decide(offset):
    print(s.Sampler.sobol().ask(space, offset), s.Pruner.patience(1, "min").verdict([1, 2]))
    print(s.Partition.kfold(2, shuffle=offset).folds(9)[0].test.tolist())
def traced(index):
    decide(100)
    return s.Sampler.sobol(index).draw(space, index)
print(jax.jit(traced)(3).point())
with jax.disable_jit():
    decide(200)
with use_mesh(jax.make_mesh((jax.device_count(),), ("a",))):
    decide(300)
print(s.splitmix.key(jax.random.key(5)), s.Sampler.sobol(jax.numpy.int32(4)))
jax.clear_caches()
"""
BEFORE = """
import jax, jax.extend.backend, jaxlib.xla_client, sys
from jax._src import util, xla_bridge
use_mesh, _ = jax.set_mesh, jax.devices()  # JAX makes its own client with the same function
def broken(*args, **kwargs):
    raise TypeError("this has another signature now")
def refusing(message, compile=jax.stages.Lowered.compile):
    def refuse(self, options=None, **more):
        if options and (why := message(options)):
            raise RuntimeError(why)
        return compile(self, options, **more)
    jax.stages.Lowered.compile = refuse
"""
CHANGES = {
    "removed": """
del jaxlib.xla_client.make_cpu_client, jax.core.eval_context, jax.core.Tracer, jax.set_mesh
del jax.monitoring.register_event_duration_secs_listener, jax.extend.backend.register_backend_cache
del type(jax.config).jax_default_device
sys.modules["jax._src.util"] = type(sys)("util")
import somatize_jax
sys.modules["jax._src.util"] = util
""",
    "broken": """
jaxlib.xla_client.make_cpu_client = jax.core.eval_context = jax.set_mesh = broken
jax.monitoring.register_event_duration_secs_listener = broken
register, util.register_cache = util.register_cache, broken
import somatize_jax
util.register_cache = register
refusing(lambda options: "no options are taken")
""",
    "an option that XLA has dropped": """
from somatize_jax._jax import runtime
runtime._EFFORTS["small"]["xla_cpu_gone"] = True
runtime._EFFORTS["small"]["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_GONE"
assert "xla_backend_optimization_level" in runtime.compiler_options("small")
""",
}


@pytest.fixture(scope="module")
def decisions(python):
    flags = "--xla_force_host_platform_device_count=2"
    return lambda change: python("-c", BEFORE + change + DECIDE, XLA_FLAGS=flags).stdout


@pytest.fixture(scope="module")
def expected(decisions):
    return decisions("")


@pytest.mark.parametrize("change", CHANGES)
def test_no_answer_depends_on_an_unstable_interface(change, decisions, expected):
    assert decisions(CHANGES[change]) == expected


def test_clearing_jaxs_caches_clears_ours(python):
    code = """
import jax; from somatize_jax._jax import runtime
kept = {"program": 1}
runtime.clear_with_jax(kept.clear)
print(kept), jax.clear_caches(), print(kept)
"""
    assert python("-c", code).stdout == "{'program': 1}\n{}\n"


def test_the_version_is_read_when_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "7.0")
    monkeypatch.setattr("jaxlib.__version__", "7.1")
    assert runtime.version() == "jax 7.0, jaxlib 7.1"


FORKING = """
import multiprocessing, jax, somatize_jax as s
space = s.Space().real("x", 0, 1).real("y", 0, 1)
def ask():
    return str(s.Sampler.sobol().ask(space, 1000))
def folds():
    return s.Partition.kfold(3, shuffle=0).folds(30)[0].test.tolist()
def verdict():
    return str(s.Pruner.median("min", startup=1).verdict([1], [[0]]))
def study():
    study = s.Study(space, objectives="min", n_trials=3, sampler=s.Sampler.random())
    study.optimize(lambda trial: trial.params["x"], progress=False)
    return study.best_trial.score
def forked(job):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(job).get(120)
        except s.SomatizeError as error:
            return "refused" if "spawn" in str(error) else error
"""
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")


@forks
def test_a_forked_child_runs_what_it_can_and_refuses_what_would_hang(python):
    code = """
fresh = forked(ask)
s.Sampler.sobol().ask(space, 0)
assert forked(ask) == fresh == ask()
for job in (folds, verdict, study):
    assert forked(job) == "refused", job
    assert job() == forked(job), job
"""
    python("-c", FORKING + code)


@forks
@pytest.mark.parametrize("first", ["import jax\n", "import jax, somatize_jax\n"])
def test_a_child_is_refused_after_the_users_own_jax_program_too(python, first):
    code = f"{first}jax.numpy.arange(3).sum()\n{FORKING}print(forked(ask))"
    assert python("-c", code).stdout == "refused\n"


@forks
def test_a_compiled_kernel_that_needs_xlas_threads_does_not_hang_a_child(python):
    code = """
def masks():
    return s.Partition.kfold(3, shuffle=0).masks(s.Samples(1000)).test.tolist()
def guided():
    finished = [(s.Sampler.sobol().ask(space, trial), trial / 7 % 1) for trial in range(30)]
    return str(s.Sampler.gp("min").ask(space, 30, finished))
for job in (guided, masks):
    assert job() == (found := forked(job)) or found == "refused"  # as XLA sees fit
"""
    python("-c", FORKING + code, JAX_PLATFORMS="cpu")
