"""One run of a model, with what its results are held against."""

from typing import NamedTuple

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.compare.references import Reference
from shapefuzz.compare.tolerance import Sides, StatedTolerance, Tolerance, precision_of, tolerance_for
from shapefuzz.core.settings import Settings
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome


class Criteria(NamedTuple):
    """What the user chose to hold results against."""

    stated: StatedTolerance = StatedTolerance()
    reference: Reference | None = None

    @classmethod
    def of(cls, settings: Settings, reference: Reference | None) -> "Criteria":
        return cls(StatedTolerance(settings.atol, settings.rtol), reference)


class Run(NamedTuple):
    """A feed on which a model returned its outputs."""

    variant: Variant
    feed: Feed
    outcome: Outcome
    criteria: Criteria

    def on(self, variant: Variant) -> "Run":
        """The same feed on another variant. Its outcome may be a failure."""
        return self._replace(variant=variant, outcome=variant.run(self.feed, data=True))

    def tolerance(self, sides: Sides) -> Tolerance:
        """Return the tolerance for this kind of comparison, given the model's formats and the user's flags."""
        return tolerance_for(sides, precision_of(self.variant.working.element_types), self.criteria.stated)


def has_values(outcome: Outcome) -> bool:
    """Whether every tensor came back whole. They do not if together they are too large."""
    return all(value.shape is None or isinstance(value.data, np.ndarray) for value in outcome.outputs.values())
