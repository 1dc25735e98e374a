"""Does each output have the rank and the dims that the model declares?"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.space import Feed, axis_size
from hypothesis_onnx.model.signature import Port
from shapefuzz.checks.symptom import Symptom
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome

KIND = "output_shape"
COSTLY = False
STALE = "the declared number is stale, and the real size follows the input"

_parse = functools.lru_cache(maxsize=1024)(formulas.parse)


def skip_reason(variant: Variant) -> str | None:
    return None if any(port.shape is not None for port in variant.outputs) else "no output declares a shape"


def detect(variant: Variant, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    sizes: dict[str, set[int]] = {}
    for port in variant.inputs:
        for axis, name in port.dynamic_axes():
            if name and (size := axis_size(axis, feed)) is not None:
                sizes.setdefault(name, set()).add(size)
    for port in variant.outputs:
        value = outcome.outputs.get(port.name)
        if port.shape is None or port.container != "tensor" or value is None or value.shape is None:
            continue
        if len(value.shape) != len(port.shape):
            # Several exporters write an empty shape where they mean an unknown one.
            caveat = (
                None if port.shape else "the output is declared as a scalar, which may mean that its rank is unknown"
            )
            yield _symptom(port, value.shape, caveat, {"rank": len(port.shape)})
            continue
        for position, (declared, size) in enumerate(zip(port.shape, value.shape, strict=True)):
            expected = {declared} if isinstance(declared, int) else _sizes_of(declared, sizes)
            if expected and size not in expected:
                caveat = STALE if isinstance(declared, int) else None
                detail = {"rank": len(port.shape), "axis": position, "dim": declared, "expected": sorted(expected)}
                detail["size"] = size
                yield _symptom(port, value.shape, caveat, detail)


def _sizes_of(declared: str | None, sizes: dict[str, set[int]]) -> set[int]:
    """What a name allows. It is opaque unless it is an input's dim, or a formula of them."""
    if declared is None or declared in sizes:
        return sizes.get(declared or "", set())
    formula = _parse(declared)
    names = formulas.variables(formula) if formula else []
    if not formula or not names or any(len(sizes.get(name, ())) != 1 for name in names):
        return set()
    size = formulas.evaluate(formula, {name: min(sizes[name]) for name in names})
    return {size} if size >= 0 else set()


def _symptom(port: Port, shape: tuple[int, ...], caveat: str | None, detail: Mapping[str, object]) -> Symptom:
    declared = str(port).removeprefix("optional ").removeprefix(port.type_name)
    message = f"output {port.name!r} is declared {declared} and comes back as {list(shape)}"
    return Symptom(KIND, message, port.name, caveat=caveat, detail=detail)


def locate(variant: Variant, feed: Feed, symptom: Symptom) -> Symptom | None:
    assert symptom.output is not None
    upstream = variant.graph.ancestors([symptom.output])
    if symptom.output not in variant.fed_values or _names_an_unread_input(variant, symptom, upstream):
        return None
    trace = Tracer(variant, [symptom.output], only_fed=True)(feed) or {}
    wrong = trace.get(symptom.output)
    node = walk_back(
        variant, symptom.output, lambda name: bool(wrong and name in trace and trace[name].shape == wrong.shape)
    )
    return dataclasses.replace(symptom, node=node.name if node else None)


def _names_an_unread_input(variant: Variant, symptom: Symptom, upstream: set[str]) -> bool:
    declared = symptom.detail.get("dim")
    if not isinstance(declared, str) or "If" not in variant.lab.working.graph.ops:
        return False
    read = {name for port in variant.inputs if port.name in upstream for _, name in port.dynamic_axes()}
    return declared not in read and not read.issuperset(formulas.variables(_parse(declared) or declared))
