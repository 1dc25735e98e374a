"""Looks inside a model while it runs."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import onnx
from onnx import helper

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, reads
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value
from shapefuzz.runtime.worker.wire import dtype_name

Trace = Mapping[str, Value]


class Tracer:
    """A variant that returns every value on the way to some values of the main graph."""

    def __init__(self, variant: Variant, ends: Iterable[str], only_fed: bool = False) -> None:
        upstream = variant.graph.ancestors(ends)
        names = [
            name
            for node in variant.model.graph.node
            if node.op_type != "Constant"
            for name in node.output
            if name in upstream and (name in variant.fed_values or not only_fed)
        ]
        self._variant = variant.ending_at(names) if names else None

    def __call__(self, feed: Feed, data: bool = False, optimise: bool = False, filler: int = 0) -> Trace | None:
        """The inputs are in the trace too. None when the run fails."""
        given = {
            name: Value(array.shape, dtype_name(array.dtype), False, False, array)
            for name, array in feed.items()
            if isinstance(array, np.ndarray)
        }
        if self._variant is None:
            return given
        outcome = self._variant.run(feed, data, optimise, filler=filler)
        return {**given, **outcome.outputs} if outcome.ok else None


def values_of(variant: Variant, names: list[str], feed: Feed) -> Trace | None:
    """Some values of the main graph, whole. None when the run fails."""
    outcome = variant.ending_at(names).run(feed, data=True, optimise=False)
    return outcome.outputs if outcome.ok else None


def run_alone(variant: Variant, node: onnx.NodeProto, operands: Mapping[str, Array]) -> dict[str, Array]:
    """Run one node of the main graph on these operands and its constants. Nothing is returned if it fails."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in operands.items()
    ]
    model = surgery.with_outputs(variant.model, filter(None, node.output))
    surgery.refill(model.graph.input, [value for value in model.graph.input if value.name not in operands])
    outcome = variant.edited(surgery.with_inputs(model, inputs)).run(operands, data=True, optimise=False)
    return arrays_of(outcome.outputs)


def arrays_of(trace: Trace) -> dict[str, Array]:
    """The values that came back whole, as arrays."""
    return {name: value.data for name, value in trace.items() if isinstance(value.data, np.ndarray)}


def taken_branches(variant: Variant, ifs: list[onnx.NodeProto], feed: Feed) -> dict[str, str]:
    """The branch that each of these If nodes of the main graph takes; nothing when the run fails before them."""
    computed = [node.input[0] for node in ifs if feed.get(node.input[0]) is None]
    if (values := values_of(variant, computed, feed) if computed else {}) is None:
        return {}
    known = feed | {name: value.data for name, value in values.items()}
    return {node.name: "then_branch" if np.all(known[node.input[0]]) else "else_branch" for node in ifs}


def unfold(variant: Variant, feed: Feed) -> Variant:
    """The model with each If replaced by the branch that this feed takes."""
    while ifs := [node for node in variant.model.graph.node if node.op_type == "If"]:
        if not (taken := taken_branches(variant, ifs, feed)):
            break
        variant = variant.remembered(tuple(taken.items()), partial(surgery.inline_branches, variant.model, taken))
    return variant


def surface(variant: Variant, node: str) -> Variant:
    """The model with the branches and bodies around a node opened, so that it is in the main graph."""
    for holder, held in variant.graph.scope[node]:
        if variant.graph.nodes[holder].op_type == "If":
            variant = variant.edited(surgery.inline_branches(variant.model, {holder: held}))
        elif variant.graph.nodes[holder].op_type in ("Loop", "Scan"):
            variant = variant.edited(surgery.lift_body(variant.model, holder))
        if node not in variant.graph.nodes:
            break
    return variant


def walk_back(variant: Variant, value: str, is_bad: Callable[[str], bool]) -> onnx.NodeProto | None:
    """Follow bad values upstream, to the node that made one out of good ones."""
    node = variant.graph.producer.get(value)
    while node is not None:
        bad = [name for name in reads(node) if name in variant.graph.producer and is_bad(name)]
        if not bad:
            break
        node = variant.graph.producer[bad[0]]
    return node


def first_emptier(variant: Variant, value: str, trace: Trace) -> onnx.NodeProto | None:
    """Follow an empty value upstream, to the node that made an empty tensor out of full ones."""
    return walk_back(variant, value, lambda name: name in trace and trace[name].is_empty and name in variant.fed_values)


def first_node_where(variant: Variant, ends: list[str], is_bad: Callable[[Variant], bool]) -> onnx.NodeProto | None:
    """Bisect for the first node such that the model cut off after it is bad. Unlike a trace, this keeps fusions."""
    model = surgery.with_outputs(variant.model, ends)
    places = [place for place, node in enumerate(model.graph.node) if not variant.fed_values.isdisjoint(node.output)]
    first = bisect.bisect_left(
        places[:-1], True, key=lambda place: is_bad(variant.edited(surgery.prefix(model, place + 1)))
    )
    return model.graph.node[places[first]] if places else None
