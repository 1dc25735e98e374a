"""What the interpreter concludes."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.edges import Threshold
from hypothesis_onnx.shapes.sizes import has_unknown
from hypothesis_onnx.shapes.tensors import Shape, Tensor

# "unsure" is no failure: it marks sizes at which nothing further is predicted, as where a kernel reads stale memory.
Kind = Literal["error", "crash", "unsure"]


@dataclass(frozen=True)
class Guard:
    """The node fails where `path` and the earlier guards of that path hold, and `condition` does not."""

    node: str
    condition: Condition
    path: Condition = TRUE
    kind: Kind = "error"
    # The condition is a number of channels, and a weight fixes it.
    is_channel_count: bool = False
    # It holds for ordinary values: a mask of ones, ids without padding. With others the node may pass.
    assumes_values: bool = False
    # It rests on shapes that the file states: of an unknown operator's result, or of values that share a buffer.
    is_guess: bool = False
    # Only for an overflow. Past the limit a number is wrong, but the node is known to raise only where this holds.
    raises_where: Condition | None = None

    @property
    def is_overflow(self) -> bool:
        """Whether the condition is the limit of a type in which the graph computes with sizes."""
        return self.raises_where is not None

    @property
    def depends_on_data(self) -> bool:
        """Some of its variables are sizes that no input tells, such as a number of detections."""
        return has_unknown(self.condition) or has_unknown(self.path)


class Reason(enum.Enum):
    UNKNOWN_OPERATOR = "unknown_operator"
    # The rule raised, as on a node that lacks an input or an attribute.
    RULE_FAILED = "rule_failed"
    DEPENDS_ON_DATA = "depends_on_data"
    STALE_SHAPE = "stale_shape"
    TOO_COMPLEX = "too_complex"
    # The kernel's behaviour follows no known rule at some sizes, mostly those that leave a tensor empty.
    UNPREDICTABLE = "unpredictable"
    # The rule is known, but passes through floating point in a way that a formula of integers cannot state.
    NOT_INTEGER = "not_integer"


@dataclass(frozen=True)
class BlindSpot:
    """The node may fail `where` this holds, for all that the guards say."""

    node: str
    reason: Reason
    where: Condition = TRUE
    # What a rule that failed raised.
    error: str = ""


@dataclass(frozen=True)
class Computed:
    """A node computes a number from sizes, for each element of a result of this shape."""

    node: str
    capacity: Capacity
    shape: Shape


@dataclass(frozen=True, eq=False)
class Trace:
    """One way through the graph's branches."""

    condition: Condition
    # In the order of execution, with the "unsure" ones.
    checks: tuple[Guard, ...]
    blind_spots: tuple[BlindSpot, ...]
    # Each value that is reached. Its sizes are right once the guards up to its node hold.
    tensors: Mapping[str, Tensor]
    thresholds: tuple[Threshold, ...]
    computed: tuple[Computed, ...]

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(check for check in self.checks if check.kind != "unsure")

    def before(self, guard: Guard) -> Condition:
        """The sizes at which a run gets as far as this guard."""
        earlier = self.checks[: self.checks.index(guard)]
        return all_of([guard.path, *(check.condition for check in earlier if not check.depends_on_data)])
