"""Operators on pictures and signals, which treat each index of their first axis alone."""

from hypothesis_onnx.axes.rules.elementwise import along
from hypothesis_onnx.axes.step import Step
from hypothesis_onnx.axes.table import axis_rule
from hypothesis_onnx.axes.values import Kind, Value
from hypothesis_onnx.ops.table import MICROSOFT
from hypothesis_onnx.shapes.tensors import UnknownError

# Even at a scale of 1, these ways of finding coordinates may read a neighbour.
_SHIFTING_MODES = ("tf_crop_and_resize", "tf_half_pixel_for_nn")


@axis_rule("Conv ConvTranspose ConvInteger QLinearConv GroupNormalization DepthToSpace SpaceToDepth Col2Im STFT")
def each_sample(step: Step) -> Value:
    return step.carry({0: "b"}, "b")


@axis_rule("FusedConv", MICROSOFT)
def convolve_and_add(step: Step) -> Value:
    return step.carry({0: "b", 3: "b"}, "b")


@axis_rule("DeformConv")
def convolve_at_offsets(step: Step) -> Value:
    return step.carry({0: "b", 2: "b", 4: "b"}, "b")


@axis_rule("MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
@axis_rule("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def pool(step: Step) -> list[Value]:
    """Each sample is pooled alone. The indices that a MaxPool may return count through the whole batch."""
    labels = "b" if step.get("channels_last") else "bc"
    pooled = step.carry({0: labels}, labels)
    return [pooled, step.doubted(pooled)][: len(step.node.output)]


@axis_rule("GridSample")
@axis_rule("GridSample", MICROSOFT)
def grid_sample(step: Step) -> Value:
    points = list(range(step.rank(1) - 2))
    return step.carry({0: "bc", 1: ["b", *points]}, ["b", "c", *points])


@axis_rule("AffineGrid", shapes=(1,))
def affine_grid(step: Step) -> Value:
    return step.carry({0: "b"}, "b")


@axis_rule("Resize Upsample", shapes=(3,))
def resize(step: Step) -> Value:
    """It works along each axis that it may resize, and leaves the others alone."""
    if step.get("coordinate_transformation_mode") in _SHIFTING_MODES:
        raise UnknownError
    old, new = step.shape(0), step.result_shape()
    axes = [axis % len(old) for axis in step.get("axes", range(len(old)))]
    if step.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        if step.operands[0].axis in axes or step.operands[3].kind is not Kind.FREE:
            raise UnknownError
        return along(step, axes)
    if step.has(3):  # it is given sizes, and not scales
        return along(step, [axis for axis in axes if not step.sizes.are_equal(old[axis], new[axis])])
    # Before opset 11 the scales are the last operand, or an attribute if the data is the only one.
    slot = len(step.node.input) - 1 if step.opset < 11 else 2
    scales = step.elements(slot) if slot else step.get("scales")
    scaled = {axis: scale for axis, scale in zip(axes, scales, strict=True) if scale != 1}
    if step.operands[0].axis in scaled and not isinstance(scaled[step.operands[0].axis or 0], int | float):
        raise UnknownError
    return along(step, scaled)


@axis_rule("DFT")
def fourier(step: Step) -> Value:
    """It works along the signal's axis, and along the last, which holds the real and the imaginary part."""
    axes = step.constants(2, default=[-2]) if step.opset >= 20 else [step.get("axis", 1)]
    return along(step, [*axes, -1])
