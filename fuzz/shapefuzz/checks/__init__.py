"""One file for each question that is asked of a run that returned. They are asked in this order."""

from shapefuzz.checks import (
    batch_mixing,
    empty_output,
    interface,
    nondeterministic,
    nonfinite,
    optimizer_mismatch,
    output_shape,
    padding_sensitive,
    step_mismatch,
    target_mismatch,
)
from shapefuzz.core.verdicts import RAISED_KINDS

_MODULES = (
    output_shape,
    nonfinite,
    empty_output,
    nondeterministic,
    batch_mixing,
    padding_sensitive,
    step_mismatch,
    optimizer_mismatch,
    interface,
    target_mismatch,
)
CHECKS = {module.CHECK.kind: module.CHECK for module in _MODULES}
KINDS = (*RAISED_KINDS, *CHECKS)

COSTLY_KINDS = frozenset(kind for kind, check in CHECKS.items() if check.asked == "some cases")
COMPARING_KINDS = frozenset(kind for kind, check in CHECKS.items() if check.compares)
REFERENCE_KINDS = frozenset(kind for kind, check in CHECKS.items() if check.needs_reference)
# No input brings these on or avoids them.
WHATEVER_THE_INPUT = frozenset({"load_error", *(kind for kind, check in CHECKS.items() if check.asked == "once")})


UNSTEADY = nondeterministic.CHECK.kind
# These say nothing where one input gives different results.
KINDS_OF_VALUES = frozenset(kind for kind, check in CHECKS.items() if check.compares or check.reads_values) - {UNSTEADY}
