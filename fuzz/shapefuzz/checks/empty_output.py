"""Does an input that is not empty give an empty output?"""

import dataclasses
from dataclasses import dataclass

from hypothesis_onnx.inputs.space import Feed, has_empty_input
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.relations import RunModel
from shapefuzz.compare.run import Run
from shapefuzz.core.symptoms import Shape, Symptom
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.tracing import Tracer, first_emptier


@dataclass(frozen=True, kw_only=True)
class Empty(Symptom):
    kind: str = "empty_output"
    output: str
    shape: Shape


def detect(run: Run) -> Seen:
    for name, value in run.outcome.outputs.items():
        if value.is_empty and not has_empty_input(run.feed):
            yield Empty(output=name, shape=value.shape or (), warning=WarningReason(Because.NO_RESULT))


def locate(run: Run, symptom: Empty) -> list[Symptom]:
    """Return the symptom with the node that made an empty tensor out of full ones."""
    if symptom.output not in run.variant.fed_values:  # an empty constant is a placeholder, and is meant
        return []
    trace = Tracer(run.variant, [symptom.output], only_fed=True)(run.feed) or {}
    node = first_emptier(run.variant, symptom.output, trace)
    return [dataclasses.replace(symptom, node=node.name if node else None)]


def reproduce(feed: Feed, symptom: Empty, run: RunModel) -> str | None:
    """Return a sentence for repro.py while the output is empty, and otherwise None."""
    result = run(feed)[symptom.output]
    return None if result.size else f"{symptom.output} comes back as {list(result.shape)}"


CHECK = Check(Empty.kind, detect, locate, reproduce=reproduce)
