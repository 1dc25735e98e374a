"""The sizes worth trying: small ones, customary ones, and those around the graph's own constants."""

import onnx

from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops import has_any_trait, has_trait
from hypothesis_onnx.ops.values import Shapes

# Every dim is tried at these, in this order, whatever range the exporter declared.
ESSENTIAL_SIZES = (1, 2, 0, 32)
_SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 64)
_CUSTOMARY: dict[DimKind, tuple[int, ...]] = {
    "batch": (),
    "items": (),
    "side": (31, 96, 128, 224, 225, 256, 300, 512, 640, 1024),
    "cache": (128, 257, 512, 1024),
    "length": (31, 100, 128, 257, 512, 1024),
    "samples": (31, 100, 128, 160, 256, 400, 512, 1024, 4000, 16000, 16001, 48000),
}
# The largest constant that is taken for a limit on a dim of each kind.
_REACH: dict[DimKind, int] = {"batch": 256, "items": 64, "side": 2048, "cache": 8194, "length": 8194, "samples": 480000}
_MOST_LANDMARKS = 16
# Smaller numbers are mostly axes and ranks, and such sizes are tried anyway.
_LEAST_LANDMARK = 5


def find_landmarks(space: Space, graph: Graph, shapes: Shapes) -> tuple[int, ...]:
    """Return the numbers in the graph at which a dim may meet a limit, so that sizes around them are tried.

    A table of 512 positions gives 512, since the model is likely to fail at 513. Only a few are kept, so the likeliest
    come first: the sizes of such tables, then constants that a value is held against, then other sizes.
    """
    from_inputs = graph.descendants(port.name for port in space.inputs)
    # A table that an input's own values index, such as a vocabulary, limits those values and no dim.
    using_input_values = {name for role in space.roles.values() for name in role.users}
    table_sizes: list[object] = []
    limits: list[object] = []
    others: list[object] = []
    for node in graph.nodes.values():
        picks_positions = has_trait(node, "picks positions") and len(node.input) > 1
        if picks_positions and node.input[0] not in from_inputs and node.name not in using_input_values:
            reads_same_place_always = from_inputs.isdisjoint(node.input[1:])
            if not reads_same_place_always:
                table_sizes += _lengths_of_table(node, shapes)
        elif has_any_trait(node, "broadcasts", "takes sizes", "limits"):
            for name in node.input:
                values = graph.constant(name)
                if values is not None and values.dtype.kind == "i":
                    if has_any_trait(node, "compares", "limits"):
                        limits += values.tolist()
                    else:
                        others += values.tolist()
                elif has_trait(node, "broadcasts") and name not in from_inputs:
                    # A weight that is used whole, such as positions of [1, 197, 768]. Its last axis holds features.
                    others += shapes.get(name, ())[:-1]
    numbers = [size for size in (*table_sizes, *limits, *others) if isinstance(size, int)]
    plausible = [size for size in numbers if _LEAST_LANDMARK <= size <= _REACH["samples"]]
    return tuple(dict.fromkeys(plausible))[:_MOST_LANDMARKS]


def _lengths_of_table(node: onnx.NodeProto, shapes: Shapes) -> list[object]:
    """Return the length of the axis along which a Gather reads. For a Slice, any axis of the table may be the one.

    A dim that indexes the table is likely to fail just past that length, so sizes around it are worth trying.
    """
    shape = shapes.get(node.input[0])
    if not shape:
        return []
    if node.op_type == "Slice":
        return list(shape)
    return [shape[int_attribute(node, "axis") % len(shape)]]


def graph_sizes(space: Space, label: str) -> list[int]:
    """Return the sizes just under, at and just over each of the graph's landmarks that this dim may reach."""
    reach = max(_REACH[space.dims[label].kind], space.intended_sizes[label].high or 0)
    marks = [mark for mark in space.landmarks if mark <= reach]
    return [size for mark in marks for size in (mark - 1, mark, mark + 1)]


def sizes_to_try(space: Space, label: str) -> list[int]:
    """Return all the sizes worth trying for a dim, in order, each moved to the nearest that its range allows."""
    dim, intended = space.dims[label], space.intended_sizes[label]
    wanted = [*_SMALL, *_CUSTOMARY[dim.kind], *graph_sizes(space, label), *intended.ends()]
    return sorted({*map(intended.nearest, wanted), *map(dim.sizes.nearest, ESSENTIAL_SIZES)})
