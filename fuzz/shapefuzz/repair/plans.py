"""A plan says how each node is rewritten. A conflict says why there is none."""

from dataclasses import dataclass, field

from hypothesis_onnx.axes import Place
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.sizes import Division, atoms
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.core.repairs import Doubt, Edit, Note, Obstacle
from shapefuzz.repair.constants import baked_axes
from shapefuzz.repair.layouts import Layout, batch_place
from shapefuzz.repair.rewrites import BatchPlacement, NodeRewrite
from shapefuzz.repair.traced import TracedSizes


@dataclass
class Plan:
    """One way to repair the whole graph, for the dims that `traced` frees and one `placement` of the batch.

    Plans are compared before the graph is edited, and so a plan also holds the shapes that it would give.
    """

    traced: TracedSizes
    placement: BatchPlacement
    # The Reshapes at which the placement had a say. With none, every placement gives this plan.
    placed_nodes: set[str]
    # The chosen rewrite of each node that has an edit or a doubt, in the order of execution.
    rewrites: dict[str, NodeRewrite] = field(default_factory=dict)
    # All candidates of each node whose rewrite is a guess.
    candidates: dict[str, list[NodeRewrite]] = field(default_factory=dict)
    # What each value is in the repaired graph.
    tensors: dict[str, Tensor] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)

    @property
    def notes(self) -> list[Note]:
        notes = [note for rewrite in self.rewrites.values() for note in rewrite.notes]
        return list(dict.fromkeys(notes))

    def count(self, what: Edit | Doubt) -> int:
        return sum(note.what is what for note in self.notes)

    def count_divisions(self) -> int:
        """Count the divisions in the distinct sizes of all values."""
        sizes = {size for tensor in self.tensors.values() for size in tensor.shape or ()}
        return sum(isinstance(atom, Division) for size in sizes for atom in atoms(size))

    def batch_place(self, value: str) -> Place | None:
        return batch_place(self.layouts.get(value, ()), self.traced)


class ConflictError(Exception):
    """No rewrite of this node lets this dim be free."""

    def __init__(self, rewrite: NodeRewrite, dim: str, mixes_rows: bool = False) -> None:
        self.rewrite = rewrite
        self.dim = dim
        # The node would run, but one row would affect another.
        self.mixes_rows = mixes_rows

    @property
    def may_follow_from_placement(self) -> bool:
        """Whether planning again with another `BatchPlacement` might avoid this conflict.

        It cannot if no Reshape had a choice, or if the conflict is about a side and the batch has an axis of its own.
        """
        rewrite = self.rewrite
        has_own_axes = all(place.is_own_axis for place in rewrite.batch_places().values())
        is_about_a_side = self.dim != rewrite.traced.batch and has_own_axes
        return bool(rewrite.context.placed_nodes) and not is_about_a_side

    @property
    def obstacle(self) -> Note:
        """The note that says why the dim cannot be freed: a folded table, mixed rows, or a node that pins it."""
        rewrite, traced = self.rewrite, self.rewrite.traced
        node, dim_name = rewrite.proto.name, traced.names[self.dim]
        if has_trait(rewrite.proto, "joins") or rewrite.op == "GatherElements":
            for baked in baked_axes(rewrite):
                operand = rewrite.inputs[baked.slot]
                if rewrite.context.constant_array(operand) is not None:
                    return Note(Obstacle.FOLDED_TABLE, node, (dim_name, traced.text(operand.dims)))
        shapes = " and ".join(traced.text(operand.dims) for operand in rewrite.inputs.values())
        return Note(Obstacle.MIXES_ROWS if self.mixes_rows else Obstacle.PINS, node, (dim_name, shapes))
