"""Passes that take away the end of the graph, and the branches that the failing input does not take."""

from collections.abc import Sequence
from functools import partial

import onnx

from hypothesis_onnx.ops import has_trait
from shapefuzz.compare.relations import BrokenRelation
from shapefuzz.model import surgery
from shapefuzz.model.tracing import taken_branches
from shapefuzz.reduce.reduction import FEW_NODES, Reduction
from shapefuzz.reduce.reproducer import Reproducer

# So many nodes from the faulty one on are each tried as the end of the graph. After them, the steps double.
_NEAREST_ENDS = 4


def cut_below(reduction: Reduction) -> None:
    """End the graph at the faulty node, or as soon after it as the fault allows."""
    if reduction.node and _end_near(reduction, reduction.node):
        return
    reduction.accept_most("drop output", reduction.best.outputs, _without_outputs)


def _end_near(reduction: Reduction, faulty: str) -> bool:
    """Try to end the graph at the faulty node or soon after it. Return whether its outputs are now settled.

    If no such ending keeps the fault, the nodes after the faulty one may still be dropped, but False is returned.
    """
    best = reduction.best
    last_nodes = _possible_last_nodes(reduction, faulty)
    endings = [[name for name in node.output if name] for node in last_nodes]
    if reduction.symptom.output in best.outputs:
        endings.append([reduction.symptom.output])
    for names in endings:
        if names == best.outputs:  # any later ending would keep more
            return True
        if reduction.attempt(("end at", *names), partial(reduction.ending_at, best, names)):
            return True
    # A fault in the runtime's memory plan can need nodes that the failing one does not depend on.
    for node in last_nodes[:_NEAREST_ENDS]:
        if reduction.attempt(("run up to", node.name), partial(_up_to, best, node.name)):
            break
    return False


def _possible_last_nodes(reduction: Reduction, faulty: str) -> list[onnx.NodeProto]:
    """Return the nodes at which to try ending the graph: the faulty one and some behind it, the nearest first."""
    best = reduction.best
    later = best.graph.descendants(best.graph.outermost(faulty).output)
    compares_numbers = isinstance(reduction.symptom, BrokenRelation)
    if compares_numbers:  # a size holds no numbers to compare
        later &= reduction.variant.data_values
    onward = [node for node in best.model.graph.node if not later.isdisjoint(node.output)]
    if compares_numbers and len(onward) <= FEW_NODES:  # only a few values may have a shape that can be lined up
        return onward
    # A place with one bit set is a power of two.
    return [node for place, node in enumerate(onward) if place < _NEAREST_ENDS or place.bit_count() == 1]


def _up_to(reproducer: Reproducer, node: str) -> Reproducer:
    return reproducer.with_model(surgery.up_to(reproducer.model, node))


def _without_outputs(reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    kept = [name for name in reproducer.outputs if name not in names]
    return reproducer.with_model(surgery.with_outputs(reproducer.model, kept))


def lift_the_node(reduction: Reduction) -> None:
    """Open the branches and the bodies that hold the faulty node, from the outside in."""
    while reduction.node and reduction.best.graph.scope[reduction.node]:
        if not _open_outermost_holder(reduction, reduction.node):
            return


def _open_outermost_holder(reduction: Reduction, faulty: str) -> bool:
    """Replace the outermost If, Loop or Scan around the faulty node by its subgraph. Return whether that was kept."""
    best = reduction.best
    scope = best.graph.scope[faulty]
    holder, branch = scope[0]
    if has_trait(best.graph.nodes[holder], "loops"):
        return reduction.accept(best.with_model(surgery.lift_body(best.model, holder)), simpler=False)
    if best.graph.nodes[holder].op_type != "If":
        return False

    def open_branch(end_at: str | None) -> bool:
        opened = surgery.inline_branches(best.model, {holder: branch}, end_at)
        return reduction.accept(best.with_model(opened), simpler=False)

    # Ending at the node comes first, since that spares the runs of the rest of the branch.
    inner = scope[1][0] if len(scope) > 1 else faulty
    return open_branch(end_at=inner) or open_branch(end_at=None)


def open_other_branches(reduction: Reduction) -> None:
    """Replace every other If by the branch that the failing input takes."""
    best = reduction.best
    holders = {best.graph.outermost(name).name for name in reduction.protected}
    ifs = [node for node in best.model.graph.node if node.op_type == "If" and node.name not in holders]
    if ifs:
        taken = taken_branches(reduction.variant, ifs, best.failing)
        reduction.accept_most("open branch", taken.items(), _with_branches)


def _with_branches(reproducer: Reproducer, taken: Sequence[tuple[str, str]]) -> Reproducer:
    return reproducer.with_model(surgery.inline_branches(reproducer.model, dict(taken)))
