"""A rule between knobs: its text, parsed into a tree that arrays of points can be put through.

Python's parser reads the text, and nothing of it is ever executed. Only the kinds of node that
`_Reader` knows get into the tree.
"""

import ast
import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from somatize_jax._jax import exact
from somatize_jax._util import notation
from somatize_jax.errors import SpaceError

if TYPE_CHECKING:
    from somatize_jax.space.slot import Slot

_LONGEST, _DEEPEST = 2000, 100

_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_TOKEN = re.compile(
    rf"""(?P<literal>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\.?\d[\w.]*|#)"""
    rf"|`(?P<quoted>[^`]*)`|(?P<name>{_NAME})"
)
_WORDS = {"and", "or", "not", "in", "True", "False", "None"}

_ARITHMETIC = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}
_EXACT_IN_KERNELS: dict[str, Callable[..., Any]] = {"*": exact.times, "/": exact.over}


class Node(NamedTuple):
    """An operator with its operands, or else a `"number"` or a `"knob"`."""

    kind: str
    operands: tuple["Node", ...] = ()
    number: float = 0.0
    knob: int = 0  # a place in `Rule.knobs`
    table: tuple[float, ...] = ()  # for a choice: the number that stands for each option


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition that every point of a space meets.

    Attributes:
        template: Its text, with `_0` for the first of `knobs`, `_1` for the next, and so on.
        knobs: The positions of the knobs that it names.
    """

    template: str
    knobs: tuple[int, ...]
    tree: Node = dataclasses.field(compare=False)

    @classmethod
    def read(cls, text: object, slots: Sequence["Slot"]) -> "Rule":
        """The rule that a user wrote about some knobs."""
        if not isinstance(text, str):
            raise SpaceError(f'a rule is text, such as "lr * batch < 0.5", not {text!r}.')
        if len(text) > _LONGEST:
            raise SpaceError(f"a rule has at most {_LONGEST:,} characters, not {len(text):,}.")
        return _Reader(text, slots).rule()

    def text(self, slots: Sequence["Slot"]) -> str:
        """The rule as `read` takes it."""
        return _with_names(self.template, [slots[position] for position in self.knobs])

    def at(self, knobs: Sequence[int]) -> "Rule":
        """The same rule, for a space in which its knobs have other positions."""
        return dataclasses.replace(self, knobs=tuple(knobs))

    def holds(self, numbers: Any, xp: Any) -> Any:
        """Which of `numbers[..., knobs]` meet it. An inactive knob is NaN. `xp` is np or jnp."""
        with np.errstate(all="ignore"):
            return _evaluate(self.tree, [numbers[..., at] for at in self.knobs], xp)


def _evaluate(node: Node, columns: list[Any], xp: Any) -> Any:
    if node.kind == "number":
        return xp.full(columns[0].shape, node.number, xp.float64)
    if node.kind == "knob":
        column = columns[node.knob]
        if not node.table:
            return column
        return xp.asarray(node.table, xp.float64)[xp.nan_to_num(column).astype(xp.int32)]
    values = [_evaluate(operand, columns, xp) for operand in node.operands]
    if node.kind == "not":
        return ~values[0]
    if node.kind == "**":  # a GPU's power of two whole numbers may be a little off
        base, exponent = values
        whole = (base % 1 == 0) & (exponent % 1 == 0) & (exponent >= 0)
        return xp.where(whole, xp.round(base**exponent), base**exponent)
    function = _OPERATORS[node.kind]
    if xp is not np:
        function = _EXACT_IN_KERNELS.get(node.kind, function)
    result = functools.reduce(function, values)
    if node.kind in _COMPARISONS.values():
        for knob in _knobs_in(node):
            result = result | xp.isnan(columns[knob])
    return result


def _knobs_in(node: Node) -> set[int]:
    if node.kind == "knob":
        return {node.knob}
    return set().union(*map(_knobs_in, node.operands))


def _with_names(template: str, slots: Sequence["Slot"]) -> str:
    def name(token: re.Match[str]) -> str:
        if token["name"] is None or token["name"] in _WORDS:
            return token[0]
        own = slots[int(token["name"][1:])].name
        return own if re.fullmatch(_NAME, own) and own not in _WORDS else f"`{own}`"

    return _TOKEN.sub(name, template)


class _Reader:
    """Turns one rule's text into its tree, or says what is wrong with it."""

    def __init__(self, text: str, slots: Sequence["Slot"]) -> None:
        self._text, self._all = text, slots
        self._positions = {slot.name: position for position, slot in enumerate(slots)}
        self._knobs: list[int] = []

    def rule(self) -> Rule:
        source = _TOKEN.sub(self._placeholder, self._text)
        try:
            parsed = ast.parse(f"({source})", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = str(getattr(error, "msg", error)).partition(". ")[0]
            advice = " Compare with ==." if re.search(r"[^=!<>]=[^=]", source) else ""
            raise self._error(f"it cannot be read: {cause}.{advice}") from None
        if not self._knobs:
            raise self._error("it names no knob.")
        tree = self._condition(parsed, 0)
        return Rule(ast.unparse(parsed), tuple(self._knobs), tree)

    def _placeholder(self, token: re.Match[str]) -> str:
        if token[0] == "#":
            raise self._error("a rule has no comments.")
        name = token["name"] or token["quoted"]
        if name is None or token["name"] in _WORDS:
            return token[0]
        if name not in self._positions:
            raise self._error(
                f"there is no knob {name!r}. The knobs are {list(self._positions)}. An option goes "
                "in quotes, a name with spaces or signs in backticks, and there are no functions."
            )
        if self._positions[name] not in self._knobs:
            self._knobs.append(self._positions[name])
        return f" _{self._knobs.index(self._positions[name])} "

    def _condition(self, node: ast.expr, depth: int) -> Node:
        self._check_depth(depth)
        if isinstance(node, ast.BoolOp):
            operands = tuple(self._condition(each, depth + 1) for each in node.values)
            return Node("and" if isinstance(node.op, ast.And) else "or", operands)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            if self._is_switch(node.operand):
                return self._comparison(node.operand, ast.Eq(), ast.Constant(False), depth)
            return Node("not", (self._condition(node.operand, depth + 1),))
        if isinstance(node, ast.Compare):
            sides = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return Node("and", tuple(self._comparison(*each, depth + 1) for each in sides))
        if self._is_switch(node):
            return self._comparison(node, ast.Eq(), ast.Constant(True), depth)
        raise self._error(f"{self._shown(node)} is not a comparison.")

    def _comparison(self, left: ast.expr, test: ast.cmpop, right: ast.expr, depth: int) -> Node:
        if isinstance(test, ast.In | ast.NotIn):
            if not isinstance(right, ast.Tuple | ast.List) or not right.elts:
                raise self._error(f"`in` takes a list of values, not {self._shown(right)}.")
            join, each = ("or", ast.Eq()) if isinstance(test, ast.In) else ("and", ast.NotEq())
            return Node(join, tuple(self._comparison(left, each, x, depth) for x in right.elts))
        if type(test) not in _COMPARISONS:
            raise self._error("it has a comparison other than ==, !=, <, <=, >, >= and in.")
        sign = _COMPARISONS[type(test)]
        if sign in ("==", "!=") and (sides := self._by_option(left, right)):
            return Node(sign, sides)
        return Node(sign, (self._number(left, depth), self._number(right, depth)))

    def _by_option(self, left: ast.expr, right: ast.expr) -> tuple[Node, Node] | None:
        """The sides of a test of whether a choice has an option, or another choice's."""
        if self._choice(left) is None:
            left, right = right, left
        slot, other = self._choice(left), self._choice(right)
        if slot is None:
            return None
        codes: dict[object, float] = {}

        def knob(node: ast.expr, options: Sequence[object]) -> Node:
            table = tuple(codes.setdefault(option, len(codes)) for option in options)
            return Node("knob", knob=self._place(node), table=table)

        own = knob(left, slot.options)
        if other is not None:
            return own, knob(right, other.options)
        try:
            option = ast.literal_eval(right)
        except (ValueError, TypeError):
            return None
        if option not in slot.options:
            raise self._error(
                f"{option!r} is not an option of {slot.name!r}, "
                f"which has {', '.join(slot.option_names)}."
            )
        return own, Node("number", number=codes[option])

    def _number(self, node: ast.expr, depth: int) -> Node:
        self._check_depth(depth)
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            if not abs(node.value) <= 1e308:
                raise self._error("one of its numbers is too large for a float.")
            return Node("number", number=float(node.value))
        if isinstance(node, ast.Name):
            options = self._slot(node).options
            table = tuple(float(x) if isinstance(x, int | float) else np.nan for x in options)
            if options and np.isnan(table).all():
                raise self._error(
                    f"the options of {self._shown(node)} are no numbers. Test them with == or !=."
                )
            return Node("knob", knob=self._place(node), table=table)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
            sign = "-" if isinstance(node.op, ast.USub) else "+"
            return Node(sign, (Node("number"), self._number(node.operand, depth + 1)))
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            sides = self._number(node.left, depth + 1), self._number(node.right, depth + 1)
            return Node(_ARITHMETIC[type(node.op)], sides)
        raise self._error(
            f"{self._shown(node)} is not a number, a knob, or arithmetic with + - * / // % **."
        )

    def _is_switch(self, node: ast.expr) -> bool:
        slot = self._choice(node)
        return slot is not None and set(map(notation.write, slot.options)) == {"True", "False"}

    def _choice(self, node: ast.expr) -> "Slot | None":
        is_choice = isinstance(node, ast.Name) and self._slot(node).options
        return self._slot(node) if is_choice else None

    def _place(self, node: ast.expr) -> int:
        assert isinstance(node, ast.Name)
        return int(node.id[1:])

    def _slot(self, node: ast.expr) -> "Slot":
        return self._all[self._knobs[self._place(node)]]

    def _check_depth(self, depth: int) -> None:
        if depth > _DEEPEST:
            raise self._error(f"it is nested more than {_DEEPEST} deep.")

    def _shown(self, node: ast.expr) -> str:
        names = {f"_{place}": self._all[at].name for place, at in enumerate(self._knobs)}
        return re.sub(r"\b_\d+\b", lambda name: names.get(name[0], name[0]), ast.unparse(node))

    def _error(self, cause: str) -> SpaceError:
        return SpaceError(f"in the rule {self._text!r}, {cause}")
