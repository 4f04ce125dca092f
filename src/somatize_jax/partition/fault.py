"""Why samples cannot be cut: a code under a trace, and a message outside one."""

import enum
from typing import NamedTuple

from jax import Array

from somatize_jax.errors import PartitionError
from somatize_jax.partition.samples import Samples


class Fault(enum.IntEnum):
    """The code that `partition.fault(samples)` gives, for use where nothing can be raised.

    Attributes:
        NONE: The cut can be made.
        TOO_FEW_SAMPLES: There are not enough samples, or distinct times, for `k` folds.
        SMALL_CLASS: A class has fewer than `k` samples.
        TOO_FEW_GROUPS: There are fewer than `k` groups.
        CLASS_IN_FEW_GROUPS: A class lies in fewer than `k` groups.
        GAP_TOO_WIDE: The gap leaves the first fold nothing to train on.
        FOLD_LACKS_CLASS: No placing of whole groups was found with every class in every fold.
        TEST_SIZE_TOO_LARGE: The test sets leave the first fold nothing to train on.

    Examples:
        >>> from somatize_jax import Partition
        >>> Fault(int(Partition.kfold(5).fault(Samples(4))))
        <Fault.TOO_FEW_SAMPLES: 1>
    """

    NONE = 0
    TOO_FEW_SAMPLES = 1
    SMALL_CLASS = 2
    TOO_FEW_GROUPS = 3
    CLASS_IN_FEW_GROUPS = 4
    GAP_TOO_WIDE = 5
    FOLD_LACKS_CLASS = 6
    TEST_SIZE_TOO_LARGE = 7


class Requirement(NamedTuple):
    """Something that a scheme must have enough of. It is met if `has >= needs`."""

    fault: int
    has: int | Array
    needs: int | Array
    class_code: int | Array = 0  # of the class that it concerns, if any


_MESSAGES = {
    Fault.TOO_FEW_SAMPLES: "{k} folds need at least {needs} {units}, and there are {has}. "
    "Use fewer folds.",
    Fault.SMALL_CLASS: "class {name} has {has} samples, fewer than the {k} folds. "
    "{fewer}merge rare classes.",
    Fault.TOO_FEW_GROUPS: "there are {has} groups, fewer than the {k} folds. "
    "{fewer}use finer groups.",
    Fault.CLASS_IN_FEW_GROUPS: "class {name} lies in {has} groups, fewer than the {k} folds. "
    "{fewer}merge rare classes.",
    Fault.GAP_TOO_WIDE: "a gap of {needs} leaves nothing of the {first} {units} before the "
    "first of the {k} test sets. Use gap <= {has}, or fewer folds.",
    Fault.FOLD_LACKS_CLASS: "no cut of whole groups was found with every class in each of the {k} "
    "folds: the last one tried has class {name} in {has} of them. Use fewer folds or finer groups, "
    "or merge rare classes.",
    Fault.TEST_SIZE_TOO_LARGE: "{k} test sets of {needs} {units} leave nothing to train on. "
    "Use test_size <= {has}, or fewer folds.",
}


def enforce(requirement: Requirement, k: int, samples: Samples, units: str = "samples") -> None:
    """On the host: raise a `PartitionError` if `requirement`, counted in `units`, is not met."""
    fault, has, needs, class_code = requirement
    if has < needs:
        raise PartitionError(
            _MESSAGES[Fault(fault)].format(
                k=k,
                units=units,
                has=has,
                needs=needs,
                name=samples._class_name(int(class_code)),
                fewer=f"Use k <= {has}, or " if has > 1 else "No k will do: ",
                first=has + 1,
            )
        )
