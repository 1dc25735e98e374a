"""What a profile of a model found, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# The share of --memory that a size must leave free to count as fitting, since two runs differ by a little.
SPARE = 0.03
Shapes = Mapping[str, tuple[int, ...]]
# What keeps a dim from growing: --memory, the graph, the user's range, --timeout or --time, a run that failed, or
# the end of the sizes that are looked at.
Bound = Literal["memory", "graph", "range", "time", "error", "search"]


@dataclass(frozen=True)
class Cost:
    size: int
    seconds: float
    # Bytes at the peak, on top of the loaded model.
    memory: int
    # Otherwise it was carried on from the nearest run by the symbolic shapes.
    measured: bool


@dataclass(frozen=True)
class Growth:
    """A value that grows faster than a dim does."""

    power: int
    node: str
    op: str
    # At the largest size that ran.
    shape: tuple[int, ...]


@dataclass(frozen=True)
class DimProfile:
    costs: tuple[Cost, ...]
    # The largest size that was run and fitted, and the smallest larger one that was run and did not.
    largest: int
    too_large: int | None
    bound: Bound
    # Where time ran out first: the size at which memory is predicted to.
    predicted: int | None
    growth: Growth | None


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    # None for a size that varies. A sequence or a map has no shape.
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Serving:
    # The shapes of every input under "min", "opt" and "max". Each set was run.
    shapes: Mapping[str, Shapes]
    # The inputs that have a dynamic axis, and those whose value decides a shape or a branch.
    dynamic: tuple[str, ...]
    size_inputs: tuple[str, ...]
    # What sizes between them must obey.
    condition: str | None
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # 0 where requests must not be batched, with the reason, and the node that mixes their rows.
    max_batch: int
    no_batching: Literal["no batch", "no room", "not first", "some sizes", "mixes", "unchecked"] | None
    mixing_node: str | None = None


@dataclass(frozen=True)
class Profile:
    model: str
    target: str
    # The size of each dim while another is varied.
    at: Mapping[str, int]
    cost: Cost
    memory_limit: int
    loaded_memory: int
    # A device's memory cannot be measured, so there each figure is the graph's estimate.
    memory_is_measured: bool
    dims: Mapping[str, DimProfile]
    serving: Serving
    notes: tuple[str, ...] = ()
