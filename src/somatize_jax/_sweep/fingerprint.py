"""Digests of what a sweep's code computes, so that a folder is never continued by other code.

The traced program shows every change that matters, to a global or a helper too, and none that does
not. But another JAX or device may trace the same code differently. Only then does the Python code
itself decide.
"""

import dataclasses
import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from somatize_jax._jax import arrays, runtime
from somatize_jax._sweep import sizing
from somatize_jax._sweep.device import Device
from somatize_jax._sweep.model import Model
from somatize_jax._sweep.plan import Plan

_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    __file__.rpartition("_sweep")[0],
)
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_MOST_CONSTANTS = 2**16
_PLAIN = str, bytes, int, float, complex, type(None), np.dtype


def environment(device: Device) -> dict[str, str]:
    """What the digests depend on, beside the code."""
    python = "{}.{}".format(*sys.version_info)
    return {"python": python, "tracer": f"{runtime.version()} {device.handle.device_kind}"}


def of_program(model: Model) -> str:
    """A digest of one group's traced functions. Dead code and prints count for nothing."""
    return _digest([*model.metrics, *(_outputs(jaxpr) for jaxpr in model.jaxprs)])


def of_reusable(model: Model) -> str | None:
    """`of_program`, if a later sweep with the same digest may use what is compiled for this one.

    It may not if a rule of the user's own, which no digest sees, is yet to be applied. And a large
    array that the functions close over would be kept alive.
    """
    equations = list(sizing.equations(model.jaxprs))
    if any(map(_has_own_rule, equations)):
        return None
    jaxprs = [*model.jaxprs, *(inner for each in equations for inner in sizing.inner(each))]
    constants = [x for jaxpr in jaxprs for x in getattr(jaxpr, "consts", ())]
    constants += [var.val for each in equations for var in each.invars if hasattr(var, "val")]
    if sum(map(np.size, constants)) > _MOST_CONSTANTS:
        return None
    return of_program(model)


def of_schemes(plan: Plan) -> str:
    """A digest of the code of the user's own sampler, pruners and budget."""
    schemes = plan.source, *plan.rules.judges, plan.rules.budget
    return _digest(_describe([type(scheme) for scheme in schemes], values=False))


def of_source(plan: Plan) -> str:
    """A digest of the user's functions, and of all the code and values that they can reach."""
    training, inputs = plan.training, plan.inputs
    functions = [training.init, training.step, training.evaluate, inputs.data.leaves]
    return of_objects([*functions, *(slot.objects for slot in plan.space.layout)])


def of_objects(objects: list[Any]) -> str:
    """A digest of some values, and of all the user's code and values that they can reach."""
    return _digest(_describe(objects, values=True))


def of_arrays(values: Iterable[Any], leaves: Iterable[object]) -> str:
    """A digest of a pytree's arrays and of its plain values."""
    found = hashlib.sha256(repr([x for x in leaves if isinstance(x, str | int | float)]).encode())
    for array in map(np.asarray, values):
        found.update(f"{array.dtype}{array.shape}".encode())
        found.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
    return found.hexdigest()[:32]


def _has_own_rule(equation: Any) -> bool:
    if equation.primitive.name == "custom_vmap_call":  # whose rule is JAX's in `sequential_vmap`
        return not getattr(equation.params.get("rule"), "__module__", "").startswith("jax.")
    return bool(equation.primitive.name == "custom_partitioning")


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:32]


def _of_array(array: Any) -> str:
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = arrays.to_numpy(array)
    return repr(array.tolist()) if array.dtype.kind in "OT" else of_arrays([array], ())


def _outputs(closed: Any, inputs: list[str] | None = None) -> list[str]:
    """A digest for each output of a jaxpr, of the operations and constants that lead to it."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = {id(var): f"{at}{var.aval}" for at, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    known.update(zip(map(id, jaxpr.constvars), map(_of_array, constants), strict=False))
    known.update(zip(map(id, jaxpr.invars), inputs or (), strict=False))

    def read(var: Any) -> str:
        return _of_array(var.val) if hasattr(var, "val") else known[id(var)]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in ("jit", "pjit"):
            results = _outputs(equation.params["jaxpr"], operands)
        else:
            settings = [
                (key, _setting(value, name))
                for key, value in sorted(equation.params.items())
                if key != "name"
            ]
            digest = _digest([name, operands, settings])
            results = [f"{digest}{at}{var.aval}" for at, var in enumerate(equation.outvars)]
            known.update(
                (id(var), digest) for var in equation.invars if hasattr(var.aval, "inner_aval")
            )
        known.update(zip(map(id, equation.outvars), results, strict=True))
    return list(map(read, jaxpr.outvars))


def _setting(value: Any, primitive: str) -> object:
    if hasattr(value, "eqns"):
        return _outputs(value)
    if isinstance(value, tuple | list):
        return [_setting(item, primitive) for item in value]
    if isinstance(value, np.ndarray | jax.Array):
        return _of_array(value)
    if callable(value) and not isinstance(value, type):
        # Only a pure callback's values count, since others are there for their effects.
        called = getattr(value, "callback_func", None)
        return called and list(_describe([called], values=primitive == "pure_callback"))
    text = _ADDRESS.sub("", repr(value))
    return sorted(text) if isinstance(value, set | frozenset) else text


def _describe(roots: list[Any], values: bool) -> Iterator[object]:
    """The user's code that some objects reach and, if asked, the values that it reads."""
    waiting, seen = roots[::-1], {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, _PLAIN):
            yield repr(value) if values else None
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps it alive, and its id its own
            if isinstance(value, types.CodeType):
                yield _code(value)
            elif hasattr(value, "__array__") and not isinstance(value, type):
                yield _of_array(value) if values else None
            else:
                parts = _parts(value, values)
                waiting += (
                    parts
                    if values
                    else [x for x in parts if callable(x) or isinstance(x, types.CodeType)]
                )


def _code(code: types.CodeType) -> object:
    constants = [
        _code(x) if isinstance(x, types.CodeType) else _setting(x, "") for x in code.co_consts
    ]
    return code.co_code, code.co_names, constants


def _names(code: types.CodeType) -> list[str]:
    inner = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _is_users(thing: Any) -> bool:
    module = sys.modules.get(getattr(thing, "__module__", None) or getattr(thing, "__name__", ""))
    if module is None or module.__name__ == "__main__":
        return True
    return not (getattr(module, "__file__", None) or _LIBRARIES[0]).startswith(_LIBRARIES)


def _parts(value: Any, values: bool) -> list[Any]:
    """What an object leads to. A library's own code is left out, but not what it was given."""
    if isinstance(value, Mapping):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, type):
        classes = filter(_is_users, value.__mro__)
        return [
            x
            for each in classes
            for name, x in vars(each).items()
            if callable(x) or ("__" not in name and isinstance(x, _PLAIN))
        ]
    if callable(value) and "__wrapped__" in dir(value):
        return [value.__wrapped__]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.ModuleType):
        return []
    if _is_users(type(value)) or dataclasses.is_dataclass(value):
        return [type(value), getattr(value, "__dict__", None)]
    return [type(value).__name__, getattr(value, "__name__", None)]


def _function_parts(function: types.FunctionType) -> list[Any]:
    if (function.__module__ or "").startswith("jax."):
        return [function.__name__]
    cells = [
        cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)[-8:]
    ]
    if not function.__code__.co_filename.startswith(_LIBRARIES):
        names = _names(function.__code__)
        read = [function.__globals__[name] for name in names if name in function.__globals__]
        for each in read:  # which grows, for a module within a module
            if isinstance(each, types.ModuleType) and _is_users(each):
                read += [
                    x for name in names if all((x := vars(each).get(name)) is not y for y in read)
                ]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, *cells, *read]
    return [function.__name__, *cells]
