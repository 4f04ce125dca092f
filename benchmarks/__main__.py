"""Print every comparison, or those named, as Markdown tables."""

import argparse
import os
import subprocess
import sys

SUITES = [
    "vectors",
    "kernels",
    "good_model",
    "recommended",
    "sweeps",
    "shapes",
    "cold",
    "folds",
    "labels",
    "multi_label",
    "points",
    "spaces",
    "verdicts",
    "guided",
    "quality",
    "fronts",
    "evolution",
    "hyperband",
    "curves",
    "constrained",
    "lasting",
    "records",
    "studies",
    "search_cv",
    "reports",
]
DEVICE = "import jax; print(f'JAX {jax.__version__} on {jax.devices()[0].device_kind}')"
SUITE = "from benchmarks.{} import rows; [print(row, flush=True) for row in rows()]"

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
chosen = parser.parse_args().suites or SUITES
if unknown := set(chosen) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()!r}")
# Each suite has a process of its own, and this one holds no accelerator that they would need.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
for code in (DEVICE, *map(SUITE.format, chosen)):
    if status := subprocess.run([sys.executable, "-W", "ignore", "-c", code]).returncode:
        sys.exit(status)
