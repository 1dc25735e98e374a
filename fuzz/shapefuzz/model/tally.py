"""What has come of the comparisons of one model so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from hypothesis_onnx.inputs.space import Feed, shapes_of

# Keeps a long run's memory flat.
_MOST_SHAPES = 20_000
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass
class Tally:
    # The worst error at each set of input shapes. Infinite where an output's shape or finiteness differs.
    errors: dict[Shapes, float] = field(default_factory=dict)
    # The error from which a difference is a failure.
    line: float = 0
    # Why a comparison could not be made there.
    unmade: dict[Shapes, str] = field(default_factory=dict)
    # The outputs that both sides gave as tensors.
    outputs: set[str] = field(default_factory=set)
    # The first input on which the reference raised, with its words.
    refusal: tuple[Feed, str] | None = None
    # The elements of the smallest input for which the reference needed too much time or memory.
    too_large: float = math.inf
    # The node that was last found for each output.
    nodes: dict[str, str] = field(default_factory=dict)

    def measured(self, feed: Feed, error: float, line: float) -> None:
        if len(self.errors) < _MOST_SHAPES:
            shapes = tuple(shapes_of(feed).items())
            self.errors[shapes], self.line = max(error, self.errors.get(shapes, 0)), line

    def missed(self, feed: Feed, reason: str) -> None:
        if len(self.unmade) < _MOST_SHAPES:
            self.unmade.setdefault(tuple(shapes_of(feed).items()), reason)

    @property
    def never_made(self) -> Mapping[Shapes, str]:
        return {shapes: reason for shapes, reason in self.unmade.items() if shapes not in self.errors}
