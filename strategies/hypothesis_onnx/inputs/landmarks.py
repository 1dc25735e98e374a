"""The sizes worth trying: small ones, customary ones, and those around the graph's own constants."""

from hypothesis_onnx.inputs.space import DimKind, Space
from hypothesis_onnx.model.graph import Graph, int_attribute
from hypothesis_onnx.ops import BROADCASTING, COMPARISONS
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


def find_landmarks(space: Space, graph: Graph, shapes: Shapes) -> tuple[int, ...]:
    """Rows of tables that positions index, then numbers in comparisons, then other sizes in the graph."""
    fed = graph.descendants(port.name for port in space.inputs)
    users = {name for role in space.roles.values() for name in role.users}
    tables: list[object] = []
    compared: list[object] = []
    others: list[object] = []
    for node in graph.nodes.values():
        op = node.op_type
        if op in ("Gather", "Slice") and len(node.input) > 1 and node.input[0] not in fed and node.name not in users:
            if fed.intersection(node.input[1:]) and (shape := shapes.get(node.input[0])):
                tables += shape if op == "Slice" else [shape[int_attribute(node, "axis") % len(shape)]]
        elif op in (*BROADCASTING, "Reshape", "Concat", "TopK", "Expand", "Slice", "Range", "Split", "Clip"):
            for name in node.input:
                values = graph.constant(name)
                if values is not None and values.dtype.kind == "i":
                    (compared if op in (*COMPARISONS, "TopK", "Min", "Clip") else others).extend(values.tolist())
                elif op in BROADCASTING and name not in fed:
                    others += shapes.get(name, ())[:-1]
    sizes = [size for size in (*tables, *compared, *others) if isinstance(size, int) and 4 < size <= _REACH["samples"]]
    return tuple(dict.fromkeys(sizes))[:_MOST_LANDMARKS]


def graph_sizes(space: Space, label: str) -> list[int]:
    """Return each of the graph's own numbers that this dim may reach, between its two neighbours."""
    reach = max(_REACH[space.dims[label].kind], space.intended_sizes[label].high or 0)
    marks = [mark for mark in space.landmarks if mark <= reach]
    return [size for mark in marks for size in (mark - 1, mark, mark + 1)]


def sizes_to_try(space: Space, label: str) -> list[int]:
    dim, intended = space.dims[label], space.intended_sizes[label]
    wanted = [*_SMALL, *_CUSTOMARY[dim.kind], *graph_sizes(space, label), *intended.ends()]
    return sorted({*map(intended.nearest, wanted), *map(dim.sizes.nearest, ESSENTIAL_SIZES)})
