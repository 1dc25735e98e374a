"""Finds the node that raised, crashed or hung."""

import bisect
import re
from copy import deepcopy

import onnx

from hypothesis_onnx.inputs.space import Feed
from shapefuzz.core.symptoms import Raised
from shapefuzz.model import surgery
from shapefuzz.model.tracing import taken_branches
from shapefuzz.model.variant import Variant
from shapefuzz.runtime import messages
from shapefuzz.runtime.outcome import Outcome

# What the optimiser appends to the name of a node that it rewrites.
_FUSED_SUFFIX = re.compile(r"(_nchwc|_token_\d+|/\w+Fusion/?.*)$")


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
    return Raised(kind=outcome.status, message=message, node=known[0], is_unoptimised=message != outcome.said)


def by_bisection(variant: Variant, feed: Feed, outcome: Outcome, timeout: float) -> Raised:
    """Run ever shorter parts of the graph, and descend into the branch or the body that is to blame."""
    blamed = None
    while (index := _first_bad(variant, feed, outcome, timeout)) is not None:
        node = variant.model.graph.node[index]
        blamed = node.name
        up_to = variant.edited(surgery.prefix(variant.model, index + 1))
        if node.op_type == "If" and (taken := taken_branches(up_to, [node], feed)):
            variant = variant.edited(surgery.inline_branches(up_to.model, taken))
        elif node.op_type in ("Loop", "Scan"):
            variant = variant.edited(surgery.lift_body(up_to.model, node.name))
        else:
            break
        if not variant.model.graph.output or variant.run(feed, timeout=timeout).status != outcome.status:
            break
    known = blamed if blamed in variant.working.graph.nodes else None
    return Raised(kind=outcome.status, message=outcome.said, node=known)


def shows_up_to(variant: Variant, node: str, feed: Feed, outcome: Outcome, timeout: float) -> bool:
    """Whether the model gives this outcome when it ends at a node. A hang is taken to, since asking costs a timeout."""

    def cut() -> onnx.ModelProto:
        names = [other.name for other in variant.model.graph.node]
        return surgery.prefix(variant.model, names.index(variant.graph.outermost(node).name) + 1)

    if outcome.status == "hang" or node not in variant.graph.nodes:
        return True
    return variant.remembered(node, cut).run(feed, timeout=timeout).status == outcome.status


def _first_bad(variant: Variant, feed: Feed, outcome: Outcome, timeout: float) -> int | None:
    """The index of the first node of the main graph with which the outcome shows."""

    def is_bad(place: int) -> bool:
        part = variant.edited(surgery.prefix(variant.model, place + 1))
        return part.run(feed, timeout=timeout).status == outcome.status

    places = [index for index, node in enumerate(variant.model.graph.node) if node.op_type != "Constant"]
    return places[bisect.bisect_left(places[:-1], True, key=is_bad)] if places else None
