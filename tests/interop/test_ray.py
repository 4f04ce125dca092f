import json
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from somatize_jax import RayExecutor, Space, Study

ON_RAY = """
import json, os, pathlib, signal, sys, threading, time, ray
from somatize_jax import RayExecutor
from tests.conftest import wait_until
from tests.study import worker

def objective(trial):
    trial.report_metric("gpus", len(ray.get_gpu_ids()), 0)
    if trial.index == 9 and trial.attempt == 1:
        (trial.dir / "draft").write_text(str(os.getpid()))
        (trial.dir / "draft").rename(trial.dir / "first")
        time.sleep(600)
    if trial.index == 9:
        first = pathlib.Path("/proc", (trial.dir / "first").read_text(), "cwd")
        assert not first.exists(), "two attempts share the folder"
    return worker.dies_once_at_3(trial)

def interrupt():
    wait_until(pathlib.Path(sys.argv[1], "trials/9/first").exists)
    os.kill(os.getpid(), signal.SIGINT)

ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False,
         object_store_memory=80 * 2**20, _node_ip_address="127.0.0.1")
study, executor = worker.study(sys.argv[1]), RayExecutor(1, 0.5)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    study.optimize(objective, executor=executor, progress=False)
except KeyboardInterrupt:
    study.optimize(objective, executor=executor, progress=False)
print(json.dumps([(t.state, t.score == worker.score(t), t.metrics["gpus"]) for t in study.trials]))
ray.shutdown()
"""


@pytest.fixture
def offline(tmp_path_factory):
    """The environment in which Ray reaches nothing but loopback.

    Without a cluster's configuration in its home, Ray asks the cloud providers' metadata services
    where it is, and only then reads the setting that turns its statistics off.
    """
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def test_trials_run_on_a_local_ray_survive_a_killed_worker_and_are_cancelled_by_ctrl_c(
    python, tmp_path, offline
):
    printed = python("-c", ON_RAY, tmp_path, **offline).stdout.splitlines()[-1]
    assert json.loads(printed) == [["completed", True, [1]]] * 18
    assert '"trial":3,"died":true' in (tmp_path / "journal.jsonl").read_text()


def test_the_executor_follows_a_cluster_that_grows_while_its_first_trial_waits(monkeypatch):
    cluster, together, threads = {}, threading.Barrier(4, timeout=60), ThreadPoolExecutor(8)

    def start(*call):
        cluster.update(CPU=64, GPU=2)  # as an autoscaler does, once a task has come
        task = threads.submit(lambda: call[0](*call[1]))
        return types.SimpleNamespace(future=lambda: task)

    ray = mock.Mock(cluster_resources=mock.Mock(side_effect=[{}, {}, *[cluster] * 9999]))
    ray.remote.return_value.return_value.remote = start
    monkeypatch.setitem(sys.modules, "ray", ray)
    study = Study(Space().real("x", 0, 1), objectives="min", n_trials=4, strategy="random")
    with threads:
        study.optimize(lambda _: together.wait(), executor=RayExecutor(1, 0.5), progress=False)
    assert study.counts() == {"completed": 4}
