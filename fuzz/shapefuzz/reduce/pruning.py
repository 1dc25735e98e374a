"""Passes that take nodes out and leave the inputs as they are."""

from collections.abc import Sequence
from copy import deepcopy

import onnx

from hypothesis_onnx.model.graph import graphs_in
from shapefuzz.model import surgery
from shapefuzz.model.tracing import taken_branches
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import Reproducer

# Beyond this many nodes, only those that a trace shows to change nothing are tried.
_FEW_NODES = 30


def cut_below(reduction: Reduction) -> None:
    """End the graph at the node, or as soon after it as the fault allows."""
    best = reduction.best
    graph = best.model.graph
    endings = [[value.name] for value in graph.output if value.name == reduction.symptom.output]
    if reduction.node:
        node = best.graph.outermost(reduction.node)
        later = best.graph.descendants(node.output)
        onward = [other for other in graph.node if not later.isdisjoint(other.output)]
        nearest = [other for place, other in enumerate(onward) if place < 4 or place.bit_count() == 1]
        endings = [[name for name in other.output if name] for other in nearest] + endings
        if any(reduction.accept(reduction.ending_at(names)) for names in endings):
            return
        # A fault in the runtime's memory plan can need nodes that the failing one does not depend on.
        places = [list(graph.node).index(other) + 1 for other in nearest[:4]]
        any(reduction.accept(best.with_model(surgery.prefix(best.model, place))) for place in places)
    reduction.accept_most([value.name for value in reduction.best.model.graph.output], _without_outputs)


def _without_outputs(reproducer: Reproducer, names: Sequence[str]) -> Reproducer:
    kept = [value.name for value in reproducer.model.graph.output if value.name not in names]
    return reproducer.with_model(surgery.with_outputs(reproducer.model, kept))


def lift_the_node(reduction: Reduction) -> None:
    """Open the branch or the body that holds it."""
    while reduction.node and (scope := reduction.best.graph.scope[reduction.node]):
        best, (holder, held) = reduction.best, scope[0]
        if best.graph.nodes[holder].op_type == "If":
            # Ending at the node comes first, since that spares the runs of the rest of the branch.
            inner = scope[1][0] if len(scope) > 1 else reduction.node
            opened = [surgery.inline_branches(best.model, {holder: held}, end) for end in (inner, None)]
        elif best.graph.nodes[holder].op_type in ("Loop", "Scan"):
            opened = [surgery.lift_body(best.model, holder)]
        else:
            break
        if not any(reduction.accept(best.with_model(model), simpler=False) for model in opened):
            break


def open_other_branches(reduction: Reduction) -> None:
    """Replace every other If by the branch that the failing input takes."""
    best = reduction.best
    holders = {best.graph.outermost(name).name for name in reduction.protected}
    if ifs := [node for node in best.model.graph.node if node.op_type == "If" and node.name not in holders]:
        taken = taken_branches(reduction.variant(best), ifs, best.failing)
        reduction.accept_most(list(taken.items()), _with_branches)


def _with_branches(reproducer: Reproducer, taken: Sequence[tuple[str, str]]) -> Reproducer:
    return reproducer.with_model(surgery.inline_branches(reproducer.model, dict(taken)))


def bypass_idle_nodes(reduction: Reduction) -> None:
    """Skip the nodes whose output has the shape and the type of one of their inputs, under both feeds."""
    traces = reduction.traces()

    def is_alike(first: str, second: str) -> bool:
        return all(first in trace and second in trace and trace[first][:2] == trace[second][:2] for trace in traces)

    fed = reduction.variant(reduction.best).fed_values
    links = []
    for node in reduction.best.model.graph.node:
        sources = [name for name in node.input if name in fed and is_alike(name, node.output[0])]
        if sources and node.name not in reduction.protected:
            links.append((node.name, list(node.input).index(sources[0])))
    # The latest first, since skipping one can drop all that feeds its other inputs.
    reduction.accept_most(links[::-1], _bypassed)


def bypass_any_node(reduction: Reduction) -> None:
    """In a small graph, try to skip each node, inside subgraphs too."""
    if reduction.best.nodes > _FEW_NODES:
        return
    for name, node in reversed(reduction.best.graph.nodes.items()):
        fed = reduction.variant(reduction.best).fed_values
        places = [place for place, value in enumerate(node.input) if value in fed or place == 0][:2]
        if (
            name not in reduction.protected
            and name in reduction.best.graph.nodes
            and node.op_type not in ("Shape", "If")
        ):
            any(reduction.accept(_bypassed(reduction.best, [(name, place)])) for place in places)


def _bypassed(reproducer: Reproducer, links: Sequence[tuple[str, int]]) -> Reproducer:
    """Each named node's readers get one of its inputs in place of its first output."""
    model = deepcopy(reproducer.model)
    places = dict(links)
    sources: dict[str, str] = {}
    for graph in graphs_in(model.graph):
        made = {name: node for node in graph.node for name in node.output}
        results = {value.name for value in graph.output}
        for node in graph.node:
            node.input[:] = [sources.get(name, name) for name in node.input]
            if node.name in places and node.input[places[node.name]]:
                source, result = node.input[places[node.name]], node.output[0]
                if result not in results:
                    sources[result] = source
                elif source in made and source not in results:  # an output keeps its name and its declared shape
                    node.output[0] = f"{result}/unused"
                    _forget_shape(graph, source)
                    surgery.rename_values(graph, {source: result})
                    sources = {name: result if old == source else old for name, old in sources.items()}
    surgery.prune(model)
    return reproducer.with_model(model)


def _forget_shape(graph: onnx.GraphProto, name: str) -> None:
    surgery.refill(graph.value_info, [value for value in graph.value_info if value.name != name])
