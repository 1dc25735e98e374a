"""Which axis is the batch, and what the graph does with it."""

from collections import Counter
from dataclasses import dataclass

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.axes import AxisFlow, Fate, Place, follow_axis
from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.model.graph import Graph, reads
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.dim_kinds import is_once_per_input, passes_messages
from hypothesis_onnx.semantics.pairings import find_pairings
from hypothesis_onnx.semantics.state_pairs import KnownShapes
from hypothesis_onnx.semantics.values import Batch, Pairing, Quiet, RowLayout
from hypothesis_onnx.shapes.sizes import variable


@dataclass(frozen=True)
class BatchFlow:
    """The batch, followed through the graph."""

    dim: str
    basis: Basis
    # The batch axis of each input that has one.
    axes: dict[str, int]
    flow: AxisFlow
    pairings: tuple[Pairing, ...] = ()


def follow_batch(graph: Graph, space: Space, analysis: Analysis) -> BatchFlow | None:
    """Find the batch and follow it through the graph. Return None if the model has no batch.

    Where neither the user, a name nor an operator says which dim it is, the first axis is followed. It is the batch if
    its rows are proved independent, and no batch if no output has rows for it. Otherwise it stays a guess.
    """
    dim = space.batch or _leading_dim(graph, space)
    axes = space.sample_axes(dim) if dim else {}
    if dim is None or not axes:
        return None
    flow = follow_axis(graph, analysis, axes, variable(dim), space.free)
    if space.batch:
        return BatchFlow(dim, space.batch_basis, axes, flow, tuple(find_pairings(graph, space, analysis, dim, flow)))
    has_rows = not {Fate.KEEPS, Fate.FOLDS, Fate.UNKNOWN}.isdisjoint(flow.outputs.values())
    # Rows that are taken apart and joined again are lost to the analysis, but the output still grows with them.
    shapes = KnownShapes(space, analysis)
    if not has_rows and not any(shapes.follows(output, dim) for output in flow.outputs):
        return None
    return BatchFlow(dim, Basis.PROVED if flow.is_independent else Basis.GUESSED, axes, flow)


def _leading_dim(graph: Graph, space: Space) -> str | None:
    """Guess the batch: of the dims that lead an input, the one that the most inputs have.

    Return None if there is no such dim, if the user said that there is no batch, or for a graph network.
    """
    if space.batch_basis is Basis.STATED or passes_messages(graph):
        return None
    leading = [label for label, dim in space.dims.items() if dim.kind == "batch" and is_once_per_input(space, label)]
    counts = Counter({label: len(space.inputs_of(label)) for label in leading})
    return counts.most_common(1)[0][0] if counts else None


def describe_batch(rows: BatchFlow, graph: Graph, space: Space) -> Batch:
    """The batch as plain data, for the check of mixing."""
    quiet: dict[str, Quiet] = {}
    for name in rows.axes:
        role, port = space.roles[name], space.ports[name]
        has_elements_per_row = port.container == "tensor" and not port.optional and len(port.shape or ()) > 1
        if has_elements_per_row and not role.trusted and role.kind in ("real", "mask"):
            quiet[name] = "silent" if role.kind == "real" else "short"
    # Without a named batch, other leading dims are as much a guess as this one.
    others = [label for label, dim in space.dims.items() if dim.kind == "batch" and space.batch not in (None, label)]
    layouts = {name: _layout(place) for name, place in rows.flow.places.items()}
    for pairing in rows.pairings:
        layouts |= {name: RowLayout(axis) for name, axis in pairing.axes.items()}
    return Batch(
        basis=rows.basis,
        inputs={name: RowLayout(axis) for name, axis in rows.axes.items()},
        layouts={name: layout for name, layout in layouts.items() if layout},
        quiet=quiet,
        picks=_picks(rows, graph, space),
        other_batches=sorted({name for label in others for name in space.inputs_of(label)} - rows.axes.keys()),
        suspects=[suspect.node for suspect in rows.flow.suspects],
        is_independent=rows.flow.is_independent,
        pairings=list(rows.pairings),
    )


def _picks(rows: BatchFlow, graph: Graph, space: Space) -> list[str]:
    """Return the values for which a sample picks its part of a list: an input whose first axis is not the batch.

    An EmbeddingBag has an offset for each sample, which points into one flat list of ids. Copying a row breaks that
    link, so the check of mixing leaves out what is computed from these values. A node that pairs each item with every
    item picks nothing.
    """
    batched_dims = {name for batched in rows.axes for _, name in space.ports[batched].dynamic_axes()} - {None}
    list_inputs = [
        port.name
        for port in space.inputs
        for axis, name in port.dynamic_axes()
        if port.name not in rows.axes and axis.position == 0 and name not in batched_dims
    ]
    if not list_inputs or rows.flow.is_independent:
        return []
    from_samples = graph.descendants(rows.axes)
    from_lists_alone = graph.descendants(list_inputs) - from_samples
    picks = [name for name in rows.axes if space.roles[name].kind in ("parts", "offsets")]
    for node in graph.nodes.values():
        operands = set(reads(node))
        if operands & from_samples and operands & from_lists_alone and not has_trait(node, "pairs"):
            picks += node.output
    return picks


def _layout(place: Place) -> RowLayout | None:
    """Return the place of the rows in plain numbers, with None for a factor that varies with the sizes.

    Where both factors vary there is no layout, since the rows can then not be found from a shape alone.
    """
    outer = place.outer if isinstance(place.outer, int) else None
    inner = place.inner if isinstance(place.inner, int) else None
    return None if outer is None and inner is None else RowLayout(place.axis, outer, inner)
