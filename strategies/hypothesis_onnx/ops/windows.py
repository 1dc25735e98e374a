"""Operators that slide a window over a picture or a signal, or resample it."""

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from hypothesis_onnx.ops.layers import require_fixed_for
from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.values import SIZE, Clue, Context, Use, index_into
from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, any_of, at_least, at_most, cases, equal, truth
from hypothesis_onnx.shapes.guards import Reason
from hypothesis_onnx.shapes.node import Marks, Node, UnsupportedError, same_shape
from hypothesis_onnx.shapes.refusals import EmptyOperand, WindowTooLarge
from hypothesis_onnx.shapes.sizes import Size, maximum, minimum, product
from hypothesis_onnx.shapes.tensors import FLOAT_NAMES, Shape, Tensor, UnknownError, replaced

# The least number of channels that the optimiser puts in one block.
_CHANNEL_BLOCK = 8
# A quantised average adds up 8-bit numbers in int32, and refuses more of them than this.
_MOST_AVERAGED = 2**24 - 1


class Window(NamedTuple):
    """A sliding window along one axis of the input."""

    size: Size
    # How much of the input the window covers, with its dilation.
    span: Size
    stride: int
    # The padding on either side.
    before: int
    after: int

    @property
    def room(self) -> Size:
        """How far the window can move within the padded input. It is negative if the window does not fit."""
        return self.size + self.before + self.after - self.span

    @property
    def unfolded(self) -> Size:
        """The least size that holds `size` windows, which is what a transposed convolution or an unpooling gives."""
        return (self.size - 1) * self.stride + self.span - self.before - self.after


def _windows(node: Node, sizes: Sequence[Size], kernel: Sequence[Size]) -> Iterator[Window]:
    """Yield the window along each spatial axis, from the node's strides, dilations and explicit pads."""
    rank = len(kernel)
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = node.get("pads") if node.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    for axis, size in enumerate(sizes):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis::rank] if pads else (0, 0)
        yield Window(size, span, strides[axis], before, after)


def _is_same(node: Node) -> bool:
    """Whether the node pads by itself, as with SAME_UPPER, so that only the stride changes a size."""
    return bool(node.get("auto_pad", "").startswith("SAME"))


def _too_large(shape: Shape, windows: Sequence[Window]) -> WindowTooLarge:
    return WindowTooLarge(shape, tuple(window.span for window in windows))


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
    windows = list(_windows(node, sizes, kernel))
    if _is_same(node):
        node.require(set(node.get("dilations", ())) <= {1})
        node.require(all_of(at_least(size, 1) for size in sizes))
        return (batch, filters, *((window.size + window.stride - 1) // window.stride for window in windows))
    node.require(
        all_of(at_least(window.room, 0) for window in windows), why=_too_large((batch, channels, *sizes), windows)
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
    for window, extra in zip(_windows(node, sizes, kernel), extras, strict=True):
        node.require(extra < window.stride)
        full = window.unfolded + extra
        grown.append(minimum(full, window.size * window.stride) if _is_same(node) else full)
    node.require(all_of(at_least(size, 1) for size in grown))
    node.unsure_if(any_of(equal(size, 0) for size in sizes))  # it may run, or crash
    return data.like([batch, filters * node.get("group", 1), *grown])


def _require_poolable(node: Node, data: Tensor) -> None:
    """Require a batch, channels and at least one side. The kernel takes empty data only if the batch is empty."""
    node.require(data.rank >= 3)
    node.require(~data.is_empty | equal(data.dims[0], 0), why=EmptyOperand(data.dims))
    node.unsure_if(any_of(equal(size, 0) for size in data.dims[1:]))


def _pooled_size(node: Node, window: Window) -> Size:
    """Return the size of a pool's result along one axis. It may be 0 or less where the window does not fit."""
    if _is_same(node):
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
    if node.get("channels_last") or (_is_same(node) and set(node.get("dilations", [1])) != {1}):
        raise UnknownError
    data = data.like(node.shape_of(data, len(kernel) + 2))
    _require_poolable(node, data)
    windows = list(_windows(node, data.dims[2:], kernel))
    sizes = [_pooled_size(node, window) for window in windows]
    node.require(all_of(at_least(size, 0) for size in sizes), why=_too_large(data.dims, windows))
    if _may_get_blocked_layout(node, data):
        marks = Marks("crash", needs_optimiser=True)
        node.require(at_least(sizes[0], 1) | data.is_empty, marks, _too_large(data.dims, windows))
    if quantization:
        # The kernel of a global pool takes over where the window covers the whole picture.
        scales = quantization[0], quantization[2]  # of the input and of the result
        least, most = _averageable_counts(*scales) or (1, _MOST_AVERAGED)
        node.unsure_if(same_shape(data.dims[2:], kernel) & truth(not least <= math.prod(kernel) <= most))
    if _is_same(node) and _refuses_negative_pads(node, data):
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
    windows = _windows(node, data.dims[2:], node.get("kernel_shape"))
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
    """Return the scales around a float pool that the optimiser will turn into a quantised one."""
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


def _scales(use: Use, context: Context) -> Clue | None:
    """Say that an input holds the scales of a Resize or an Upsample, or a factor from which they are made."""
    scales_position = min(2, len(use.node.input) - 1)  # older forms have only two operands
    if use.position != scales_position:
        return None
    is_whole = use.operand(use.position) == context.port.name and len(context.port.shape or ()) == 1
    return Clue("scales" if is_whole else "scalar parameter", low=1 if use.node.op_type == "Upsample" else 0.5)


@rule("Resize", since=11, traits=("resamples", "resizes", "takes settings"), takes={1: _scales, 2: _scales, 3: SIZE})
def resize(
    node: Node, data: Tensor, region: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None
) -> Tensor:
    """Give the named axes the wanted sizes, or else scale them.

    A wanted size must be 0 if the axis is empty, and otherwise 1 or more.
    """
    if node.get("mode") == "cubic" and data.element_type not in FLOAT_NAMES and not node.get("antialias"):
        raise UnsupportedError("the cubic kernel takes only floats")
    axes = node.axes(data, default=range(data.rank))
    if sizes is None or sizes.count == 0:
        return _scaled(node, data, axes, scales)
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnknownError
    shape, wanted = list(data.dims), node.new_shape(sizes)
    node.require(len(wanted) == len(axes))
    for axis, size in zip(axes, wanted, strict=True):
        node.require(cases(equal(shape[axis], 0), equal(size, 0), at_least(size, 1)))
        shape[axis] = size
    _require_resizable(node, [equal(*pair) for pair in zip(data.dims, shape, strict=True)])
    return data.like(shape)


@rule("Resize", since=10)
@rule("Upsample", since=7, traits=("resamples", "resizes", "takes settings"), takes={1: _scales})
def upsample(node: Node, data: Tensor, scales: Tensor | None = None) -> Tensor:
    return _scaled(node, data, list(range(data.rank)), scales)


def _scaled(node: Node, data: Tensor, axes: list[int], scales: Tensor | None) -> Tensor:
    """Return the data with each of these axes multiplied by its scale in float32, and rounded down.

    A scale must be positive, and for Upsample 1 or more.
    """
    shape, is_kept = list(data.dims), [TRUE] * data.rank
    for axis, scale in zip(axes, node.elements(scales) if scales else node.get("scales"), strict=True):
        if scale is None or isinstance(scale, Condition):
            node.may_fail()
            shape[axis] = node.unknown()
            continue
        down, up = (reals.rounded(rounding, scale) or 0 for rounding in ("floor", "ceil"))
        is_kept[axis] = equal(down, 1) & equal(up, 1)
        is_valid = at_least(down if node.proto.op_type == "Upsample" else up, 1)
        node.require(is_valid, Marks("error" if isinstance(scale, int | float) else "unsure"))
        scaled = node.computed_in("float32", reals.real("mul", "float32", shape[axis], scale))
        assert scaled is not None and not isinstance(scaled, Condition)
        shape[axis] = reals.rounded("floor", scaled) or 0
    _require_resizable(node, is_kept)
    return data.like(shape)


def _require_resizable(node: Node, is_kept: list[Condition]) -> None:
    """Require that an interpolating kernel can resize these axes. `is_kept` says where each axis stays as it is.

    The nearest mode resizes any axes. The others leave the batch and the channels alone.
    """
    if node.get("mode", "nearest") == "nearest" or len(is_kept) == 2:
        return
    is_linear = node.get("mode") != "cubic"
    if len(is_kept) == 4:
        node.unsure_if(is_kept[0] & ~is_kept[1] & is_kept[3] & truth(not is_linear))
        node.require(is_kept[0] & (is_kept[1] | is_kept[3]))  # the channels may come second or last
    else:
        node.require(is_linear and len(is_kept) in (3, 5))
        node.require(all_of(is_kept[: len(is_kept) - 3]))


@rule("GridSample")
@rule("GridSample", MICROSOFT, attributes="align_corners mode padding_mode")
def grid_sample(node: Node, data: Tensor, grid: Tensor) -> Tensor:
    """Give the data's batch and channels with the grid's sides. The grid has a coordinate for each side of the data."""
    node.require(grid.rank == data.rank and data.rank in (4, 5))
    node.require(equal(grid.dims[0], data.dims[0]) & equal(grid.dims[-1], data.rank - 2))
    node.require(all_of(at_least(size, 1) for size in data.dims[2:]))
    return data.like([*data.dims[:2], *grid.dims[1:-1]])


@rule("AffineGrid", takes={1: SIZE})
def affine_grid(node: Node, matrices: Tensor, sizes: Tensor) -> Tensor:
    """Give a grid of coordinates for the shape in `sizes`. Each sample needs one matrix, of 2 x 3 for a picture."""
    batch, _, *sides = node.new_shape(sizes)
    result = matrices.like([batch, *sides, len(sides)])
    node.unsure_if_empty(result)
    node.require_shape(matrices, batch, len(sides), len(sides) + 1)
    return result


@rule("RoiAlign", takes={2: index_into(0)})
def roi_align(node: Node, data: Tensor, regions: Tensor, pictures: Tensor) -> Tensor:
    (batch, channels, _, _), (count,) = node.shape_of(data, 4), node.shape_of(pictures, 1)
    node.require_shape(regions, count, 4)
    node.unsure_if_empty(data)
    require_within(node, pictures, 0, batch - 1)
    return data.like([count, channels, node.get("output_height", 1), node.get("output_width", 1)])


@rule("Col2Im", takes={1: SIZE, 2: SIZE})
def columns_to_image(node: Node, data: Tensor, image: Tensor, block: Tensor) -> Tensor:
    """Fold [batch, channels * block, count] into a picture, in which the window must have just `count` places."""
    (batch, depth, count), sides, kernel = node.shape_of(data, 3), node.new_shape(image), node.new_shape(block)
    windows = list(_windows(node, sides, kernel))
    node.unsure_if(any_of(equal(size, 0) for size in (*sides, *kernel)))
    node.require(equal(depth % product(kernel), 0) & all_of(at_least(each.room, 0) for each in windows))
    node.require(equal(count, product(window.room // window.stride + 1 for window in windows)))
    return data.like([batch, depth // product(kernel), *sides])


@rule("HannWindow HammingWindow BlackmanWindow", takes={0: SIZE})
def window_function(node: Node, length: Tensor) -> Tensor:
    return Tensor(node.new_shape(length), node.get("output_datatype", TensorProto.FLOAT))


@rule("MelWeightMatrix", takes=dict.fromkeys(range(5), SIZE))
def mel_weights(node: Node, bins: Tensor, length: Tensor, *rates: Tensor) -> Tensor:
    """Give [length // 2 + 1, bins]. The kernel may refuse a length or rates that are not constants."""
    node.may_fail(truth(not all(tensor.is_constant for tensor in (length, *rates))))
    return Tensor((node.size(length) // 2 + 1, node.size(bins)), node.get("output_datatype", TensorProto.FLOAT))


@rule("STFT", traits=("filters signal",), takes={1: SIZE, 3: SIZE})
def stft(
    node: Node, signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    """Give [batch, frames, frequencies, 2]. The signal must be at least one frame long."""
    batch, samples, *parts = signal.dims
    frame: Size = 0
    if length:
        frame = node.size(length)
    elif window:
        frame = window.count
    hop = node.size(step)
    node.unsure_if(signal.is_empty | at_most(frame, 0) | at_most(hop, 0) | ~equal(product(parts), 1))
    node.unsure_if(truth(window and window.rank != 1))
    node.require_shape(window, frame)
    node.require(at_least(samples, frame), why=WindowTooLarge(signal.dims, (frame,)))
    frames = (samples - frame) // hop + 1
    frequencies = frame // 2 + 1 if node.get("onesided", 1) else frame
    return signal.like([batch, frames, frequencies, 2])


@rule("DFT", traits=("filters signal",), takes={1: SIZE, 2: SIZE})
def dft(node: Node, signal: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    """Transform one axis, at its own or at a given length. The last axis holds the real and any imaginary part."""
    default_axis = 1 if node.opset < 20 else -2
    place = node.axis(node.constants(axis)[0] if axis else node.get("axis", default_axis), signal.rank)
    is_halved, parts = node.get("onesided"), signal.dims[-1]
    if is_halved and node.get("inverse"):
        # It takes half of a spectrum, and gives a real signal.
        count = node.size(length) if length else 2 * (signal.dims[place] - 1)
        node.unsure_if(signal.is_empty | truth(length) & at_most(count, 0))
        node.require(equal(parts, 2))
        return signal.like([*replaced(signal.dims, place, count)[:-1], 1])
    count = node.size(length) if length else signal.dims[place]
    node.unsure_if(signal.is_empty | at_most(count, 0) | at_least(parts, 2 if is_halved else 3))
    frequencies = count // 2 + 1 if is_halved else count
    *sides, _ = replaced(signal.dims, place, frequencies)
    return signal.like([*sides, 2])
