"""Sweeps on a mesh of devices, in one process and in two."""

import pickle
import signal
import socket

import pytest

from somatize_jax import Study
from tests.sweep.stored import run

SIX_DEVICES = """
import jax, pytest
from tests.sweep.stored import KINDS, run
from tests.sweep.toys import around_each_call, assert_same
held, mesh = set(), jax.make_mesh((3, 2), ("a", "b"))
def watch(call, pool, *rest):
    held.add((len(pool[0].addressable_shards), pool[0].is_fully_replicated))
    return call(pool, *rest)
expected = {kind: run(kind) for kind in KINDS}
around_each_call(pytest.MonkeyPatch(), watch)
for kind in KINDS:
    assert_same(run(kind, mesh=mesh, batch_size=8), expected[kind])
print(held)
"""
ONE_OF_TWO = """
import os, pathlib, pickle, signal, sys
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
import jax
port, rank, kind, folder, last = sys.argv[1:]
address, folder = f"127.0.0.1:{port}", pathlib.Path(folder)
jax.distributed.initialize(
    address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
)
from tests.sweep.stored import run
def listen(reports):
    if rank == "1" and reports.step.max() == int(last):
        os.kill(os.getpid(), signal.SIGKILL)
mesh = jax.make_mesh((2,), ("trials",))
results = run(kind, mesh=mesh, store=folder / f"store{rank}", listener=listen)
found = list(results.trials), results.best_state["walk"].tolist()
(folder / rank).write_bytes(pickle.dumps(found))
"""


def test_a_mesh_shares_trials_between_devices_and_changes_no_decision(python):
    six = {"XLA_FLAGS": "--xla_force_host_platform_device_count=6", "JAX_PLATFORMS": "cpu"}
    assert python("-c", SIX_DEVICES, **six).stdout == "{(6, False)}\n"


@pytest.mark.parametrize(("kind", "killed_at"), [("halving", 3), ("pbt", 4)])
def test_two_processes_resume_to_the_same_result_after_one_is_killed(
    spawn, tmp_path, kind, killed_at
):
    def start(last):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        return [spawn("-c", ONE_OF_TWO, port, rank, kind, tmp_path, last) for rank in (0, 1)]

    leader, other = start(killed_at)
    assert other.wait() == -signal.SIGKILL
    leader.kill()  # as a scheduler does
    leader.wait()
    assert (tmp_path / "store0/checkpoint.npz").exists()
    assert [process.wait() for process in start(0)] == [0, 0]
    expected = run(kind)
    for rank in "01":
        trials, walk = pickle.loads((tmp_path / rank).read_bytes())
        assert (trials, walk) == (list(expected.trials), expected.best_state["walk"].tolist())
    assert list(Study.load(tmp_path / "store0").trials) == list(expected.trials)
    assert not (tmp_path / "store1").exists()
