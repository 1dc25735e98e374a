"""A fault in hand: a model, a feed that shows it, and the nearest feed that does not."""

from dataclasses import dataclass

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.check import StatedTolerance
from shapefuzz.core.repairs import Suggestion
from shapefuzz.core.verdicts import Symptom
from shapefuzz.model.variant import Variant


@dataclass(frozen=True)
class Evidence:
    variant: Variant
    stated: StatedTolerance
    symptom: Symptom
    failing: Feed
    passing: Feed | None
    # Every multiple of some size passes, so that size is meant and was not baked in.
    is_periodic: bool = False
    # A verified repair under which the failing feed passes.
    suggestion: Suggestion | None = None
