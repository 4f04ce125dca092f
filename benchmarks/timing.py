"""How work is timed, and how a comparison is printed."""

import dataclasses
import gc
import json
import pathlib
import re
import statistics
import subprocess
import sys
import time

import jax


@dataclasses.dataclass
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    first: float | None = None
    note: str = ""

    def __str__(self):
        ratio = self.theirs / self.ours
        verdict = "" if self.target is None else f"{self.target:.3g}x"
        verdict += ", missed" * (ratio < (self.target or 0))
        cells = [
            self.work,
            seconds(self.first),
            seconds(self.ours),
            self.peer,
            seconds(self.theirs),
        ]
        return (
            "| "
            + " | ".join(
                [*cells, f"{ratio:.3g}x" if ratio < 999 else f"{ratio:.0f}x", verdict, self.note]
            )
            + " |"
        )


def header(*columns):
    return "\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|"


def line(*cells):
    return "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |"


HEADER = header("work", "first call", "ours", "peer", "theirs", "ratio", "target", "note")


def seconds(value):
    if value is None:
        return ""
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def once(function, calls=1):
    began = time.perf_counter()
    for _ in range(calls):
        result = function()
    jax.block_until_ready(result)
    return (time.perf_counter() - began) / calls


def compare(work, ours, peers, target=None, rounds=7, per=1, cold=True):
    """Our first call, then the median warm time of ours and of the fastest peer, taken in turns."""
    gc.freeze()  # or one pass over all that torch has imported lands on whichever side is running
    first = once(ours) if cold else None
    sides = {"ours": ours, **peers}
    calls = {name: max(1, int(0.03 / once(function))) for name, function in sides.items()}
    times = {name: [] for name in sides}
    for _ in range(rounds):
        for name, function in sides.items():
            times[name].append(once(function, calls[name]) / per)
    warm = {name: statistics.median(values) for name, values in times.items()}
    peer = min(peers, key=warm.get)
    return Row(work, warm["ours"], peer, warm[peer], target, first)


def peak_memory():
    """This process's own peak, in bytes, on Linux. `ru_maxrss` would count its parent's too."""
    return 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    )


def fresh(module, *arguments):
    """What a module prints last, as JSON, when it is run in a new process."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])
