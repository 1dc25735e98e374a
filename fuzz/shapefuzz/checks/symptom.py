"""What a check sees in one run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.core.settings import RAISED_KINDS
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

# A fault's kind and its node. Node names are unique in the working copy, so the branch is implied.
Identity = tuple[str, str | None]
# Kinds that no input brings on or avoids.
WHATEVER_THE_INPUT = ("load_error", "interface")


@dataclass(frozen=True)
class Symptom:
    kind: str
    message: str
    output: str | None = None
    node: str | None = None
    origin: str | None = None
    # Makes it a warning whatever the input, and says why.
    caveat: str | None = None
    # What repro.py needs to see it again, in built-in types.
    detail: Mapping[str, Any] = field(default_factory=dict)

    @property
    def identity(self) -> Identity:
        return self.kind, self.node

    @property
    def stops_a_trace(self) -> bool:
        """Whether its node gives no output when the model runs unoptimised."""
        return self.kind in RAISED_KINDS or bool(self.detail.get("raises_unoptimised"))


class Check(Protocol):
    """Each check is a module with these names."""

    KIND: str
    # It runs the model again, so the search spends it on fewer cases.
    COSTLY: bool

    def skip_reason(self, variant: Variant) -> str | None:
        """Why the check says nothing about this model, if it does not."""

    def detect(self, variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
        """Symptoms of a run that raised nothing, without their nodes. This must be quick."""

    def locate(self, variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
        """The symptom with its node, or None when a closer look shows no fault. If nodes are already unfolded."""
