"""A study's settings in its journal, so that `Study.load` can go on with them."""

from typing import Any

from somatize_jax import splitmix
from somatize_jax.budget import Budget
from somatize_jax.pruner import Pruner
from somatize_jax.sampler import Sampler
from somatize_jax.store.book import Entry
from somatize_jax.store.header import Header
from somatize_jax.trials.rules import Rules


def entry(
    name: str, n_trials: int | None, sampler: Any, rules: Rules, seed: splitmix.Seed
) -> Entry:
    """The entry for those settings that may change from one run to the next."""
    return {
        "do": "open",
        "name": name,
        "n_trials": n_trials,
        "sampler": str(sampler) if isinstance(sampler, Sampler) else None,
        "pruner": list(map(str, rules.pruners)),
        "stop": list(map(str, rules.stops)),
        "seed": splitmix.seed(splitmix.key(seed)),
    }


def arguments(header: Header, last: Entry) -> dict[str, Any]:
    """The arguments of `Study`, from a folder's header and its last such entry."""
    return {
        "name": last.get("name", "tune"),
        "n_trials": last.get("n_trials"),
        "sampler": Sampler.read(last["sampler"]) if last.get("sampler") else None,
        "pruner": list(map(Pruner.read, last.get("pruner", ()))),
        "stop": list(map(Pruner.read, last.get("stop", ()))),
        "seed": last.get("seed", 0),
        "objectives": dict(header["objectives"]),
        "budget": header["budget"] and Budget.read(header["budget"]),
        **{key: header[key] for key in ("steps", "score", "watch")},
    }
