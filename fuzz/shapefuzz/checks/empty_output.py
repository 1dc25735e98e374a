"""Does a non-empty input give an empty output?"""

import dataclasses
from collections.abc import Iterator

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.tracing import Tracer, first_emptier
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

KIND = "empty_output"
COSTLY = False
_CAVEAT = "that is valid, but some language bindings refuse an empty tensor"


def skip_reason(variant: Variant) -> str | None:
    return None


def has_empty_input(feed: Feed) -> bool:
    def is_empty(value: object) -> bool:
        if isinstance(value, list):
            return not value or any(map(is_empty, value))
        return getattr(value, "size", None) == 0

    return any(map(is_empty, feed.values()))


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    empty = {name: value for name, value in outcome.outputs.items() if value.is_empty}
    if empty and not has_empty_input(feed):
        for name, value in empty.items():
            yield Symptom(KIND, f"output {name!r} comes back as {list(value.shape or ())}", name, caveat=_CAVEAT)


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    assert symptom.output is not None
    if symptom.output not in variant.fed_values:
        return None
    node = first_emptier(variant, symptom.output, Tracer(variant, [symptom.output], only_fed=True)(feed) or {})
    return dataclasses.replace(symptom, node=node.name if node else None)
