"""Decides whether a rewritten node keeps the rows of the batch apart, by the rules of `hypothesis_onnx.axes`."""

from collections.abc import Sequence

import onnx

from hypothesis_onnx.axes import How
from hypothesis_onnx.axes.arithmetic import Arithmetic
from hypothesis_onnx.axes.values import FREE, Value, history, rows_at
from hypothesis_onnx.axes.walk import EFFORT_FOR_GRAPH, PathWalk
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.ops import has_any_trait, has_trait
from hypothesis_onnx.shapes.facts import Effort, Facts, lower_limits
from hypothesis_onnx.shapes.sizes import Size
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.core.repairs import Edit
from shapefuzz.repair.layouts import Factors
from shapefuzz.repair.rewrites import NodeRewrite


class RowFlow:
    """What one node does with the rows of its operands."""

    def __init__(self, rewrite: NodeRewrite, results: Sequence[Tensor], opset: int) -> None:
        self._rewrite = rewrite
        self._places = rewrite.batch_places()
        self._values = _apply_axis_rule(rewrite, results, opset) if self._is_for_axis_rules else {}

    @property
    def _is_for_axis_rules(self) -> bool:
        """Whether the axis rule is asked about this node. If it is not, only running the rows alone can show mixing."""
        proto = self._rewrite.proto
        # The layout of a reshape is chosen to keep the batch whole.
        if not self._places or has_trait(proto, "reshapes"):
            return False
        # One scale for the whole tensor moves the rows only a little, which is a doubt and no obstacle.
        if has_trait(proto, "quantises dynamically"):
            return False
        # Whether each row's indices stay within that row depends on nodes before this one.
        return not self._has_indices_for_each_row

    @property
    def _has_indices_for_each_row(self) -> bool:
        """Whether the node gathers or scatters with indices, its second input, that hold the batch."""
        return has_any_trait(self._rewrite.proto, "gathers", "scatters") and 1 in self._places

    @property
    def may_mix(self) -> bool:
        """Whether the node lets one row affect another.

        Where the axis rule cannot tell, the node is trusted as its author wrote it, but not with its batch moved.
        """
        values = self._values.values()
        for cause in history(value.cause for value in values):
            # Two operands may line up only under the graph's guards, which the rule is not given. `factors` judges it.
            if cause.suspect and cause.suspect.how is not How.PAIRS_ROWS:
                return True
        is_moved = any(note.what is Edit.MOVES_BATCH for note in self._rewrite.notes)
        return is_moved and any(value.is_doubted for value in values)

    def factors(self, output: str, size: Size) -> Factors | None:
        """Return the factors of an output's axis that holds the batch, given its size. None if the rows are mixed."""
        rewrite, traced = self._rewrite, self._rewrite.traced
        per_row = traced.per_row(size)
        if per_row * traced.batch_size != size:
            return None
        if not self._places:
            return traced.batch_size, per_row

        # The result of a Gather is laid out like its indices, which say which row of the data they mean.
        gathers_slices = has_trait(rewrite.proto, "gathers") and has_trait(rewrite.proto, "indexes slices")
        follows_indices = gathers_slices and self._has_indices_for_each_row
        places = {1: self._places[1]} if follows_indices else self._places
        if len({traced.fingerprint(place.inner) for place in places.values()}) > 1:
            return None
        for slot, place in places.items():
            operand = rewrite.inputs[slot]
            if traced.grow_alike(operand.dims[place.axis], size):
                return operand.layout[place.axis]

        # The axis holds more or fewer whole batches than before, as when two views of each sample are stacked.
        new_place = self._values.get(output, FREE).place
        return (new_place.outer, traced.batch_size, new_place.inner) if new_place else None


def _apply_axis_rule(rewrite: NodeRewrite, results: Sequence[Tensor], opset: int) -> dict[str, Value]:
    """Follow the batch through a graph that has only this node. Returns how each output depends on the rows."""
    node = onnx.NodeProto()
    node.CopyFrom(rewrite.proto)
    node.input[:] = [f"{node.name}:{slot}" if operand else "" for slot, operand in enumerate(rewrite.operands)]
    tensors = dict(zip(node.output, results, strict=False))
    places = rewrite.batch_places()
    model = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid(node.domain, opset)])
    model.graph.node.append(node)
    inputs = []
    for slot, operand in rewrite.inputs.items():
        model.graph.input.add(name=node.input[slot])
        tensors[node.input[slot]] = operand.tensor
        inputs.append(rows_at(places[slot]) if slot in places else FREE)

    traced = rewrite.traced
    facts = Facts(Effort(EFFORT_FOR_GRAPH)).given(lower_limits(dict.fromkeys(traced.point, 1)))
    sizes = Arithmetic(facts, traced.batch_size, resolve=lambda size: size)
    walk = PathWalk(Graph(model), tensors, sizes, unsure=frozenset(), branches_on_dim=False)
    walk.run(model.graph, inputs)
    return {name: walk.value(name) for name in node.output if name}
