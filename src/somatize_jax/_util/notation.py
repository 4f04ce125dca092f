"""How numbers, strings and options are written in the name of a point or a scheme, and read back.

>>> write(("adam", 0.5, "a,b"))
'(adam,0.5,"a,b")'
>>> read('(adam,0.5,"a,b")')
('adam', 0.5, 'a,b')
"""

import json
import re
from collections.abc import Iterator

import numpy as np

from somatize_jax.errors import ReadError

Value = str | int | float | tuple["Value", ...] | None

_CONSTANTS = {"None": None, "True": True, "False": False}
_INT = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|inf)")
_SYNTAX = re.compile(r'[,=()"]|^\'')
_NESTING = re.compile(r'[()"]')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[,=()"]|[^,=()"]+', re.DOTALL)


def number(value: float) -> str:
    """The shortest digits that read back, with no exponent and no `.0`."""
    return np.format_float_positional(value, trim="-")


def write(value: object) -> str:
    """An option or a knob's name. A string is quoted only where bare it would be misread."""
    if isinstance(value, tuple):
        items = ",".join(map(write, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if not isinstance(value, str):
        return repr(value)
    if not value.isprintable():
        return json.dumps(value)
    misread = value != value.strip() or _SYNTAX.search(value) or _bare(value) is not value
    return json.dumps(value, ensure_ascii=False) if misread or not value else value


def read(text: str) -> Value:
    """The value that `write` gave as `text`."""
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        items = list(split(text[1:-1], ","))
        return tuple(map(read, items if items[-1].strip() else items[:-1]))
    if text.startswith('"'):
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise ReadError(f"{text} is not a JSON string: {error.msg}.") from None
    if len(text) > 1 and text[0] == text[-1] == "'":
        return text[1:-1]
    return _bare(text)


def split(text: str, separator: str) -> Iterator[str]:
    """The parts of `text` between the separators that stand outside quotes and brackets."""
    if not _NESTING.search(text):
        yield from text.split(separator)
        return
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == '"' or not 0 <= depth <= 32:
            break
        if token[0] == separator and not depth:
            yield text[start : token.start()]
            start = token.end()
    else:
        if not depth:
            yield text[start:]
            return
    raise ReadError(f"the quotes or brackets do not match in {text[start:][:80]!r}.")


def _bare(text: str) -> Value:
    if _INT.fullmatch(text) and len(text) < 4000:  # Python refuses longer ints
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _CONSTANTS.get(text, text)
