"""Do results differ between graph optimisation off and on?"""

import dataclasses
from collections.abc import Iterator

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import numbers, raised
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.tracing import Tracer, first_node_where, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

KIND = "optimizer_mismatch"
COSTLY = True
_FLOAT32_TOLERANCE = (1e-4, 1e-3)


def skip_reason(variant: Variant) -> str | None:
    if variant.lab.settings.target.runtime != "onnxruntime":
        return "only ONNX Runtime can turn its optimisation off"
    if not numbers.QUANTISED_OPS.isdisjoint(variant.graph.ops):
        return "the model is quantised, and fused kernels round it differently by design"
    if all(port.name in variant.random_values for port in variant.outputs):
        return "every output depends on a random operator"
    if not variant.runner.load(variant.program(optimise=False)).ok:
        return "the model does not load with optimisation off"
    return None


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    limit = numbers.tolerance(variant, *_FLOAT32_TOLERANCE)
    unoptimised = variant.run(feed, data=True, optimise=False)
    if unoptimised.status == "error":  # a fusion can clamp or drop what the graph as written refuses
        message = f"it returns a result, but fails with optimisation off: {messages.essence(unoptimised.message)}"
        yield Symptom(KIND, message, detail={"raises_unoptimised": True})
    for name, plain in unoptimised.outputs.items():
        value = outcome.outputs[name]
        if name in variant.random_values or not numbers.is_array(value) or not limit.differ(plain, value):
            continue
        if plain.shape == value.shape:
            moved = numbers.gap(plain.data, value.data)
            message = f"output {name!r} moves by {moved:.2g} when optimisation is turned off"
        else:
            moved = float("inf")
            message = f"output {name!r} is {list(value.shape or ())}, but {list(plain.shape or ())} unoptimised"
        if not numbers.is_noise(variant, feed, name, value, moved):
            yield Symptom(KIND, message, name, detail={"tolerance": tuple(limit)})


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    if symptom.output is None:
        named = raised.as_named(variant, feed, variant.run(feed, optimise=False))
        return dataclasses.replace(symptom, node=named.node if named else None)
    limit = numbers.Tolerance(*symptom.detail["tolerance"])
    tracer = Tracer(variant, [symptom.output], only_fed=True)
    plain, optimised = (tracer(feed, data=True, optimise=level) or {} for level in (False, True))

    def differs(name: str) -> bool:
        return name in plain and name in optimised and limit.differ(plain[name], optimised[name])

    def part_differs(part: Variant) -> bool:
        off, on = (part.run(feed, data=True, optimise=level).outputs for level in (False, True))
        return any(limit.differ(value, on[name]) for name, value in off.items() if name in on)

    # Returning every value keeps nodes from being fused, which hides a fault that lies in a fusion.
    found = differs(symptom.output)
    node = (
        walk_back(variant, symptom.output, differs)
        if found
        else first_node_where(variant, [symptom.output], part_differs)
    )
    if node is not None and numbers.jumps(node, plain):
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)
