"""What a check is. Each file beside this one defines a `CHECK`, and `__init__.py` lists them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.compare.tolerance import StatedTolerance as StatedTolerance
from shapefuzz.core.verdicts import NotChecked, Symptom
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome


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


class DoesNotApply(NotChecked):
    """The model or the input lacks what the check is about, so no report needs to mention it."""


@dataclass(frozen=True)
class Ports:
    """What a reduced model must keep, beside the path to the node."""

    inputs: tuple[str, ...] = ()
    # The output that must stay as long as each of these inputs does.
    carried: Mapping[str, str] = field(default_factory=dict)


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
    # Its symptoms lie in the values, so they are believed only of a model that gives the same values again.
    reads_values: bool = False
    # Finding the node loads many models, so a node that similar cases led to is tried first.
    is_slow_to_locate: bool = False
    # Unless the graph branches, one manner of it in one output has one node, whatever the input.
    has_one_place: bool = False
    # For a check that makes feeds of other shapes from the one that it is given. These may take other branches, so
    # `locate` gets the model with its If nodes, and a reduction keeps the inputs and all that follows from them.
    ports: Callable[[Any], Ports] | None = None
