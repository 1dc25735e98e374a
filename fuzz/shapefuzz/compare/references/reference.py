"""What every reference can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hypothesis_onnx.inputs.space import Feed, shapes_of
from shapefuzz.compare.references.ports import Counterparts
from shapefuzz.compare.tolerance import Precision
from shapefuzz.core.symptoms import OtherSide, SecondOpinion
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import WorkingModel
from shapefuzz.runtime.outcome import Outcome, Value
from shapefuzz.runtime.program import Program
from shapefuzz.runtime.runner import Runner


class Answer(NamedTuple):
    """A reference's outcome, with its outputs under our names and in our layout."""

    outcome: Outcome | NotChecked
    # For a converted file: what it calls each input and output, and the order of axes that was assumed.
    layouts: Mapping[str, Any] = {}


class Reference(ABC):
    """What a model is compared with. Each method takes the model, or the part of it, that is being tested."""

    # It says what is right, so an input that it refuses is no fault. A case stores its outputs.
    is_authority = False
    # It runs whatever graph it is given, so a reduction may edit the model freely. Otherwise it stays whole.
    follows_edits = False
    # Its own graph, if it has one.
    working: WorkingModel | None = None

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        # The number of elements in the smallest input for which it ran out of time.
        self._too_large = math.inf

    @property
    def title(self) -> str:
        return self.runner.target.name

    @property
    def side(self) -> OtherSide:
        return OtherSide(self.title, self.is_authority)

    @property
    def may_be_slower(self) -> bool:
        """Whether it does other work than the model, so that a timeout says nothing about a hang."""
        return True

    @abstractmethod
    def require_fit(self, variant: Variant) -> None:
        """Raise InputError unless it can stand in for this model."""

    @abstractmethod
    def _run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked: ...

    def rules_out(self, variant: Variant) -> NotChecked | None:
        """Why no input of this model can be compared, if none can."""
        return None

    def run(self, variant: Variant, feed: Feed) -> Outcome | NotChecked:
        """Return its outcome on a feed. Each timeout costs its full length, so nothing larger is tried after one."""
        elements = sum(map(math.prod, shapes_of(feed).values()))
        if elements >= self._too_large:
            return NotChecked(SkipReason.REFERENCE_TOO_SLOW)
        outcome = self._run(variant, feed)
        if isinstance(outcome, Outcome) and outcome.status == "hang" and self.may_be_slower:
            self._too_large = elements
        return outcome

    def answers(self, variant: Variant, feed: Feed) -> Iterator[Answer]:
        """Yield one answer for each way in which its inputs and outputs may be laid out."""
        yield Answer(self.run(variant, feed))

    def trace(self, variant: Variant, feed: Feed) -> Mapping[str, Value]:
        """Return a sample of each value that it computes on the way, as far as they can be seen."""
        return {}

    def precision(self, variant: Variant) -> Precision:
        """The coarsest format that it computes in, apart from what its graph and its outputs show."""
        return Precision.FLOAT32

    def ports(self, variant: Variant) -> Counterparts | None:
        """Its own inputs and outputs, unless it takes the model's signature as it stands."""
        return None

    def program(self, variant: Variant) -> Program | None:
        """What its worker loads, if it is a target that may place nodes on a device."""
        return None

    def second_opinion(self, variant: Variant, feed: Feed) -> SecondOpinion | None:
        """Return what it does with a feed on which the model raised, unless it neither returns nor raises."""
        outcome = self.rules_out(variant) or self.run(variant, feed)
        if isinstance(outcome, NotChecked) or outcome.at_load or outcome.status not in ("ok", "error"):
            return None
        return SecondOpinion(self.side, None if outcome.ok else outcome.said)
