import contextlib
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
