"""The sliding window that convolutions and pools share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypothesis_onnx.shapes.node import Node
from hypothesis_onnx.shapes.refusals import WindowTooLarge
from hypothesis_onnx.shapes.sizes import Size
from hypothesis_onnx.shapes.tensors import Shape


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


def windows_of(node: Node, sizes: Sequence[Size], kernel: Sequence[Size]) -> Iterator[Window]:
    """Yield the window along each spatial axis, from the node's strides, dilations and explicit pads."""
    rank = len(kernel)
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = node.get("pads") if node.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    for axis, size in enumerate(sizes):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis::rank] if pads else (0, 0)
        yield Window(size, span, strides[axis], before, after)


def pads_by_itself(node: Node) -> bool:
    """Whether the node pads by itself, as with SAME_UPPER, so that only the stride changes a size."""
    return bool(node.get("auto_pad", "").startswith("SAME"))


def window_too_large(shape: Shape, windows: Sequence[Window]) -> WindowTooLarge:
    spans = tuple(window.span for window in windows)
    return WindowTooLarge(shape, spans, tuple(window.before + window.after for window in windows))
