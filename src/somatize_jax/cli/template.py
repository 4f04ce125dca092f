"""A program's arguments, with places for a trial's knobs. No shell ever sees them."""

import re
import shutil
from collections.abc import Mapping, Sequence

from somatize_jax._util.waiting import LOG
from somatize_jax.errors import StudyError
from somatize_jax.space import Space

_FIELD = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]*)\}|[{}]")
_OF_THE_TRIAL = "seed", "dir"


class Template:
    """The words of a command, checked against a space."""

    def __init__(self, words: Sequence[str], space: Space) -> None:
        self._words, knobs = list(words), space.names()
        for word in words:
            for field in _FIELD.finditer(word):
                if field[0] not in ("{{", "}}") and field["name"] not in (*knobs, *_OF_THE_TRIAL):
                    raise StudyError(
                        f"in the argument {word!r}, {field[0]} is not one of the knobs {knobs}, "
                        "{seed} or {dir}. For a brace of your own, write {{ or }}."
                    )
        used = {name for word in words for name in _names(word)}
        for name in used & set(knobs) & set(_OF_THE_TRIAL):
            raise StudyError(f"{{{name}}} could be the knob or the trial's own. Rename the knob.")
        if not used & set(knobs):
            raise StudyError(
                f"the program is given none of the knobs. Write {{{knobs[0]}}} where a value goes."
            )
        if unused := [name for name in knobs if name not in used]:
            LOG.warning("the program is not given %s, so they cannot change its score", unused)
        if not _names(words[0]) and not shutil.which(words[0]):
            raise StudyError(f"there is no program {words[0]!r}, or it may not be executed.")

    def filled(self, values: Mapping[str, object]) -> list[str]:
        """The command for a trial.

        A word that names an inactive knob is left out, and so is the `--option` that it follows.
        """

        def text(field: re.Match[str]) -> str:
            return field[0][0] if field["name"] is None else str(values[field["name"]])

        kept = [all(name in values for name in _names(word)) for word in self._words]
        for at, word in enumerate(self._words[1:], 1):
            is_a_value = not kept[at] and not word.startswith("-") and "=" not in word
            if is_a_value and re.fullmatch(r"--?\w[^=]*", self._words[at - 1]):
                kept[at - 1] = False
        return [
            _FIELD.sub(text, word) for word, keep in zip(self._words, kept, strict=True) if keep
        ]


def _names(word: str) -> list[str]:
    return [field["name"] for field in _FIELD.finditer(word) if field["name"]]
