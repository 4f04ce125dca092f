"""Print every comparison, or those named, as a Markdown table."""

import argparse
import importlib
import warnings

import jax

SUITES = [
    "cold",
    "folds",
    "labels",
    "points",
    "spaces",
    "verdicts",
    "sweeps",
    "shapes",
    "guided",
    "quality",
    "fronts",
    "evolution",
    "hyperband",
    "records",
    "studies",
    "reports",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}")
chosen = parser.parse_args().suites or SUITES
if unknown := set(chosen) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()!r}")
warnings.filterwarnings("ignore", ".* is experimental")  # Optuna's
print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
for suite in chosen:
    for row in importlib.import_module(f"benchmarks.{suite}").rows():
        print(row, flush=True)
