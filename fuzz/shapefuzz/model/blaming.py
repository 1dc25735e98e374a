"""Finds the node that raised, crashed or hung."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import onnx

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import subgraphs
from hypothesis_onnx.ops import has_trait
from shapefuzz.core.symptoms import Raised
from shapefuzz.model import surgery
from shapefuzz.model.tracing import taken_branches
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

# What the optimiser appends to the name of a node that it rewrites.
_FUSED_SUFFIX = re.compile(r"(_nchwc|_token_\d+|/\w+Fusion/?.*)$")


class FailedRun(NamedTuple):
    """A feed on which a model did not return, to be run again on parts of that model."""

    feed: Feed
    outcome: Outcome
    timeout: float

    def shows_in(self, part: Variant) -> bool:
        return part.run(self.feed, timeout=self.timeout).status == self.outcome.status

    @property
    def is_hang(self) -> bool:
        """Then each part that shows it costs a whole timeout."""
        return self.outcome.status == "hang"


def as_named(variant: Variant, feed: Feed, outcome: Outcome) -> Raised | None:
    """Return the symptom if the runtime's message names one of the model's nodes.

    Optimisation fuses and renames nodes, so the run is repeated without it.
    """
    if outcome.status not in ("error", "load_error"):
        return None
    plain = variant.run(feed, optimise=False)
    if plain.status == outcome.status:
        names, said = plain.nodes, plain.message
    else:
        # The user's own file may have unnamed nodes, and the working copy has none.
        optimised = variant.edited(deepcopy(variant.model)).run(feed) if variant.is_original else outcome
        names, said = [_FUSED_SUFFIX.sub("", name) for name in optimised.nodes[:1]], outcome.message
    known = [name for name in names if name in variant.graph.nodes]
    if not known:
        return None
    message = messages.essence(said)
    raised = Raised(kind=outcome.status, message=message, node=known[0])
    if message == outcome.said:
        return raised
    other = next((name for name in outcome.nodes[:1] if name and name != raised.node), None)
    return dataclasses.replace(raised, is_unoptimised=True, node_if_optimised=other)


def shows_up_to(variant: Variant, node: str, failed: FailedRun) -> bool:
    """Whether the model still fails when it is cut off after a node.

    It is tried with only what the node needs, and then with all earlier nodes, which a fault in the memory plan can
    need. A hang is assumed to show, since asking costs a timeout.
    """
    if failed.is_hang or node not in variant.graph.nodes:
        return True
    last = variant.graph.outermost(node)
    if failed.shows_in(variant.ending_at(filter(None, last.output))):
        return True
    return failed.shows_in(variant.remembered(node, partial(surgery.up_to, variant.model, last.name)))


def is_to_blame(variant: Variant, name: str, failed: FailedRun) -> bool:
    """Whether a node fails on operands that can be computed. This takes two small loads, and a bisection many.

    It is False for a node that has a subgraph or stands in one, since only a bisection descends into those.
    """
    graph = variant.graph
    node = graph.nodes[name]
    if graph.scope[name] or subgraphs(node):
        return False
    operands = [operand for operand in node.input if operand in graph.producer and operand not in graph.tensors]
    if operands and not variant.ending_at(operands).run(failed.feed, timeout=failed.timeout).ok:
        return False
    return failed.shows_in(variant.ending_at(filter(None, node.output)))


def by_bisection(variant: Variant, failed: FailedRun) -> Raised:
    """Return the symptom of a failed run, with the first node that makes it fail.

    Ever shorter parts of the graph are run. If that blames an If, a Loop or a Scan, the search goes on inside it.
    """
    blamed = None
    while (node := _first_bad(variant, failed)) is not None:
        blamed = node.name
        opened = _opened(variant, node, failed.feed)
        if opened is None or not opened.model.graph.output or not failed.shows_in(opened):
            break
        variant = opened
    # Opening a body can add nodes, which the user's model does not have.
    known = blamed if blamed in variant.working.graph.nodes else None
    return Raised(kind=failed.outcome.status, message=failed.outcome.said, node=known)


def _opened(variant: Variant, holder: onnx.NodeProto, feed: Feed) -> Variant | None:
    """The model up to a node, with the subgraph that it runs in its place. None if it runs none.

    The subgraph's nodes are then in the main graph, where the bisection can go on among them.
    """
    if not has_trait(holder, "runs subgraph"):
        return None
    before = variant.edited(surgery.up_to(variant.model, holder.name))
    if has_trait(holder, "loops"):
        return variant.edited(surgery.lift_body(before.model, holder.name))
    taken = taken_branches(before, [holder], feed)
    return variant.edited(surgery.inline_branches(before.model, taken)) if taken else None


def _first_bad(variant: Variant, failed: FailedRun) -> onnx.NodeProto | None:
    """The first node of the main graph with which the run fails.

    Nodes that have been cleared are left out unless they feed the others, so the parts get quick to load. But a fault
    in the runtime's memory plan can need such nodes, and then whole prefixes are tried.
    """
    nodes: list[onnx.NodeProto] = [node for node in variant.model.graph.node if node.op_type != "Constant"]
    if not nodes:
        return None

    def fails_among(first: int, last: int) -> bool:
        return failed.shows_in(variant.edited(surgery.with_nodes(variant.model, nodes[first : last + 1])))

    place = _bisect(nodes, fails_among)
    if not failed.is_hang and not fails_among(place, place):
        place = _bisect(nodes, lambda _, last: fails_among(0, last))
    return nodes[place]


def _bisect(nodes: Sequence[onnx.NodeProto], fails_among: Callable[[int, int], bool]) -> int:
    """The place of the first bad node. `fails_among` is given the first place that is not yet cleared, and a last."""
    low, high = 0, len(nodes) - 1
    while low < high:
        middle = (low + high) // 2
        if fails_among(low, middle):
            high = middle
        else:
            low = middle + 1
    return low
