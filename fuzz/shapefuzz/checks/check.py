"""What a check is. Each file beside this one defines a `CHECK`, and `__init__.py` lists them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.core.verdicts import NotChecked, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome


class StatedTolerance(NamedTuple):
    """The user's --atol and --rtol. None leaves one to the check."""

    absolute: float | None = None
    relative: float | None = None


class Run(NamedTuple):
    """A feed on which a model returned its outputs."""

    variant: Variant
    feed: Feed
    outcome: Outcome
    stated: StatedTolerance


class Wording(NamedTuple):
    """Templates that `reports` fills from the symptom's fields."""

    # What the model does, as in "output {output!r} holds NaN".
    model: str
    # What the node does, as in "makes the first one".
    node: str
    # Whose bug it looks like.
    culprit: str = "the model's: its signature promises more than its graph can do"


Seen = Iterator[Symptom | NotChecked]


@dataclass(frozen=True)
class Check:
    kind: str
    wording: Wording
    # The `fault()` of a case's repro.py, as a Jinja template over `symptom`.
    repro: str
    # The symptoms of a run, without their nodes. To yield nothing is to pass. This must be quick.
    detect: Callable[[Run], Seen]
    # The symptom with its node, or None when a closer look shows no fault. If nodes are already unfolded.
    locate: Callable[[Variant, Feed, Any], Symptom | None]
    # Why the check says nothing about a model, if it does not.
    rules_out: Callable[[Variant], NotChecked | None] = lambda variant: None
    # "some cases" is for a check that runs the model again, and "once" for one in which the feed plays no part.
    asked: Literal["every case", "some cases", "once"] = "every case"
    # It compares numbers, so it needs whole outputs, and inputs of ordinary magnitude.
    compares: bool = False
    # It is asked only under --compare.
    needs_reference: bool = False
