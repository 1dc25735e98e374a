"""What a profile of a model found, as plain data.

Times are in seconds. Memory is in bytes, and is counted on top of the runtime and the loaded model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# The share of --memory that a size must leave free to count as fitting, since two runs differ by a little.
SPARE = 0.03
Shapes = Mapping[str, tuple[int, ...]]
# What keeps a dim from growing.
Bound = Literal[
    "memory",  # --memory
    "graph",  # the model runs at no larger size
    "range",  # the end of a stated range
    "declared",  # the end of a range that the exporter declared
    "time",  # --timeout or --time
    "error",  # a larger size was run, and failed
    "search",  # no larger size was looked at
]
# Why a server must not join requests into a batch. The words are in reports/serving.py.
NoBatching = Literal["no batch", "no room", "not first", "some sizes", "mixes", "unchecked"]


@dataclass(frozen=True)
class Usage:
    """The time and the peak memory that one input takes."""

    seconds: float
    memory: int


@dataclass(frozen=True)
class Cost:
    """The time and the peak memory at one size of a dim."""

    size: int
    seconds: float
    memory: int
    # If it is false, the figures are predicted from the nearest sizes that ran.
    measured: bool


@dataclass(frozen=True)
class Growth:
    """A tensor that grows faster than a dim does, as attention's scores grow with the square of a length."""

    power: int
    node: str
    op: str
    # The tensor's shape at the largest size that ran.
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SlowNodes:
    """The fewest nodes that make up most of a difference in time. The one with the largest part is named."""

    node: str
    op: str
    others: int


@dataclass(frozen=True)
class Cliff:
    """Two neighbouring sizes, of which one takes much longer."""

    fast_size: int
    slow_size: int
    fast_seconds: float
    slow_seconds: float
    # None if the runtime does not time its nodes.
    nodes: SlowNodes | None


@dataclass(frozen=True)
class DimLimit:
    """How far a dim can go."""

    # The largest size that was run and fitted, and the smallest larger one that was run and did not.
    largest: int
    too_large: int | None
    bound: Bound


@dataclass(frozen=True)
class DimProfile(DimLimit):
    """How time and memory follow one dim, while the others keep their usual sizes."""

    costs: tuple[Cost, ...]
    # If time ran out first, this is a larger size that is predicted to fit.
    predicted: int | None
    growth: Growth | None
    cliff: Cliff | None


@dataclass(frozen=True)
class IdleMemory:
    """What an idle session still holds after it has run shapes that rise to the max."""

    shapes: int
    # None if the session went over --memory on the way.
    by_default: int | None
    without_arena: int


@dataclass(frozen=True)
class MemoryPerShape:
    """What a default session stores for each new input shape, and one without memory patterns does not."""

    # How many different shapes were run to measure it.
    shapes: int
    memory: int


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output, as a server's settings must describe it."""

    name: str
    dtype: str
    # It has None for a size that varies. A sequence or a map has no shape at all.
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Serving:
    """What a server must be told about a model."""

    # Each of these has the keys "min", "opt" and "max": the size of each dim, the shape of each input, and what
    # that input was measured to take.
    sizes: Mapping[str, Mapping[str, int]]
    shapes: Mapping[str, Shapes]
    costs: Mapping[str, Usage]
    # Why each dim of the max is not larger.
    max_limits: Mapping[str, DimLimit]
    # What the sizes between the min and the max must obey.
    condition: str | None
    # The inputs that have a dynamic axis, and those whose values decide a size or a branch.
    dynamic: tuple[str, ...]
    size_inputs: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    # It is 0 if requests must not be batched. Then there is a reason, and maybe a node that mixes the rows.
    max_batch: int
    no_batching: NoBatching | None
    mixing_node: str | None


@dataclass(frozen=True)
class Profile:
    model: str
    target: str
    # So many threads ran each input at once.
    callers: int
    # The usual size of each dim, and the cost there.
    at: Mapping[str, int]
    cost: Cost
    memory_limit: int
    loaded_memory: int
    # A device's memory cannot be measured, so there each figure is the graph's estimate.
    memory_is_measured: bool
    dims: Mapping[str, DimProfile]
    # Each of these two is None unless it was measured, and is large enough to matter.
    idle_memory: IdleMemory | None
    memory_per_shape: MemoryPerShape | None
    serving: Serving
    notes: tuple[str, ...] = ()
