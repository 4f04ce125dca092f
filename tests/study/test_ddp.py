"""The recipe for torch's DDP in docs/study.md, on two processes that talk over loopback."""

import re
import socket

import pytest

from somatize_jax import Study
from tests.conftest import ROOT

BEFORE = """
import datetime, sys, torch

rank, folder, study = int(sys.argv[1]), sys.argv[2], None
if rank == 0:
    from somatize_jax import Pruner, Sampler, Space, Study
    study = Study(Space().int("x", 0, 5), objectives={"loss": "min"}, sampler=Sampler.grid(6),
                  pruner=Pruner.threshold(upper=7), store=f"{folder}/study")
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2,
                                     timeout=datetime.timedelta(seconds=100))

def train(x):
    for epoch in range(3):
        if (x, epoch) in ((1, 0), (2, 2)):
            raise RuntimeError("out of memory")
        loss = torch.tensor(float(x))
        torch.distributed.all_reduce(loss)
        yield None if x == 3 else loss
"""


@pytest.mark.skipif("lo" not in dict(socket.if_nameindex()).values(), reason="needs Linux's lo")
def test_the_study_goes_on_when_a_trial_raises_on_every_rank_or_is_pruned(
    spawn, tmp_path, monkeypatch
):
    blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/study.md").read_text(), re.S | re.M)
    (recipe,) = [block for block in blocks if "rank" in block]
    program = f"{BEFORE}\n{recipe}\ntorch.distributed.destroy_process_group()"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [spawn("-c", program, rank, tmp_path) for rank in range(2)]
    assert [process.wait() for process in ranks] == [0, 0]
    states = [trial.state for trial in Study.load(tmp_path / "study").trials]
    assert states == ["completed", "failed", "failed", "failed", "pruned", "pruned"]
