"""Drawing points: a million at once, and one at a time."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import somatize.study
import torch
from scipy.stats import qmc

from benchmarks.timing import HEADER, compare
from somatize_jax import Sampler, Space

N, KNOBS = 2**20, 10
PEERS = {
    "sobol": {
        "scipy": lambda: qmc.Sobol(KNOBS, seed=0).random(N),
        "torch": lambda: torch.quasirandom.SobolEngine(KNOBS, scramble=True, seed=0).draw(N),
    },
    "halton": {"scipy": lambda: qmc.Halton(KNOBS, seed=0).random(N)},
    "random": {"numpy": lambda: np.random.default_rng(0).random((N, KNOBS))},
}
TARGETS = {"sobol": 2, "halton": 5, "random": 2}  # in float32


def linear(space):
    for knob in range(KNOBS):
        space = space.real(f"x{knob}", -1.0, 2.0)
    return space


def columns(sampler, space):
    points = sampler.ask_many(space, range(N))
    return [points[name] for name in space.names()]


def rows():
    yield HEADER
    space = linear(Space())
    for wide in (False, True):
        for name, peers in PEERS.items():
            sampler = getattr(Sampler, name)(seed=0)
            with jax.enable_x64(wide):
                yield compare(
                    f"2^20 {name} points of 10 knobs, float{64 if wide else 32}",
                    lambda sampler=sampler: columns(sampler, space),
                    peers,
                    None if wide else TARGETS[name],
                )
    empty, nothing = jax.jit(lambda x: x), jnp.zeros(())
    theirs, their_space = somatize.study.Sampler.sobol(), linear(somatize.study.Space())
    for name in ("sobol", "halton", "random", "grid"):
        sampler, trials = getattr(Sampler, name)(), itertools.count()
        yield compare(
            f"one {name} `ask`",
            lambda sampler=sampler, trials=trials: sampler.ask(space, next(trials)),
            {"an empty jitted call": lambda: empty(nothing).block_until_ready()},
            1 / 3,
        )
    sampler, scattered = Sampler.sobol(), (trial * 7919 % 2**31 for trial in itertools.count())
    yield compare(
        "one sobol `ask`, at scattered indices",
        lambda: sampler.ask(space, next(scattered)),
        {"an empty jitted call": lambda: empty(nothing).block_until_ready()},
    )
    yield compare(
        "one sobol `ask`, read as a dict",
        lambda: dict(sampler.ask(space, next(trials))),
        {"somatize": lambda: dict(theirs.ask(their_space, next(trials)))},
    )
