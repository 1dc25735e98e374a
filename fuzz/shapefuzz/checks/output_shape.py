"""Does each output have the rank and the dims that the model declares?"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping

from hypothesis_onnx import formulas
from hypothesis_onnx.signature import Port
from hypothesis_onnx.space import Feed, axis_size
from shapefuzz.checks.symptom import Symptom
from shapefuzz.graphs.subject import Subject
from shapefuzz.graphs.tracing import Tracer, walk_back
from shapefuzz.runtime.outcome import Outcome

KIND = "output_shape"
COSTLY = False
STALE = "the declared number is stale, and the real size follows the input"

_parse = functools.lru_cache(maxsize=1024)(formulas.parse)


def skip_reason(subject: Subject) -> str | None:
    return None if any(port.shape is not None for port in subject.outputs) else "no output declares a shape"


def detect(subject: Subject, feed: Feed, outcome: Outcome) -> Iterator[Symptom]:
    sizes: dict[str, set[int]] = {}
    for port in subject.inputs:
        for axis, name in port.dynamic_axes():
            if name and (size := axis_size(axis, feed)) is not None:
                sizes.setdefault(name, set()).add(size)
    for port in subject.outputs:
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


def locate(subject: Subject, feed: Feed, symptom: Symptom) -> Symptom | None:
    assert symptom.output is not None
    upstream = subject.graph.ancestors([symptom.output])
    if symptom.output not in subject.fed_values or _names_an_unread_input(subject, symptom, upstream):
        return None
    trace = Tracer(subject, [symptom.output], only_fed=True)(feed) or {}
    wrong = trace.get(symptom.output)
    node = walk_back(
        subject, symptom.output, lambda name: bool(wrong and name in trace and trace[name].shape == wrong.shape)
    )
    return dataclasses.replace(symptom, node=node.name if node else None)


def _names_an_unread_input(subject: Subject, symptom: Symptom, upstream: set[str]) -> bool:
    declared = symptom.detail.get("dim")
    if not isinstance(declared, str) or "If" not in subject.lab.working.graph.ops:
        return False
    read = {name for port in subject.inputs if port.name in upstream for _, name in port.dynamic_axes()}
    return declared not in read and not read.issuperset(formulas.variables(_parse(declared) or declared))
