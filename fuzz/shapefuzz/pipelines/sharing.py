"""Makes one weight of those that a first decoder and its cached twin both hold.

A reduction blanks weights while the fault survives. If it could blank one copy and keep the other, it would make a
difference between the two files that was never there, and take that for the fault.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx

from hypothesis_onnx.model.files import name_on_disk
from hypothesis_onnx.model.graph import SMALL_CONSTANT
from hypothesis_onnx.model.weights import byte_size, extent_of, is_external
from shapefuzz.model import surgery

# Two weights that differ nearly always do so at once, so the first block is small.
_FIRST_BLOCK, _LATER_BLOCKS = 2**10, 2**22


def share_equal_weights(model: onnx.ModelProto, folder: Path) -> None:
    """Replace equal weights of the main graph by one, in place. External weights are located from the folder.

    A decoder and its cached step each hold the same weights. Only tensors with one type, shape and first block are
    compared in full.
    """
    graph = model.graph
    _lift_large_constants(graph)
    distinct: dict[object, list[onnx.TensorProto]] = defaultdict(list)
    originals = {}
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= 1 or tensor.data_type == onnx.TensorProto.INT64:  # those are never blanked
            continue
        alike = distinct[tensor.data_type, tuple(tensor.dims), next(_blocks(tensor, folder))]
        original = next((other for other in alike if _is_equal(tensor, other, folder)), None)
        if original is None:
            alike.append(tensor)
        else:
            originals[tensor.name] = original.name
    surgery.rename_values(graph, originals)
    surgery.refill(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in originals])
    surgery.refill(graph.value_info, {value.name: value for value in graph.value_info}.values())


def _lift_large_constants(graph: onnx.GraphProto) -> None:
    """Turn large Constant nodes into initializers, so that they can be shared too.

    Tracing leaves a table of sines in a Constant node, of which each call has a copy.
    """
    results = {value.name for value in graph.output}
    kept = []
    for node in graph.node:
        is_tensor = node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t")
        if is_tensor and math.prod(node.attribute[0].t.dims) > SMALL_CONSTANT and node.output[0] not in results:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        else:
            kept.append(node)
    if len(kept) < len(graph.node):
        surgery.refill(graph.node, kept)


def _is_equal(first: onnx.TensorProto, second: onnx.TensorProto, folder: Path) -> bool:
    """Whether two tensors of one type and one shape hold the same data."""
    return all(ours == theirs for ours, theirs in zip(_blocks(first, folder), _blocks(second, folder), strict=False))


def _blocks(tensor: onnx.TensorProto, folder: Path) -> Iterator[bytes]:
    """Yield a tensor's data piece by piece, so that large weights can be compared without being loaded whole.

    Equal tensors that are stored in different ways count as different.
    """
    if not is_external(tensor):
        bare = onnx.TensorProto()
        bare.CopyFrom(tensor)
        for field in ("name", "doc_string", "metadata_props"):
            bare.ClearField(field)
        yield bare.SerializeToString()
        return
    extent, left = extent_of(tensor), byte_size(tensor)
    with (folder / name_on_disk(extent.location)).open("rb") as file:
        file.seek(extent.offset)
        wanted = _FIRST_BLOCK
        while left > 0:
            yield file.read(min(wanted, left))
            left, wanted = left - wanted, _LATER_BLOCKS
