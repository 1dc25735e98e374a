"""How far a search went: which cases it had to leave out, and what each check really judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hypothesis_onnx.analysis import BlindSpot
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.shapes.conditions import Condition
from shapefuzz.core.verdicts import NotChecked

# The flag whose limit a case was skipped for. No flag raises a device's own memory.
LimitFlag = Literal["--memory", "--timeout", "--time", "--max-cases", "the device"]
CheckStatus = Literal["proved", "tested", "failed", "not_checked", "not_applicable"]


class Gap(NamedTuple):
    """A case that the verdict needs, and that was neither run nor proved."""

    recipe: Recipe
    limit: LimitFlag
    is_predicted_to_fail: bool


@dataclass(frozen=True)
class CheckCoverage:
    status: CheckStatus
    # The largest size of each dim at which it really judged a case.
    up_to: Mapping[str, int] = field(default_factory=dict)
    # Why it was not checked, or does not apply.
    verdict: NotChecked | None = None
    # The batch, if mixing was judged at only one size of it.
    only_at: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RunsWhen:
    """Where a model runs without raising, and how that is known."""

    # Over all dims, with the ties between them as the graph has them.
    formula: Condition
    # The same over the free dims alone.
    limits: Condition
    # The variables that a reader of this and of the findings' conditions needs.
    variables: frozenset[str]
    is_proved: bool
    # The proof is of ONNX Runtime's CPU provider, and this says whether that is what was tested.
    is_of_target: bool
    # How many runs went as the graph predicts.
    confirmed: int
    # Errors were found that no condition describes.
    has_other_errors: bool = False
    # A limit counts only the positions that are not padding.
    assumes_no_padding: bool = False
    # What keeps it from being proved: the first place where the analysis is blind, or a run that went otherwise.
    blind_spot: BlindSpot | None = None
    # Whether the inputs' values reach that place, or only numbers that the analysis cannot follow.
    is_blinded_by_values: bool = False
    disputed: Recipe | None = None
    # The graph said that this run would fail, and not that it would pass.
    was_to_fail: bool = False
