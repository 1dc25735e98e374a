"""Do results differ between graph optimisation off and on?"""

import dataclasses
from dataclasses import dataclass

import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_trait
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.controls import fed_operands, is_sensitive, rounding_explains
from shapefuzz.compare.float_copy import is_quantised
from shapefuzz.compare.large_outputs import FOR_TRACES
from shapefuzz.compare.relations import (
    Aligned,
    BrokenRelation,
    Call,
    Comparer,
    Incomparable,
    Relation,
    RunModel,
    finite_on_both_sides,
)
from shapefuzz.compare.run import Criteria, Run, has_values
from shapefuzz.compare.tolerance import Sides, Tolerance
from shapefuzz.core.symptoms import Shape, Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.model import blaming
from shapefuzz.model.tracing import Tracer, arrays_of, first_node_where, walk_back
from shapefuzz.model.variant import Variant

KIND = "optimizer_mismatch"
# In nodes, between a faulty fusion and the first cut that shows it.
_LONGEST_FUSION = 4


def derive(feed: Feed, params: None, run: RunModel) -> list[Call]:
    """Run the input as users do, and again with the optimisation off."""
    return [(feed, run(feed)), (feed, run(feed, optimise=False))]


def align(calls: list[Call], output: str, params: None) -> Aligned:
    """Return an output with the optimisation on, and with it off."""
    (_, optimised), (_, plain) = calls
    return finite_on_both_sides(optimised[output], plain[output])


RELATION = Relation(derive, align)


@dataclass(frozen=True, kw_only=True)
class OtherValues(BrokenRelation):
    kind: str = KIND


@dataclass(frozen=True, kw_only=True)
class OtherShape(OtherValues):
    shape: Shape
    unoptimised: Shape


@dataclass(frozen=True, kw_only=True)
class RaisesUnoptimised(Symptom):
    """The model runs only with optimisation on. A fusion can clamp or drop what the graph as written refuses."""

    kind: str = KIND
    message: str

    STOPS_A_TRACE = True


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    """Return why the model cannot be run both ways, or why the two results need not agree."""
    if variant.runner.target.runtime != "onnxruntime":
        return NotChecked(SkipReason.NO_OPTIMISER_SWITCH)
    if is_quantised(variant.graph):
        return NotChecked(SkipReason.QUANTISED_MODEL)
    if variant.is_all_random:
        return NotChecked(SkipReason.ALL_RANDOM)
    if not variant.load(optimise=False).ok:
        return NotChecked(SkipReason.NEEDS_OPTIMISER)
    return None


def detect(run: Run) -> Seen:
    """Run the feed without optimisation, and yield a symptom if that raises, or for each output that changes."""
    comparer = Comparer(run, run.tolerance(Sides.OTHER_KERNELS))
    try:
        calls = derive(run.feed, None, comparer.run)
    except Incomparable as refusal:
        if refusal.outcome and refusal.outcome.status == "error":
            yield RaisesUnoptimised(message=refusal.outcome.said)
        else:
            yield refusal.as_verdict(SkipReason.RUN_FAILED)
        return
    (_, optimised), _ = calls
    outputs = [name for name in optimised if name not in run.variant.random_values]
    for found in comparer.differences(RELATION, None, calls, outputs):
        if isinstance(found, NotChecked):
            yield found
        elif found.expected.shape == found.got.shape:
            yield OtherValues(output=found.output, params=None, tolerance=comparer.tolerance, gap=found.gap)
        else:
            yield OtherShape(
                output=found.output,
                params=None,
                tolerance=comparer.tolerance,
                gap=found.gap,
                shape=found.expected.shape,
                unoptimised=found.got.shape,
            )


def locate(run: Run, symptom: OtherValues | RaisesUnoptimised) -> list[Symptom]:
    """Return the symptom with the node that raises or first differs, or nothing if rounding explains it."""
    variant, feed = run.variant, run.feed
    if isinstance(symptom, RaisesUnoptimised):
        named = blaming.as_named(variant, feed, variant.run(feed, optimise=False))
        return [dataclasses.replace(symptom, node=named.node if named else None)]
    node = _first_to_differ(variant, feed, symptom.output, symptom.tolerance)
    if node is not None and _is_tipped_by_rounding(variant, node, feed, symptom.tolerance):
        return []
    return [dataclasses.replace(symptom, node=node.name if node else None)]


def _differing(plain: dict[str, Array], optimised: dict[str, Array], tolerance: Tolerance) -> set[str]:
    both = plain.keys() & optimised.keys()
    return {name for name in both if tolerance.differ(*finite_on_both_sides(plain[name], optimised[name]))}


def _off_and_on(variant: Variant, feed: Feed) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the outputs with optimisation off, and with it on. If they are too large, both are thinned."""
    plain = variant.run(feed, data=True, optimise=False)
    if not has_values(plain):
        variant = variant.thinned(FOR_TRACES)
        plain = variant.run(feed, data=True, optimise=False)
    optimised = variant.run(feed, data=True)
    return arrays_of(plain.outputs), arrays_of(optimised.outputs)


def _first_to_differ(variant: Variant, feed: Feed, output: str, tolerance: Tolerance) -> onnx.NodeProto | None:
    """Return the first node on the way to an output whose result changes with the optimisation.

    Traces of both runs are tried first. If those do not show the difference, the graph is bisected.
    """
    tracer = Tracer(variant, [output], only_fed=True)
    plain, optimised = tracer(feed, data=True) or {}, tracer(feed, data=True, optimise=True) or {}
    differing = _differing(arrays_of(plain), arrays_of(optimised), tolerance)
    if output in differing:
        return walk_back(variant, output, differing.__contains__)
    # Returning every value keeps nodes from being fused, which hides a fault that lies in a fusion.
    last = first_node_where(variant, [output], lambda part: bool(_differing(*_off_and_on(part, feed), tolerance)))
    return _fused_node(variant, last, feed, tolerance) if last else None


def _fused_node(variant: Variant, last: onnx.NodeProto, feed: Feed, tolerance: Tolerance) -> onnx.NodeProto:
    """Return the node to blame for a faulty fusion, given the `last` node of the shortest cut that shows it.

    A fusion may be made only where further nodes follow, so that cut can end behind the fault. A value that is returned
    cannot be fused away, so a node takes part if returning its operands cures the fault. Of those that do, a product is
    what the others were fused into.
    """
    ends, node = [name for name in last.output if name], last
    taking_part = []
    for _ in range(_LONGEST_FUSION):
        operands = [name for name in fed_operands(variant, node) if name in variant.graph.producer]
        if not operands:
            break
        if not _differing(*_off_and_on(variant.ending_at([*ends, *operands]), feed), tolerance):
            taking_part.append(node)
        node = variant.graph.producer[operands[0]]
    products = [node for node in taking_part if has_trait(node, "multiplies matrices") or has_trait(node, "convolves")]
    return [*products, *taking_part, last][0]


def _is_tipped_by_rounding(variant: Variant, node: onnx.NodeProto, feed: Feed, tolerance: Tolerance) -> bool:
    """Whether a node's results differ only because optimisation rounds its operands differently.

    The operands and the results come from separate cuts of the graph, so that the node may still be fused.
    """
    operands = [name for name in fed_operands(variant, node) if name in variant.graph.producer]
    if not is_sensitive(node) or not operands:
        return False
    plain, optimised = dict(feed), dict(feed)
    for names in (operands, [name for name in node.output if name]):
        off, on = _off_and_on(variant.ending_at(names), feed)
        plain |= off
        optimised |= on
    return rounding_explains(variant, node, plain, optimised, tolerance)


def reproduce(feed: Feed, symptom: RaisesUnoptimised, run: RunModel) -> str | None:
    """Return a sentence for repro.py while the feed runs only with optimisation on, and otherwise None."""
    run(feed)
    try:
        run(feed, optimise=False)
    except Exception as error:
        return f"it returns a result, but fails with optimisation off: {error}"
    return None


CHECK = Check(
    KIND,
    detect,
    locate,
    rules_out,
    relation=RELATION,
    reproduce=reproduce,
    asked="some cases",
    compares=True,
    is_slow_to_locate=True,
)
