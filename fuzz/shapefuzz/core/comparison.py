"""How far a model is from its reference, as plain data for the reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.shapes.conditions import Condition
from shapefuzz.core.symptoms import SecondOpinion

# Rows of a size, and the least and the greatest error among the shapes with that size.
# None stands for a difference that no number measures, such as another shape.
ErrorBySize = tuple[tuple[int, float | None, float | None], ...]


class RunTimes(NamedTuple):
    """The seconds that the model and another file take on one input."""

    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


@dataclass(frozen=True)
class LostSize(SecondOpinion):
    """The other ONNX file runs an input that breaks a limit of the model."""

    # What that file demands of the same dims.
    old_limit: Condition


@dataclass(frozen=True)
class Comparison:
    reference: str
    # The sets of input shapes at which it was made, and those at which it could not be.
    compared: int
    not_compared: int
    # An error is a share of the reference's output. One above this line is a failure.
    line: float
    errors: Mapping[str, ErrorBySize]
    # Against another ONNX file: the formulas of the sizes that only it takes, and that only the model takes.
    lost: str | None = None
    gained: str | None = None
    # Both formulas are proved. Otherwise the two above are None because nothing is known.
    sizes_compared: bool = False
    # The model's run time as a multiple of the other file's, on the same inputs.
    time_ratio: float | None = None
    # What came of the comparison in a few words, for the report's last line.
    summary: str = ""
