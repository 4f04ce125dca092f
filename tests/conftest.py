import contextlib
import gc
import json
import os
import pathlib
import signal
import subprocess
import sys
import time

import jax
import pytest

# Each process would otherwise take most of a GPU's memory, and the tests start several.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Idle OpenMP threads spin, and take the cores from the other tests.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Nearly all of the tests' time is compilation. These settings halve it, and the library's own
# kernels keep their options. The portable digests are checked without them.
QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
if "XLA_FLAGS" not in os.environ:
    probe = [sys.executable, "-c", "import jax; jax.devices('cpu')"]  # XLA aborts on unknown flags
    known = subprocess.run(probe, env=os.environ | {"XLA_FLAGS": QUICK}, capture_output=True)
    os.environ["XLA_FLAGS"] = QUICK if known.returncode == 0 else ""
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(50_000, 20, 100)  # tracing makes many objects, and few cycles

ROOT = pathlib.Path(__file__).parent.parent
_COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _COMPILED.append(event) if "backend_compile" in event else None
)


@pytest.fixture(scope="session")
def vectors():
    return json.loads((ROOT / "tests/data/vectors.json").read_text())


@pytest.fixture
def compilations():
    """A context that gives a list, which holds an entry for each compilation once it has ended."""

    @contextlib.contextmanager
    def count():
        found, before = [], len(_COMPILED)
        yield found
        found += _COMPILED[before:]

    return count


@pytest.fixture
def optimized():
    """For a test of bits that the compiler's optimisations could change."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def jax_settings_restored():
    """For a test that interrupts any line, which may be one that was about to leave a `with`."""
    with jax.default_device(None), jax.disable_jit(False), jax.debug_nans(False):
        yield


@pytest.fixture(scope="session")
def python():
    """Run Python in a new process, with extra environment variables, and return what it did."""

    def run(*arguments, **variables):
        command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
        done = subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def spawn():
    """Start Python in a new process. It is killed after the test, with all that it started."""
    started = []

    def start(*arguments):
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=ROOT, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition):
    """pytest-timeout ends the wait if it never holds."""
    while not condition():
        time.sleep(0.005)
