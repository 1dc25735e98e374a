"""Does each output have the rank and the dims that the model declares?"""

import dataclasses
import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from hypothesis_onnx.inputs import formulas
from hypothesis_onnx.inputs.space import Feed, axis_size
from hypothesis_onnx.model.signature import Declared, Port
from hypothesis_onnx.shapes.sizes import evaluate, variable, variables
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Caveat, NotChecked, Shape, Symptom
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant

_REPRO = """\
def fault():
    output, feed, run = {{ symptom.output | literal }}, read_feed(), load()
    shape = list(run(feed)[output].shape)
    if len(shape) != {{ symptom.rank | int }}:
        return f"{output} is declared with {{ symptom.rank | int }} axes and comes back as {shape}"
{% if symptom.axis is not none %}
    # The declared size is {{ symptom.dim | literal }}.
    expected = {{ symptom.expected | list }}
{% if passing is not none %}
    if INPUTS.name == "passing":
        expected = {{ symptom.allowed(ports, passing) | list }}
{% endif %}
    if shape[{{ symptom.axis | int }}] not in expected:
        return f"axis {{ symptom.axis | int }} of {output} should be {expected[0]}, and it comes back as {shape}"
{% endif %}
"""
_parse = functools.lru_cache(maxsize=1024)(formulas.parse)


class Stale(Caveat):
    TEMPLATE = "the declared number is stale, and the real size follows the input"


class DeclaredScalar(Caveat):
    TEMPLATE = "the output is declared as a scalar, which may mean that its rank is unknown"


@dataclass(frozen=True, kw_only=True)
class Misdeclared(Symptom):
    kind: str = "output_shape"
    output: str
    declared: str
    rank: int
    shape: Shape
    # The axis that is wrong, what is declared for it, and the sizes which that allows. No axis means the rank.
    axis: int | None = None
    dim: Declared = None
    expected: tuple[int, ...] = ()

    TEMPLATE = "output {output!r} is declared {declared} and comes back as {shape}"

    @property
    def manner(self) -> Hashable:
        return self.axis

    def allowed(self, inputs: Iterable[Port], feed: Feed) -> list[int]:
        """The sizes that the wrong axis may have under another feed."""
        return sorted(_sizes_of(self.dim, _named_sizes(inputs, feed)))


def rules_out(variant: Variant) -> NotChecked | None:
    return None if any(port.shape is not None for port in variant.outputs) else NotChecked("no output declares a shape")


def _named_sizes(inputs: Iterable[Port], feed: Feed) -> dict[str, set[int]]:
    sizes: dict[str, set[int]] = {}
    for port in inputs:
        for axis, name in port.dynamic_axes():
            if name and (size := axis_size(axis, feed)) is not None:
                sizes.setdefault(name, set()).add(size)
    return sizes


def detect(run: Run) -> Seen:
    variant, feed, outcome, _ = run
    sizes = _named_sizes(variant.inputs, feed)
    for port in variant.outputs:
        value = outcome.outputs.get(port.name)
        if port.shape is None or port.container != "tensor" or value is None or value.shape is None:
            continue
        written = str(port).removeprefix("optional ").removeprefix(port.type_name)
        seen = Misdeclared(output=port.name, declared=written, rank=len(port.shape), shape=value.shape)
        if len(value.shape) != len(port.shape):
            # Several exporters write an empty shape where they mean an unknown one.
            yield dataclasses.replace(seen, caveat=None if port.shape else DeclaredScalar())
            continue
        for position, (dim, size) in enumerate(zip(port.shape, value.shape, strict=True)):
            expected = _sizes_of(dim, sizes)
            if expected and size not in expected:
                caveat = Stale() if isinstance(dim, int) else None
                yield dataclasses.replace(seen, axis=position, dim=dim, expected=tuple(sorted(expected)), caveat=caveat)


def _sizes_of(declared: Declared, sizes: dict[str, set[int]]) -> set[int]:
    """What a name allows. It is opaque unless it is an input's dim, or a formula of them."""
    if isinstance(declared, int):
        return {declared}
    if declared is None or declared in sizes:
        return sizes.get(declared or "", set())
    formula = _parse(declared)
    names = variables(formula or 0)
    if not formula or not names or any(len(sizes.get(name, ())) != 1 for name in names):
        return set()
    size = int(evaluate(formula, {name: min(sizes[name]) for name in names}))
    return {size} if size >= 0 else set()


def locate(variant: Variant, feed: Feed, symptom: Misdeclared) -> Symptom | None:
    upstream = variant.graph.ancestors([symptom.output])
    if symptom.output not in variant.fed_values or _names_an_unread_input(variant, symptom, upstream):
        return None
    trace = Tracer(variant, [symptom.output], only_fed=True)(feed) or {}
    wrong = trace.get(symptom.output)
    node = walk_back(
        variant, symptom.output, lambda name: bool(wrong and name in trace and trace[name].shape == wrong.shape)
    )
    return dataclasses.replace(symptom, node=node.name if node else None)


def _names_an_unread_input(variant: Variant, symptom: Misdeclared, upstream: set[str]) -> bool:
    declared = symptom.dim
    if not isinstance(declared, str) or "If" not in variant.working.graph.ops:
        return False
    read = {name for port in variant.inputs if port.name in upstream for _, name in port.dynamic_axes()}
    return declared not in read and not read.issuperset(variables(_parse(declared) or variable(declared)))


_WORDING = Wording("output {output!r} breaks its declared shape", "sets the shape")
CHECK = Check(Misdeclared.kind, _WORDING, _REPRO, detect, locate, rules_out, has_one_place=True)
