"""Convolutions, and Col2Im, which folds their columns back into a picture."""

from onnx import TensorProto

from hypothesis_onnx.ops.layers import require_fixed_for
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.values import SIZE
from hypothesis_onnx.ops.windows import pads_by_itself, window_too_large, windows_of
from hypothesis_onnx.shapes.conditions import all_of, any_of, at_least, equal
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Node, same_shape
from hypothesis_onnx.shapes.sizes import minimum, product
from hypothesis_onnx.shapes.tensors import Shape, Tensor


def _convolved(node: Node, data: Tensor, weights: Tensor, bias: Tensor | None) -> Shape:
    """Return the shape of a convolution's result, and state what every convolution demands.

    The weights fix the channels, and each padded side must be at least as large as the window.
    """
    filters, depth, *kernel = weights.dims
    batch, channels, *sizes = node.shape_of(data, weights.rank)
    node.require(same_shape(node.get("kernel_shape", kernel), kernel))
    node.require_channels(channels, depth * node.get("group", 1))
    node.require(equal(filters % node.get("group", 1), 0))
    node.require_shape(bias, filters)
    node.unsure_if_empty(weights)
    windows = list(windows_of(node, sizes, kernel))
    if pads_by_itself(node):
        node.require(set(node.get("dilations", ())) <= {1})
        node.require(all_of(at_least(size, 1) for size in sizes))
        return (batch, filters, *((window.size + window.stride - 1) // window.stride for window in windows))
    node.require(
        all_of(at_least(window.room, 0) for window in windows), why=window_too_large((batch, channels, *sizes), windows)
    )
    return (batch, filters, *(window.room // window.stride + 1 for window in windows))


@rule("Conv", traits=("spatial", "channels first", "slides window", "filters signal", "multiplies", "convolves"))
@rule(
    "FusedConv",
    MICROSOFT,
    traits=("spatial", "channels first", "slides window", "filters signal", "multiplies", "convolves"),
    attributes="auto_pad dilations group kernel_shape pads strides activation activation_params",
)
def conv(node: Node, data: Tensor, weights: Tensor, bias: Tensor | None = None, added: Tensor | None = None) -> Tensor:
    """Convolve the data. FusedConv may add a further operand, which must have just the result's shape."""
    shape = _convolved(node, data, weights, bias)
    if added:
        node.require(same_shape(added.dims, shape) | data.like(shape).is_empty)
    return data.like(shape)


@rule("DeformConv", traits=("multiplies", "convolves"))
def conv_deformed(node: Node, data: Tensor, weights: Tensor, offsets: Tensor, *optional: Tensor | None) -> Tensor:
    """Convolve the data. The offsets and the mask need values for each tap of the window at each output pixel."""
    bias, mask = (*optional, None, None)[:2]
    node.unsure_if_empty(data, offsets)
    batch, _, *sides = shape = _convolved(node, data, weights, bias)
    node.require(equal(data.dims[1] % node.get("offset_group", 1), 0))
    taps = node.get("offset_group", 1) * product(weights.dims[2:])
    node.require_shape(offsets, batch, taps * len(sides), *sides)
    node.require_shape(mask, batch, taps, *sides)
    return data.like(shape)


@rule(
    "ConvInteger",
    traits=("spatial", "channels first", "slides window", "filters signal", "multiplies", "convolves", "quantised"),
    dynamic=(0, 1),
)
def conv_integer(node: Node, data: Tensor, weights: Tensor, *zeros: Tensor | None) -> Tensor:
    require_fixed_for(node, weights, zeros[1:])
    return Tensor(_convolved(node, data, weights, None), TensorProto.INT32)


@rule(
    "QLinearConv",
    traits=(
        "spatial",
        "channels first",
        "slides window",
        "filters signal",
        "multiplies",
        "convolves",
        "quantised",
        "rounds activations",
    ),
    dynamic=(0, 3),
)
def conv_quantized(node: Node, data: Tensor, scale: Tensor, zero: Tensor, weights: Tensor, *others: Tensor) -> Tensor:
    # The others are a scale and a zero point for the weights, the same for the result, and perhaps a bias.
    bias = others[4] if len(others) > 4 else None
    require_fixed_for(node, weights, others[:2], bias)
    return zero.like(_convolved(node, data, weights, None))


@rule("ConvTranspose", traits=("spatial", "resizes", "channels first", "multiplies", "convolves"))
def conv_transpose(node: Node, data: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Grow each side by its stride, undoing a convolution's sizes. The weights fix the channels.

    Every side of the result must be 1 or more. A node that states its `output_shape` is not followed.
    """
    depth, filters, *kernel = weights.dims
    batch, channels, *sizes = node.shape_of(data, weights.rank)
    if node.get("output_shape"):
        node.may_fail(reason=Reason.UNPREDICTABLE)
        return data.like([batch, filters * node.get("group", 1), *(node.unknown() for _ in sizes)])
    node.require(same_shape(node.get("kernel_shape", kernel), kernel))
    node.require_channels(channels, depth)
    node.require(equal(channels % node.get("group", 1), 0))
    node.require_shape(bias, filters * node.get("group", 1))
    node.unsure_if_empty(weights)
    extras = node.get("output_padding") or [0] * len(sizes)
    grown = []
    for window, extra in zip(windows_of(node, sizes, kernel), extras, strict=True):
        node.require(extra < window.stride)
        full = window.unfolded + extra
        grown.append(minimum(full, window.size * window.stride) if pads_by_itself(node) else full)
    node.require(all_of(at_least(size, 1) for size in grown))
    node.unsure_if(any_of(equal(size, 0) for size in sizes))  # it may run, or crash
    return data.like([batch, filters * node.get("group", 1), *grown])


@rule("Col2Im", takes={1: SIZE, 2: SIZE})
def columns_to_image(node: Node, data: Tensor, image: Tensor, block: Tensor) -> Tensor:
    """Fold [batch, channels * block, count] into a picture, in which the window must have just `count` places."""
    (batch, depth, count), sides, kernel = node.shape_of(data, 3), node.new_shape(image), node.new_shape(block)
    windows = list(windows_of(node, sides, kernel))
    node.unsure_if(any_of(equal(size, 0) for size in (*sides, *kernel)))
    node.require(equal(depth % product(kernel), 0) & all_of(at_least(each.room, 0) for each in windows))
    node.require(equal(count, product(window.room // window.stride + 1 for window in windows)))
    return data.like([batch, depth // product(kernel), *sides])
