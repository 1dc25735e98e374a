"""Pools, with the limits of their fast and quantised kernels."""

import bisect
import math

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.values import SIZE
from hypothesis_onnx.ops.windows import Window, pads_by_itself, window_too_large, windows_of
from hypothesis_onnx.shapes.conditions import all_of, any_of, at_least, at_most, equal, truth
from hypothesis_onnx.shapes.node import Marks, Node, same_shape
from hypothesis_onnx.shapes.refusals import EmptyOperand
from hypothesis_onnx.shapes.sizes import Size, maximum, minimum, product
from hypothesis_onnx.shapes.tensors import Tensor, UnknownError

# The least number of channels that the optimiser puts in one block.
_CHANNEL_BLOCK = 8
# A quantised average adds up 8-bit numbers in int32, and refuses more of them than this.
_MOST_AVERAGED = 2**24 - 1


def _require_poolable(node: Node, data: Tensor) -> None:
    """Require a batch, channels and at least one side. The kernel takes empty data only if the batch is empty."""
    node.require(data.rank >= 3)
    node.require(~data.is_empty | equal(data.dims[0], 0), why=EmptyOperand(data.dims))
    node.unsure_if(any_of(equal(size, 0) for size in data.dims[1:]))


def _pooled_size(node: Node, window: Window) -> Size:
    """Return the size of a pool's result along one axis. It may be 0 or less where the window does not fit."""
    if pads_by_itself(node):
        return (window.size + window.stride - 1) // window.stride
    down, up = window.room // window.stride, (window.room + window.stride - 1) // window.stride
    if node.get("ceil_mode"):
        # The last window must start before the padding behind.
        return node.reduce(minimum(up, (window.size + window.before - 1) // window.stride)) + 1
    # The kernel divides towards zero, so an input that is smaller than the window may still give one element.
    return node.reduce(maximum(down, minimum(up, 0))) + 1


def _may_get_blocked_layout(node: Node, data: Tensor) -> bool:
    """Whether the optimiser gives the pool a kernel for blocks of channels, as it does on x86.

    That kernel divides by the height of its result.
    """
    is_plain = node.proto.op_type in ("MaxPool", "AveragePool") and len(node.proto.output) == 1
    if not is_plain or data.rank != 4 or data.element_type != TensorProto.FLOAT:
        return False
    return isinstance(data.dims[1], int) and data.dims[1] % _CHANNEL_BLOCK == 0


def _refuses_negative_pads(node: Node, data: Tensor) -> bool:
    """Whether the pool gets the fast kernel, which raises if SAME padding works out below 0.

    The plain kernel takes over for other types, and for what the fast one cannot do.
    """
    if data.element_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    if node.proto.op_type == "MaxPool":
        return len(node.proto.output) == 1 and not node.get("storage_order")
    is_plain = node.opset >= 19 or (node.get("ceil_mode") and node.get("count_include_pad"))
    return node.proto.op_type == "AveragePool" and not is_plain


@rule("MaxPool AveragePool LpPool", traits=("spatial", "channels first", "slides window"))
@rule(
    "QLinearAveragePool",
    MICROSOFT,
    traits=("quantised", "rounds activations"),
    dynamic=(0,),
    attributes="auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
)
def pool(node: Node, data: Tensor, *quantization: Tensor | None) -> list[Tensor]:
    """Give a pool's result, and MaxPool's indices in the same shape.

    Unlike a convolution, a pool accepts an input that is somewhat smaller than its window, and may then give an empty
    result. It raises once a size of the result would be negative.
    """
    kernel = node.get("kernel_shape")
    if node.get("channels_last") or (pads_by_itself(node) and set(node.get("dilations", [1])) != {1}):
        raise UnknownError
    data = data.like(node.shape_of(data, len(kernel) + 2))
    _require_poolable(node, data)
    windows = list(windows_of(node, data.dims[2:], kernel))
    sizes = [_pooled_size(node, window) for window in windows]
    node.require(all_of(at_least(size, 0) for size in sizes), why=window_too_large(data.dims, windows))
    if _may_get_blocked_layout(node, data):
        marks = Marks("crash", needs_optimiser=True)
        node.require(at_least(sizes[0], 1) | data.is_empty, marks, window_too_large(data.dims, windows))
    if quantization:
        # The kernel of a global pool takes over where the window covers the whole picture.
        scales = quantization[0], quantization[2]  # of the input and of the result
        least, most = _averageable_counts(*scales) or (1, _MOST_AVERAGED)
        node.unsure_if(same_shape(data.dims[2:], kernel) & truth(not least <= math.prod(kernel) <= most))
    if pads_by_itself(node) and _refuses_negative_pads(node, data):
        # A window that is shorter than its stride may stop short of the end.
        reaches = all_of(at_most((each.size - 1) % each.stride, each.span - 1) for each in windows)
        node.require(reaches | data.is_empty)
    shape = (*data.dims[:2], *sizes)
    return [data.like(shape), Tensor(shape, TensorProto.INT64)]


@rule("MaxUnpool", takes={2: SIZE})
def unpool(node: Node, data: Tensor, indices: Tensor, target: Tensor | None = None) -> Tensor:
    """Undo a MaxPool's sizes, or give the target shape, which must not be smaller.

    The indices must point into the flattened result.
    """
    node.unsure_if_empty(data)
    node.require_shape(indices, *data.dims)
    windows = windows_of(node, data.dims[2:], node.get("kernel_shape"))
    grown = data.like([*data.dims[:2], *(window.unfolded for window in windows)])
    result = data.like(node.new_shape(target)) if target else grown
    node.require(same_shape(result.dims[:2], data.dims[:2]) & at_least(result.count, grown.count))
    require_within(node, indices, 0, result.count - 1)
    return result


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool", traits=("spatial",))
@rule(
    "QLinearGlobalAveragePool",
    MICROSOFT,
    traits=("quantised", "rounds activations"),
    dynamic=(0,),
    attributes="channels_last",
)
def global_pool(node: Node, data: Tensor, *quantization: Tensor) -> Tensor:
    """Reduce each side to 1. A quantised average, also one that the optimiser makes, limits the number of pixels."""
    if node.get("channels_last"):
        raise UnknownError
    if quantization:
        node.unsure_if_empty(data)
    _require_poolable(node, data)
    count = product(data.dims[2:])
    if quantization:
        _require_averageable(node, count, _averageable_counts(quantization[0], quantization[2]), Marks())
    elif scales := _scales_of_fused_average(node):
        _require_averageable(node, count, _averageable_counts(*scales), Marks(needs_optimiser=True))
    return data.like([*data.dims[:2], *[1] * (data.rank - 2)])


def _scales_of_fused_average(node: Node) -> tuple[Tensor | None, Tensor | None] | None:
    """Return the scales around a float pool that the optimiser will turn into a quantised one.

    The quantised kernel limits the number of pixels by those scales, though the graph as written has no such limit.
    """
    before, after = node.neighbours()
    if node.proto.op_type != "GlobalAveragePool" or before is None or before.op_type != "DequantizeLinear":
        return None
    if [reader.op_type for reader in after] != ["QuantizeLinear"]:
        return None
    return node.walk.constant(before.input[1]), node.walk.constant(after[0].input[1])


def _averageable_counts(input_scale: Tensor | None, output_scale: Tensor | None) -> tuple[int, int] | None:
    """Return the least and the most elements that a quantised pool can average, or None if a scale is not known.

    The kernel multiplies their sum by one factor, which must be from 2 ** -32 to just under 256.
    """
    before, after = (scale and scale.general for scale in (input_scale, output_scale))
    if not isinstance(before, float) or not isinstance(after, float) or min(before, after) <= 0:
        return None

    def factor(count: int) -> float:
        with np.errstate(all="ignore"):
            return float(np.float32(before) / (np.float32(after) * np.float32(count)))

    counts = range(1, _MOST_AVERAGED + 1)
    too_few = bisect.bisect_left(counts, True, key=lambda count: factor(count) < 256)
    return too_few + 1, bisect.bisect_left(counts, True, key=lambda count: factor(count) < 2**-32)


def _require_averageable(node: Node, count: Size, counts: tuple[int, int] | None, marks: Marks) -> None:
    """Require a count of pixels within `counts`, the least and the most. Without those limits, the node may fail."""
    if counts is None:
        node.may_fail()
        return
    least, most = counts
    if least > 1:
        node.require(at_least(count, least), marks)
    node.require_countable(count, most, marks)
