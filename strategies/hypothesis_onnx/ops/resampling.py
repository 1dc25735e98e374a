"""Operators that resize a picture, or sample it at given places."""

from hypothesis_onnx.ops.ranges import require_within
from hypothesis_onnx.ops.table import MICROSOFT, rule
from hypothesis_onnx.ops.values import SIZE, Clue, Context, Use, index_into
from hypothesis_onnx.shapes import reals
from hypothesis_onnx.shapes.conditions import TRUE, Condition, all_of, at_least, cases, equal, truth
from hypothesis_onnx.shapes.node import Marks, Node, UnsupportedError
from hypothesis_onnx.shapes.tensors import FLOAT_NAMES, Tensor, UnknownError


def _scales(use: Use, context: Context) -> Clue | None:
    """Say that an input holds the scales of a Resize or an Upsample, or a factor from which they are made."""
    scales_position = min(2, len(use.node.input) - 1)  # older forms have only two operands
    if use.position != scales_position:
        return None
    is_whole = use.operand(use.position) == context.port.name and len(context.port.shape or ()) == 1
    return Clue("scales" if is_whole else "scalar parameter", low=1 if use.node.op_type == "Upsample" else 0.5)


@rule(
    "Resize",
    since=11,
    traits=("resamples", "resizes", "takes settings", "takes shape"),
    takes={1: _scales, 2: _scales, 3: SIZE},
    size_operand=3,
)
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


@rule("RoiAlign", traits=("spans axis",), takes={2: index_into(0)})
def roi_align(node: Node, data: Tensor, regions: Tensor, pictures: Tensor) -> Tensor:
    (batch, channels, _, _), (count,) = node.shape_of(data, 4), node.shape_of(pictures, 1)
    node.require_shape(regions, count, 4)
    node.unsure_if_empty(data)
    require_within(node, pictures, 0, batch - 1)
    return data.like([count, channels, node.get("output_height", 1), node.get("output_width", 1)])
