"""Why samples cannot be cut: a code under a trace, and a message outside one."""

import enum
from typing import Any, NamedTuple

from somatize_jax.errors import PartitionError
from somatize_jax.partition.samples import Samples


class Fault(enum.IntEnum):
    """The code that `partition.fault(samples)` gives."""

    NONE = 0
    TOO_FEW_SAMPLES = 1
    SMALL_CLASS = 2
    TOO_FEW_GROUPS = 3
    CLASS_IN_FEW_GROUPS = 4
    GAP_TOO_WIDE = 5


class Need(NamedTuple):
    """Something that a scheme must have enough of. The numbers may be ints or arrays."""

    fault: Any
    has: Any
    needs: Any
    code: Any = 0  # of the class that it concerns


_MESSAGES = {
    Fault.TOO_FEW_SAMPLES: "{k} folds need at least {needs} samples, and there are {has}. "
    "Use fewer folds.",
    Fault.SMALL_CLASS: "class {name} has {has} samples, fewer than the {k} folds. "
    "{fewer}merge rare classes.",
    Fault.TOO_FEW_GROUPS: "there are {has} groups, fewer than the {k} folds. "
    "{fewer}use finer groups.",
    Fault.CLASS_IN_FEW_GROUPS: "class {name} lies in {has} groups, fewer than the {k} folds. "
    "{fewer}merge rare classes.",
    Fault.GAP_TOO_WIDE: "a gap of {needs} leaves nothing of the {first} samples before the "
    "first of the {k} test sets. Use gap <= {has}, or fewer folds.",
}


def refuse(need: Need, k: int, samples: Samples) -> None:
    """On the host: raise if `need` is not met."""
    fault, has, needs, code = need
    if has < needs:
        raise PartitionError(
            _MESSAGES[fault].format(
                k=k,
                has=has,
                needs=needs,
                name=samples.class_name(code),
                fewer=f"Use k <= {has}, or " if has > 1 else "No k will do: ",
                first=has + 1,
            )
        )
