"""Every public name is in the API reference, with a docstring that one can work from."""

import dataclasses
import enum
import functools
import inspect
import pathlib
import re

import pytest

import somatize_jax
from somatize_jax import budget, pareto, partition, pruner, sampler, scheme, splitmix

EXTRAS = ["OptunaSampler", "SearchCV", "from_optuna", "to_optuna"]
NAMES = [*somatize_jax.__all__, *EXTRAS]
FOR_JAX = {"tree_flatten", "tree_flatten_with_keys", "tree_unflatten"}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("somatize_jax")


def members(cls):
    """A class's public methods and properties, less those that another library's base defines."""
    foreign = {name for base in cls.__mro__ if not is_ours(base) for name in vars(base)}
    for name in sorted(set(dir(cls)) - foreign - FOR_JAX):
        member = inspect.getattr_static(cls, name)
        if name.startswith("_"):
            continue
        if isinstance(member, property | functools.cached_property):
            yield name, member
        elif inspect.isroutine(member) and is_ours(getattr(cls, name)):
            yield name, getattr(getattr(cls, name), "__func__", getattr(cls, name))


def public_api():
    """Each public function, class, method and property, under the first name that leads to it."""
    named = {name: getattr(somatize_jax, name) for name in NAMES}
    for module in (splitmix, pareto):
        prefix = module.__name__.removeprefix("somatize_jax.")
        named |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    found = {thing: name for name, thing in named.items() if callable(thing)}
    classes = {name: thing for name, thing in named.items() if inspect.isclass(thing)}
    for family in (sampler, partition, pruner, budget):  # users get these from the constructors
        prefix = family.__name__.removeprefix("somatize_jax.")
        for name in sorted(family.__all__, key=lambda name: name != "Base"):
            classes[f"{prefix}.{name}"] = getattr(family, name)
    for prefix, cls in classes.items():
        for name, member in members(cls):
            found.setdefault(member, f"{prefix}.{name}")
    return {name: thing for thing, name in found.items()}


def section(doc, title):
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n)*)", doc + "\n", re.MULTILINE)
    return found[1] if found else ""


def explained(doc, title):
    """The names that have an entry in a section."""
    return set(re.findall(r"^    \**(\w+)(?: \(.*\))?:\s+\S", section(doc, title), re.MULTILINE))


def parameters(thing):
    if inspect.isclass(thing) and issubclass(thing, BaseException | enum.Enum | scheme.Family):
        return []
    names = inspect.signature(thing).parameters
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def omissions(thing):
    """What a docstring leaves out."""
    doc = inspect.getdoc(thing) or ""
    if not doc:
        return ["a docstring"]
    if not callable(thing):  # a property
        return []
    known, needs_example, returns = explained(doc, "Args"), True, False
    if inspect.isclass(thing):
        known |= explained(inspect.getdoc(thing.__init__) or "", "Args")
        is_record = dataclasses.is_dataclass(thing) or issubclass(thing, tuple)
        only_read = is_record and not known
        if only_read:
            known = explained(doc, "Attributes")
        needs_example = not only_read and not issubclass(thing, BaseException)
    else:
        returns = inspect.signature(thing).return_annotation not in (None, "None")
    missing = [f"Args: {name}" for name in parameters(thing) if name not in known]
    if returns and not (section(doc, "Returns") or section(doc, "Yields")).strip():
        missing.append("Returns")
    if needs_example and ">>> " not in section(doc, "Examples"):
        missing.append("Examples")
    return missing


API = public_api()


@pytest.mark.parametrize("name", API)
def test_a_docstring_explains_the_arguments_and_the_result_and_has_an_example(name):
    assert omissions(API[name]) == []


def test_what_a_docstring_leaves_out_is_found():
    def scale(value, factor) -> float:  # noqa: D417
        """Multiply by `factor`.

        Args:
            value: A number.
        """

    assert omissions(scale) == ["Args: factor", "Returns", "Examples"]
    assert {"Study.optimize", "Sampler.sobol", "sampler.Base.ask", "pareto.ranks"} <= set(API)


def test_the_reference_has_every_public_name():
    pages = pathlib.Path(__file__).parent.parent.glob("docs/reference/*.md")
    text = "".join(page.read_text() for page in pages)
    assert set(NAMES) <= set(re.findall(r"^::: somatize_jax\.(\w+)", text, re.MULTILINE))
