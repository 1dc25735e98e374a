"""What a check is. Each check is one file that defines a `CHECK`, and `__init__.py` lists them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.compare.relations import Relation, RunModel
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import Measurement, NotChecked
from shapefuzz.model.variant import Variant

# What a check sees in one run. To yield nothing is to pass.
Seen = Iterator[Symptom | NotChecked | Measurement]


@dataclass(frozen=True)
class Ports:
    """What a reduced model must keep, beside the path to the node."""

    inputs: tuple[str, ...] = ()
    # The output that must stay as long as each of these inputs does.
    carried: Mapping[str, str] = field(default_factory=dict)


def _always_applies(variant: Variant, criteria: Criteria) -> None:
    return None


@dataclass(frozen=True)
class Check:
    """One question that is asked of each run, with the steps that answer it.

    The comments say what each field is for.
    """

    kind: str
    # Yields a symptom for each output that is wrong, without its node. It is called often, so it must be quick.
    detect: Callable[[Run], Seen]
    # Returns the symptom with its node, once for each faulty node. It returns none if a control shows no fault.
    # The run's variant has each If replaced by the branch that the feed takes, unless the check has `ports`.
    locate: Callable[[Run, Any], list[Symptom]]
    # Why the check says nothing about a whole model, or None if it does say something.
    rules_out: Callable[[Variant, Criteria], NotChecked | None] = _always_applies

    # How repro.py shows a symptom. A `BrokenRelation` is shown by the relation, and any other symptom by `reproduce`:
    # a function of plain NumPy that returns a sentence while the fault shows. A check that has neither has a
    # template in store/templates/checks.
    relation: Relation[Any] | None = None
    reproduce: Callable[[Feed, Any, RunModel], str | None] | None = None

    # "some cases" is for a check that runs the model again, and "once" for one in which the feed plays no part.
    asked: Literal["every case", "some cases", "once"] = "every case"
    # It compares numbers, so it needs whole outputs, and inputs of ordinary magnitude.
    compares: bool = False
    # It is asked only under --compare.
    needs_reference: bool = False
    # Its symptoms lie in the values, so they are believed only of a model that gives the same values again.
    reads_values: bool = False
    # Rounded activations can break its relation, so a quantised model's symptoms are asked again of a float copy.
    needs_float_control: bool = False
    # Finding the node loads many models, so a node that similar cases led to is tried first.
    is_slow_to_locate: bool = False
    # Unless the graph branches, one symptom in one output has one node, whatever the input.
    has_one_place: bool = False
    # For a check that makes feeds of other shapes, which may take other branches: what a reduction must keep.
    ports: Callable[[Any], Ports] | None = None
