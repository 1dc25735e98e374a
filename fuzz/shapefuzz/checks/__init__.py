"""One file for each question that is asked of a run that returned. Only this list imports them."""

from shapefuzz.checks import (
    batch_mixing,
    cached_steps,
    empty_output,
    ignored_input,
    interface,
    nondeterministic,
    nonfinite,
    optimizer_mismatch,
    output_shape,
    padding_sensitive,
    step_mismatch,
    target_mismatch,
)
from shapefuzz.core.symptoms import RAISED_KINDS

# In the order in which they are asked.
_CHECKS = (
    output_shape.CHECK,
    nonfinite.CHECK,
    empty_output.CHECK,
    nondeterministic.CHECK,
    batch_mixing.CHECK,
    ignored_input.CHECK,
    padding_sensitive.CHECK,
    cached_steps.before(step_mismatch.CHECK),
    optimizer_mismatch.CHECK,
    interface.CHECK,
    target_mismatch.CHECK,
)
CHECKS = {check.kind: check for check in _CHECKS}
KINDS = (*RAISED_KINDS, *CHECKS)

COSTLY_KINDS = frozenset(check.kind for check in _CHECKS if check.asked == "some cases")
COMPARING_KINDS = frozenset(check.kind for check in _CHECKS if check.compares)
REFERENCE_KINDS = frozenset(check.kind for check in _CHECKS if check.needs_reference)

UNSTEADY = nondeterministic.CHECK.kind
# These say nothing where one input gives different results.
KINDS_OF_VALUES = frozenset(check.kind for check in _CHECKS if check.compares or check.reads_values) - {UNSTEADY}
# A closer look than `nondeterministic` takes at every case, for a run in which another check has seen a fault.
detect_unsteadiness = nondeterministic.detect_closely
# With this byte in new memory, a kernel that reads what nothing wrote gets ordinary numbers.
ORDINARY_FILLER = nondeterministic.FIRST_FILLER
