"""Saying exactly what is wrong with a user's function. This is the slow way to an error."""

import dataclasses
import reprlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from somatize_jax._sweep import trees
from somatize_jax._sweep.training import PyTree
from somatize_jax._sweep.trees import Leaves, Skeleton
from somatize_jax.errors import SweepError

_OTHERS = "trial.step", "trial.index", "trial.repeat"


def explain_traced(
    error: Exception, stage: Callable[..., Any], state: Leaves, lane: Any, run: Any, moment: Any
) -> None:
    """If Python needed a plain value where it got a traced one, raise an error that says which.

    JAX often cannot say, so the stage is traced again with all the scalars plain but one.
    """
    if not isinstance(error, jax.errors.JAXTypeError) and "trace" not in str(error).lower():
        return
    plain = dict(zip(_OTHERS, (moment.step, lane.trial, run.repeat), strict=True)) | lane.params

    def fails_alike(names: list[str]) -> bool:
        def call(traced: dict[str, Any], state: Leaves, run: Any, moment: Any) -> Any:
            step, index, repeat, *params = (plain | traced).values()
            own = lane._replace(trial=index, params=dict(zip(lane.params, params, strict=True)))
            return stage(state, own, run._replace(repeat=repeat), moment._replace(step=step))

        try:
            jax.eval_shape(call, {name: plain[name] for name in names}, state, run, moment)
        except Exception as again:
            return _place(again) == _place(error)
        return False

    start = (
        "a traced value was used where Python needs a plain one, as in a shape, an index or an if"
    )
    culprits = [] if fails_alike([]) else [name for name in plain if fails_alike([name])]
    if others := [name for name in culprits if name in _OTHERS]:
        raise SweepError(
            f"{start}: it is {' and '.join(others)}. Index an array with it, as in "
            "jnp.asarray(values)[trial.step], or branch with jnp.where or lax.cond."
        ) from error
    if not culprits:
        raise SweepError(
            f"{start}. It comes from the state, trial.data, trial.fold, trial.batch or trial.key, "
            "or was computed by JAX. Use jnp.where or lax.cond, and take shapes from .shape."
        ) from error
    advice = ""
    if any(plain[knob].dtype.kind == "f" for knob in culprits):
        advice = (
            " Each of its values is compiled, so give a real a few (step=), or keep it traced by "
            "computing with jnp.where."
        )
    raise SweepError(
        f"{start}: it is a knob. Name it in static=, as in static={culprits}.{advice}"
    ) from error


def _place(error: BaseException) -> list[tuple[str, int | None]]:
    """The lines outside JAX and this package through which an error came."""
    libraries = (jax.__path__[0], __file__.removesuffix("diagnostics.py"))
    frames = traceback.extract_tb(error.__traceback__)
    return [
        (each.filename, each.lineno) for each in frames if not each.filename.startswith(libraries)
    ]


def refuse_changed_state(first: Skeleton, before: Leaves, second: Skeleton, after: Leaves) -> None:
    """Raise if a step did not return a state like the one that it was given."""
    plain = [[x for x in each.leaves if isinstance(x, str | bytes)] for each in (first, second)]
    alike = first.structure == second.structure and plain[0] == plain[1]
    if alike and trees.shapes(before) == trees.shapes(after):
        return
    given, returned = first.fill(before), second.fill(after)
    path, old, new = _difference(given, returned, "state") or ("state", given, returned)
    raise SweepError(
        "step must return a state like the one from init, in structure, shapes, dtypes and static "
        f"fields. At {path} it was given {brief(old)} and returned {brief(new)}."
    )


def brief(tree: PyTree) -> str:
    """A pytree in a few words, with each array as its dtype and shape."""
    if hasattr(tree, "shape"):
        return str(trees.describe(tree))
    short = reprlib.Repr()
    short.maxlevel, short.maxother, short.maxstring = 3, 60, 60
    return short.repr(trees.shapes(tree))


def _difference(old: Any, new: Any, path: str) -> tuple[str, Any, Any] | None:
    """The first place at which two states differ, and what each has there."""
    if isinstance(old, jax.Array | np.ndarray) or isinstance(new, jax.Array | np.ndarray):
        return None if trees.describe(old) == trees.describe(new) else (path, old, new)
    parts = _parts(old), _parts(new)
    if type(old) is not type(new):
        return path, old, new
    if not parts[0] and not parts[1]:
        return None if callable(old) or old == new else (path, old, new)
    for name in parts[0] | parts[1]:
        if name not in parts[0] or name not in parts[1]:
            return path + name, parts[0].get(name, "nothing"), parts[1].get(name, "nothing")
        if found := _difference(parts[0][name], parts[1][name], path + name):
            return found
    return None


def _parts(node: Any) -> dict[str, Any]:
    """What a node holds, by the text that reaches each, its static fields included."""
    if isinstance(node, Mapping):
        return {f"[{key!r}]": value for key, value in node.items()}
    if hasattr(node, "_asdict"):
        return {f".{name}": value for name, value in node._asdict().items()}
    if isinstance(node, list | tuple):
        return {f"[{at}]": value for at, value in enumerate(node)}
    if jax.tree_util.all_leaves([node]) and not dataclasses.is_dataclass(node):
        return {}
    attributes = {k: x for k, x in getattr(node, "__dict__", {}).items() if "__" not in k}
    if attributes:
        return {f".{name}": value for name, value in attributes.items()}
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    return {jax.tree_util.keystr(key): child for key, child in children if key}
