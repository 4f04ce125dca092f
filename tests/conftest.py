import contextlib
import json
import os
import pathlib
import subprocess
import sys

import jax
import pytest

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
