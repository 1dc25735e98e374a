"""Do results differ between graph optimisation off and on?"""

import dataclasses
from dataclasses import dataclass

import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.checks import numbers, raised
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import NotChecked, Shape, Symptom
from shapefuzz.model.tracing import Tracer, first_node_where, walk_back
from shapefuzz.model.variant import Variant

_REPRO = """\
{% if symptom.STOPS_A_TRACE %}
def fault():
    plain, feed = load(optimise=False), read_feed()
    load()(feed)
    try:
        plain(feed)
    except Exception as error:
        return f"it returns a result, but fails with optimisation off: {error}"
{% else %}
{% include "checks/difference.py.j2" %}
def fault():
    output, feed = {{ symptom.output | literal }}, read_feed()
    if how := difference(load(optimise=False)(feed)[output], load()(feed)[output]):
        return f"with optimisation on, {output} has {how}"
{% endif %}
"""
_FLOAT32_TOLERANCE = (1e-4, 1e-3)


@dataclass(frozen=True, kw_only=True)
class Mismatch(Symptom):
    kind: str = "optimizer_mismatch"
    tolerance: numbers.Tolerance


@dataclass(frozen=True, kw_only=True)
class RaisesUnoptimised(Mismatch):
    message: str

    TEMPLATE = "it returns a result, but fails with optimisation off: {message}"
    STOPS_A_TRACE = True


@dataclass(frozen=True, kw_only=True)
class OtherValues(Mismatch):
    gap: float

    TEMPLATE = "output {output!r} moves by {gap:.2g} when optimisation is turned off"


@dataclass(frozen=True, kw_only=True)
class OtherShape(Mismatch):
    shape: Shape | None
    unoptimised: Shape | None

    TEMPLATE = "output {output!r} is {shape}, but {unoptimised} unoptimised"


def rules_out(variant: Variant) -> NotChecked | None:
    if variant.runner.target.runtime != "onnxruntime":
        return NotChecked("only ONNX Runtime can turn its optimisation off")
    if not numbers.QUANTISED_OPS.isdisjoint(variant.graph.ops):
        return NotChecked("the model is quantised, and fused kernels round it differently by design")
    if variant.is_all_random:
        return numbers.ALL_RANDOM
    if not variant.runner.load(variant.program(optimise=False)).ok:
        return NotChecked("the model does not load with optimisation off")
    return None


def detect(run: Run) -> Seen:
    variant, feed, outcome, _ = run
    limit = numbers.tolerance(run, *_FLOAT32_TOLERANCE)
    unoptimised = variant.run(feed, data=True, optimise=False)
    if not numbers.has_values(outcome):
        yield numbers.TOO_LARGE
    if unoptimised.status == "error":  # a fusion can clamp or drop what the graph as written refuses
        yield RaisesUnoptimised(message=unoptimised.said, tolerance=limit)
    elif not unoptimised.ok:
        yield NotChecked("the run with optimisation off did not finish")
    control = numbers.Control(variant, feed)
    for name, plain in unoptimised.outputs.items():
        value = outcome.outputs[name]
        if name in variant.random_values or not numbers.is_array(value) or not limit.differ(plain, value):
            continue
        moved = numbers.gap(plain.data, value.data) if plain.shape == value.shape else float("inf")
        if control.explains(name, value, moved):
            yield numbers.ILL_CONDITIONED
        elif plain.shape == value.shape:
            yield OtherValues(output=name, gap=moved, tolerance=limit)
        else:
            yield OtherShape(output=name, shape=value.shape, unoptimised=plain.shape, tolerance=limit)


def locate(variant: Variant, feed: Feed, symptom: Mismatch) -> Symptom | None:
    if symptom.output is None:
        named = raised.as_named(variant, feed, variant.run(feed, optimise=False))
        return dataclasses.replace(symptom, node=named.node if named else None)
    limit = symptom.tolerance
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
    if node is not None and (numbers.jumps(node, plain) or _amplifies(variant, node, feed)):
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)


def _amplifies(variant: Variant, node: onnx.NodeProto, feed: Feed) -> bool:
    """Whether a node is ill-conditioned, as the sine of a running sum is, and its operands round differently."""
    operands = [name for name in node.input if name in variant.data_values and name in variant.graph.producer]
    if node.op_type not in numbers.AMPLIFYING_OPS or not operands:
        return False
    off, on = (variant.ending_at(operands).run(feed, data=True, optimise=level).outputs for level in (False, True))
    return any(numbers.Tolerance(0, 0).differ(value, on[name]) for name, value in off.items() if name in on)


_WORDING = Wording(
    "optimisation changes the result",
    "is the first to differ",
    "the runtime's: optimisation should not change a result",
)
CHECK = Check(
    Mismatch.kind,
    _WORDING,
    _REPRO,
    detect,
    locate,
    rules_out,
    asked="some cases",
    compares=True,
    is_slow_to_locate=True,
)
