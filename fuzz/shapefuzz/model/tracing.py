"""Looks inside a model while it runs."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array, reads
from hypothesis_onnx.ops import has_trait
from shapefuzz.model import surgery
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value
from shapefuzz.runtime.worker.wire import dtype_name

Trace = Mapping[str, Value]


class Tracer:
    """Runs a copy of a model that returns every value on the way to some values of the main graph."""

    def __init__(self, variant: Variant, ends: Iterable[str], only_fed: bool = False) -> None:
        """`only_fed` leaves out the values that no input affects."""
        wanted = variant.graph.ancestors(ends)
        if only_fed:
            wanted &= variant.fed_values
        names = []
        for node in variant.model.graph.node:
            if node.op_type != "Constant":
                names += [name for name in node.output if name in wanted]
        self._variant = variant.ending_at(names) if names else None

    def __call__(self, feed: Feed, data: bool = False, optimise: bool = False, filler: int = 0) -> Trace | None:
        """Return the values and the inputs, or None if the run fails. The options are those of `Variant.run`."""
        given = {
            name: Value(array.shape, dtype_name(array.dtype), has_nan=False, has_inf=False, data=array)
            for name, array in feed.items()
            if isinstance(array, np.ndarray)
        }
        if self._variant is None:
            return given
        outcome = self._variant.run(feed, data=data, optimise=optimise, filler=filler)
        return {**given, **outcome.outputs} if outcome.ok else None


def values_of(variant: Variant, names: list[str], feed: Feed) -> Trace | None:
    """Some values of the main graph, whole. None when the run fails."""
    outcome = variant.ending_at(names).run(feed, data=True, optimise=False)
    return outcome.outputs if outcome.ok else None


def run_alone(variant: Variant, node: onnx.NodeProto, operands: Mapping[str, Array]) -> dict[str, Array]:
    """Run one node of the main graph on these operands and its constants. Nothing is returned if it fails."""
    inputs = [surgery.input_for(name, array, shape=None) for name, array in operands.items()]
    model = surgery.with_outputs(variant.model, filter(None, node.output))
    surgery.refill(model.graph.input, [value for value in model.graph.input if value.name not in operands])
    outcome = variant.edited(surgery.with_inputs(model, inputs)).run(operands, data=True, optimise=False)
    return arrays_of(outcome.outputs)


def arrays_of(trace: Trace) -> dict[str, Array]:
    """The values that came back whole, as arrays."""
    return {name: value.data for name, value in trace.items() if isinstance(value.data, np.ndarray)}


def taken_branches(variant: Variant, ifs: list[onnx.NodeProto], feed: Feed) -> dict[str, str]:
    """Return the branch that each of these Ifs of the main graph takes, as "then_branch" or "else_branch".

    The keys are the nodes' names. The result is empty if the run fails before the conditions are computed.
    """
    computed = [node.input[0] for node in ifs if feed.get(node.input[0]) is None]
    values = values_of(variant, computed, feed) if computed else {}
    if values is None:
        return {}
    known = feed | {name: value.data for name, value in values.items()}
    return {node.name: "then_branch" if np.all(known[node.input[0]]) else "else_branch" for node in ifs}


def unfold(variant: Variant, feed: Feed) -> Variant:
    """The model with each If replaced by the branch that this feed takes."""
    while True:  # a branch may hold further Ifs
        ifs = [node for node in variant.model.graph.node if node.op_type == "If"]
        taken = taken_branches(variant, ifs, feed)
        if not taken:
            return variant
        variant = variant.remembered(tuple(taken.items()), partial(surgery.inline_branches, variant.model, taken))


def surface(variant: Variant, node: str) -> Variant:
    """The model with the branches and bodies around a node opened, so that it is in the main graph."""
    for holder, held in variant.graph.scope[node]:
        if variant.graph.nodes[holder].op_type == "If":
            variant = variant.edited(surgery.inline_branches(variant.model, {holder: held}))
        elif has_trait(variant.graph.nodes[holder], "loops"):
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

    def was_emptied(name: str) -> bool:
        return name in trace and trace[name].is_empty and name in variant.fed_values

    return walk_back(variant, value, was_emptied)


def first_node_where(variant: Variant, ends: list[str], is_bad: Callable[[Variant], bool]) -> onnx.NodeProto | None:
    """Bisect for the first node such that the model cut off after it is bad. Unlike a trace, this keeps fusions."""
    model = surgery.with_outputs(variant.model, ends)
    places = [place for place, node in enumerate(model.graph.node) if not variant.fed_values.isdisjoint(node.output)]
    if not places:
        return None

    def is_bad_up_to(place: int) -> bool:
        return is_bad(variant.edited(surgery.prefix(model, place + 1)))

    # The whole model is known to be bad, so the last place needs no run.
    first = bisect.bisect_left(places[:-1], True, key=is_bad_up_to)
    node: onnx.NodeProto = model.graph.node[places[first]]
    return node
