"""The portable vectors, worked out under `jit` on the default device. A mismatch is an error."""

import json
import pathlib

import jax
import numpy as np

from benchmarks.timing import header, line
from somatize_jax import Partition, Sampler, Samples, Space, splitmix

DATA = pathlib.Path(__file__).parents[1] / "tests/data"
VECTORS, NAMES = (json.loads((DATA / f"{name}.json").read_text()) for name in ("vectors", "names"))
SPACE = Space().real("lr", 1e-5, 0.1, log=True).real("drop", 0, 0.5).int("batch", 16, 128)
SPACE = SPACE.choice("opt", ["adam", "sgd", "lion"])


def words():
    for row in VECTORS["word"]:
        word = jax.jit(lambda key, m=row["m"]: splitmix.word(key, m))(splitmix.key(row["seed"]))
        yield splitmix.seed(word), row["value"]


def held_out(partition, samples):
    test = jax.jit(lambda partition, samples: partition.masks(samples).test)(partition, samples)
    return [np.flatnonzero(mask).tolist() for mask in np.asarray(test)]


def folds():
    for name, expected in VECTORS["held_out"].items():
        yield held_out(Partition.read(name), Samples(23, **VECTORS["samples"])), expected
    for row in VECTORS["cuts"]:
        yield held_out(Partition.read(row["name"]), Samples(23, **row["samples"])), row["held_out"]
    for row in VECTORS["shuffle"]:
        found = held_out(Partition.kfold(12, shuffle=row["seed"]), Samples(12))
        yield found, [[sample] for sample in row["order"]]


def points():
    draw = jax.jit(lambda sampler, index: sampler.draw(SPACE, index))
    for row, name in zip(VECTORS["points"], NAMES, strict=True):
        yield str(draw(Sampler.read(row["sampler"]), np.uint32(row["trial"])).point()), name


def rows():
    yield header("vectors", "equal to the bit")
    exact = jax.default_backend() != "tpu"  # which has no float64, so promises no reals
    for check in (words, folds, points) if exact else (words, folds):
        pairs = list(check())
        if wrong := [(found, expected) for found, expected in pairs if found != expected]:
            raise SystemExit(f"{len(wrong)} {check.__name__} differ, such as {wrong[0]}")
        yield line(check.__name__, len(pairs))
