"""The sizes worth trying: small ones, customary ones, and those around the graph's own constants."""

import math

from hypothesis_onnx.inputs.dim_rules import BROADCASTING
from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.inputs.symbolic import Shapes
from hypothesis_onnx.inputs.value_rules import COMPARISONS
from hypothesis_onnx.model.graph import Graph, attribute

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


def find_landmarks(space: Space, graph: Graph, shapes: Shapes) -> tuple[int, ...]:
    """Rows of tables that positions index, then numbers in comparisons, then other sizes in the graph."""
    fed = graph.descendants(port.name for port in space.inputs)
    users = {name for role in space.roles.values() for name in role.users}
    tables: list[object] = [*_sizes_before_strides(graph, shapes, fed)]
    compared: list[object] = []
    others: list[object] = []
    for node in graph.nodes.values():
        op = node.op_type
        if op in ("Gather", "Slice") and len(node.input) > 1 and node.input[0] not in fed and node.name not in users:
            if fed.intersection(node.input[1:]) and (shape := shapes.get(node.input[0])):
                tables += shape if op == "Slice" else [shape[attribute(node, "axis", 0) % len(shape)]]
        elif op in (*BROADCASTING, "Reshape", "Concat", "TopK", "Expand", "Slice", "Range", "Split", "Clip"):
            for name in node.input:
                values = graph.constant(name)
                if values is not None and values.dtype.kind == "i":
                    (compared if op in (*COMPARISONS, "TopK", "Min", "Clip") else others).extend(values.tolist())
                elif op in BROADCASTING and name not in fed:
                    others += shapes.get(name, ())[:-1]
    sizes = [size for size in (*tables, *compared, *others) if isinstance(size, int) and 4 < size <= _REACH["samples"]]
    return tuple(dict.fromkeys(sizes))[:_MOST_LANDMARKS]


def _sizes_before_strides(graph: Graph, shapes: Shapes, fed: set[str]) -> list[int]:
    """The input sizes that give as many frames or patches as a table that is added to them has rows."""
    sizes = []
    strides: dict[str, tuple[int, int]] = {}  # how much a value was reduced, and along how many axes
    for node in graph.nodes.values():
        stride, axes = max((strides.get(name, (1, 0)) for name in node.input), default=(1, 0))
        if node.op_type in ("Conv", "ConvInteger", "MaxPool", "AveragePool") and (steps := attribute(node, "strides")):
            stride, axes = stride * steps[0], len(steps)
        if not 1 < stride <= _REACH["samples"]:
            continue
        strides.update(dict.fromkeys(filter(None, node.output), (stride, axes)))
        for name in node.input if node.op_type in ("Add", "Mul") else ():
            match shapes.get(name):
                case (_, _, int(rows), int(width), *_) if name not in fed and axes == 2 and min(rows, width) > 1:
                    sizes += [stride * rows, stride * width]  # a detector's grid of cells
                case (int(rows), int(width)) | (1, int(rows), int(width)) if name not in fed and min(rows, width) > 1:
                    # The root drops the few class tokens that go with a square of patches.
                    sizes.append(stride * (math.isqrt(rows) if axes == 2 else rows))
    return sizes


def graph_sizes(space: Space, label: str) -> list[int]:
    dim = space.dims[label]
    reach = max(_REACH[dim.kind], dim.sizes.high or 0)
    marks = [*dim.hints, *(mark for mark in space.landmarks if mark <= reach)]
    return [size for mark in marks for size in (mark - 1, mark, mark + 1)]


def sizes_to_try(space: Space, label: str) -> list[int]:
    dim = space.dims[label]
    wanted = [*_SMALL, *_CUSTOMARY[dim.kind], *graph_sizes(space, label), *dim.sizes.ends()]
    return sorted({dim.sizes.nearest(size) for size in wanted})
