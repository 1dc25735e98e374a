"""What the interpreter concludes about one way through a graph."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hypothesis_onnx.shapes.capacities import Capacity
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of
from hypothesis_onnx.shapes.edges import Threshold
from hypothesis_onnx.shapes.refusals import Refusal
from hypothesis_onnx.shapes.sizes import has_unknown
from hypothesis_onnx.shapes.tensors import Shape, Tensor

# "unsure" is no failure: it marks sizes at which nothing further is predicted, as where a kernel reads stale memory.
Kind = Literal["error", "crash", "unsure"]


class Explanation(NamedTuple):
    """Why the node refuses where one of its demands is not met."""

    demand: Condition
    refusal: Refusal | None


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
    # The node fails only once the runtime's optimiser has replaced it, which it does not on every machine.
    needs_optimiser: bool = False
    # It rests on shapes that the file states: of an unknown operator's result, or of values that share a buffer.
    is_guess: bool = False
    # Only for an overflow. Past the limit a number is wrong, but the node is known to raise only where this holds.
    raises_where: Condition | None = None
    # The demands that the condition joins, in the order in which the kernel checks them.
    explanations: tuple[Explanation, ...] = field(default=(), compare=False, repr=False)

    @property
    def is_overflow(self) -> bool:
        """Whether the condition is the limit of a type in which the graph computes with sizes."""
        return self.raises_where is not None

    @property
    def depends_on_data(self) -> bool:
        """Whether some of its variables are sizes that no input tells, such as a number of detections."""
        return has_unknown(self.condition) or has_unknown(self.path)

    @property
    def is_certain(self) -> bool:
        """Whether a run with ordinary values is known to fail once it breaks the condition."""
        return self.kind != "unsure" and not self.is_guess and not self.needs_optimiser

    def refusal_at(self, point: Mapping[str, int]) -> Refusal | None:
        """Return why the node refuses at sizes that break this guard, with its facts as numbers, if its rule says."""
        for demand, refusal in self.explanations:
            if demand.variables <= point.keys() and not demand.holds(point):
                return refusal and refusal.at(point)
        return None


class Reason(enum.Enum):
    """Why the analysis is blind at a node."""

    UNKNOWN_OPERATOR = "unknown_operator"
    # The rule does not fit the node, which lacks an input or an attribute, or has one that the rule does not know.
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
class Route:
    """One way through the graph's branches, with all that the interpreter found on it."""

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
        """The checks that predict a failure, which are all but the "unsure" ones."""
        return tuple(check for check in self.checks if check.kind != "unsure")

    def before(self, guard: Guard) -> Condition:
        """Return the sizes at which a run gets as far as this guard."""
        earlier = self.checks[: self.checks.index(guard)]
        return all_of([guard.path, *(check.condition for check in earlier if not check.depends_on_data)])
