"""Does a non-empty input give an empty output?"""

import dataclasses
from dataclasses import dataclass

from hypothesis_onnx.inputs.space import Feed, has_empty_input
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Caveat, Shape, Symptom
from shapefuzz.model.tracing import Tracer, first_emptier
from shapefuzz.model.variant import Variant

_REPRO = """\
def fault():
    output = {{ symptom.output | literal }}
    result = load()(read_feed())[output]
    if result.size == 0:
        return f"{output} comes back as {list(result.shape)}"
"""


class IsValid(Caveat):
    TEMPLATE = "that is valid, but some language bindings refuse an empty tensor"


@dataclass(frozen=True, kw_only=True)
class Empty(Symptom):
    kind: str = "empty_output"
    output: str
    shape: Shape

    TEMPLATE = "output {output!r} comes back as {shape}"


def detect(run: Run) -> Seen:
    empty = {name: value for name, value in run.outcome.outputs.items() if value.is_empty}
    if empty and not has_empty_input(run.feed):
        for name, value in empty.items():
            yield Empty(output=name, shape=value.shape or (), caveat=IsValid())


def locate(variant: Variant, feed: Feed, symptom: Empty) -> Symptom | None:
    if symptom.output not in variant.fed_values:
        return None
    node = first_emptier(variant, symptom.output, Tracer(variant, [symptom.output], only_fed=True)(feed) or {})
    return dataclasses.replace(symptom, node=node.name if node else None)


_WORDING = Wording(
    Empty.TEMPLATE, "is the first to be empty", "nobody's: the result is valid, but its consumer must expect it"
)
CHECK = Check(Empty.kind, _WORDING, _REPRO, detect, locate)
