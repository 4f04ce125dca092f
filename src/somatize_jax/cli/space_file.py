"""`space.toml`: a table for each knob, with the arguments of `search`, and a list of `rules`."""

import difflib
import inspect
import pathlib
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from somatize_jax.declare.search import search
from somatize_jax.errors import SpaceError
from somatize_jax.space import Space

_KEYS = list(inspect.signature(search).parameters)


def read(path: pathlib.Path) -> Space:
    """The space in a file. An error names the file and, where it can, the line."""
    try:
        text = path.read_text("utf-8-sig")
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SpaceError(f"{path} is not TOML: {error}.") from None
    except UnicodeDecodeError:
        raise SpaceError(f"{path} is not UTF-8, as TOML must be. Save it as that.") from None
    rules = [] if isinstance(tables.get("rules"), dict) else tables.pop("rules", [])
    space = Space()
    for name, table in _knobs(tables):
        try:
            space = _with_knob(space, name, table)
        except SpaceError as error:
            cause = str(error).replace("'search(...)'", repr(name))
            raise SpaceError(f"{_place(path, text, name, cause)}, in [{name}]: {cause}") from None
    if not len(space):
        raise SpaceError(f"{path} has no knobs. Give each a table, such as [lr] with low and high.")
    for rule in rules if isinstance(rules, list) else [rules]:
        try:
            space = space.where(rule)
        except SpaceError as error:
            raise SpaceError(f"{_place(path, text, 'rules', '')}: {error}") from None
    return space


def _knobs(tables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each knob's name and table. TOML reads `[svm.C]` as a table within a table."""
    for name, table in tables.items():
        is_dict = isinstance(table, dict) and len(table) > 0
        if is_dict and all(isinstance(x, dict) and key != "when" for key, x in table.items()):
            yield from _knobs(table, f"{prefix}{name}.")
        else:
            yield prefix + name, table


def _with_knob(space: Space, name: str, table: Any) -> Space:
    if not isinstance(table, dict):
        raise SpaceError(f"a knob is a table with low and high, or choices, not {table!r}.")
    for key in table:
        if key == "rules":
            raise SpaceError("rules must come before the first table, or they belong to it.")
        if key not in _KEYS:
            like = difflib.get_close_matches(key, _KEYS, 1)
            advice = f"Did you mean {like[0]}?" if like else f"The keys are {', '.join(_KEYS)}."
            raise SpaceError(f"there is no key {key}. {advice}")
    if "choices" not in table and not {"low", "high"} <= table.keys():
        raise SpaceError("it needs both low and high, or choices.")
    if not isinstance(table.get("log", False), bool):
        raise SpaceError(f"log is true or false, not {table['log']!r}.")
    if not isinstance(table.get("choices", []), list):
        raise SpaceError(f"choices is a list, not {table['choices']!r}.")
    if isinstance(table.get("when"), dict):
        table = table | {"when": dict(_conditions(table["when"]))}
    # Whole bounds make an int knob, unless its step or default shows that it is not one.
    is_real = any(isinstance(table.get(key), float) for key in ("step", "default"))
    return search(**table).add_to(space, name, float if is_real and "low" in table else None)


def _conditions(when: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for parent, values in when.items():
        if isinstance(values, dict):
            yield from _conditions(values, f"{prefix}{parent}.")
        else:
            yield prefix + parent, values


def _place(path: pathlib.Path, text: str, name: str, cause: str) -> str:
    """The file, and the line of the key that an error is about, or else of the table."""
    lines = [re.sub(r"""[\s"']""", "", line) for line in text.split("\n")]
    starts = f"[{name}]", f"{name}=", f"{name}."
    first = next((at for at, line in enumerate(lines) if line.startswith(starts)), None)
    if first is None:
        return str(path)
    for at, line in enumerate(lines[first + 1 :], first + 1):
        if line.startswith("[") or not lines[first].startswith("["):
            break
        key = line.partition("=")[0]
        if key and cause.startswith((f"{key} ", f"there is no key {key}.")):
            return f"{path}, line {at + 1}"
    return f"{path}, line {first + 1}"
