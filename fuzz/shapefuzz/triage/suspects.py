"""Nodes that let rows affect each other or stop short of an input's end, though no run has shown a wrong result."""

from collections.abc import Iterator
from typing import NamedTuple

from hypothesis_onnx.axes import Fate, How, Suspect
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.model.graph import Graph, reachable
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.batch import BatchFlow
from hypothesis_onnx.semantics.values import Cutoff
from hypothesis_onnx.shapes.conditions import TRUE
from hypothesis_onnx.shapes.sizes import evaluate, variables
from shapefuzz.core.symptoms import Misdeclared
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.runlog import Results, showing

_MIXING, _IGNORED = "batch_mixing", "ignored_input"
# An output that has lost its rows tells more than one that still has them.
_TELLING_FATES = (Fate.DROPS, Fate.FOLDS, Fate.KEEPS)


class Unconfirmed(NamedTuple):
    node: str
    # An output that the node reaches, and what has become of the batch in it.
    output: str
    fate: Fate
    # The smallest input that ran, and at whose sizes the node can mix rows.
    example: Recipe
    # The node is a Reshape that keeps the samples whole at other sizes.
    regroups: bool = False


def unconfirmed_suspects(oracle: Oracle, results: Results) -> Iterator[Unconfirmed]:
    """Yield the nodes that may mix samples or fold them, though no finding says so, and it does not seem to be meant.

    Only the first node of each operator is yielded, and none where it is only a guess that the axis is a batch.
    """
    rows, batch, graph = oracle.proof.rows, oracle.variant.semantics.batch, oracle.variant.graph
    if rows is None or batch is None or rows.basis is Basis.GUESSED or not oracle.settings.wants(_MIXING):
        return
    yield from _folding_nodes(oracle, results, rows)
    if not rows.flow.suspects:
        return
    shown_to_mix = _outputs_shown_to_mix(results)
    # A model that ranks one batch against another, picks from a second list or draws at random means to.
    meant_to_mix = graph.descendants([*batch.other_batches, *batch.picks]) | oracle.variant.random_values
    batches = _ran_past(oracle, results, rows.dim, 1)
    known_fates = dict(rows.flow.outputs) | dict.fromkeys(_outputs_of_fixed_rows(oracle, rows), Fate.DROPS)
    faint = NotChecked(SkipReason.FAINT_MIXING)
    operators_yielded = set()
    for suspect in rows.flow.suspects:
        node = graph.nodes[suspect.node]
        reached = graph.descendants(node.output)
        # What a quantiser's shared scale does is measured by the runs, and is no rare matter.
        is_accounted_for = has_trait(node, "quantises dynamically") or not shown_to_mix.isdisjoint(reached)
        if is_accounted_for or not meant_to_mix.isdisjoint(node.output) or node.op_type in operators_yielded:
            continue
        if not _outputs_that_lost_rows(oracle, results, suspect, rows.dim).isdisjoint(reached):
            continue  # that failure has this node as its cause
        fates = {name: fate for name, fate in known_fates.items() if name in reached and fate in _TELLING_FATES}
        examples = [recipe for recipe in batches if suspect.when.holds(oracle.space.point(recipe))]
        for output in sorted(fates, key=lambda name: _TELLING_FATES.index(fates[name])):
            if fates[output] is Fate.KEEPS and _only_moves_rows(oracle, suspect):
                showing_it = [recipe for recipe in examples if results[recipe].verdicts.get(_MIXING) == faint]
            elif fates[output] is Fate.KEEPS:
                showing_it = examples
            else:
                showing_it = [recipe for recipe in examples if _lacks_rows(oracle, output, recipe, rows.dim)]
            if showing_it:
                operators_yielded.add(node.op_type)
                regroups = suspect.how is How.REGROUPS and oracle.proof.whole_rows != TRUE
                yield Unconfirmed(node.name, output, fates[output], showing_it[0], regroups)
                break


def _outputs_of_fixed_rows(oracle: Oracle, rows: BatchFlow) -> list[str]:
    """Return the outputs of unknown fate which the samples reach only through picks such as `x[0]`.

    They have lost the batch, even if values decide their length, as with the tokens or the boxes of the first sample.
    """
    graph = oracle.variant.graph
    picked = {graph.nodes[each.node].output[0] for each in rows.flow.suspects if _picks_fixed_rows(oracle, each)}
    if not picked:
        return []
    outputs = []
    for output, fate in rows.flow.outputs.items():
        sources = reachable([output], lambda name: () if name in picked else graph.operands(name, by_value=True))
        if fate is Fate.UNKNOWN and not sources.isdisjoint(picked) and sources.isdisjoint(rows.axes):
            outputs.append(output)
    return outputs


def _picks_fixed_rows(oracle: Oracle, suspect: Suspect) -> bool:
    """Whether a node takes rows at constant places, and as many of them whatever the size of the batch."""
    variant, rows = oracle.variant, oracle.proof.rows
    node = variant.graph.nodes[suspect.node]
    if rows is None or suspect.how is not How.PICKS_ROWS or not has_trait(node, "picks positions"):
        return False
    if variant.graph.scope[node.name] or not variant.fed_values.isdisjoint(node.input[1:]):
        return False
    for path in oracle.proof.analysis.paths:
        tensor = path.tensors.get(node.output[0])
        if tensor is None or tensor.shape is None:
            return False
        if any(rows.dim in variables(oracle.space.free(size)) for size in tensor.shape):
            return False
    return True


def _only_moves_rows(oracle: Oracle, suspect: Suspect) -> bool:
    """Whether a node moves rows to places that no values decide, and computes nothing from several of them.

    That is no sign of mixing, since a later node may put them back, as when a batch is run in chunks. The analysis
    cannot follow that, so the runs alone judge it.
    """
    node = oracle.variant.graph.nodes[suspect.node]
    if suspect.how is How.REGROUPS or has_trait(node, "extends"):
        return True
    return suspect.how is How.PICKS_ROWS and oracle.variant.data_values.isdisjoint(node.input[1:])


def _lacks_rows(oracle: Oracle, output: str, recipe: Recipe, dim: str) -> bool:
    """Whether an output has no axis as long as this input's batch. A constant may have just that length.

    Only an input for which this holds can be the example in a warning that the output has lost its rows.
    """
    point = oracle.space.point(recipe)
    for path in oracle.proof.analysis.paths:
        tensor = path.tensors.get(output)
        is_taken = path.condition.variables <= point.keys() and path.condition.holds(point)
        if is_taken and tensor and tensor.shape is not None:
            known = [size for size in tensor.shape if variables(size) <= point.keys()]
            return all(evaluate(size, point) != point[dim] for size in known)
    return True


def _folding_nodes(oracle: Oracle, results: Results, rows: BatchFlow) -> Iterator[Unconfirmed]:
    """Yield the node that folds the batch into another axis of an output, as [batch, 3] into [3 * batch, 1].

    Outputs behind a suspect are told with that, and one that breaks its declaration has a finding already.
    """
    graph = oracle.variant.graph
    folded = [name for name, fate in rows.flow.outputs.items() if fate is Fate.FOLDS and name in graph.producer]
    # The one axis of a signal is no batch, unless its name or the user says so.
    has_samples = oracle.space.batch or any(len(oracle.space.ports[name].shape or ()) > 1 for name in rows.axes)
    if not folded or not has_samples:
        return
    suspected = [name for suspect in rows.flow.suspects for name in graph.nodes[suspect.node].output]
    told = set(graph.descendants(suspected))
    for result in results.values():
        told.update(symptom.output for symptom in result.symptoms if isinstance(symptom, Misdeclared))
    batches = _ran_past(oracle, results, rows.dim, 1)
    for output in folded:
        example = next((recipe for recipe in batches if _lacks_rows(oracle, output, recipe, rows.dim)), None)
        if example and output not in told:
            yield Unconfirmed(_first_folded(graph, rows, output), output, Fate.FOLDS, example)
            return


def _first_folded(graph: Graph, rows: BatchFlow, value: str) -> str:
    """Follow a folded value back, and return the node behind which the batch has no axis of its own."""
    places = rows.flow.places
    while True:
        node = graph.producer[value]
        folded = [name for name in node.input if name in places and not places[name].is_own_axis]
        if not folded or folded[0] not in graph.producer:
            return node.name
        value = folded[0]


def unconfirmed_cutoffs(oracle: Oracle, results: Results) -> Iterator[tuple[list[Cutoff], Recipe]]:
    """Yield for each node the traced cutoffs that no run has confirmed, and a small input that ran past the first.

    The end of the input then gets to the outputs by another way, as through attention in front of an unrolled loop.
    """
    if not oracle.settings.wants(_IGNORED):
        return
    by_node: dict[str, tuple[list[Cutoff], Recipe]] = {}
    for cutoff in oracle.variant.semantics.cutoffs:
        if cutoff.is_traced and not showing(results, (_IGNORED, cutoff.node)):
            examples = _ran_past(oracle, results, cutoff.dim, cutoff.longest)
            if examples:
                cutoffs, _ = by_node.setdefault(cutoff.node, ([], examples[0]))
                cutoffs.append(cutoff)
    yield from by_node.values()


def _outputs_shown_to_mix(results: Results) -> set[str | None]:
    outputs: set[str | None] = set()
    for result in results.values():
        outputs.update(symptom.output for symptom in result.symptoms if symptom.kind == _MIXING)
    return outputs


def _outputs_that_lost_rows(oracle: Oracle, results: Results, suspect: Suspect, dim: str) -> set[str]:
    """Return the outputs that failed for their number of rows, at sizes where this Reshape regroups the samples.

    Their findings have the Reshape as their cause already, so it needs no warning of its own.
    """
    outputs: set[str] = set()
    if suspect.how is not How.REGROUPS:
        return outputs
    for recipe, result in results.items():
        for symptom in result.symptoms:
            has_wrong_rows = isinstance(symptom, Misdeclared) and symptom.dim == dim and result.status == "failed"
            if has_wrong_rows and symptom.output and suspect.when.holds(oracle.space.point(recipe)):
                outputs.add(symptom.output)
    return outputs


def _ran_past(oracle: Oracle, results: Results, dim: str, size: int) -> list[Recipe]:
    """Return the ordinary inputs that ran with a dim over this size, the smallest first."""
    ran = [recipe for recipe, result in results.items() if result.ran and not oracle.space.unusual_input(recipe)]
    return sorted((recipe for recipe in ran if recipe.sizes[dim] > size), key=oracle.space.elements)
